//! The one writer of a run's journal.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use crate::context::{Clock, Outbox, PendingWrite};
use crate::process::Services;
use crate::run::{Entry, Outcome, Record, RunState};
use crate::store::{Artifact, Journal, StoreError};

/// Appends to a run's journal, and keeps the state that the journal folds into.
pub(crate) struct Writer {
    pub journal: Box<dyn Journal>,
    /// Shared with each agent and gate while it runs, and changed in place between them.
    pub state: Arc<RunState>,
    pub clock: Clock,
    pub outbox: Outbox,
    messages: UnboundedReceiver<PendingWrite>,
    /// Records that were written while the state was shared. Applying them at once would copy the
    /// whole state each time.
    unapplied: Vec<Record>,
    last_write: Instant,
    /// Whether the time that passes is journalled. It is not after the run has stopped.
    pub ticks: bool,
    /// The first write that failed during [`drive`](Self::drive).
    failure: Option<StoreError>,
}

impl Writer {
    pub fn new(journal: Box<dyn Journal>, state: RunState, clock: Clock) -> Self {
        let (outbox, messages) = Outbox::new();
        Self {
            journal,
            state: Arc::new(state),
            clock,
            outbox,
            messages,
            unapplied: Vec::new(),
            last_write: Instant::now(),
            ticks: true,
            failure: None,
        }
    }

    pub async fn record(&mut self, entry: Entry) -> Result<(), StoreError> {
        let record = self.append(entry).await?;
        self.apply(record)
    }

    /// Journals that the run has stopped if the store still works, and marks the state so in any case.
    pub async fn record_failure(&mut self, outcome: Outcome) {
        let entry = Entry::Stopped(Box::new(outcome));
        if self.record(entry.clone()).await.is_err() {
            let _ = self.apply(self.next_record(entry));
        }
    }

    /// Names an artifact of the open attempt, or else of the last one.
    pub fn artifact(&self, name: impl Into<String>) -> Artifact {
        Artifact::new(self.state.id(), self.state.attempt_number(), name.into())
    }

    pub async fn write_artifact(&mut self, name: &str, text: &str) -> Result<(), StoreError> {
        let artifact = self.artifact(name);
        self.journal.write(&artifact, self.outbox.screen.mask(text).as_bytes()).await
    }

    /// Ends `services` and logs their output. Returns what was wrong with one, if anything was.
    pub async fn stop_services(
        &mut self,
        services: Services,
    ) -> Result<Option<String>, StoreError> {
        let ended = services.stop().await;
        if !ended.output.is_empty() {
            self.write_artifact(Artifact::SERVICES, &ended.output).await?;
        }
        Ok(ended.fault)
    }

    /// Brings the state's time up to now, for the policies.
    pub fn update_time(&mut self) {
        Arc::make_mut(&mut self.state).set_time(self.clock.now(), self.clock.elapsed());
    }

    /// Runs an agent, a gate, a hook or a wait, and writes what it reports as that arrives.
    ///
    /// The call and the writing are polled side by side, so a store that is stuck does not keep a
    /// time limit or a cancel from reaching the call. If a write fails, the call is cut off.
    pub async fn drive<T>(&mut self, call: impl Future<Output = T>) -> Result<T, StoreError> {
        let ended = Notify::new();
        let call = async {
            let result = call.await;
            ended.notify_one();
            result
        };
        let (result, ()) = tokio::join!(biased; call, self.write_messages_until(&ended));
        for record in std::mem::take(&mut self.unapplied) {
            self.apply(record)?;
        }
        match self.failure.take() {
            Some(error) => Err(error),
            None => Ok(result),
        }
    }

    async fn write_messages_until(&mut self, ended: &Notify) {
        loop {
            let next_tick = self.next_tick();
            let message = tokio::select! {
                biased;
                Some(message) = self.messages.recv() => message,
                () = ended.notified() => break,
                () = sleep_until(next_tick), if self.ticks && self.failure.is_none() => {
                    PendingWrite::Record(Box::new(Entry::Tick))
                }
            };
            self.write_message(message).await;
        }
        while let Ok(message) = self.messages.try_recv() {
            self.write_message(message).await;
        }
    }

    async fn write_message(&mut self, message: PendingWrite) {
        let written = match message {
            // Usage is still worth trying to record after a failure, and logs are not.
            PendingWrite::Record(entry) => {
                self.append(*entry).await.map(|record| self.unapplied.push(record))
            }
            PendingWrite::Bytes(..) if self.failure.is_some() => Ok(()),
            PendingWrite::Bytes(artifact, bytes, _permit) => {
                self.journal.write(&artifact, &bytes).await
            }
        };
        if let Err(error) = written {
            self.outbox.report_journal_failure();
            self.failure.get_or_insert(error);
        }
    }

    /// A crash loses the time since the last record. Ticks keep that under a minute, and under a
    /// twentieth of a short run.
    fn next_tick(&self) -> Instant {
        let elapsed = self.unapplied.last().map_or(self.state.elapsed(), |record| record.elapsed);
        self.last_write + (elapsed / 20).clamp(Duration::from_secs(1), Duration::from_mins(1))
    }

    fn next_record(&self, entry: Entry) -> Record {
        let seq = self.state.records + self.unapplied.len() as u64;
        Record::new(seq, self.clock.now(), self.clock.elapsed(), entry)
    }

    async fn append(&mut self, entry: Entry) -> Result<Record, StoreError> {
        // A resume needs the owner's settings as they were typed.
        let record = self.next_record(match entry {
            Entry::Opened(_) => entry,
            _ => self.outbox.screen.mask_all(entry).map_err(StoreError::backend)?,
        });
        self.journal.append(&record).await?;
        self.last_write = Instant::now();
        Ok(record)
    }

    fn apply(&mut self, record: Record) -> Result<(), StoreError> {
        let state = Arc::make_mut(&mut self.state);
        let applied = state.apply(record);
        applied.map_err(|error| StoreError::unreadable(format!("run {}", state.id()), error))
    }
}
