//! A process that takes turns of runs.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use ralph_core::{BoxError, LoopBuilder};
use ralph_store_postgres::PostgresStore;
use temporalio_sdk::runtime::RuntimeOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::directories::Directories;
use crate::order::Stop;
use crate::turn::{Deliver, Describe, Turns};
use crate::workflow::{RalphRun, query_stop};
use crate::{Fleet, FleetError, Job};

/// Each turn spaces its own heartbeats. The SDK would otherwise hold one back for most of the lease.
const LONGEST_THROTTLE: Duration = Duration::from_secs(1);

/// How long a turn that is cut off at shutdown gets to end its agent and push its work.
const TIME_TO_SAVE: Duration = Duration::from_mins(1);

/// Takes turns of the runs of a [`Fleet`].
///
/// Whoever can write to the fleet's database can have it run whatever its function makes of a job.
#[must_use]
pub struct Worker {
    fleet: Fleet,
    dir: PathBuf,
    describe: Describe,
    deliver: Option<Deliver>,
    max_steps: usize,
    turn: Duration,
    grace: Duration,
    patience: Duration,
}

impl Worker {
    /// A worker that keeps its clones in `dir`, which no other may use. Temporal also allows only one
    /// worker for a task queue on the connection of `fleet`.
    ///
    /// `describe` is called for each turn, and must give the same loop on every worker. The worker adds
    /// the store and the handle. Give the loop an [environment](LoopBuilder::environment) without the
    /// addresses and keys of the database and of Temporal.
    pub fn new<F>(
        fleet: Fleet,
        dir: impl Into<PathBuf>,
        describe: impl Fn(Job) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<LoopBuilder, BoxError>> + Send + 'static,
    {
        Self {
            fleet,
            dir: dir.into(),
            describe: Box::new(move |job| describe(job).boxed()),
            deliver: None,
            max_steps: 4,
            turn: Duration::from_hours(1),
            grace: Duration::from_secs(15),
            patience: Duration::from_hours(1),
        }
    }

    /// Has `deliver` called when a run has completed, as to open a pull request. It is called again after a crash or an
    /// error, so it must be safe to repeat. After five errors the run [has failed](crate::Progress::has_failed), and a
    /// resume tries again.
    pub fn on_completed<F>(self, deliver: impl Fn(Job) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self { deliver: Some(Box::new(move |job| deliver(job).boxed())), ..self }
    }

    /// How many runs it works on at once. The default is four, and the least is one.
    pub fn max_steps(self, max_steps: usize) -> Self {
        Self { max_steps: max_steps.max(1), ..self }
    }

    /// After how long a run goes back into the queue, at the end of a step. The default is an hour, since
    /// the next worker may have to clone and set up. With zero, every step is queued by itself.
    pub fn turn(self, turn: Duration) -> Self {
        Self { turn, ..self }
    }

    /// How long the steps in progress may go on after a shutdown has begun. Their agents are then ended,
    /// and the work so far is pushed for the next worker to judge. The default is 15 seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// For how long a run's remote may be [unavailable](ralph_core::Error::Unavailable) before the run
    /// [has failed](crate::Progress::has_failed). The default is an hour.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Works until `shutdown` resolves, and then hands its runs to the other workers.
    ///
    /// # Errors
    ///
    /// If the directory cannot be used, or Temporal refuses the worker. An outage is waited out.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), FleetError> {
        let directories = Directories::open(&self.dir);
        let directories = Arc::new(directories.map_err(|error| {
            FleetError::Refused(format!("cannot work in {}: {error}", self.dir.display()))
        })?);
        let (stop_turns, stops) = watch::channel(None);
        let turns = Turns {
            query_stop,
            store: self.fleet.store().clone(),
            describe: self.describe,
            deliver: self.deliver,
            directories: Arc::clone(&directories),
            turn: self.turn,
            patience: self.patience,
            shutdown: stops,
        };
        let runtime = Runtime::from_current_tokio(RuntimeOptions::default());
        let runtime = runtime.map_err(FleetError::temporal)?;
        let mut worker = temporal_worker(&runtime, &self.fleet, turns, self.max_steps)?;
        let stop_polling = worker.shutdown_handle();

        let shut_down = async {
            shutdown.await;
            stop_polling();
            for (when, time) in [(Stop::AfterIteration, self.grace), (Stop::Now, TIME_TO_SAVE)] {
                stop_turns.send_replace(Some(when));
                let _ = timeout(time, until_idle(&directories)).await;
            }
            // Temporal hears sooner of the last turns if it is told, but it may be out of reach.
            sleep(Duration::from_secs(5)).await;
        };
        tokio::select! {
            ended = worker.run() => ended.map_err(FleetError::temporal),
            () = shut_down => Ok(()),
            never = keep_tidy(&directories, self.fleet.store()) => match never {},
        }
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker").field("dir", &self.dir).finish_non_exhaustive()
    }
}

fn temporal_worker(
    runtime: &Runtime,
    fleet: &Fleet,
    turns: Turns,
    max_steps: usize,
) -> Result<temporalio_sdk::Worker, FleetError> {
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(max_steps))
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(100))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .build();
    let options = WorkerOptions::new(fleet.task_queue.clone())
        .tuner(tuner)
        .max_heartbeat_throttle_interval(LONGEST_THROTTLE)
        // A workflow whose worker has died moves to another after this time.
        .sticky_queue_schedule_to_start_timeout(Duration::from_secs(2))
        .register_activities(turns)
        .register_workflow::<RalphRun>()
        .map_err(FleetError::temporal)?;
    temporalio_sdk::Worker::new(runtime, fleet.client.clone(), options.build())
        .map_err(FleetError::temporal)
}

async fn until_idle(directories: &Directories) {
    while !directories.is_idle() {
        sleep(Duration::from_millis(50)).await;
    }
}

async fn keep_tidy(directories: &Directories, store: &PostgresStore) -> Infallible {
    loop {
        if let Err(error) = directories.tidy(store).await {
            tracing::warn!("cannot tidy {}: {error}", directories.root().display());
        }
        sleep(Duration::from_mins(10)).await;
    }
}
