//! What a run is started from, as it is stored and as a worker's function gets it.

use std::path::{Path, PathBuf};

use ralph_core::run::{Message, RunId, RunState, Status};
use ralph_core::store::{StateStore, StoreError};
use ralph_store_postgres::{Label, PostgresStore};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The label that holds a run's [`Submission`].
pub(crate) const SUBMISSION: &str = "job";
/// The label that says why the run's last turn failed, until one succeeds in opening it.
pub(crate) const PROBLEM: &str = "problem";
/// The label that gets a new value with each stop, so that a turn learns of it before its next heartbeat.
pub(crate) const LAST_STOP: &str = "last stop";
/// The journal's name for the number of resumes that have been carried out.
pub(crate) const RESUMES: &str = "fleet resumes";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub input: serde_json::Value,
    pub task_queue: String,
    pub lease_ms: u64,
    /// How often a resume has been asked for. A turn may be repeated, and must not resume twice.
    pub resumes: u64,
    /// How many messages had been posted when one last resumed the run.
    pub messages_seen: u64,
}

impl Submission {
    pub fn asks_for_resume(&self, state: Option<&RunState>) -> Result<bool, StoreError> {
        state.map_or(Ok(false), |state| Ok(resumes_done(state)? < self.resumes))
    }

    /// Several who have seen the same stop ask for the same resume, and so it is carried out once.
    pub fn resume_after(&mut self, stopped: &RunState) -> Result<(), StoreError> {
        self.resumes = resumes_done(stopped)?.saturating_add(1);
        Ok(())
    }

    /// Asks for a resume if the run has stopped to wait for its owner, who has since sent it a message.
    /// Returns whether it did.
    ///
    /// A run may stop again without having taken the message, as while it holds work that could not be
    /// undone. It would then be resumed for ever, so each message counts only once.
    async fn resume_for_message(
        &mut self,
        store: &PostgresStore,
        state: &RunState,
    ) -> Result<bool, StoreError> {
        if state.status(false) != Status::Blocked {
            return Ok(false);
        }
        let seen = self.messages_seen.max(state.messages_taken());
        let unseen = store.inbox(state.id(), seen).await?;
        // Without the answer, an iteration would be paid for only to stop at the same question.
        let needs_answer = state.open_questions().next().is_some();
        if unseen.is_empty() || needs_answer && !unseen.iter().any(Message::is_answer) {
            return Ok(false);
        }
        self.messages_seen = seen.saturating_add(unseen.len() as u64);
        self.resume_after(state)?;
        Ok(true)
    }
}

/// Does [`Submission::resume_for_message`] to the stored job, and returns that if it has asked for a resume.
pub(crate) async fn resume_for_message(
    store: &PostgresStore,
    run: &RunId,
) -> Result<Option<Submission>, StoreError> {
    loop {
        let (label, mut submission) = submission_to_change(store, run).await?;
        if !submission.resume_for_message(store, &store.state(run).await?).await? {
            return Ok(None);
        }
        if label.compare_and_swap(&submission).await? {
            return Ok(Some(submission));
        }
    }
}

/// Owners and workers change a job at the same time, and none may bring back what another has replaced.
pub(crate) async fn submission_to_change(
    store: &PostgresStore,
    run: &RunId,
) -> Result<(Label<Submission>, Submission), StoreError> {
    let mut label = store.label_to_change(run, SUBMISSION).await?;
    let submission = label.value.take().ok_or_else(|| StoreError::NotFound(run.clone()))?;
    Ok((label, submission))
}

fn resumes_done(state: &RunState) -> Result<u64, StoreError> {
    let count = state.data(RESUMES).map_err(|error| StoreError::unreadable(state.id(), error))?;
    Ok(count.unwrap_or(0))
}

pub(crate) async fn state_if_started(
    store: &PostgresStore,
    run: &RunId,
) -> Result<Option<RunState>, StoreError> {
    match store.state(run).await {
        Err(StoreError::NotFound(_)) => Ok(None),
        state => state.map(Some),
    }
}

/// A run that a [`Worker`](crate::Worker) is about to open.
#[derive(Debug, Clone)]
pub struct Job {
    pub(crate) run: RunId,
    pub(crate) input: serde_json::Value,
    pub(crate) dir: PathBuf,
    pub(crate) state: Option<RunState>,
}

impl Job {
    /// The run's name.
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// What the run was submitted with, or last resumed with.
    pub fn input<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        T::deserialize(&self.input)
    }

    /// A directory for this run on this worker. It is kept between turns, and may be gone.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The run so far, unless this is its start.
    pub fn state(&self) -> Option<&RunState> {
        self.state.as_ref()
    }
}
