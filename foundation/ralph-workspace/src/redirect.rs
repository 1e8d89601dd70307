//! Keeps commands in one copy of a project from loading the code of another.
//!
//! After `pip install -e .`, or with `PYTHONPATH` set, Python imports the user's checkout from
//! anywhere. The checks would then pass on code that the agent has never touched.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, io};

use ralph_process::{Environment, Supervisor};
use ralph_support::fs::read_file;
use ralph_support::{paths, text};
use regex::Regex;

use crate::tool_output;

/// Variables that list directories to load code from.
const SEARCH_PATHS: &[&str] = &[
    "PYTHONPATH",
    "MYPYPATH",
    "NODE_PATH",
    "RUBYLIB",
    "PERL5LIB",
    "CLASSPATH",
    "LD_LIBRARY_PATH",
    "BUNDLE_GEMFILE",
    "GOWORK",
];

/// All that leads into one directory.
#[derive(Debug, Clone)]
pub(super) struct Redirect {
    from: PathBuf,
    /// Each directory that an editable install puts on Python's path, from the top of the project,
    /// with the environment that it is installed in.
    editable: Vec<(PathBuf, PathBuf)>,
}

impl Redirect {
    /// Looks through the Python environments in `project`, and those that commands would use. Blocks.
    pub fn find(environment: &Environment, top: &Path, project: &Path) -> Self {
        let mut editable: Vec<(PathBuf, PathBuf)> = Vec::new();
        for prefix in python_prefixes(environment, top, project) {
            for dir in editable_dirs(&prefix) {
                if let Some(within) =
                    within(top, &dir).filter(|dir| !tool_output::is_installed(dir))
                    && !editable.iter().any(|(known, _)| *known == within)
                {
                    editable.push((within, prefix.clone()));
                }
            }
        }
        Self { from: top.to_owned(), editable }
    }

    /// Makes the commands of `supervisor` find the copy in `to` first.
    pub fn apply(&self, supervisor: Supervisor, to: &Path, has_setup: bool) -> Supervisor {
        let (old, sandboxed) = (supervisor.environment(), supervisor.is_sandboxed());
        let mut new = old.clone();
        let moved =
            |dir: &Path| Some(to.join(within(&self.from, dir)?).components().collect::<PathBuf>());
        let entries = |name: &str| -> Vec<PathBuf> {
            old.passed(name, sandboxed).into_iter().flat_map(env::split_paths).collect()
        };

        for name in SEARCH_PATHS {
            let mut dirs: Vec<PathBuf> = Vec::new();
            if *name == "PYTHONPATH" {
                dirs.extend(self.editable_dirs_for(to).map(|dir| to.join(dir)));
            }
            for dir in entries(name) {
                dirs.push(moved(&dir).filter(|copy| copy.exists()).unwrap_or(dir));
            }
            if dirs != entries(name) {
                new.set(name, joined(&dirs));
            }
        }
        // A setup may make the copy's own tools later. Until then, the original ones serve.
        let path: Vec<PathBuf> = entries("PATH")
            .into_iter()
            .flat_map(|dir| moved(&dir).into_iter().chain([dir]))
            .collect();
        if path != entries("PATH") {
            new.set("PATH", joined(&path));
        }
        // Installers put the project into the active environment, which would then lead here.
        if let Some(copy) = old.get("VIRTUAL_ENV").and_then(|active| moved(active.as_ref()))
            && (copy.exists() || has_setup)
        {
            new.set("VIRTUAL_ENV", copy.exists().then(|| copy.into()));
        }
        supervisor.with_environment(new)
    }

    /// The directories that Python would load from the original, since `to` has no install of its own.
    pub fn editable_dirs_for<'a>(&'a self, to: &'a Path) -> impl Iterator<Item = &'a Path> {
        let has_own_install = move |prefix: &Path| {
            let Some(copy) = within(&self.from, prefix).map(|prefix| to.join(prefix)) else {
                return false;
            };
            let leads_back = |dir: &PathBuf| dir.starts_with(&self.from) && !dir.starts_with(to);
            copy.join("pyvenv.cfg").exists() && !editable_dirs(&copy).iter().any(leads_back)
        };
        let needed = self.editable.iter().filter(move |(_, prefix)| !has_own_install(prefix));
        needed.map(|(dir, _)| dir.as_path())
    }
}

fn joined(dirs: &[PathBuf]) -> Option<OsString> {
    env::join_paths(dirs).ok()
}

/// `path` as seen from `top`, if it is absolute and leads there.
fn within(top: &Path, path: &Path) -> Option<PathBuf> {
    if path.is_relative() {
        return None;
    }
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    real.strip_prefix(top).ok().map(Path::to_owned)
}

fn entries_of(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The directories that may hold a `lib/python3.N`.
fn python_prefixes(environment: &Environment, top: &Path, project: &Path) -> Vec<PathBuf> {
    let mut prefixes: Vec<PathBuf> = entries_of(project).chain(entries_of(top)).collect();
    prefixes.retain(|dir| dir.join("pyvenv.cfg").exists());
    for name in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        prefixes.extend(environment.get(name).map(PathBuf::from));
    }
    prefixes.extend(environment.get("HOME").map(|home| Path::new(home).join(".local")));
    for bin in environment.get("PATH").into_iter().flat_map(env::split_paths) {
        let Some(parent) = bin.parent() else { continue };
        prefixes.push(parent.to_owned());
        // The shims of pyenv, asdf and mise stand for any of their versions.
        if bin.ends_with("shims") {
            prefixes.extend(entries_of(&parent.join("versions")));
            prefixes.extend(entries_of(&parent.join("installs/python")));
        }
    }
    prefixes
}

/// The directories that the environment at `prefix` adds to Python's path.
fn editable_dirs(prefix: &Path) -> Vec<PathBuf> {
    static QUOTED_PATH: LazyLock<Regex> = LazyLock::new(|| text::pattern(r"(?::|,) '(/[^']+)'"));
    let is_python = |dir: &PathBuf| paths::file_name(&dir.to_string_lossy()).starts_with("python");
    let versions = entries_of(&prefix.join("lib")).filter(is_python);
    let sites = versions.flat_map(|dir| [dir.join("site-packages"), dir.join("dist-packages")]);
    let mut dirs: Vec<PathBuf> = Vec::new();
    for file in sites.flat_map(|site| entries_of(&site)) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let is_finder = name.contains("editable") && name.ends_with(".py");
        if !is_finder && !name.ends_with(".pth") {
            continue;
        }
        let content = read_file(&file).unwrap_or_default();
        let content = String::from_utf8_lossy(&content);
        if is_finder {
            // A finder names each package, and Python's path has to name the directory above it.
            for found in QUOTED_PATH.captures_iter(&content) {
                let package = Path::new(found[1].trim_end_matches("/__init__.py"));
                dirs.extend(package.parent().map(Path::to_owned));
            }
        } else {
            dirs.extend(content.lines().filter(|line| line.starts_with('/')).map(PathBuf::from));
        }
    }
    dirs
}

/// Points each linked package in the `node_modules` above `project` at `to`, if it leads to the
/// source in `from`. Returns one that cannot be changed, because the link itself is not in `to`. Blocks.
pub(super) fn relink_packages(
    from: &Path,
    to: &Path,
    project: &Path,
) -> io::Result<Option<PathBuf>> {
    let mut seen: Vec<PathBuf> = Vec::new();
    for modules in project.ancestors().map(|dir| dir.join("node_modules")) {
        let is_scope =
            |entry: &PathBuf| paths::file_name(&entry.to_string_lossy()).starts_with('@');
        let (scopes, mut packages): (Vec<PathBuf>, Vec<PathBuf>) =
            entries_of(&modules).partition(is_scope);
        packages.extend(scopes.iter().flat_map(|scope| entries_of(scope)));
        for package in packages {
            // Node takes the nearest package of a name.
            let name = package.strip_prefix(&modules).unwrap_or(&package).to_owned();
            if !modules.starts_with(to) && seen.contains(&name) {
                continue;
            }
            seen.push(name);
            if !package.is_symlink() || within(to, &package).is_some() {
                continue;
            }
            let Some(source) = within(from, &package).filter(|dir| !tool_output::is_installed(dir))
            else {
                continue;
            };
            if package.parent().and_then(|dir| within(to, dir)).is_none() {
                return Ok(Some(package));
            }
            fs::remove_file(&package)?;
            std::os::unix::fs::symlink(to.join(source), &package)?;
        }
    }
    Ok(None)
}
