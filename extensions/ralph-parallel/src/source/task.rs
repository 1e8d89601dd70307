use std::sync::Arc;

use ralph_core::run::RunId;
use ralph_core::{BoxError, async_trait};
use serde::{Deserialize, Serialize};

/// Gives a run its work, and hears what becomes of it.
///
/// A call that fails or takes over a minute is made again, up to five times in all. Then the run stops, and can be resumed.
#[async_trait]
pub trait TaskSource: Send + Sync {
    /// Up to 5,000 tasks that are neither merged nor blocked, in the order in which to start them. That includes those
    /// which have been started: the work on a task that is no longer listed is not merged.
    ///
    /// It is called at the start, after each merge, and every half minute. A blocked task that is listed again is
    /// taken up again.
    async fn tasks(&self) -> Result<Vec<Task>, BoxError>;

    /// Takes in what has become of the task with this `id`. The same thing may be reported more than once.
    async fn report(&self, run: &RunId, id: &str, progress: &Progress) -> Result<(), BoxError>;
}

#[async_trait]
impl<S: TaskSource + ?Sized> TaskSource for Arc<S> {
    async fn tasks(&self) -> Result<Vec<Task>, BoxError> {
        (**self).tasks().await
    }

    async fn report(&self, run: &RunId, id: &str, progress: &Progress) -> Result<(), BoxError> {
        (**self).report(run, id, progress).await
    }
}

/// The work of one lane.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Task {
    /// The source's name for it, which never changes.
    pub id: String,
    /// One line. It is the lane's `RALPH_ITEM`, and the subject of its commit.
    pub title: String,
    /// What else the agent is told.
    pub details: String,
    /// A shell command that has to pass for it to be merged, and again when the last task is.
    pub check: Option<String>,
    /// Whether it may not be started yet, as when it depends on another.
    pub is_waiting: bool,
}

impl Task {
    /// A task that can be started.
    pub fn new(id: impl Into<String>, title: impl Into<String>) -> Self {
        Self { id: id.into(), title: title.into(), ..Self::default() }
    }

    /// Sets its [`details`](Self::details).
    #[must_use]
    pub fn with_details(self, details: impl Into<String>) -> Self {
        Self { details: details.into(), ..self }
    }

    /// Sets its [`check`](Self::check).
    #[must_use]
    pub fn with_check(self, command: impl Into<String>) -> Self {
        Self { check: Some(command.into()), ..self }
    }

    /// Sets whether it [waits](Self::is_waiting).
    #[must_use]
    pub fn waiting(self, is_waiting: bool) -> Self {
        Self { is_waiting, ..self }
    }
}

/// What has become of a [`Task`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// A lane works on it.
    Started,
    /// Its work is on the run's branch, and has broken nothing. Whether that is verified is known when the run ends.
    Merged,
    /// It needs a person, for this reason. That ends with the agent's question, if it has one.
    Blocked(String),
}
