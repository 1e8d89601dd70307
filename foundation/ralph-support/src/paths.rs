//! Paths as parts name them: relative to the workspace, with `/` between the pieces.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use regex::Regex;

use crate::text::pattern;

static MANIFEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^(?:
          package\.json | pnpm-workspace\.yaml | deno\.jsonc?
        | pyproject\.toml | setup\.(?:py|cfg) | tox\.ini | Pipfile | environment\.ya?ml
        | .*(?:requirements|constraints).*\.(?:txt|in)
        | Cargo\.toml | go\.(?:mod|work) | Gemfile | .*\.gemspec | composer\.json | mix\.exs
        | pom\.xml | (?:build|settings)\.gradle(?:\.kts)? | .*\.versions\.toml
        | .*\.[cf]sproj | Directory\.Packages\.props | Package\.swift | pubspec\.yaml
        | vcpkg\.json | conanfile\.(?:txt|py) | \.gitmodules
        | (?:GNU)?[Mm]akefile | \.?[Jj]ustfile | CMakeLists\.txt | meson\.build
        )$",
    )
});

static LOCK_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:.*\.lockb?|package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum)$")
});

/// The Finder of macOS writes this file in any folder that a person looks at.
pub const FINDER_FILE: &str = ".DS_Store";

/// Patterns anchored at the workspace. `*` stays within a directory, `**` crosses them, and a
/// pattern that names a directory covers everything in it.
#[derive(Debug, Clone, Default)]
pub struct Globs(GlobSet);

impl Globs {
    /// The error says which pattern is not valid.
    pub fn new<T: AsRef<str>>(patterns: impl IntoIterator<Item = T>) -> Result<Self, String> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            let pattern = tidy_glob(pattern.as_ref());
            for glob in [pattern.to_owned(), format!("{pattern}/**")] {
                let glob = GlobBuilder::new(&glob).literal_separator(true).build();
                set.add(glob.map_err(|error| format!("{error}; correct the pattern"))?);
            }
        }
        set.build().map(Self).map_err(|error| error.to_string())
    }

    /// Whether any pattern matches `path`.
    pub fn matches(&self, path: &str) -> bool {
        self.0.is_match(path)
    }
}

/// `pattern` without a leading `./`, and without slashes at its ends.
pub fn tidy_glob(pattern: &str) -> &str {
    match pattern.trim().trim_start_matches("./").trim_matches('/') {
        "" | "." => "**",
        pattern => pattern,
    }
}

/// The pattern that matches `path` and nothing else.
pub fn literal(path: &Path) -> String {
    globset::escape(&path.to_string_lossy())
}

/// Resolves `.` and `..` without asking the file system.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

/// `path` as seen from `project`, through any symbolic link. One outside stays as it was given.
pub fn within(project: &Path, path: &Path) -> PathBuf {
    let full = project.join(path);
    let full = full.canonicalize().unwrap_or(full);
    normalize(full.strip_prefix(project).unwrap_or(path))
}

/// The directory for a project's state, in the user's state directory.
pub fn state_dir(project: &Path) -> std::io::Result<PathBuf> {
    let base =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let base = base.ok_or_else(|| std::io::Error::other("set HOME, or name a state directory"))?;
    let project = project.canonicalize()?;
    let digest = sha1_smol::Sha1::from(project.as_os_str().as_encoded_bytes()).hexdigest();
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    Ok(base.join("ralph").join(format!("{}-{digest:.10}", crate::text::slug(&name))))
}

/// Whether `path` names a file that declares a project's dependencies, or how it is built.
pub fn is_manifest(path: &str) -> bool {
    MANIFEST.is_match(file_name(path))
}

/// Whether `path` names a package manager's lock file.
pub fn is_lock_file(path: &str) -> bool {
    LOCK_FILE.is_match(file_name(path))
}

/// The last piece of `path`.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
