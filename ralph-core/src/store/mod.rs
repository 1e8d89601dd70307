//! Where journals and artifacts are kept.

mod artifact;
mod file;
mod memory;
mod start_order;

use std::path::PathBuf;

pub use artifact::{Artifact, ArtifactReader};
use async_trait::async_trait;
pub use file::FileStore;
pub(crate) use file::checkout_dir;
pub use memory::MemoryStore;

use crate::run::{Entry, FormatError, Message, Record, RunId, RunState};

/// What `read` returns at most, in the built-in stores.
const CHUNK: u64 = 1 << 20;

/// Keeps each run's journal and artifacts.
///
/// # Contract
///
/// - Records come back whole, in order, as they were appended. They are never changed.
/// - A run has one writer. [`open`](Self::open) is refused while another [`Journal`] for the run is
///   alive, and never because of one whose process is dead.
/// - Reading works at any time, beside a writer too.
///
/// `testing::conformance::store` checks all of this.
#[async_trait]
pub trait StateStore: Send + Sync {
    /// Becomes the writer of `run`, new or not, until the journal is dropped.
    async fn open(&self, run: &RunId) -> Result<Box<dyn Journal>, StoreError>;

    /// All of the run's records. A run that does not exist has none.
    async fn load(&self, run: &RunId) -> Result<Vec<Record>, StoreError>;

    /// The runs that have records, oldest first. Leave out [lanes](Record::opens_lane).
    async fn runs(&self) -> Result<Vec<RunId>, StoreError>;

    /// Some of an artifact's bytes from `offset` on, as many as suits the store. None at its end,
    /// or if there is no such artifact.
    async fn read(&self, artifact: &Artifact, offset: u64) -> Result<Vec<u8>, StoreError>;

    /// Adds a message to the inbox of `run`, live or stopped, and returns once it is durable. Anyone may
    /// post. The run takes it before its next iteration, exactly once; a stopped run takes it when it
    /// is [resumed](crate::LoopBuilder::resume). The default fails with [`StoreError::NoInbox`].
    async fn post(&self, _run: &RunId, _message: &Message) -> Result<(), StoreError> {
        Err(StoreError::NoInbox)
    }

    /// The messages that were posted to `run`, in order, without the first `skip`. None is ever removed.
    async fn inbox(&self, _run: &RunId, _skip: u64) -> Result<Vec<Message>, StoreError> {
        Ok(Vec::new())
    }

    /// Whether a process is the writer of `run` now. The default fails with [`StoreError::LivenessUnknown`].
    async fn is_live(&self, _run: &RunId) -> Result<bool, StoreError> {
        Err(StoreError::LivenessUnknown)
    }

    /// The directory on this machine that holds its runs, if there is one. A sandbox hides it.
    fn local_dir(&self) -> Option<PathBuf> {
        None
    }

    /// The run's state, folded from its records.
    async fn state(&self, run: &RunId) -> Result<RunState, StoreError> {
        let records = self.load(run).await?;
        if records.is_empty() {
            return Err(StoreError::NotFound(run.clone()));
        }
        RunState::from_records(records)
            .map_err(|error| StoreError::unreadable(format!("run {run}"), error))
    }
}

ralph_support::forward! { StateStore {
    fn local_dir(&self) -> Option<PathBuf>;
    async fn open(&self, run: &RunId) -> Result<Box<dyn Journal>, StoreError>;
    async fn load(&self, run: &RunId) -> Result<Vec<Record>, StoreError>;
    async fn runs(&self) -> Result<Vec<RunId>, StoreError>;
    async fn read(&self, artifact: &Artifact, offset: u64) -> Result<Vec<u8>, StoreError>;
    async fn post(&self, run: &RunId, message: &Message) -> Result<(), StoreError>;
    async fn inbox(&self, run: &RunId, skip: u64) -> Result<Vec<Message>, StoreError>;
    async fn is_live(&self, run: &RunId) -> Result<bool, StoreError>;
    async fn state(&self, run: &RunId) -> Result<RunState, StoreError>;
}}

/// Journals `value` under `name` for a run that no process holds, for [`RunState::data`] to return.
pub async fn remember(
    store: &dyn StateStore,
    run: &RunId,
    name: &str,
    value: impl serde::Serialize,
) -> Result<(), StoreError> {
    let value = serde_json::to_value(value).map_err(StoreError::backend)?;
    // Opening a journal would make it.
    store.state(run).await?;
    let mut journal = store.open(run).await?;
    let state = store.state(run).await?;
    let entry = Entry::Data { name: name.into(), value };
    journal.append(&Record::new(state.records, state.now(), state.elapsed(), entry)).await
}

/// The right to write one run.
#[async_trait]
pub trait Journal: Send + Sync {
    /// Adds a record, durably if it [needs that](Record::needs_sync).
    ///
    /// Fails with [`StoreError::Stale`] unless its [`seq`](Record::seq) is the number of records
    /// that the run has.
    async fn append(&mut self, record: &Record) -> Result<(), StoreError>;

    /// Adds bytes to the end of an artifact, new or not. No decision rests on an artifact, so a
    /// store may forget those of earlier attempts.
    async fn write(&mut self, artifact: &Artifact, bytes: &[u8]) -> Result<(), StoreError>;

    /// Removes the run. The engine does this only to one that was refused before it began.
    async fn discard(&mut self) -> Result<(), StoreError>;

    /// A local directory, outside any workspace, for the run's working files. A store that outlives
    /// its process should name one. Otherwise they go into a temporary directory.
    fn scratch(&self) -> Option<PathBuf> {
        None
    }
}

/// Why a store could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// There is no such run.
    #[error("there is no run named {0}")]
    NotFound(RunId),
    /// Another writer holds the run.
    #[error("run {0} is in use by another runner; stop that one, or wait for it")]
    Locked(RunId),
    /// The journal is no longer as this writer left it.
    #[error("the journal of run {0} was changed or removed by something else")]
    Stale(RunId),
    /// What is stored cannot be used. It has been left as it is.
    #[error("cannot read {place}: {error}")]
    #[non_exhaustive]
    Unreadable {
        /// The run, or the file and line.
        place: String,
        /// What is wrong there.
        #[source]
        error: FormatError,
    },
    /// The disk, database or network failed.
    #[error("the store failed: {0}")]
    Backend(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The store cannot take messages.
    #[error("this store has no inbox; implement `StateStore::post` and `StateStore::inbox` for it")]
    NoInbox,
    /// The store cannot tell whether a run has a writer.
    #[error("this store cannot tell whether a run is live; implement `StateStore::is_live` for it")]
    LivenessUnknown,
}

impl StoreError {
    /// Says where records could not be read.
    pub fn unreadable(place: impl ToString, error: FormatError) -> Self {
        Self::Unreadable { place: place.to_string(), error }
    }

    /// Wraps an error of the disk, database or network.
    pub fn backend(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Backend(error.into())
    }
}
