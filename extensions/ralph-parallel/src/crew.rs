//! The merge queue's loop, together with the lanes that work beside it.

use std::sync::Arc;
use std::time::Duration;

use ralph_core::observer::Event;
use ralph_core::policy::{Decision, MaxIterations};
use ralph_core::run::{Allowance, Outcome, Reason, RunState, Status};
use ralph_core::scheduler::{LaneMerge, NewLane, Scheduler, Scope};
use ralph_core::{Error, LoopBuilder, Step};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::budget::{Budget, Permit};
use crate::lane::{self, Lane};
use crate::worker::{Earlier, Worker};
use crate::{Describe, LaneObserver, refusal};

/// How often the owner's messages are looked for while the lanes work.
pub(crate) const POLL: Duration = Duration::from_secs(1);

pub(crate) struct Crew<'a> {
    pub run: Scheduler,
    pub lanes: u32,
    pub budget: Budget,
    /// Why the run is to stop once its lanes have ended.
    stop: Option<(Reason, String)>,
    /// Set if the run's own loop cannot go on, so that nothing more can be merged either.
    is_halted: bool,
    describe: Box<Describe<'a>>,
    observers: Vec<Arc<LaneObserver>>,
    tasks: JoinSet<(Lane, Result<RunState, Error>)>,
    instructions: watch::Sender<Vec<String>>,
    reports: (mpsc::UnboundedSender<RunState>, mpsc::UnboundedReceiver<RunState>),
}

/// Whether a lane that has ended so is over, and not only held up by something that holds up the whole run.
pub(crate) fn is_over(lane: &RunState) -> bool {
    let Some(outcome) = lane.outcome() else { return false };
    let last_error = lane.attempts().last().and_then(|attempt| attempt.error_kind());
    match outcome.status() {
        Status::Completed | Status::Stalled | Status::Blocked => true,
        _ => {
            outcome.reason == Reason::AgentFailed
                && last_error.is_some_and(|kind| !kind.is_permanent() && !kind.is_refusal())
        }
    }
}

impl<'a> Crew<'a> {
    pub fn new(
        run: Scheduler,
        lanes: u32,
        describe: Box<Describe<'a>>,
        observers: Vec<Arc<LaneObserver>>,
    ) -> Self {
        Self {
            run,
            lanes,
            budget: Budget::new(lanes),
            stop: None,
            is_halted: false,
            describe,
            observers,
            tasks: JoinSet::new(),
            instructions: watch::Sender::default(),
            reports: mpsc::unbounded_channel(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn may_merge(&self) -> bool {
        !self.is_halted
    }

    pub fn may_start_lanes(&mut self) -> bool {
        let is_out_of_time = self.run.allowance().time().is_some_and(|time| time.is_zero());
        self.stop.is_none() && self.run.handle().stop_reason().is_none() && !is_out_of_time
    }

    pub fn reason_to_stop(&self) -> Option<Reason> {
        self.run.handle().stop_reason().or(self.stop.as_ref().map(|(reason, _)| *reason))
    }

    /// Lets each lane finish its iteration, and starts no other.
    pub fn wind_down(&mut self, reason: Reason, detail: String) {
        self.stop.get_or_insert((reason, detail));
        self.budget.close();
    }

    /// As [`wind_down`](Self::wind_down), and merges nothing more.
    pub fn halt(&mut self, reason: Reason, detail: String) {
        self.is_halted = true;
        self.wind_down(reason, detail);
    }

    /// Judges what was left open and takes the owner's messages.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        if !self.is_halted {
            let decision = self.run.catch_up().await?;
            self.obey(decision).await?;
        }
        let instructions = self.run.state().instructions();
        if self.instructions.borrow().len() < instructions.len() {
            self.instructions.send_replace(instructions.to_vec());
        }
        if self.is_idle() {
            let allowance = self.run.allowance();
            self.budget.reset(self.run.state(), allowance);
        }
        Ok(())
    }

    pub async fn merge(&mut self, merges: &[LaneMerge<'_>]) -> Result<(), Error> {
        let decision = self.run.merge_lanes(merges).await?;
        self.obey(decision).await
    }

    async fn obey(&mut self, mut decision: Decision) -> Result<(), Error> {
        while let Decision::Wait(wait) = decision {
            self.run.sleep_through(&wait).await?;
            decision = self.run.catch_up().await?;
        }
        if let Decision::Stop { reason, detail, .. } = decision {
            self.halt(reason, detail);
        }
        Ok(())
    }

    /// The journal of a lane that an earlier process began. What it has used is counted.
    pub async fn recall(&mut self, lane: &Lane) -> Result<Option<RunState>, Error> {
        let state = lane::state_of(&*self.run.store(), lane).await?;
        if let Some(state) = &state {
            self.run.count_lane(state).await?;
        }
        Ok(state)
    }

    /// Journals `lane`, and returns its description.
    pub async fn describe(&mut self, lane: &Lane, scope: Scope) -> Result<LoopBuilder, Error> {
        let new = NewLane::new(lane.number(), scope).item(lane.item.clone()).remember(lane);
        let mut builder = self.run.lane(new, (self.describe)().map_err(refusal)?).await?;
        // The budget has the count of all lanes.
        builder =
            builder.stop_when(MaxIterations::unlimited()).env("RALPH_LANE", lane.slot.to_string());
        for observer in &self.observers {
            let (observer, lane) = (Arc::clone(observer), lane.clone());
            builder = builder.observe(move |event: &Event| observer(&lane, event));
        }
        Ok(builder)
    }

    pub fn spawn(
        &mut self,
        lane: Lane,
        builder: LoopBuilder,
        before: Option<RunState>,
        permit: Option<Permit>,
        earlier: Option<Earlier>,
    ) {
        let worker = Worker {
            budget: self.budget.clone(),
            instructions: self.instructions.subscribe(),
            reports: self.reports.0.clone(),
            permit,
            has_reviews: lane.item.is_none(),
            earlier,
        };
        self.tasks.spawn(async move {
            let ended = Box::pin(worker.run(builder, lane.id.clone(), before)).await;
            (lane, ended)
        });
    }

    /// Waits until something has happened, for at most `patience`. Returns a lane if one has ended, or has been put aside.
    pub async fn wait(&mut self, patience: Duration) -> Result<Option<(Lane, RunState)>, Error> {
        let (tasks, reports) = (&mut self.tasks, &mut self.reports.1);
        // A lane's reports come before its end, so an older one never replaces a newer.
        let news = async {
            tokio::select! {
                biased;
                Some(report) = reports.recv() => (Some(report), None),
                ended = tasks.join_next() => (None, ended),
                () = std::future::ready(()), if patience.is_zero() => (None, None),
                () = tokio::time::sleep(patience) => (None, None),
            }
        };
        let (report, ended) = self.run.wait_for(news).await?;
        let mut reports: Vec<RunState> = Vec::from_iter(report);
        while let Ok(report) = self.reports.1.try_recv() {
            reports.push(report);
        }
        for report in &reports {
            self.run.count_lane(report).await?;
        }
        match ended {
            None => Ok(None),
            Some(Err(failure)) => std::panic::resume_unwind(failure.into_panic()),
            Some(Ok((lane, Err(error)))) => {
                let reason = match error {
                    Error::Store(_) => Reason::StoreFailed,
                    Error::Refused(_) => Reason::GateFailed,
                    _ => self.run.handle().stop_reason().unwrap_or(Reason::WorkspaceFailed),
                };
                self.wind_down(reason, format!("in lane {}: {error}", lane.number()));
                self.recall(&lane).await.map(|_| None)
            }
            Some(Ok((lane, Ok(state)))) => {
                self.run.count_lane(&state).await?;
                if let Some(outcome) = state.outcome().filter(|_| !is_over(&state)) {
                    self.wind_down(outcome.reason, outcome.detail.clone());
                }
                Ok(Some((lane, state)))
            }
        }
    }

    /// Stops the run if it has a reason to. No lane may be at work.
    pub async fn stop_if_due(&mut self) -> Result<Option<Outcome>, Error> {
        let asked =
            self.run.handle().stop_reason().map(|reason| (reason, "stopped on request".into()));
        match asked.or(self.stop.clone()) {
            Some((reason, detail)) => self.run.stop_for(reason, &detail).await.map(Some),
            None => Ok(None),
        }
    }

    /// An ordinary step of the run's own loop, for what no lane can do: an initializer, a failure that
    /// belongs to no item, or the ending. No lane may be at work.
    pub async fn step(&mut self) -> Result<Option<Outcome>, Error> {
        if self.is_halted {
            return self.stop_if_due().await;
        }
        let step = self.run.step_within(Allowance::default()).await?;
        self.outcome_after(step).await
    }

    /// As [`step`](Self::step), with no call of the agent. It finds an ending, or a limit that has been reached.
    pub async fn prepare(&mut self) -> Result<Option<Outcome>, Error> {
        if self.is_halted {
            return self.stop_if_due().await;
        }
        let step = self.run.prepare(Allowance::default()).await?;
        self.outcome_after(step).await
    }

    async fn outcome_after(&mut self, step: Step) -> Result<Option<Outcome>, Error> {
        match step {
            Step::Finished(outcome) => Ok(Some(outcome)),
            Step::Wait(wait) => self.run.sleep_through(&wait).await.map(|()| None),
            _ => Ok(None),
        }
    }

    pub async fn abort(&mut self) {
        self.tasks.shutdown().await;
    }
}
