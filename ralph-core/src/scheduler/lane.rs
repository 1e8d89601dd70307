//! Starting a lane, counting what it uses, and removing it.

use serde::Serialize;
use serde_json::Value;

use super::{Scheduler, Scope};
use crate::engine::{CatchUp, Inherited};
use crate::prompt::additions;
use crate::run::{Entry, Parent, RunId, RunState};
use crate::workspace::Capability;
use crate::{Error, LoopBuilder};

/// The request of [`Scheduler::lane`].
#[derive(Debug)]
#[must_use]
pub struct NewLane {
    number: u32,
    scope: Scope,
    item: Option<String>,
    data: serde_json::Result<Value>,
}

impl NewLane {
    /// The run's lane with this number. They count from 1, with no gaps.
    pub fn new(number: u32, scope: Scope) -> Self {
        Self { number, scope, item: None, data: Ok(Value::Null) }
    }

    /// Gives it the plan item with this title, which its agent finds in
    /// [`AgentRequest::item`](crate::agent::AgentRequest::item).
    pub fn item(self, title: Option<String>) -> Self {
        Self { item: title, ..self }
    }

    /// Journals `value` in the run, for [`RunState::lane_data`] to return.
    pub fn remember(self, value: impl Serialize) -> Self {
        Self { data: serde_json::to_value(value), ..self }
    }
}

impl Scheduler {
    /// Journals a lane, and turns `builder`, which describes the same loop as the run's, into that of
    /// the lane. Open it under the name that [`RunId::lane`] gives for its number.
    ///
    /// The lane starts from the accepted work. It has the run's prompt, answers, store, handle, time and
    /// [stamped observers](LoopBuilder::observe_stamped), and knows what the other lanes learn of an
    /// agent's limits. It has no hooks or initializer.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the workspace cannot have lanes, as in place.
    pub async fn lane(
        &mut self,
        lane: NewLane,
        builder: LoopBuilder,
    ) -> Result<LoopBuilder, Error> {
        let refusal = |why: String| Error::refused(format!("cannot start a lane: {why}"));
        self.0.context.require(Capability::Lanes).map_err(|why| refusal(why.to_string()))?;
        // This record is written first, so that a resume finds all that the lane may have spent.
        let name = RunState::lane_key(&self.state().id().lane(lane.number));
        self.record(Entry::Data { name, value: lane.data.map_err(Error::refused)? }).await?;
        self.0.commit_accepted_work().await?;
        let synced = self.0.sync_with_group().await;
        self.0.or_fail(synced).await?;

        let (state, context) = (self.state(), &self.0.context);
        let workspace = state.accepted().and_then(|accepted| context.tree.fork(accepted));
        let workspace =
            workspace.ok_or_else(|| refusal("the run has no work to start from".into()))?;
        let inherited = Inherited {
            parent: Parent { run: state.id().clone(), item: lane.item },
            scope: lane.scope,
            clock: context.run.clock.clone(),
            supervisor: context.supervisor.clone(),
            policies: state.session.policies.clone(),
        };
        let answers = additions::answers(state);
        let builder = builder.working_for(&self.0, inherited, workspace);
        Ok(builder
            .env("RALPH_RUN", state.id().as_str())
            .add_to_prompt(move |_| Some(answers.clone())))
    }

    /// Journals what `lane` has used so far, which counts against the run's limits. It must not be
    /// called while an attempt is open.
    pub async fn count_lane(&mut self, lane: &RunState) -> Result<(), Error> {
        let totals = lane.totals(self.state());
        if self.state().lane_totals(lane.id()) != Some(&totals) {
            self.record(Entry::Lane(Box::new(totals))).await?;
        }
        let synced = self.0.sync_with_group().await;
        self.0.or_fail(synced).await
    }

    /// Lets a later lane have the working tree of one that is over. Its work can still be merged.
    pub async fn release_lane(&self, lane: &RunId) {
        self.notice_untidy(self.0.context.tree.release_fork(lane).await);
    }

    /// Removes what is left of a lane that is settled. Work that was not merged stays under a ref.
    pub async fn remove_lane(&self, lane: &RunId) {
        self.notice_untidy(self.0.context.tree.remove_fork(lane).await);
    }

    fn notice_untidy(&self, tidied: Result<(), crate::BoxError>) {
        tidied.unwrap_or_else(|error| {
            self.0.context.run.observers.notice(format!("A lane's files are left: {error}"))
        });
    }

    /// Forgets whether the work is done, and has the last attempt judged again with no agent call. It is for a
    /// detector that goes by [remembered](Self::remember) data, when that has changed.
    pub async fn judge_again(&mut self) -> Result<(), Error> {
        self.0.catch_up.get_or_insert(CatchUp { is_resumed_by_user: false, needs_baseline: false });
        self.record(Entry::TaskChanged).await
    }

    /// Journals `value`, for [`RunState::data`] to return.
    pub async fn remember(&mut self, name: &str, value: impl Serialize) -> Result<(), Error> {
        let value = serde_json::to_value(value).map_err(Error::refused)?;
        self.record(Entry::Data { name: name.into(), value }).await
    }

    async fn record(&mut self, entry: Entry) -> Result<(), Error> {
        let recorded = self.0.writer.record(entry).await;
        self.0.or_fail(recorded).await
    }
}
