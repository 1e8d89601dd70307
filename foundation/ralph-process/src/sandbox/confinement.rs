//! What one command asks of its sandbox.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Paths that a command needs. Where they nest, the deepest one decides.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mounts {
    /// To be readable, and not writable. They need not exist.
    pub read: Vec<PathBuf>,
    /// To be writable. They need not exist.
    pub write: Vec<PathBuf>,
    /// Small files and directories within writable ones, which programs outside the sandbox obey, such
    /// as git's configuration. They are in `read` too. If a sandbox cannot keep a command from changing
    /// or making one, that is undone when the command ends.
    pub protected: Vec<PathBuf>,
    /// Directories that are not to be read.
    pub hidden: Vec<PathBuf>,
}

impl Mounts {
    /// No paths.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a path that is to be readable.
    #[must_use]
    pub fn readable(mut self, path: impl Into<PathBuf>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Adds a path that is to be writable.
    #[must_use]
    pub fn writable(mut self, path: impl Into<PathBuf>) -> Self {
        self.write.push(path.into());
        self
    }

    /// Adds a path that is to be [protected](Self#structfield.protected).
    #[must_use]
    pub fn protect(mut self, path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        self.protected.push(path.clone());
        self.readable(path)
    }

    /// Adds a directory that is not to be read.
    #[must_use]
    pub fn hide(mut self, dir: impl Into<PathBuf>) -> Self {
        self.hidden.push(dir.into());
        self
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.read.extend(other.read);
        self.write.extend(other.write);
        self.protected.extend(other.protected);
        self.hidden.extend(other.hidden);
        self
    }

    pub(crate) fn read_only(mut self) -> Self {
        self.read.append(&mut self.write);
        self.protected.clear();
        self
    }
}

/// One command that is about to be wrapped.
#[derive(Debug, Clone)]
pub struct Confinement {
    pub(crate) dir: PathBuf,
    pub(crate) program: PathBuf,
    pub(crate) scripts: Vec<PathBuf>,
    pub(crate) mounts: Mounts,
    pub(crate) cache: Option<PathBuf>,
    /// The command's login file, and a private directory with a copy that is kept in step with it.
    pub(crate) login: Option<(PathBuf, PathBuf)>,
    /// Files for the command's home, each with its content.
    pub(crate) home_files: Vec<(PathBuf, Vec<u8>)>,
    pub(crate) vars: Vec<(OsString, OsString)>,
}

impl Confinement {
    /// The directory to run in.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The program to run.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// What the workspace and the command need to reach.
    pub fn mounts(&self) -> &Mounts {
        &self.mounts
    }

    /// A directory for what should last from one of the run's commands to the next.
    pub fn cache(&self) -> Option<&Path> {
        self.cache.as_deref()
    }

    pub(crate) fn home(&self) -> Option<&Path> {
        self.var("HOME").map(Path::new).filter(|home| home.is_absolute() && home.parent().is_some())
    }

    /// A variable of the command's environment.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.vars.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
    }
}
