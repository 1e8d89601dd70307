//! One turn: a worker opens a run, and makes steps until the run waits or stops, or its time is up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use ralph_core::agent::ErrorKind;
use ralph_core::run::{Attempt, RunId, RunState};
use ralph_core::store::{StateStore, StoreError};
use ralph_core::workspace::WorkspaceError;
use ralph_core::{BoxError, Error, Handle, Loop, LoopBuilder, Step};
use ralph_store_postgres::PostgresStore;
use ralph_support::wire;
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::directories::{Claim, Directories};
use crate::failures::{self, TurnEntry};
use crate::job::{self, Job, LAST_STOP, PROBLEM, RESUMES, SUBMISSION, Submission};
use crate::order::{Next, Order, Stop};
use crate::time::TemporalClock;

pub(crate) type Describe =
    Box<dyn Fn(Job) -> BoxFuture<'static, Result<LoopBuilder, BoxError>> + Send + Sync>;

pub(crate) type Deliver =
    Box<dyn Fn(Job) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

/// Asks the workflow of a turn whether the run is to stop.
type QueryStop = fn(&ActivityContext) -> BoxFuture<'_, Option<Stop>>;

pub(crate) struct Turns {
    pub store: PostgresStore,
    pub describe: Describe,
    pub deliver: Option<Deliver>,
    pub directories: Arc<Directories>,
    pub turn: Duration,
    pub patience: Duration,
    /// Set when the worker shuts down.
    pub shutdown: watch::Receiver<Option<Stop>>,
    pub query_stop: QueryStop,
}

#[activities]
impl Turns {
    #[activity(name = "RalphTurn")]
    pub(crate) async fn take_turn(
        self: Arc<Self>,
        ctx: ActivityContext,
        order: Order,
    ) -> Result<Next, ActivityError> {
        let (run, handle) = (&order.run, Handle::new());
        if let Some(when) = order.stop {
            stop(&handle, when);
        }
        let (clock, entry) = (TemporalClock::of(&ctx), TurnEntry::new(&self.store, run));
        let turn = Turn { ctx: &ctx, order: &order, handle, clock, entry };
        let lost = self.store.lost(run);
        let result = tokio::select! {
            biased;
            // Dropping the loop ends its agent.
            () = lost => Err(StoreError::Stale(run.clone()).into()),
            never = send_heartbeats(&turn) => match never {},
            never = self.relay_stops(&turn) => match never {},
            never = self.relay_shutdown(&turn.handle) => match never {},
            result = self.work(&turn) => result,
        };
        self.count(&turn, result).await.map_err(|error| {
            tracing::warn!("run {run} will be tried again: {error}");
            // An error may quote a command's output, which does not belong in the workflow's history.
            ApplicationFailure::new("the turn failed; the run's status says why").into()
        })
    }
}

/// What belongs to one turn.
struct Turn<'a> {
    ctx: &'a ActivityContext,
    order: &'a Order,
    handle: Handle,
    clock: TemporalClock,
    entry: TurnEntry,
}

impl Turn<'_> {
    /// Temporal Cloud bills each heartbeat. With two in a lease, one may still be late.
    fn time_between_heartbeats(&self) -> Duration {
        Duration::from_millis(self.order.lease_ms) / 2
    }
}

impl Turns {
    async fn work(&self, turn: &Turn<'_>) -> Result<Next, Error> {
        let (order, run) = (turn.order, &turn.order.run);
        // Temporal may have lost sight of a worker that is alive, as during its own restart. That one's
        // iteration is being paid for, so it is left to finish.
        let in_use = || StoreError::Locked(run.clone());
        let claim = self.directories.claim(run).ok_or_else(in_use)?;
        if self.store.is_live(run).await? {
            return Err(in_use().into());
        }
        let Some(submission) = self.store.label::<Submission>(run, SUBMISSION).await? else {
            let why =
                "this worker's database has no such job; is it the one that it was submitted to?";
            return Err(Error::Refused(why.into()));
        };
        if self.gives_up(run).await? {
            return Ok(Next::Nothing);
        }
        turn.entry.add().await?;
        let state = job::state_if_started(&self.store, run).await?;
        // The last turn may not have got to note its last record, and this one may not open the run.
        turn.clock.since_last_record(&self.store, run, state.as_ref()).await?;
        let is_resume = submission.asks_for_resume(state.as_ref())?;
        let is_under_way = state.is_some() && !is_resume;
        if is_under_way && state.as_ref().and_then(RunState::outcome).is_some() {
            self.deliver(run, &submission, &claim).await?;
            return self.after_stop(order).await;
        }
        if !is_under_way && order.stop.is_some() {
            self.store.set_label(run, PROBLEM, &"it was stopped before it started").await?;
            return Ok(Next::Nothing);
        }

        let stepping = async {
            let dir = claim.dir().await.map_err(|error| {
                let root = self.directories.root().display();
                Error::Unavailable(format!("cannot make a directory in {root}: {error}"))
            })?;
            let job = Job { run: run.clone(), input: submission.input.clone(), dir, state };
            let mut opened = self.open(turn, job, &submission, is_resume).await?;
            self.store.remove_label(run, PROBLEM).await?;
            let step = self.make_steps(turn, &submission, &mut opened).await?;
            turn.clock.since_last_record(&self.store, run, Some(opened.state())).await?;
            Ok((step, opened.state().now()))
        };
        match stepping.await {
            Ok((Step::Wait(wait), now)) => {
                let left = wait.until.duration_since(now).unwrap_or_default();
                Ok(Next::WaitUntil(wire::later(turn.clock.now(), left)))
            }
            Ok((Step::Finished(outcome), _)) => {
                if outcome.is_completed() {
                    self.deliver(run, &submission, &claim).await?;
                    claim.remove().await;
                }
                self.after_stop(order).await
            }
            Ok(_) | Err(Error::Cancelled) => Ok(Next::Turn),
            Err(error) => self.after_error(order, &submission, error).await,
        }
    }

    async fn deliver(
        &self,
        run: &RunId,
        submission: &Submission,
        claim: &Claim<'_>,
    ) -> Result<(), Error> {
        let Some(deliver) = &self.deliver else { return Ok(()) };
        let state = job::state_if_started(&self.store, run).await?;
        if !state.as_ref().and_then(RunState::outcome).is_some_and(|outcome| outcome.is_completed())
        {
            return Ok(());
        }
        let dir = claim.dir().await.map_err(|error| Error::Unavailable(error.to_string()))?;
        let job = Job { run: run.clone(), input: submission.input.clone(), dir, state };
        match deliver(job).await {
            Ok(()) => Ok(self.store.remove_label(run, PROBLEM).await?),
            Err(error) => {
                self.store.set_label(run, PROBLEM, &error.to_string()).await?;
                Err(Error::Refused(error.to_string()))
            }
        }
    }

    async fn open(
        &self,
        turn: &Turn<'_>,
        job: Job,
        submission: &Submission,
        is_resume: bool,
    ) -> Result<Loop, Error> {
        let (run, state) = (&turn.order.run, job.state.clone());
        let builder =
            (self.describe)(job).await.map_err(|error| match error.downcast::<Error>() {
                Ok(error) => *error,
                Err(other) => match other.downcast_ref() {
                    Some(WorkspaceError::Unavailable(why)) => Error::Unavailable(why.clone()),
                    _ => Error::Refused(other.to_string()),
                },
            })?;
        let store = self.store.clone().lease(Duration::from_millis(submission.lease_ms));
        let builder = builder
            .since_last_record(
                turn.clock.since_last_record(&self.store, run, state.as_ref()).await?,
            )
            .store(store.scratch_under(self.directories.root()))
            .handle(turn.handle.clone())
            .remember(RESUMES, submission.resumes)
            .outlives_process();
        if is_resume {
            builder.resume(run).await
        } else {
            builder.refuse_missing_parts().open(run).await
        }
    }

    async fn make_steps(
        &self,
        turn: &Turn<'_>,
        submission: &Submission,
        run: &mut Loop,
    ) -> Result<Step, Error> {
        let started = Instant::now();
        loop {
            if run.handle().stop_reason().is_none()
                && self.is_replaced(submission, run.state()).await?
            {
                return Ok(Step::Continue);
            }
            let attempts_before = run.state().attempts().len();
            let step = run.step().await?;
            if run.state().attempts().iter().skip(attempts_before).any(is_progress) {
                turn.entry.remove_others().await?;
            }
            // A stop that has reached the loop is journalled by one more step, which calls no agent.
            let is_over = match run.handle().stop_reason() {
                Some(_) => matches!(step, Step::Finished(_)),
                None => {
                    step != Step::Continue
                        || turn.ctx.is_cancelled()
                        || started.elapsed() >= self.turn
                }
            };
            if is_over {
                return Ok(step);
            }
        }
    }

    /// A resume that began before the run was open may have replaced the job, as to lower a cap. The next
    /// turn then resumes the run with that one.
    async fn is_replaced(&self, opened_with: &Submission, state: &RunState) -> Result<bool, Error> {
        loop {
            let (label, mut latest) = job::submission_to_change(&self.store, state.id()).await?;
            if latest.input == opened_with.input {
                return Ok(false);
            }
            latest.resume_after(state)?;
            if label.compare_and_swap(&latest).await? {
                return Ok(true);
            }
        }
    }

    /// An answer may have come just before the run stopped to wait for it.
    async fn after_stop(&self, order: &Order) -> Result<Next, Error> {
        let goes_on = order.stop.is_none()
            && job::resume_for_message(&self.store, &order.run).await?.is_some();
        Ok(if goes_on { Next::Turn } else { Next::Nothing })
    }

    /// Keeps the turn among the failed ones if the job may be to blame, and gives up if they are too many.
    async fn count(&self, turn: &Turn<'_>, result: Result<Next, Error>) -> Result<Next, Error> {
        let is_outage = |error: &Error| matches!(error, Error::Store(_)) && error.is_transient();
        match &result {
            Err(error) if !is_outage(error) => {
                if turn.entry.fail(error, turn.clock.now(), self.patience).await.is_err() {
                    turn.entry.remove().await;
                } else if self.gives_up(&turn.order.run).await? {
                    return Ok(Next::Nothing);
                }
            }
            _ => turn.entry.remove().await,
        }
        result
    }

    async fn gives_up(&self, run: &RunId) -> Result<bool, StoreError> {
        let reason = failures::reason_to_give_up(&self.store, run).await?;
        Ok(reason.inspect(|reason| tracing::warn!("run {run} has failed: {reason}")).is_some())
    }

    /// A run that is under way is tried again, since it may be only this worker that is set
    /// up wrongly. A start or a resume that is refused ends there, so that its owner hears of it.
    async fn after_error(
        &self,
        order: &Order,
        submission: &Submission,
        error: Error,
    ) -> Result<Next, Error> {
        let run = &order.run;
        if matches!(error, Error::Store(StoreError::Stale(_) | StoreError::Locked(_))) {
            return Err(error);
        }
        let state = job::state_if_started(&self.store, run).await?;
        let is_resume = submission.asks_for_resume(state.as_ref())?;
        let under_way = state.filter(|_| !is_resume);
        if under_way.as_ref().and_then(RunState::outcome).is_some() {
            return Ok(Next::Nothing);
        }
        self.store.set_label(run, PROBLEM, &error.to_string()).await?;
        if order.stop.is_none() && (error.is_transient() || under_way.is_some()) {
            return Err(error);
        }
        tracing::warn!("run {run} cannot go on: {error}");
        Ok(Next::Nothing)
    }

    /// Only the workflow can tell whether the run is to stop, since a turn is also cancelled when Temporal
    /// has given it up. Queries are billed, so it is asked only after a stop or a cancellation.
    async fn relay_stops(&self, turn: &Turn<'_>) -> Infallible {
        let ask = || async {
            let answer = timeout(Duration::from_secs(10), (self.query_stop)(turn.ctx)).await;
            answer.ok().flatten().into_iter().for_each(|when| stop(&turn.handle, when));
        };
        let after_each_stop = async {
            let mut seen: Option<u64> = None;
            loop {
                sleep(Duration::from_secs(1)).await;
                if let Ok(last) = self.store.label(&turn.order.run, LAST_STOP).await
                    && std::mem::replace(&mut seen, last) != last
                {
                    ask().await;
                }
            }
        };
        let once_cancelled = async {
            turn.ctx.cancelled().await;
            loop {
                ask().await;
                sleep(turn.time_between_heartbeats()).await;
            }
        };
        tokio::select! {
            never = after_each_stop => never,
            never = once_cancelled => never,
        }
    }

    async fn relay_shutdown(&self, handle: &Handle) -> Infallible {
        let mut shutdown = self.shutdown.clone();
        loop {
            if let Some(when) = *shutdown.borrow_and_update() {
                stop(&handle.for_signals(), when);
            }
            if shutdown.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}

fn stop(handle: &Handle, when: Stop) {
    match when {
        Stop::AfterIteration => handle.stop(),
        Stop::Now => handle.cancel(),
    }
}

/// An attempt that was cut off and left nothing may be the very one that takes each worker down.
fn is_progress(attempt: &Attempt) -> bool {
    attempt.judgement.progress || attempt.error_kind() != Some(ErrorKind::Interrupted)
}

/// They come from a timer, since a gate may be quiet for a long time. Temporal's answer to one is how a
/// cancellation arrives.
async fn send_heartbeats(turn: &Turn<'_>) -> Infallible {
    loop {
        sleep(turn.time_between_heartbeats()).await;
        // This can only fail to serialize its details, of which there are none.
        let _ = turn.ctx.record_heartbeat(()).await;
    }
}
