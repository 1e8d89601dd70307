//! What a scheduler needs in order to run lanes beside a loop. The crate `ralph-parallel` is one.
//!
//! A lane is another run, with its own journal and working tree. The loop merges its work, and counts
//! its usage as its own.

mod lane;
mod merge;

use std::path::Path;
use std::sync::Arc;

use ralph_support::{BoxFuture, paths};

pub use ralph_support::NOTES_FILES;

pub use self::lane::NewLane;
pub use self::merge::{LaneMerge, MergeScope};
use crate::completion::Amendment;
use crate::halt::Halt;
pub use crate::judge::Scope;
use crate::policy::Decision;
use crate::run::{Allowance, Outcome, Reason, RunState, Snapshot, Wait};
use crate::store::StateStore;
use crate::workspace::{Diff, StoredFile};
use crate::{Error, Handle, Loop, Step};

/// A [`Loop`] whose steps a scheduler takes apart. Use it for the run, and for each of its lanes.
///
/// The methods that return a [`Decision`] do not stop the run, so that its lanes can be ended first.
#[derive(Debug)]
pub struct Scheduler(Loop);

impl Scheduler {
    /// Takes `run` over.
    pub fn new(run: Loop) -> Self {
        Self(run)
    }

    /// The run so far.
    pub fn state(&self) -> &RunState {
        self.0.state()
    }

    /// A handle that stops or cancels the run and its lanes.
    pub fn handle(&self) -> Handle {
        self.0.handle()
    }

    /// The store that has the run and its lanes.
    pub fn store(&self) -> Arc<dyn StateStore> {
        Arc::clone(&self.0.context.run.store)
    }

    /// What the policies allow from now on.
    pub fn allowance(&mut self) -> Allowance {
        self.0.writer.update_time();
        self.0.judge.policies.allowance(self.state())
    }

    /// Judges an attempt that was left open, and takes the owner's edits and messages.
    pub fn catch_up(&mut self) -> BoxFuture<'_, Result<Decision, Error>> {
        Box::pin(async move {
            self.0.begin_step()?;
            let work = async {
                self.judge_open_attempt().await?;
                self.0.catch_up_with_user().await?;
                self.0.take_messages().await
            };
            let result = work.await;
            self.decision_after(result).await
        })
    }

    /// Does all that a step does before it calls the agent. That may stop the run, and may call a review within `allowance`.
    pub fn prepare(&mut self, allowance: Allowance) -> BoxFuture<'_, Result<Step, Error>> {
        Box::pin(async move {
            // A step judges an open attempt, and calls no agent for it.
            if self.state().outcome().is_some() || self.state().current().is_some() {
                return self.step_within(allowance).await;
            }
            self.0.begin_step()?;
            self.0.judge.step_allowance = allowance.before(self.state().usage());
            let result = self.0.prepare().await;
            self.0.judge.step_allowance = Allowance::default();
            self.0.end_step(result).await
        })
    }

    /// As [`Loop::step`], within `allowance` too. The agent and the reviews share that.
    pub async fn step_within(&mut self, allowance: Allowance) -> Result<Step, Error> {
        self.0.judge.step_allowance = allowance.before(self.state().usage());
        let step = self.0.advance().await;
        self.0.judge.step_allowance = Allowance::default();
        step
    }

    /// Awaits `work`, and meanwhile journals the time that passes, so that a crash loses little of it.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.0.wait_for(work).await
    }

    /// As [`Loop::sleep_through`].
    pub async fn sleep_through(&mut self, wait: &Wait) -> Result<(), Error> {
        self.0.sleep_through(wait).await
    }

    /// Stops the run as a policy would. A `reason` that means success becomes [`Reason::Policy`].
    pub async fn stop_for(&mut self, reason: Reason, detail: &str) -> Result<Outcome, Error> {
        if let Some(outcome) = self.state().outcome() {
            return Ok(outcome.clone());
        }
        let reason = match Decision::stop_for(reason, detail) {
            Decision::Stop { reason, .. } => reason,
            _ => Reason::Policy,
        };
        let stopped = self.0.stop(self.state().outcome_for(reason, detail)).await;
        self.0.or_fail(stopped).await
    }

    /// A file as it is in a snapshot of the run or of one of its lanes.
    pub async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &Path,
    ) -> Result<Option<StoredFile>, Error> {
        self.0.context.read_at(snapshot, &self.locate(path)).await.map_err(Error::from_workspace)
    }

    /// The text of the plan at `path` in such a snapshot. That of a [folder](crate::plan::folder) has all of its tasks.
    pub async fn read_plan(
        &self,
        snapshot: &Snapshot,
        path: &Path,
    ) -> Result<Option<String>, Error> {
        self.0
            .context
            .read_plan(snapshot, &self.locate(path), false)
            .await
            .map_err(Error::from_workspace)
    }

    /// What differs between two snapshots of the run or of its lanes.
    pub async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, Error> {
        self.0.context.diff(from, to).await.map_err(Error::from_workspace)
    }

    /// As [`Inspection::locate`](crate::Inspection::locate).
    pub fn locate(&self, path: &Path) -> String {
        paths::within(&self.0.judge.files.project, path).to_string_lossy().into_owned()
    }

    /// Whether `path` is a notes file.
    pub fn is_note(&self, path: &str) -> bool {
        self.0.judge.files.is_note(path)
    }

    /// Whether `path` is neither a notes file nor a plan.
    pub fn is_work(&self, path: &str) -> bool {
        self.0.judge.files.is_work(path)
    }

    /// The titles of the items that the owner has added to the plan during the run.
    pub fn added_items(&self) -> &[String] {
        &self.state().steering.added
    }

    /// The text of a `plan` with one more item, if one of the run's detectors can add it.
    pub fn with_item(&self, plan: &str, title: &str) -> Option<String> {
        let (plan, mut detectors) = ([plan.to_owned()], self.0.judge.roster.detectors.iter());
        detectors.find_map(|detector| detector.part.amend(&plan, Amendment::Add(title)).ok()?)
    }

    async fn judge_open_attempt(&mut self) -> Result<(), Halt> {
        if self.state().current().is_none() {
            return Ok(());
        }
        self.0.prepare().await?;
        self.0.finish_attempt(tracing::Span::none()).await
    }

    async fn decision_after(&mut self, result: Result<(), Halt>) -> Result<Decision, Error> {
        let step = self.0.next_step(result).await;
        Ok(match self.0.finish_step(step).await? {
            Step::Finished(outcome) => Decision::stop_for(outcome.reason, outcome.detail),
            Step::Wait(wait) => Decision::Wait(wait),
            // A gate may have put its verdict off, and the attempt is then still open.
            Step::Continue => {
                let wait = self.state().wait().filter(|_| self.state().current().is_some());
                wait.cloned().map_or(Decision::Continue, Decision::Wait)
            }
        })
    }
}
