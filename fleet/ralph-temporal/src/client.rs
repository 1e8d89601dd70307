//! Submitting runs, steering them, and seeing where they stand.

use std::time::Duration;

use ralph_core::BoxError;
use ralph_core::run::{Message, RunId, RunState};
use ralph_core::store::{StateStore, StoreError};
use ralph_store_postgres::PostgresStore;
use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::{
    Client, ClientOptions, ConnectionOptions, Url, WorkflowDescribeOptions,
    WorkflowExecutionStatus, WorkflowHandle, WorkflowSignalOptions, WorkflowStartOptions,
};

use crate::failures::{self, FAILED_TURNS};
use crate::job::{self, LAST_STOP, PROBLEM, SUBMISSION, Submission};
use crate::order::{Order, Stop};
use crate::workflow::RalphRun;

/// The most bytes of a job, as JSON.
const LARGEST_JOB: usize = 1 << 20;

/// The runs that one Temporal task queue and one database hold. Clones share their connections.
#[derive(Clone)]
pub struct Fleet {
    pub(crate) client: Client,
    pub(crate) task_queue: String,
    store: PostgresStore,
    lease: Duration,
}

/// Why a fleet could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FleetError {
    /// The database failed, or has no such run.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Temporal could not be reached, or has refused.
    #[error("Temporal failed: {0}")]
    Temporal(String),
    /// A run with this name has been submitted before.
    #[error("a run named {0} exists")]
    Exists(RunId),
    /// What was asked cannot be done, and the message says why.
    #[error("{0}")]
    Refused(String),
}

/// Where a run of a fleet stands.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Progress {
    /// The run's name.
    pub run: RunId,
    /// Its journal's state, once a worker has started it.
    pub state: Option<RunState>,
    /// Whether its workflow is running, so that it is in a worker's hands, in the queue or waiting.
    pub is_active: bool,
    /// Whether its workflow has been paused in Temporal. It is still active, and a turn in progress goes on.
    pub is_paused: bool,
    /// Whether the fleet has given it up, since turn after turn failed or took its worker down. Its journal
    /// then has no outcome of that, and `problem` has the cause.
    pub has_failed: bool,
    /// Whether no worker has opened it since it was submitted or resumed. An outcome in its state is
    /// then an earlier one.
    pub is_unopened: bool,
    /// Why its last turn failed. An active run is being tried again, and any other has failed or was refused.
    pub problem: Option<String>,
    input: serde_json::Value,
}

impl Progress {
    /// What the run was submitted with, or last resumed with.
    pub fn input<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        T::deserialize(&self.input)
    }
}

impl Fleet {
    /// Connects to Temporal as its own tools do: by `TEMPORAL_ADDRESS`, `TEMPORAL_NAMESPACE`,
    /// `TEMPORAL_API_KEY`, the `TEMPORAL_TLS` variables and `temporal.toml`.
    pub async fn connect(store: PostgresStore) -> Result<Self, FleetError> {
        let options = ClientOptions::load_from_config(LoadClientConfigProfileOptions::default());
        let (connection, options) = options.map_err(FleetError::temporal)?;
        Self::connect_with(connection, options, store).await
    }

    /// Connects to the namespace `default` at a host and port, with no TLS and no key, whatever the
    /// environment says.
    pub async fn connect_to(address: &str, store: PostgresStore) -> Result<Self, FleetError> {
        let url: Url = format!("http://{address}").parse().map_err(FleetError::temporal)?;
        let connection = ConnectionOptions::new(url).build();
        Self::connect_with(connection, ClientOptions::new("default").build(), store).await
    }

    async fn connect_with(
        connection: ConnectionOptions,
        options: ClientOptions,
        store: PostgresStore,
    ) -> Result<Self, FleetError> {
        let address =
            connection.target.authority().rsplit('@').next().unwrap_or_default().to_owned();
        let connecting = Client::connect(connection, options);
        let why = match tokio::time::timeout(Duration::from_secs(30), connecting).await {
            Ok(Ok(client)) => return Ok(Self::new(client, store)),
            Ok(Err(error)) => root_cause(&error),
            Err(_) => "it does not answer".into(),
        };
        Err(FleetError::Temporal(format!("cannot connect to {address}: {why}")))
    }

    /// A fleet with a client that you have connected.
    pub fn new(client: Client, store: PostgresStore) -> Self {
        Self { client, store, task_queue: "ralph".into(), lease: Duration::from_secs(20) }
    }

    /// Chooses the task queue, and so the workers. A run keeps the one that it was submitted to. The
    /// default is `ralph`.
    #[must_use]
    pub fn task_queue(self, name: impl Into<String>) -> Self {
        Self { task_queue: name.into(), ..self }
    }

    /// For the runs that are submitted from now on: how long a worker may be silent before another takes
    /// over. The default is 20 seconds, and the least is three.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.clamp(Duration::from_secs(3), Duration::from_hours(24)), ..self }
    }

    /// The store, in which to read a run's artifacts and post to its inbox.
    pub fn store(&self) -> &PostgresStore {
        &self.store
    }

    /// Queues a new run. A worker's function gets `input`, which may be 1 MiB as JSON, in its [`Job`](crate::Job).
    ///
    /// # Errors
    ///
    /// If the name is taken, or a server fails. If the run is then [listed](Self::runs), [`resume`](Self::resume)
    /// queues it.
    pub async fn submit(&self, run: &RunId, input: &impl Serialize) -> Result<(), FleetError> {
        let lease_ms = u64::try_from(self.lease.as_millis()).unwrap_or(u64::MAX);
        let (input, task_queue) = (to_json(input)?, self.task_queue.clone());
        let submission = Submission { input, task_queue, lease_ms, resumes: 0, messages_seen: 0 };
        let label = self.store.label_to_change(run, SUBMISSION).await?;
        if label.value.is_some() || !label.compare_and_swap(&submission).await? {
            return Err(FleetError::Exists(run.clone()));
        }
        self.queue(run, &submission).await
    }

    /// Queues a run again that has stopped, failed or was refused, as [`LoopBuilder::resume`](ralph_core::LoopBuilder::resume)
    /// takes it up. `input` replaces what it was submitted with.
    ///
    /// # Errors
    ///
    /// If the run is at work, or a server fails.
    pub async fn resume(&self, run: &RunId, input: &impl Serialize) -> Result<(), FleetError> {
        let input = to_json(input)?;
        self.resume_changing(run, |_: serde_json::Value| Ok(input.clone())).await
    }

    /// As [`resume`](Self::resume), with the input that `change` makes of the present one. If someone else
    /// changes the job meanwhile, it is called again with theirs.
    pub async fn resume_changing<T: Serialize + DeserializeOwned>(
        &self,
        run: &RunId,
        change: impl Fn(T) -> Result<T, BoxError>,
    ) -> Result<(), FleetError> {
        loop {
            let (label, mut submission) = job::submission_to_change(&self.store, run).await?;
            let state = job::state_if_started(&self.store, run).await?;
            let is_under_way = state.as_ref().is_some_and(|state| state.outcome().is_none());
            // A run that a worker is opening still has its last outcome.
            let is_in_hand = is_under_way || self.store.is_live(run).await?;
            if is_in_hand && self.is_active(run).await? {
                return Err(FleetError::Refused(format!("run {run} is at work; stop it first")));
            }
            if let Some(state) = &state {
                submission.resume_after(state)?;
            }
            submission.input = T::deserialize(&submission.input)
                .map_err(BoxError::from)
                .and_then(&change)
                .map_err(|error| FleetError::Refused(error.to_string()))
                .and_then(|input| to_json(&input))?;
            if label.compare_and_swap(&submission).await? {
                self.store.remove_label(run, PROBLEM).await?;
                return self.queue(run, &submission).await;
            }
        }
    }

    /// Posts a message to a run that has started. If the run has stopped to wait for its owner, this
    /// also resumes it. A run that has asked a question waits for the answer.
    pub async fn send(&self, run: &RunId, message: &Message) -> Result<(), FleetError> {
        self.submission(run).await?;
        self.store.post(run, message).await?;
        // If the run stops after this has looked, it is its worker that finds the message.
        match job::resume_for_message(&self.store, run).await? {
            Some(submission) => self.queue(run, &submission).await,
            None => Ok(()),
        }
    }

    async fn queue(&self, run: &RunId, submission: &Submission) -> Result<(), FleetError> {
        self.store.remove_label(run, FAILED_TURNS).await?;
        let order = Order { run: run.clone(), lease_ms: submission.lease_ms, stop: None };
        let options = WorkflowStartOptions::new(&submission.task_queue, workflow_id(run)).build();
        // The last workflow may be just about to end. The signal makes it take another turn instead.
        let start = self.client.signal_with_start_workflow(
            RalphRun::run,
            order,
            RalphRun::resume,
            (),
            options,
        );
        start.await.map(drop).map_err(FleetError::temporal)
    }

    /// Asks a run to stop. Returns whether it was active.
    pub async fn stop(&self, run: &RunId, when: Stop) -> Result<bool, FleetError> {
        self.submission(run).await?;
        let options = WorkflowSignalOptions::default();
        match self.workflow(run).signal(RalphRun::stop, when, options).await {
            Ok(()) => {
                // Without this, the stop still arrives with the answer to the next heartbeat.
                let _ = self.store.set_label(run, LAST_STOP, &ralph_support::unguessable()).await;
                Ok(true)
            }
            Err(WorkflowInteractionError::NotFound(_)) => Ok(false),
            Err(error) => Err(FleetError::temporal(error)),
        }
    }

    /// Every run that has been submitted, oldest first.
    pub async fn runs(&self) -> Result<Vec<RunId>, FleetError> {
        Ok(self.store.runs_labelled(SUBMISSION).await?)
    }

    /// Where `run` stands.
    pub async fn progress(&self, run: &RunId) -> Result<Progress, FleetError> {
        let submission = self.submission(run).await?;
        // Asked first, so that a run which ends meanwhile is not taken for one that has crashed.
        let status = self.status_if_active(run).await?;
        let (is_active, is_paused) =
            (status.is_some(), status == Some(WorkflowExecutionStatus::Paused));
        let state = job::state_if_started(&self.store, run).await?;
        // A resume of a completed run that has no message changes nothing, and is not journalled.
        let is_over = !is_active
            && state.as_ref().and_then(RunState::outcome).is_some_and(|end| end.is_completed());
        let problem: Option<String> = self.store.label(run, PROBLEM).await?;
        let is_unopened = (state.is_none() || submission.asks_for_resume(state.as_ref())?)
            && !(is_over && problem.is_none());
        let has_stopped = !is_unopened && state.as_ref().and_then(RunState::outcome).is_some();
        let mut failure: Option<String> = None;
        // A run that has completed can still fail to be delivered.
        if !is_active && (!has_stopped || (is_over && problem.is_some())) {
            failure = failures::reason_to_give_up(&self.store, run).await?;
        }
        let (has_failed, problem) = (failure.is_some(), failure.or(problem));
        let (run, input) = (run.clone(), submission.input);
        Ok(Progress { run, state, is_active, is_paused, has_failed, is_unopened, problem, input })
    }

    /// Whether the workflow of `run` is running or paused.
    pub async fn is_active(&self, run: &RunId) -> Result<bool, FleetError> {
        Ok(self.status_if_active(run).await?.is_some())
    }

    async fn status_if_active(
        &self,
        run: &RunId,
    ) -> Result<Option<WorkflowExecutionStatus>, FleetError> {
        use WorkflowExecutionStatus::{Canceled, Completed, Failed, Terminated, TimedOut};
        match self.workflow(run).describe(WorkflowDescribeOptions::default()).await {
            // A status that a later server adds must not make a run look as if it had crashed.
            Ok(description) => Ok(Some(description.status()).filter(|status| {
                !matches!(status, Canceled | Completed | Failed | Terminated | TimedOut)
            })),
            Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
            Err(error) => Err(FleetError::temporal(error)),
        }
    }

    /// Waits until `run` is no longer active. Once it has found the run, it waits out any outage too.
    pub async fn wait(&self, run: &RunId) -> Result<Progress, FleetError> {
        self.submission(run).await?;
        let mut pause = Duration::from_millis(50);
        loop {
            if let Ok(false) = self.is_active(run).await {
                match self.progress(run).await {
                    Ok(progress) if !progress.is_active => return Ok(progress),
                    Ok(_)
                    | Err(FleetError::Temporal(_) | FleetError::Store(StoreError::Backend(_))) => {}
                    Err(error) => return Err(error),
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause + pause / 8).min(Duration::from_secs(2));
        }
    }

    async fn submission(&self, run: &RunId) -> Result<Submission, StoreError> {
        self.store.label(run, SUBMISSION).await?.ok_or_else(|| StoreError::NotFound(run.clone()))
    }

    fn workflow(&self, run: &RunId) -> WorkflowHandle<Client, RalphRun> {
        self.client.get_workflow_handle(workflow_id(run))
    }
}

impl std::fmt::Debug for Fleet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fleet").field("task_queue", &self.task_queue).finish_non_exhaustive()
    }
}

impl FleetError {
    pub(crate) fn temporal(error: impl std::error::Error + 'static) -> Self {
        Self::Temporal(root_cause(&error))
    }
}

/// The outer errors only name the layers that it has passed through.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.source(), error.downcast_ref::<temporalio_client::tonic::Status>()) {
        (Some(cause), _) => root_cause(cause),
        (None, Some(status)) => status.message().to_owned(),
        (None, None) => error.to_string(),
    }
}

fn workflow_id(run: &RunId) -> String {
    format!("ralph/{run}")
}

fn to_json(input: &impl Serialize) -> Result<serde_json::Value, FleetError> {
    let json = serde_json::to_value(input)
        .map_err(|error| FleetError::Refused(format!("the job is no JSON: {error}")))?;
    if json.to_string().len() > LARGEST_JOB {
        return Err(FleetError::Refused("the job is over 1 MiB; keep its data elsewhere".into()));
    }
    Ok(json)
}
