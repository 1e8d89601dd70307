//! Bringing a run's work onto the user's current branch.

use async_trait::async_trait;
use ralph_support::{BoxError, text};

use crate::{RunId, Snapshot, Tree};

/// A merge that is worked out, and is on no branch yet. Dropping it changes nothing.
///
/// As a [`Tree`], it has the history of the run, and [checks out](Tree::check_out) the merged result.
#[async_trait]
pub trait PreparedMerge: Tree {
    /// The short name of the branch that is merged into.
    fn branch(&self) -> &str;

    /// The commit that the branch will be at.
    fn commit_id(&self) -> &str;

    /// What the branch holds now. Its version of the checks is the one that decides.
    fn base(&self) -> Snapshot;

    /// Moves the branch and updates the user's files, or changes neither. Uncommitted changes to other files stay.
    /// If it is killed, preparing the same merge again puts the files back.
    async fn finish(&self) -> Result<(), MergeError>;
}

/// How the run's commits get onto the current branch.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum MergeStyle {
    /// As they are: by a fast-forward if that is possible, and otherwise with a merge commit.
    Commits,
    /// As one new commit, whose message has their subjects.
    Squash,
}

/// Why a run's work was not merged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MergeError {
    /// The store has no run of this name.
    #[error("there is no run named {0}")]
    NoSuchRun(RunId),
    /// A process has the run open.
    #[error("run {0} is still running; wait for it, or stop it")]
    Running(RunId),
    /// It is a lane of this run, which merges its work.
    #[error("that is a lane; name its run, {0}")]
    IsLane(RunId),
    /// The run has not completed, or its work is not verified. This says how it stands.
    #[error("the run's work is not verified: {0}")]
    NotVerified(String),
    /// The run had these checks, and the loop that is to merge it lacks them.
    #[error("the run had checks that would not test the merge: {}; add them", text::list(.0))]
    MissingChecks(Vec<String>),
    /// The run worked in place or on a remote, or its workspace cannot merge.
    #[error("the run has no branch of its own in this repository")]
    NoBranch,
    /// Someone has deleted the run's branch.
    #[error("the run's branch is gone")]
    BranchGone,
    /// The user's `HEAD` is detached.
    #[error("no branch is checked out to merge into")]
    DetachedHead,
    /// This git operation, such as a rebase, is half done in the user's checkout.
    #[error("a {0} is in progress; finish or abort it first")]
    OperationInProgress(String),
    /// The current branch has the work already, or the run has done none.
    #[error("there is nothing to merge: the current branch has all of the run's work")]
    NothingToMerge,
    /// The current branch and the run have both changed these files.
    #[error("the run and the current branch conflict in: {}", text::list(.0))]
    Conflict(Vec<String>),
    /// The merge would overwrite uncommitted changes to these files.
    #[error("the merge would overwrite your uncommitted changes to {}; commit them, or move them away", text::list(.0))]
    Uncommitted(Vec<String>),
    /// The setup command failed on the merged result, with this message.
    #[error("{0}")]
    SetupFailed(String),
    /// A check failed on the merged result.
    #[error("`{name}` fails on the merged result")]
    CheckFailed {
        /// The check's name.
        name: String,
        /// What it printed.
        evidence: String,
    },
    /// The checks pass on the merged result, but that is not verified, for this reason.
    #[error("the merged result is not verified: {0}")]
    ResultNotVerified(String),
    /// The current branch changed while the merge was being tested. Merging again may work.
    #[error("the current branch has moved meanwhile; merge again")]
    BranchMoved,
    /// The merge was cancelled before the branch was moved.
    #[error("the merge was cancelled")]
    Cancelled,
    /// Git, the store or the sandbox failed.
    #[error("{0}")]
    Other(#[from] BoxError),
}
