//! The task that takes one lane from its start to its end, one attempt at a time.

use std::path::PathBuf;

use ralph_core::policy::Decision;
use ralph_core::run::{Allowance, Attempt, ErrorKind, Message, Money, RunId, RunState, Wait};
use ralph_core::scheduler::{MergeScope, Scheduler};
use ralph_core::store::StoreError;
use ralph_core::{Error, LoopBuilder, Step};
use tokio::sync::{mpsc, watch};

use crate::budget::{Budget, Permit, Purpose, charged};
use crate::lane::settled_lanes;
use crate::merging::merge_of;

/// The work of an earlier lane on the same item, which the new one starts with.
pub(crate) struct Earlier {
    pub state: RunState,
    /// The plan's path, and its content in the new lane: with the earlier lane's additions, and without its tick.
    pub plan: Option<(PathBuf, String)>,
}

pub(crate) struct Worker {
    pub budget: Budget,
    /// The owner's instructions, as the run has taken them so far.
    pub instructions: watch::Receiver<Vec<String>>,
    /// Gets the lane's state whenever it has used something.
    pub reports: mpsc::UnboundedSender<RunState>,
    pub permit: Option<Permit>,
    /// A lane for one item has none.
    pub has_reviews: bool,
    pub earlier: Option<Earlier>,
}

impl Worker {
    /// Returns a state with no outcome if the lane has to be put aside, for a stop or for want of budget.
    /// `before` is its journal from an earlier process.
    pub async fn run(
        mut self,
        builder: LoopBuilder,
        id: RunId,
        before: Option<RunState>,
    ) -> Result<RunState, Error> {
        let mut lane = Scheduler::new(match &before {
            Some(state) if state.outcome().is_some() => builder.resume(&id).await?,
            _ => builder.open(&id).await?,
        });
        if let Some(earlier) = self.earlier.take() {
            take_over(&mut lane, earlier).await?;
        }
        while self.make_attempt(&mut lane).await? {}
        Ok(lane.state().clone())
    }

    /// Returns whether the lane goes on.
    async fn make_attempt(&mut self, lane: &mut Scheduler) -> Result<bool, Error> {
        // Work that was left unjudged, or that the owner has answered about, may call a critic.
        let may_review = lane.state().current().is_some() || !lane.state().questions().is_empty();
        let for_review = match may_review && self.has_reviews {
            true => self.reserve(lane, Purpose::Review).await?,
            false => None,
        };
        let prepared = self.prepare(lane, for_review.as_ref()).await?;
        drop(for_review);
        match prepared {
            Step::Finished(_) => return Ok(false),
            Step::Wait(wait) => return self.sit_out(lane, wait).await.map(|()| true),
            _ => {}
        }
        let permit = match self.permit.take() {
            Some(permit) => permit,
            None => match self.reserve(lane, Purpose::Iteration).await? {
                Some(permit) => permit,
                None => return Ok(false),
            },
        };
        // Another lane may meet the limit again while this one sleeps.
        let mut slept: Option<Wait> = None;
        while let Some(pause) =
            self.budget.latest_pause().filter(|pause| Some(pause) != slept.as_ref())
        {
            self.sleep_through(lane, slept.insert(pause)).await?;
        }
        self.pass_on_instructions(lane).await?;
        let before = charged(lane.state());
        let step = lane.step_within(permit.allowance()).await;
        self.budget.charge(before, charged(lane.state()));
        if let Step::Finished(_) = step? {
            return Ok(false);
        }
        let last = lane.state().attempts().last();
        if last.and_then(Attempt::error_kind) == Some(ErrorKind::Budget) {
            self.budget.widen_shares();
        }
        // If the attempt has met a rate limit, the others have to know before they get its permit.
        if let Step::Wait(wait) = self.prepare(lane, None).await? {
            self.share(lane, wait);
        }
        drop(permit);
        let _ = self.reports.send(lane.state().clone());
        Ok(true)
    }

    /// `None` if the budget is spent, or the run is to stop.
    async fn reserve(
        &self,
        lane: &mut Scheduler,
        purpose: Purpose,
    ) -> Result<Option<Permit>, Error> {
        let handle = lane.handle();
        let reserve = async {
            tokio::select! {
                biased;
                () = handle.stop_requested(), if purpose == Purpose::Iteration => None,
                permit = self.budget.reserve(purpose) => permit,
            }
        };
        lane.wait_for(reserve).await
    }

    /// Without a permit, nothing may be spent.
    async fn prepare(&self, lane: &mut Scheduler, permit: Option<&Permit>) -> Result<Step, Error> {
        self.pass_on_instructions(lane).await?;
        let before = charged(lane.state());
        let step = lane.prepare(permit.map_or(self.without_permit(), Permit::allowance)).await;
        self.budget.charge(before, charged(lane.state()));
        step
    }

    /// A check may ask a model too, and in a lane for one item it is held only to the run's own caps.
    fn without_permit(&self) -> Allowance {
        if self.has_reviews {
            Allowance::default().limit_cost(Money::ZERO)
        } else {
            Allowance::default()
        }
    }

    async fn sit_out(&self, lane: &mut Scheduler, wait: Wait) -> Result<(), Error> {
        self.share(lane, wait.clone());
        self.sleep_through(lane, &wait).await
    }

    async fn sleep_through(&self, lane: &mut Scheduler, wait: &Wait) -> Result<(), Error> {
        lane.sleep_through(wait).await?;
        if lane.handle().stop_reason().is_none() {
            self.budget.end_pause(wait);
        }
        Ok(())
    }

    /// Every lane has the same agent, so its rate limit holds for them all. A gate's wait does not.
    fn share(&self, lane: &Scheduler, wait: Wait) {
        if lane.state().current().is_none() {
            self.budget.pause(wait);
        }
    }

    async fn pass_on_instructions(&self, lane: &Scheduler) -> Result<(), StoreError> {
        let (state, store) = (lane.state(), lane.store());
        let mut new: Vec<String> =
            self.instructions.borrow().iter().map(|text| Message::passed_on(text)).collect();
        // The lane also has instructions of its own, so their number says nothing.
        new.retain(|text| !state.instructions().contains(text));
        // What is in the inbox already is taken by the next step, and the rest follows after that.
        if new.is_empty() || !store.inbox(state.id(), state.messages_taken()).await?.is_empty() {
            return Ok(());
        }
        for text in new {
            store.post(state.id(), &Message::tell(&text).map_err(StoreError::backend)?).await?;
        }
        Ok(())
    }
}

async fn take_over(lane: &mut Scheduler, Earlier { state, plan }: Earlier) -> Result<(), Error> {
    if lane.state().outcome().is_some() || lane.catch_up().await? != Decision::Continue {
        return Ok(());
    }
    if lane.state().attempts().iter().all(|attempt| settled_lanes(attempt).next().is_none()) {
        let mut merge =
            merge_of(lane, &state, MergeScope::WithoutConflicts, "earlier work on this item")
                .await?;
        if let Some((path, text)) = plan {
            merge = merge.write_plan(&lane.locate(&path), &text);
        }
        // If that calls for a stop, so does the next step.
        let _ = lane.merge_lanes(&[merge]).await?;
    }
    Ok(())
}
