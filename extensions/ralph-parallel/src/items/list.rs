//! What the scheduler needs of a list of items, whether that is a plan in the project or a [`TaskSource`](crate::TaskSource).

use std::path::PathBuf;

use ralph_core::completion::CompletionDetector;
use ralph_core::run::RunState;
use ralph_core::scheduler::{LaneMerge, Scheduler};
use ralph_core::{BoxError, Error, async_trait};

use crate::crew::Crew;
use crate::lane::Lane;

/// An item that a lane may start on.
pub(crate) struct Ready {
    pub key: String,
    pub title: String,
}

/// What makes a lane one for its item.
pub(crate) struct Assignment {
    pub prompt: String,
    pub done: Box<dyn CompletionDetector>,
    pub check: Option<String>,
    /// For a lane that goes on with earlier work: the plan's path, and its text with the earlier lane's additions.
    pub plan: Option<(PathBuf, String)>,
}

/// The inner error says why the list cannot be changed, which stops the run.
pub(crate) type Marked<T> = Result<Result<T, BoxError>, Error>;

#[async_trait]
pub(crate) trait List: Send + Sync {
    /// What the owner knows it as.
    fn name(&self) -> String;

    /// Catches up with the run. Returns whether there is a list to work from.
    async fn refresh(&mut self, crew: &mut Crew<'_>) -> Result<bool, Error>;

    /// In the order in which to start them.
    fn ready(&self) -> &[Ready];

    fn is_open(&self, key: &str) -> bool;

    fn is_done(&self) -> bool;

    fn blocked_keys(&self) -> Vec<&str>;

    /// `rejected` is an earlier lane on the same item, whose changes to the list were not taken.
    async fn assign(
        &mut self,
        crew: &mut Crew<'_>,
        lane: &Lane,
        rejected: Option<&RunState>,
    ) -> Result<Assignment, Error>;

    /// The merges of the first of `lanes`, at least one, each of which also marks its item as done.
    async fn merges<'l>(
        &mut self,
        run: &mut Scheduler,
        lanes: &'l [(Lane, RunState)],
    ) -> Marked<Vec<LaneMerge<'l>>>;

    /// Has `merge` mark the item of `lane` as blocked. `why` starts with the item's title.
    async fn block<'l>(
        &self,
        run: &mut Scheduler,
        lane: &(Lane, RunState),
        why: &str,
        merge: LaneMerge<'l>,
    ) -> Marked<LaneMerge<'l>>;
}
