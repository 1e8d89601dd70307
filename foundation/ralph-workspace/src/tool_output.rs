//! Tells what tools make, and can make again, from what may be somebody's work.

use std::path::Path;

use ralph_support::fs::read_file;

/// What a name says about a file or a directory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    /// It is a tool's, wherever it stands. No snapshot holds it.
    NeverWork,
    /// A package manager puts dependencies here. A project may also commit its own files under the name.
    Dependencies,
    /// Whatever is in it belongs to an installed package.
    Installed,
    /// A build writes here, unless the project has committed files in it.
    BuildOutput,
    /// A cache among dependencies. It holds absolute paths, and is written in place.
    PackageCache,
}

use Meaning::{BuildOutput, Dependencies, Installed, NeverWork, PackageCache};

const NAMES: &[(&str, &[Meaning])] = &[
    ("node_modules", &[NeverWork, Dependencies, Installed]),
    ("__pycache__", &[NeverWork]),
    (".tox", &[Dependencies, Installed]),
    (".venv site-packages", &[Installed]),
    ("venv", &[Installed, BuildOutput]),
    ("vendor deps Pods .bundle .yarn .pnp.cjs .pnp.loader.mjs", &[Dependencies]),
    (".nox .pixi .conda .dart_tool __pypackages__", &[Dependencies]),
    ("target build dist coverage htmlcov obj .next .nuxt .turbo .gradle", &[BuildOutput]),
    (".cache .vite .vite-temp .tmp", &[PackageCache]),
];

/// Files by which Python and conda mark a directory as an environment, whatever its name.
const ENVIRONMENT_MARKERS: [&str; 2] = ["pyvenv.cfg", "conda-meta/history"];
const CACHE_MARKER: &str = "CACHEDIR.TAG";

fn names_with(meaning: Meaning) -> impl Iterator<Item = &'static str> {
    let rows = NAMES.iter().filter(move |(_, meanings)| meanings.contains(&meaning));
    rows.flat_map(|(names, _)| names.split(' '))
}

fn means(name: &str, meaning: Meaning) -> bool {
    names_with(meaning).any(|known| known == name)
}

/// The names of the directories that stay out of every snapshot.
pub(crate) fn never_work() -> impl Iterator<Item = &'static str> {
    names_with(NeverWork)
}

/// The files that mark their directory as a tool's.
pub(crate) fn markers() -> impl Iterator<Item = &'static str> {
    ENVIRONMENT_MARKERS.into_iter().chain([CACHE_MARKER])
}

pub(crate) fn is_build_dir(name: &str) -> bool {
    means(name, BuildOutput)
}

pub(crate) fn is_package_cache(name: &str) -> bool {
    means(name, PackageCache)
}

/// Whether `dir` is a Python or conda environment. Blocks.
pub(crate) fn is_environment(dir: &Path) -> bool {
    ENVIRONMENT_MARKERS.iter().any(|marker| dir.join(marker).exists())
}

/// Whether this file or directory looks like a tool's. Many tools have their directory ignore itself. So do people
/// with their data, so only what [`is_disposable`] may be lost. Blocks.
pub(crate) fn is_tool_output(path: &Path) -> bool {
    is_disposable(path)
        || read_file(&path.join(".gitignore")).is_ok_and(|rules| rules.trim_ascii() == b"*")
}

/// Whether a tool made this file or directory, and can make it again. Blocks.
pub(crate) fn is_disposable(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_cache = name.starts_with('.') && name.contains("cache");
    if !path.is_dir() {
        let endings = [".pyc", ".o", ".coverage", ".DS_Store", ".tsbuildinfo"];
        return is_cache || endings.iter().any(|end| name.ends_with(end));
    }
    means(&name, NeverWork)
        || is_cache
        || name.ends_with(".egg-info")
        || markers().any(|marker| path.join(marker).exists())
}

/// Whether a package manager installed a project's dependencies here. Blocks.
pub(crate) fn holds_dependencies(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    means(&name, Dependencies) || name.ends_with(".egg-info") || is_environment(path)
}

/// Whether `path` lies among installed packages, by its spelling alone. Such a file is no part of the
/// project, and makes no sense without its neighbours.
pub fn is_installed(path: &Path) -> bool {
    let mut parents = path.parent().into_iter().flatten();
    parents.any(|dir| means(&dir.to_string_lossy(), Installed)) || path.starts_with("vendor/bin")
}
