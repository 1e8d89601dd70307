//! The request and the answer of [`Tree::check_out`](super::Tree::check_out).

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use ralph_process::Supervisor;
use ralph_support::fs::read_file;

use crate::Snapshot;

/// The request of [`Tree::check_out`](super::Tree::check_out).
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct CheckoutRequest<'a> {
    /// The tree as it is, which has just been accepted.
    pub snapshot: &'a Snapshot,
    /// The directory to make.
    pub dir: &'a Path,
    /// Whether it is to be what a new clone of the run's branch would be after its setup. If not, it
    /// is to be as close a copy of the tree as is cheap to make.
    pub fresh: bool,
    /// A snapshot that holds only the owner's code, on which a setup may run outside the sandbox.
    pub owners: Option<&'a Snapshot>,
}

impl<'a> CheckoutRequest<'a> {
    /// A request with these fields.
    pub fn new(snapshot: &'a Snapshot, dir: &'a Path, fresh: bool) -> Self {
        Self { snapshot, dir, fresh, owners: None }
    }

    /// The same, with [`owners`](Self::owners).
    #[must_use]
    pub fn with_owners(self, owners: Option<&'a Snapshot>) -> Self {
        Self { owners, ..self }
    }
}

/// The answer of [`Tree::check_out`](super::Tree::check_out).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PreparedCheckout {
    /// Runs commands there, in the run's sandbox if it has one.
    pub supervisor: Supervisor,
    /// Where its dependencies came from.
    pub dependencies: Dependencies,
    /// The files and directories that the tree has and the checkout lacks, without caches.
    pub missing: Vec<String>,
    /// Set if its files are not on disk, in the directory that was asked for.
    pub files: Option<Arc<Mutex<dyn CheckoutFiles>>>,
}

impl PreparedCheckout {
    /// A checkout in the directory of `supervisor`, which lacks nothing.
    pub fn new(supervisor: Supervisor, dependencies: Dependencies) -> Self {
        Self { supervisor, dependencies, missing: Vec::new(), files: None }
    }
}

/// The files of a checkout, which a final gate may change for a while. Paths start at the workspace, and
/// every method may block.
pub trait CheckoutFiles: Debug + Send {
    /// What is at `path`, if anything is. A link is returned as a link.
    fn get(&self, path: &str) -> io::Result<Option<StoredFile>>;

    /// The content that a check would read at `path`.
    fn read(&self, path: &str) -> io::Result<Option<Vec<u8>>>;

    /// Puts `file` at `path`, or with `None` removes what is there.
    fn replace(&mut self, path: &str, file: Option<StoredFile>) -> io::Result<()>;

    /// Takes back every [`replace`](Self::replace).
    fn undo(&mut self) -> io::Result<()>;
}

/// Where the dependencies of a checkout came from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependencies {
    /// The setup command installed them, or there are none.
    Installed,
    /// These directories were borrowed from the run's tree. There may be none.
    Borrowed(Vec<String>),
    /// The setup command failed in the sandbox, and installed them outside it, for the starting commit.
    InstalledForStart,
    /// The setup command failed with this message.
    Failed(String),
}

/// A file's content, with all that git keeps of its mode.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredFile {
    /// Its bytes, or the target of a link.
    pub content: Vec<u8>,
    /// Whether it can be run.
    pub is_executable: bool,
    /// Whether it is a symbolic link.
    pub is_link: bool,
}

impl StoredFile {
    /// A plain file.
    pub fn new(content: impl Into<Vec<u8>>) -> Self {
        Self { content: content.into(), ..Self::default() }
    }

    /// Reads a link, or a file of up to 16 MiB. Blocks.
    pub fn read(path: &Path) -> io::Result<Self> {
        let found = fs::symlink_metadata(path)?;
        if found.is_symlink() {
            let target = fs::read_link(path)?.into_os_string().into_vec();
            return Ok(Self { is_link: true, ..Self::new(target) });
        }
        let is_executable = found.permissions().mode() & 0o100 != 0;
        Ok(Self { is_executable, ..Self::new(read_file(path)?) })
    }

    /// Makes the file, where nothing may be yet.
    pub(crate) fn create(&self, path: &Path) -> io::Result<()> {
        if self.is_link {
            return std::os::unix::fs::symlink(OsStr::from_bytes(&self.content), path);
        }
        let mode = if self.is_executable { 0o777 } else { 0o666 };
        let mut file = fs::File::options().write(true).create_new(true).mode(mode).open(path)?;
        file.write_all(&self.content)
    }
}
