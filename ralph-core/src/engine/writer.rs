use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, sleep_until};

use crate::context::{Clock, Log, Message, Outbox};
use crate::run::{Entry, ErrorKind, Reason, Record, RunState, Wait};
use crate::store::{Artifact, Journal, StoreError};
use crate::{Error, Handle};

/// The one writer of a run's journal, and the state that the journal folds into.
pub(super) struct Writer {
    pub journal: Box<dyn Journal>,
    /// Shared with each agent and gate while it runs, and so changed in place between them.
    pub state: Arc<RunState>,
    pub clock: Clock,
    pub outbox: Outbox,
    inbox: UnboundedReceiver<Message>,
    /// Records that were written while the state was lent out.
    unfolded: Vec<Record>,
    written_at: Instant,
    /// A failure that happened where it could not be returned.
    failure: Option<StoreError>,
    announced: Option<Wait>,
}

impl Writer {
    pub fn new(journal: Box<dyn Journal>, state: RunState) -> Self {
        let (outbox, inbox) = Outbox::new();
        let clock = Clock::starting(state.now(), state.elapsed());
        let (unfolded, failure, announced) = Default::default();
        Self {
            journal,
            state: Arc::new(state),
            clock,
            outbox,
            inbox,
            unfolded,
            written_at: Instant::now(),
            failure,
            announced,
        }
    }

    pub async fn record(&mut self, entry: Entry) -> Result<(), StoreError> {
        let record = self.append(entry).await?;
        Arc::make_mut(&mut self.state).apply(record);
        Ok(())
    }

    pub async fn write(&mut self, artifact: &Artifact, bytes: &[u8]) -> Result<(), StoreError> {
        self.journal.write(artifact, bytes).await
    }

    /// Brings the state's time up to now, for the policies.
    pub fn read_clock(&mut self) -> Result<(), StoreError> {
        let (now, elapsed) = self.clock.read();
        Arc::make_mut(&mut self.state).set_time(now, elapsed);
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Whether this process has yet to tell its observers of `wait`.
    pub fn is_news(&mut self, wait: &Wait) -> bool {
        self.announced.replace(wait.clone()).as_ref() != Some(wait)
    }

    /// Runs an agent, gate or hook, writing what it reports as it arrives. Returns its result, and
    /// how much it logged. If the journal fails, the call is cut off and waited for.
    pub async fn drive<T>(
        &mut self,
        log: &Log,
        call: impl Future<Output = T>,
    ) -> Result<(T, u64), StoreError> {
        let result = {
            let mut call = std::pin::pin!(call);
            loop {
                let (due, healthy) = (self.tick_due(), self.failure.is_none());
                let message = tokio::select! {
                    biased;
                    Some(message) = self.inbox.recv() => message,
                    result = &mut call => break result,
                    () = async { sleep_until(due).await }, if healthy => Message::Record(Box::new(Entry::Tick)),
                };
                self.deliver(message).await;
            }
        };
        let logged = log.close(&self.outbox);
        self.catch_up().await;
        self.failure.take().map_or(Ok((result, logged)), Err)
    }

    /// Sleeps until the wait ends, the handle stops the loop, or it is time to write a tick.
    pub async fn sleep(&mut self, wait: &Wait, handle: &Handle) {
        let left = wait.until.duration_since(self.clock.now()).unwrap_or_default();
        let tick = tokio::select! {
            biased;
            () = handle.stopped() => false,
            () = sleep(left) => false,
            () = sleep_until(self.tick_due()) => true,
        };
        if tick {
            self.deliver(Message::Record(Box::new(Entry::Tick))).await;
            self.catch_up().await;
        }
    }

    /// Journals that the run has failed if that is still possible, and marks the state so in any case.
    pub async fn fail(&mut self, error: &Error) {
        let reason = match error {
            Error::Store(_) => Reason::StoreFailed,
            Error::Refused(_) => Reason::GateFailed,
            Error::Workspace(_) => Reason::WorkspaceFailed,
            Error::Cancelled => Reason::Requested,
        };
        self.stop_for(reason, error).await;
    }

    pub async fn stop_for(&mut self, reason: Reason, error: &Error) {
        let stopped = Entry::Stopped(Box::new(self.state.conclude(reason, error.to_string())));
        if self.record(stopped.clone()).await.is_err() {
            let (at, elapsed) = self.clock.read();
            Arc::make_mut(&mut self.state).apply(Record::new(0, at, elapsed, stopped));
        }
    }

    /// A crash loses the time since the last record: at most a minute, and less early in a run.
    fn tick_due(&self) -> Instant {
        let elapsed = self.unfolded.last().map_or(self.state.elapsed(), |record| record.elapsed);
        self.written_at + (elapsed / 20).clamp(Duration::from_secs(1), Duration::from_mins(1))
    }

    async fn append(&mut self, entry: Entry) -> Result<Record, StoreError> {
        let (at, elapsed) = self.clock.read();
        let record =
            Record::new(self.state.records + self.unfolded.len() as u64, at, elapsed, entry);
        self.journal.append(&record).await?;
        self.written_at = Instant::now();
        Ok(record)
    }

    async fn deliver(&mut self, message: Message) {
        let written = match message {
            Message::Record(entry) => {
                self.append(*entry).await.map(|record| self.unfolded.push(record))
            }
            Message::Bytes(..) if self.failure.is_some() => Ok(()),
            Message::Bytes(artifact, bytes, _room) => self.write(&artifact, &bytes).await,
        };
        if let Err(error) = written {
            self.outbox.broken.cut(ErrorKind::Interrupted, "");
            self.failure.get_or_insert(error);
        }
    }

    async fn catch_up(&mut self) {
        while let Ok(message) = self.inbox.try_recv() {
            self.deliver(message).await;
        }
        for record in self.unfolded.drain(..) {
            Arc::make_mut(&mut self.state).apply(record);
        }
    }
}
