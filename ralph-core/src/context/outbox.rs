//! How agents and gates get records and logs to the journal, which only the engine writes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ralph_support::lock;
use ralph_support::screen::{MaskedStream, Screen};
use ralph_support::text::Excerpt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Cutoff;
use crate::run::{AgentError, Entry, ErrorKind};
use crate::store::Artifact;

/// The most that one log takes on disk.
const LOG_LIMIT: usize = 64 << 20;
/// How much of a longer log is taken from its end.
const LOG_TAIL: usize = 1 << 20;

/// Something for the engine to write.
pub(crate) enum PendingWrite {
    Record(Box<Entry>),
    /// The permit is given back when the bytes have been written.
    Bytes(Artifact, Vec<u8>, Option<OwnedSemaphorePermit>),
}

#[derive(Clone)]
pub(crate) struct Outbox {
    sender: mpsc::UnboundedSender<PendingWrite>,
    /// Makes a fast writer wait for a slow store, so that output does not pile up in memory.
    permits: Arc<Semaphore>,
    failure: Arc<Cutoff>,
    /// The run's screen, which all text passes on its way to the store or an observer.
    pub screen: Screen,
}

impl Outbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<PendingWrite>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let permits = Arc::new(Semaphore::new(4));
        (Self { sender, permits, failure: Arc::default(), screen: Screen::default() }, receiver)
    }

    pub fn record(&self, entry: Entry) {
        let _ = self.sender.send(PendingWrite::Record(Box::new(entry)));
    }

    pub fn report_journal_failure(&self) {
        self.failure.cut(ErrorKind::Interrupted, "");
    }

    /// Resolves when the journal has failed. Calls end then, so that nothing is spent unrecorded.
    pub async fn journal_failed(&self) -> AgentError {
        self.failure.reached().await;
        AgentError::new(ErrorKind::Interrupted, "the journal failed")
    }
}

/// An artifact that is written as its content arrives.
pub(crate) struct Log {
    pub artifact: Artifact,
    outbox: Outbox,
    progress: Mutex<Progress>,
    mask: Mutex<MaskedStream>,
}

#[derive(Default)]
struct Progress {
    /// All bytes that were given to the log, kept or not.
    length: u64,
    /// The end of what did not fit.
    tail: Option<Excerpt>,
}

impl Log {
    pub fn new(artifact: Artifact, outbox: &Outbox) -> Arc<Self> {
        let mask = outbox.screen.stream().into();
        Arc::new(Self { artifact, outbox: outbox.clone(), progress: Mutex::default(), mask })
    }

    /// Adds the output of the call that `cutoff` belongs to.
    pub async fn write(&self, bytes: &[u8], cutoff: &Cutoff) {
        let head = lock(&self.mask).push(self.keep_overflow(bytes)).to_vec();
        if head.is_empty() {
            return;
        }
        // A call that waits here cannot see that it was cut off. If the store is stuck, it would
        // never end its processes, so from then on it waits only briefly.
        let stop_waiting = async {
            cutoff.reached().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        let permit = tokio::select! {
            biased;
            permit = Arc::clone(&self.outbox.permits).acquire_owned() => permit.ok(),
            () = stop_waiting => None,
        };
        self.send(head, permit);
    }

    /// Puts what is past the limit into the tail, and returns the rest.
    fn keep_overflow<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let mut progress = lock(&self.progress);
        let room = ((LOG_LIMIT - LOG_TAIL) as u64).saturating_sub(progress.length);
        let (head, overflow) = bytes.split_at(bytes.len().min(room as usize));
        if !overflow.is_empty() {
            // The line that says how much is left out takes some room too.
            progress.tail.get_or_insert_with(|| Excerpt::new(0, LOG_TAIL - 64)).push(overflow);
        }
        progress.length += bytes.len() as u64;
        head
    }

    /// How many bytes the log was given.
    pub fn length(&self) -> u64 {
        lock(&self.progress).length
    }

    /// Writes what was held back, and the tail of a log that outgrew its limit.
    pub fn close(&self) {
        let (tail, mut mask) = (lock(&self.progress).tail.take(), lock(&self.mask));
        let mut rest = mask.push(&tail.unwrap_or_default().into_bytes()).to_vec();
        rest.extend(mask.finish());
        if !rest.is_empty() {
            self.send(rest, None);
        }
    }

    fn send(&self, bytes: Vec<u8>, permit: Option<OwnedSemaphorePermit>) {
        let _ = self.outbox.sender.send(PendingWrite::Bytes(self.artifact.clone(), bytes, permit));
    }
}
