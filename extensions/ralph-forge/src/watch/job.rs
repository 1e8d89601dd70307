use ralph_core::prelude::*;

use super::budget::Share;
use crate::{Task, WithTask};

/// The journal's mark on a run that a watcher has worked on, and that therefore counts against its budget.
pub(super) const WATCHED: &str = "watched";

/// A run that is to be started or resumed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Job {
    /// Its name.
    pub run: RunId,
    /// Its issue. Only a watcher of [every pull request](crate::Watcher::every_pull_request) has jobs without one.
    pub task: Option<Task>,
    /// The run so far, unless it is new.
    pub state: Option<RunState>,
    /// The watcher stops the run through this.
    pub handle: Handle,
    pub(super) share: Share,
    /// The label for which it is worked on, unless that is for its pull request alone.
    pub(super) label: Option<String>,
}

impl Job {
    /// Gives a loop the run's name, its handle and its share of the budget.
    pub fn prepare(&self, run: LoopBuilder) -> LoopBuilder {
        run.id(self.run.clone())
            .handle(self.handle.clone())
            .stop_when(self.share)
            .remember(WATCHED, &self.label)
    }

    /// Gives a loop that and the task, and runs it until it stops. It needs the watcher's store.
    pub async fn work(&self, run: LoopBuilder) -> Result<(), BoxError> {
        let run = self.task.iter().fold(self.prepare(run), WithTask::task);
        // In a debug build, these futures would otherwise take most of a task's stack.
        let run = match self.state {
            Some(_) => Box::pin(run.resume(&self.run)).await?,
            None => Box::pin(run.start()).await?,
        };
        Ok(Box::pin(run.run()).await.map(drop)?)
    }
}
