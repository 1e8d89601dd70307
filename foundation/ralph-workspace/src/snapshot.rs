use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Where a run works.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Location {
    /// The directory in which agents and gates run.
    pub dir: PathBuf,
    /// The branch that the run made for its work, if it made one.
    pub branch: Option<String>,
}

impl Location {
    /// A directory, with no branch of its own.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), branch: None }
    }

    /// Names the run's own branch.
    #[must_use]
    pub fn on_branch(self, branch: impl Into<String>) -> Self {
        Self { branch: Some(branch.into()), ..self }
    }
}

/// A working tree at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// Names the content, committed or not. Equal content has equal names.
    pub tree: Arc<str>,
    /// Where version control stood, if there is any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Arc<Head>>,
    /// Why nothing may be built on this state, such as a merge that is half done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// Whether the fault is a secret or a large file. Such work must not leave the run, not even as rejected.
    #[serde(default, skip_serializing_if = "ralph_support::is_default")]
    pub is_withheld: bool,
    /// Set by [`Tree::accept`](crate::Tree::accept) if a hook of the project has refused the commit: what it said.
    #[serde(skip)]
    pub refusal: Option<String>,
}

impl Snapshot {
    /// A snapshot of the content that `tree` names.
    pub fn new(tree: impl Into<Arc<str>>) -> Self {
        Self { tree: tree.into(), head: None, fault: None, is_withheld: false, refusal: None }
    }

    /// Adds where version control stood.
    #[must_use]
    pub fn at(self, head: Head) -> Self {
        Self { head: Some(Arc::new(head)), ..self }
    }

    /// Whether the commit that was checked out holds all of the content.
    pub fn is_committed(&self) -> bool {
        self.head.as_ref().is_some_and(|head| head.tree.as_deref() == Some(&self.tree))
    }

    /// The commit that was checked out.
    pub fn commit(&self) -> Option<&str> {
        self.head.as_ref()?.commit.as_deref()
    }
}

/// What version control had checked out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Head {
    /// The branch's full name, unless the head was detached.
    pub branch: Option<String>,
    /// The commit, unless there was none yet.
    pub commit: Option<String>,
    /// That commit's content, named as in [`Snapshot::tree`].
    pub tree: Option<String>,
}

/// One file that differs between two snapshots. A rename is a deletion and an addition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The path from the workspace's directory, with `/` between its parts.
    pub path: String,
    /// Names the earlier content and mode, if the file existed.
    pub before: Option<String>,
    /// Names the later content and mode, if the file exists.
    pub after: Option<String>,
}

/// How a file changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its content or mode changed.
    Modified,
    /// It is gone.
    Deleted,
}

impl Change {
    /// A change of `path` from one content to another.
    pub fn new(path: impl Into<String>, before: Option<String>, after: Option<String>) -> Self {
        Self { path: path.into(), before, after }
    }

    /// How the file changed.
    pub fn kind(&self) -> ChangeKind {
        match (&self.before, &self.after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }
}
