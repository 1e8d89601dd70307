//! What a scheduler needs in order to run lanes beside a loop. The loop itself stays sequential.

use std::path::Path;
use std::sync::Arc;

use ralph_support::{paths, text};
use serde::Serialize;

use super::hook::Hooks;
use super::parts::Parent;
use super::{Halt, Loop, LoopBuilder, Step};
use crate::Error;
use crate::context::Observers;
use crate::policy::Decision;
use crate::prompt::{Pinned, additions};
use crate::run::{Allowance, Entry, LaneTotals, Outcome, Reason, RunId, RunState, Snapshot};
use crate::store::{StateStore, StoreError};
use crate::workspace::Diff;

/// How much of a run's task a [lane](Loop::lane) has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LaneScope {
    /// All of it. The lane is judged as the run would be.
    Whole,
    /// A part. The lane has no reviews or final gates, and only the detectors that are added to it. It
    /// may complete while checks fail, since other parts are still to do, and is never verified.
    Part,
}

/// # Lanes
///
/// A lane is another run, with its own journal and working tree, whose work this loop merges and whose
/// usage it counts as its own. The crate `ralph-parallel` schedules lanes with these methods.
///
/// Those that return a [`Decision`] do not stop the run, so that its lanes can be ended first.
impl Loop {
    /// Turns `builder`, which describes the same loop as this one, into that of a lane. Open it under a
    /// name from [`RunId::lane`].
    ///
    /// The lane starts from the accepted work. It has this run's prompt, answers, store, handle and time,
    /// and knows what the other lanes learn of an agent's limits. It has no hooks, observers or initializer.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the workspace cannot have lanes, as in place.
    pub async fn lane(
        &mut self,
        mut builder: LoopBuilder,
        scope: LaneScope,
    ) -> Result<LoopBuilder, Error> {
        self.commit_accepted_work().await?;
        let (state, run) = (self.state(), &self.context.run);
        let workspace = state.accepted().and_then(|accepted| self.context.tree.fork(accepted));
        builder.add_standard_guards();
        let parts = &mut builder.parts;
        parts.setup.workspace = workspace.ok_or_else(|| {
            Error::refused("lanes need a run with a branch of its own, and this one works in place")
        })?;
        if scope == LaneScope::Part {
            parts.roster.keep_guards_and_checks();
            parts.require_verified = false;
        }
        let path = self.prompts.main.path().map(Path::to_owned);
        parts.prompts.main = Box::new(Pinned { text: state.prompt().to_owned(), path });
        parts.prompts.initializer = None;
        parts.setup.hooks = Hooks::default();
        parts.observers = Observers::default();
        parts.store = Arc::clone(&run.store);
        parts.handle = run.handle.clone();
        parts.shared = Arc::clone(&run.shared);
        parts.parent = Some(Parent {
            scope,
            clock: run.clock,
            supervisor: self.context.supervisor.clone(),
            policies: state.session.policies.clone(),
        });
        let answers = additions::answers(state);
        Ok(builder
            .env("RALPH_RUN", state.id().as_str())
            .add_to_prompt(move |_| Some(answers.clone())))
    }

    /// Journals what `lane` has used so far, which counts against this run's limits. It must not be
    /// called while an attempt is open.
    pub async fn count_lane(&mut self, lane: &RunState) -> Result<(), Error> {
        let totals = LaneTotals::of(lane);
        if self.state().lane_totals(lane.id()) != Some(&totals) {
            self.record(Entry::Lane(Box::new(totals))).await?;
        }
        match self.hear_of_limits().await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.fail(error.into()).await),
        }
    }

    /// Removes the working tree of a lane that is over. Work that was not merged stays under a ref.
    pub async fn remove_lane(&self, lane: &RunId) -> Result<(), Error> {
        self.context.tree.remove_fork(lane).await.map_err(Error::from_workspace)
    }

    /// Judges an attempt that was left open, and takes the owner's edits and messages.
    pub async fn catch_up(&mut self) -> Result<Decision, Error> {
        self.begin_step()?;
        let work = async {
            if self.state().current().is_some() {
                self.halt_if_cancelled()?;
                self.ask_policies().await?;
                self.finish_attempt(tracing::Span::none()).await?;
            }
            self.catch_up_with_user().await?;
            self.take_messages().await
        };
        let result = work.await;
        self.decision_after(result).await
    }

    /// What the policies allow from now on.
    pub fn allowance(&mut self) -> Allowance {
        self.writer.update_time();
        self.judge.policies.allowance(self.state())
    }

    /// As [`step`](Self::step), within `allowance` too. If that has no iterations, the step does all
    /// that comes before an attempt, and makes none.
    pub async fn step_within(&mut self, allowance: Allowance) -> Result<Step, Error> {
        self.judge.step_allowance = allowance;
        let step = self.advance().await;
        self.judge.step_allowance = Allowance::default();
        step
    }

    /// Awaits `work`, and meanwhile journals the time that passes, so that a crash loses little of it.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        match self.writer.drive(work).await {
            Ok(done) => Ok(done),
            Err(error) => Err(self.fail(error.into()).await),
        }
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
        match self.stop(self.state().outcome_for(reason, detail)).await {
            Ok(outcome) => Ok(outcome),
            Err(error) => Err(self.fail(error).await),
        }
    }

    /// Journals `value` under `name`, for [`RunState::data`] to return.
    pub async fn remember(&mut self, name: &str, value: impl Serialize) -> Result<(), Error> {
        let value = serde_json::to_value(value).map_err(Error::refused)?;
        self.record(Entry::Data { name: name.to_owned(), value }).await
    }

    /// The store that has this run and its lanes.
    pub fn store(&self) -> Arc<dyn StateStore> {
        Arc::clone(&self.context.run.store)
    }

    /// A text file as it is in a snapshot of this run or of one of its lanes.
    pub async fn read_at(&self, snapshot: &Snapshot, path: &Path) -> Result<Option<String>, Error> {
        let path = paths::within(&self.judge.files.project, path);
        let file = self.context.tree.read_at(snapshot, &path.to_string_lossy()).await;
        let Some(file) = file.map_err(Error::from_workspace)? else { return Ok(None) };
        // A byte-order mark is kept, so that the text can be written back.
        Ok(String::from_utf8(file.content.clone()).ok().or_else(|| text::decode(&file.content)))
    }

    /// What differs between two snapshots of this run or of its lanes.
    pub async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, Error> {
        self.context.diff(from, to).await.map_err(Error::from_workspace)
    }

    /// Journals what other lanes have learned about rate limits and overage.
    pub(super) async fn hear_of_limits(&mut self) -> Result<(), StoreError> {
        for (name, value) in self.context.run.shared.news_for(&self.state().data) {
            self.writer.record(Entry::Data { name, value }).await?;
        }
        Ok(())
    }

    async fn record(&mut self, entry: Entry) -> Result<(), Error> {
        match self.writer.record(entry).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.fail(error.into()).await),
        }
    }

    pub(super) async fn decision_after(
        &mut self,
        result: Result<(), Halt>,
    ) -> Result<Decision, Error> {
        let decision = match result {
            Ok(()) => Decision::Continue,
            Err(Halt::Again) => {
                self.state().wait().cloned().map_or(Decision::Continue, Decision::Wait)
            }
            Err(Halt::Wait(wait)) => Decision::Wait(wait),
            Err(Halt::Stop(outcome)) => Decision::stop_for(outcome.reason, outcome.detail),
            Err(Halt::Error(error)) => return Err(self.fail(error).await),
        };
        self.is_stepping = false;
        Ok(decision)
    }
}
