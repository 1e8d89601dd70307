//! Confining every command that can run the agent's code.

mod bubblewrap;
mod prefix;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

pub use bubblewrap::Bubblewrap;
pub use prefix::CommandPrefix;

/// They name the certificates of a company's proxy, without which nothing can be fetched.
pub(crate) const CERTIFICATE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
];

/// Wraps the commands of agents, gates and critics.
///
/// # Contract
///
/// - The wrapped command runs in [`Confinement::dir`] with the environment, standard streams and
///   exit code of the wrapper. The environment has already been cut to an allow-list, and holds the
///   variable by which the command's descendants are found and ended.
/// - If the sandbox cannot be entered, the wrapper fails. It never runs the command without it.
///   Before a run starts, the engine tries it on a command that does nothing.
pub trait Sandbox: Send + Sync {
    /// The sandbox's name, for messages.
    fn name(&self) -> &str;

    /// The program and arguments to put before the command. Called on a thread that may block.
    fn wrap(&self, confinement: &Confinement) -> io::Result<Vec<OsString>>;
}

ralph_support::forward! { Sandbox {
    fn name(&self) -> &str;
    fn wrap(&self, confinement: &Confinement) -> io::Result<Vec<OsString>>;
}}

/// Paths that a command needs. Where they nest, the deepest one decides.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mounts {
    /// To be readable, and not writable. They need not exist.
    pub read: Vec<PathBuf>,
    /// To be writable. They need not exist.
    pub write: Vec<PathBuf>,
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
}

/// One command that is about to be wrapped.
#[derive(Debug, Clone)]
pub struct Confinement {
    pub(crate) dir: PathBuf,
    pub(crate) program: PathBuf,
    pub(crate) mounts: Mounts,
    pub(crate) cache: Option<PathBuf>,
    /// The command's login file, and a private directory with a copy that is kept in step with it.
    pub(crate) login: Option<(PathBuf, PathBuf)>,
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

    /// A variable of the command's environment.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.vars.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
    }
}
