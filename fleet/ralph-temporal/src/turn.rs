//! One turn: a worker opens a run, and makes steps until the run waits or stops, or its time is up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use ralph_core::run::RunState;
use ralph_core::store::{StateStore, StoreError};
use ralph_core::workspace::WorkspaceError;
use ralph_core::{BoxError, Error, Handle, Loop, LoopBuilder, Step};
use ralph_store_postgres::PostgresStore;

use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::directories::Directories;
use crate::job::{self, Job, PROBLEM, RESUMES, SUBMISSION, Submission};
use crate::order::{Next, Order, Stop};

pub(crate) type Describe =
    Box<dyn Fn(Job) -> BoxFuture<'static, Result<LoopBuilder, BoxError>> + Send + Sync>;

/// Asks the workflow of a turn whether the run is to stop.
type QueryStop = fn(&ActivityContext) -> BoxFuture<'_, Option<Stop>>;

pub(crate) struct Turns {
    pub store: PostgresStore,
    pub describe: Describe,
    pub directories: Arc<Directories>,
    pub turn: Duration,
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
        let lost = self.store.lost(run);
        let result = tokio::select! {
            biased;
            // Dropping the loop ends its agent.
            () = lost => Err(StoreError::Stale(run.clone()).into()),
            never = send_heartbeats(&ctx) => match never {},
            never = relay_stops(&ctx, self.query_stop, &handle) => match never {},
            never = self.relay_shutdown(&handle) => match never {},
            result = self.work(&ctx, &order, &handle) => result,
        };
        result.map_err(|error| {
            tracing::warn!("run {run} will be tried again: {error}");
            // An error may quote a command's output, which does not belong in the workflow's history.
            ApplicationFailure::new("the turn failed; the run's status says why").into()
        })
    }
}

impl Turns {
    async fn work(
        &self,
        ctx: &ActivityContext,
        order: &Order,
        handle: &Handle,
    ) -> Result<Next, Error> {
        let run = &order.run;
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
        let state = job::state_if_started(&self.store, run).await?;
        let is_resume = submission.asks_for_resume(state.as_ref())?;
        let is_under_way = state.is_some() && !is_resume;
        if is_under_way && state.as_ref().and_then(RunState::outcome).is_some() {
            return self.after_stop(order).await;
        }
        if !is_under_way && order.stop.is_some() {
            self.store.set_label(run, PROBLEM, &"it was stopped before it started").await?;
            return Ok(Next::Nothing);
        }

        let dir = claim.dir().await.map_err(StoreError::backend)?;
        let job = Job { run: run.clone(), input: submission.input.clone(), dir, state };
        let stepping = async {
            let mut opened = self.open(job, &submission, is_resume, handle).await?;
            // Until the run was open, its owner could still replace the job, as to lower a cap.
            if let Some(mut latest) = self.store.label::<Submission>(run, SUBMISSION).await?
                && latest.input != submission.input
            {
                latest.resume_after(opened.state())?;
                self.store.set_label(run, SUBMISSION, &latest).await?;
                return Ok(Step::Continue);
            }
            self.store.remove_label(run, PROBLEM).await?;
            self.make_steps(ctx, &mut opened).await
        };
        match stepping.await {
            Ok(Step::Wait(wait)) => Ok(Next::WaitUntil(wait.until)),
            Ok(Step::Finished(outcome)) => {
                if outcome.is_completed() {
                    claim.remove().await;
                }
                self.after_stop(order).await
            }
            Ok(_) | Err(Error::Cancelled) => Ok(Next::Turn),
            Err(error) => self.after_error(order, &submission, error).await,
        }
    }

    async fn open(
        &self,
        job: Job,
        submission: &Submission,
        is_resume: bool,
        handle: &Handle,
    ) -> Result<Loop, Error> {
        let run = job.run.clone();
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
            .store(store.scratch_under(self.directories.root()))
            .handle(handle.clone())
            .remember(RESUMES, submission.resumes)
            .outlives_process();
        if is_resume {
            builder.resume(&run).await
        } else {
            builder.refuse_missing_parts().open(&run).await
        }
    }

    async fn make_steps(&self, ctx: &ActivityContext, run: &mut Loop) -> Result<Step, Error> {
        let started = Instant::now();
        loop {
            let step = run.step().await?;
            // A stop that has reached the loop is journalled by one more step, which calls no agent.
            let is_over = match run.handle().stop_reason() {
                Some(_) => matches!(step, Step::Finished(_)),
                None => {
                    step != Step::Continue || ctx.is_cancelled() || started.elapsed() >= self.turn
                }
            };
            if is_over {
                return Ok(step);
            }
        }
    }

    /// An answer may have come just before the run stopped to wait for it.
    async fn after_stop(&self, order: &Order) -> Result<Next, Error> {
        let state = self.store.state(&order.run).await?;
        if order.stop.is_none()
            && let Some(mut submission) =
                self.store.label::<Submission>(&order.run, SUBMISSION).await?
            && submission.resume_for_message(&self.store, &state).await?
        {
            self.store.set_label(&order.run, SUBMISSION, &submission).await?;
            return Ok(Next::Turn);
        }
        Ok(Next::Nothing)
    }

    /// A run that is under way is tried until it goes on, since it may be only this worker that is set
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

/// They come from a timer, since a gate may be quiet for a long time. Temporal's answer to one is how a
/// cancellation arrives.
async fn send_heartbeats(ctx: &ActivityContext) -> Infallible {
    loop {
        // This can only fail to serialize its details, of which there are none.
        let _ = ctx.record_heartbeat(()).await;
        sleep(Duration::from_millis(500)).await;
    }
}

/// A turn is cancelled when its owner stops the run, and also when Temporal has given it up. Only the
/// workflow can tell which. It is asked again and again, since a gentle stop may become an urgent one.
async fn relay_stops(ctx: &ActivityContext, query_stop: QueryStop, handle: &Handle) -> Infallible {
    ctx.cancelled().await;
    loop {
        if let Ok(Some(when)) = timeout(Duration::from_secs(10), query_stop(ctx)).await {
            stop(handle, when);
        }
        sleep(Duration::from_secs(1)).await;
    }
}
