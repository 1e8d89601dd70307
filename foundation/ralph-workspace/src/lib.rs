//! Where the agent works, and how its work is compared, kept and undone.

mod borrow;
mod build_dirs;
mod capability;
mod check_out;
mod commit_message;
mod directory;
mod error;
mod generated;
mod git;
pub mod guess;
mod left_behind;
mod merge;
mod on_disk;
mod overlay;
mod patch;
mod placeholders;
mod redirect;
mod run_id;
mod run_work;
mod snapshot;
#[cfg(feature = "testing")]
pub mod testing;
mod tool_output;
mod tree;
pub mod undone_notes;
mod untracked;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
pub use capability::Capability;
pub use check_out::{CheckoutFiles, CheckoutRequest, Dependencies, PreparedCheckout, StoredFile};
pub use directory::Directory;
pub use error::WorkspaceError;
pub use git::{FileStat, Git, MergeStatus, Remote};
pub use left_behind::LeftBehind;
pub use merge::{MergeError, MergeStyle, PreparedMerge};
pub use on_disk::WriteError;
pub use overlay::Overlay;
pub use patch::{LineKind, PatchLine, patch_lines};
pub use placeholders::added_placeholders;
use ralph_process::Supervisor;
use ralph_support::fs::lock_file;
use ralph_support::{BoxError, opaque_debug};
pub use run_id::RunId;
pub use run_work::RunWork;
pub use snapshot::{Change, ChangeKind, Head, Location, Snapshot};
pub use tool_output::is_installed;
pub use tree::{Accept, Author, Capture, Combine, Diff, Listing, Restore, Tree};

/// Gives each run a [`Tree`] to work in. A path is a workspace too: see [`IntoWorkspace`].
#[async_trait]
pub trait Workspace: Send + Sync {
    /// The user's directory as an absolute path, from which others such as the prompt's are taken.
    async fn project(&self) -> Result<PathBuf, BoxError>;

    /// Whether a run gets a branch of its own. If so, a loop's standard guards include the fresh checkout,
    /// and the tree needs [`Capability::FreshCheckout`].
    fn has_branch(&self) -> bool {
        false
    }

    /// Whether its files are real. A loop in one that a test keeps in memory has no sandbox by default.
    fn is_on_disk(&self) -> bool {
        true
    }

    /// Makes the run's tree, or finds it again. Two runs must never get the same one at once.
    ///
    /// Return [`WorkspaceError::Refused`] for what the user has set up wrongly.
    async fn open(&self, opening: Opening) -> Result<Box<dyn Tree>, BoxError>;

    /// Works out the merge of the work of `run` with the user's current branch, and changes nothing. Its
    /// checkout runs commands with the environment and the sandbox of `supervisor`.
    ///
    /// This tests nothing, so call a loop's `merge` instead. The default fails with [`MergeError::NoBranch`].
    async fn prepare_merge(
        &self,
        _run: RunWork,
        _style: MergeStyle,
        _supervisor: &Supervisor,
    ) -> Result<Box<dyn PreparedMerge>, MergeError> {
        Err(MergeError::NoBranch)
    }
}

ralph_support::forward! { Workspace {
    fn has_branch(&self) -> bool;
    fn is_on_disk(&self) -> bool;
    async fn project(&self) -> Result<PathBuf, BoxError>;
    async fn open(&self, opening: Opening) -> Result<Box<dyn Tree>, BoxError>;
    async fn prepare_merge(&self, run: RunWork, style: MergeStyle, supervisor: &Supervisor) -> Result<Box<dyn PreparedMerge>, MergeError>;
}}

/// A [`Workspace`], or the path of a directory to work in.
///
/// A path within a git repository stands for [`Git::in_place`], and any other for [`Directory`].
pub trait IntoWorkspace {
    /// The workspace.
    fn into_workspace(self) -> Box<dyn Workspace>;
}

impl<W: Workspace + 'static> IntoWorkspace for W {
    fn into_workspace(self) -> Box<dyn Workspace> {
        Box::new(self)
    }
}

macro_rules! paths_are_workspaces {
    ($($Path:ty),*) => {$(
        impl IntoWorkspace for $Path {
            fn into_workspace(self) -> Box<dyn Workspace> {
                Box::new(InPlace(self.into()))
            }
        }
    )*};
}
paths_are_workspaces!(&str, String, &Path, PathBuf, &PathBuf);

struct InPlace(PathBuf);

#[async_trait]
impl Workspace for InPlace {
    async fn project(&self) -> Result<PathBuf, BoxError> {
        absolute(&self.0).await
    }

    async fn open(&self, opening: Opening) -> Result<Box<dyn Tree>, BoxError> {
        // An agent that ran `git init` must not change what kind of workspace a resume finds.
        let in_git = match opening.earlier() {
            Some((_, accepted)) => accepted.head.is_some(),
            None => git::tracks(opening.supervisor()).await?,
        };
        if in_git {
            Git::in_place(&self.0).open(opening).await
        } else {
            Directory::new(&self.0).open(opening).await
        }
    }
}

/// What a workspace is told when it opens a run's tree.
#[derive(Clone)]
pub struct Opening {
    run: RunId,
    supervisor: Supervisor,
    scratch: PathBuf,
    resumed: bool,
    earlier: Option<(Location, Snapshot)>,
    start: Option<Snapshot>,
    watched: Vec<String>,
    notify: Arc<dyn Fn(String) + Send + Sync>,
}
opaque_debug!(Opening);

impl Opening {
    /// For a new run. `supervisor` runs commands in the project's directory.
    pub fn new(run: RunId, supervisor: Supervisor, scratch: impl Into<PathBuf>) -> Self {
        Self {
            run,
            supervisor,
            scratch: scratch.into(),
            resumed: false,
            earlier: None,
            start: None,
            watched: Vec::new(),
            notify: Arc::new(drop),
        }
    }

    /// For a run that was opened before, with what [`earlier`](Self::earlier) is to return.
    #[must_use]
    pub fn resuming(self, earlier: Option<(Location, Snapshot)>) -> Self {
        Self { resumed: true, earlier, ..self }
    }

    /// For a run that was opened before: its first snapshot. No secret in that is the agent's doing.
    #[must_use]
    pub fn started_at(self, start: Option<Snapshot>) -> Self {
        Self { start, ..self }
    }

    /// Sets the globs that are [watched](Self::watched).
    #[must_use]
    pub fn watching(self, watched: Vec<String>) -> Self {
        Self { watched, ..self }
    }

    /// Has each [notice](Self::notice) passed to `notify`.
    #[must_use]
    pub fn on_notice(self, notify: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { notify: Arc::new(notify), ..self }
    }

    /// The run.
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// Runs commands in the project's directory, in the run's sandbox if it has one.
    pub fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    /// A directory for the run's working files. It may not exist yet.
    pub fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// Whether the run was opened before, even if it died before it had a tree.
    pub fn is_resumed(&self) -> bool {
        self.resumed
    }

    /// Where the run worked before, and its last accepted state.
    pub fn earlier(&self) -> Option<(&Location, &Snapshot)> {
        self.earlier.as_ref().map(|(location, accepted)| (location, accepted))
    }

    /// Globs for the files that parts rely on. Snapshots should hold them even if they are ignored.
    pub fn watched(&self) -> &[String] {
        &self.watched
    }

    /// Tells the user something, now or at any later time in the run.
    pub fn notice(&self, text: impl Into<String>) {
        (self.notify)(text.into());
    }
}

/// Claims a working tree for one run. The lock is on the directory itself, so it leaves no file
/// behind, and it ends with the process.
async fn claim(dir: &Path) -> Result<File, BoxError> {
    let path = dir.to_owned();
    let claim = move || File::open(path).and_then(|dir| Ok(lock_file(&dir)?.then_some(dir)));
    ralph_support::blocking(claim).await??.ok_or_else(|| {
        let dir = dir.display();
        refusal(format!("another run is working in {dir}; stop it, or give each run a worktree"))
    })
}

async fn absolute(dir: &Path) -> Result<PathBuf, BoxError> {
    let found = tokio::fs::canonicalize(dir.join(".")).await;
    found.map_err(|error| format!("cannot work in {}: {error}", dir.display()).into())
}

fn refusal(why: impl std::fmt::Display) -> BoxError {
    WorkspaceError::Refused(why.to_string()).into()
}
