//! What agents and gates share with the engine while they run.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};

use crate::observer::{Event, Observer};
use crate::process::Supervisor;
use crate::run::{AgentError, Entry, ErrorKind, wire};
use crate::store::Artifact;
use crate::text::{self, Excerpt};
use crate::workspace::Tree;
use crate::{Handle, lock};

pub(crate) struct Context {
    pub supervisor: Supervisor,
    pub tree: Box<dyn Tree>,
    pub clock: Clock,
    pub observers: Observers,
    pub outbox: Outbox,
    pub handle: Handle,
}

/// The run's time. It follows tokio's clock, so that it is virtual whenever that is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    opened: Instant,
    wall: SystemTime,
    earlier: Duration,
}

impl Clock {
    pub fn starting(not_before: SystemTime, earlier: Duration) -> Self {
        Self { opened: Instant::now(), wall: SystemTime::now().max(not_before), earlier }
    }

    /// The time of day and the run's elapsed time, in the whole milliseconds that a journal keeps.
    pub fn read(&self) -> (SystemTime, Duration) {
        let whole =
            |time: Duration| Duration::new(time.as_secs(), time.subsec_millis() * 1_000_000);
        let since = self.opened.elapsed();
        let (steady, real) = (wire::later(self.wall, since), SystemTime::now());
        // Tokio's clock stands still while a laptop sleeps, but a rate limit resets meanwhile.
        let now = if real > wire::later(steady, Duration::from_secs(5)) { real } else { steady };
        (
            UNIX_EPOCH + whole(now.duration_since(UNIX_EPOCH).unwrap_or_default()),
            self.earlier + whole(since),
        )
    }

    pub fn now(&self) -> SystemTime {
        self.read().0
    }
}

#[derive(Clone, Default)]
pub(crate) struct Observers(pub Vec<Arc<dyn Observer>>);

impl Observers {
    pub fn emit(&self, event: impl FnOnce() -> Event) {
        if !self.0.is_empty() {
            let event = event();
            self.0.iter().for_each(|observer| observer.observe(&event));
        }
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.emit(|| Event::Notice { text: text.into() });
    }
}

/// Something for the engine, which alone holds the journal, to write.
pub(crate) enum Message {
    Record(Box<Entry>),
    Bytes(Artifact, Vec<u8>, Option<OwnedSemaphorePermit>),
}

#[derive(Clone)]
pub(crate) struct Outbox {
    sender: mpsc::UnboundedSender<Message>,
    /// Makes a fast writer wait for a slow store.
    room: Arc<Semaphore>,
    /// Reached when the journal has failed, so that nothing goes on spending unrecorded.
    pub broken: Arc<Cutoff>,
}

impl Outbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, room: Arc::new(Semaphore::new(4)), broken: Arc::default() }, receiver)
    }

    pub fn record(&self, entry: Entry) {
        let _ = self.sender.send(Message::Record(Box::new(entry)));
    }

    fn bytes(&self, artifact: &Artifact, bytes: Vec<u8>, permit: Option<OwnedSemaphorePermit>) {
        let _ = self.sender.send(Message::Bytes(artifact.clone(), bytes, permit));
    }
}

/// The most that one log takes on disk, and how much of that is its end.
const LOG_LIMIT: u64 = 64 << 20;
const LOG_TAIL: usize = 1 << 20;

/// An artifact that is written as its content arrives.
pub(crate) struct Log {
    pub artifact: Artifact,
    written: Mutex<(u64, Option<Excerpt>)>,
}

impl Log {
    pub fn new(artifact: Artifact) -> Arc<Self> {
        Arc::new(Self { artifact, written: Mutex::default() })
    }

    pub async fn write(&self, outbox: &Outbox, bytes: &[u8]) {
        let fits = {
            let (length, tail) = &mut *lock(&self.written);
            let room = (LOG_LIMIT - LOG_TAIL as u64).saturating_sub(*length);
            let (fits, over) = bytes.split_at(bytes.len().min(room as usize));
            if !over.is_empty() {
                tail.get_or_insert_with(|| Excerpt::new(0, LOG_TAIL - 64)).push(over);
            }
            *length += bytes.len() as u64;
            fits
        };
        if !fits.is_empty() {
            let permit = Arc::clone(&outbox.room).acquire_owned().await.ok();
            outbox.bytes(&self.artifact, fits.to_vec(), permit);
        }
    }

    /// Writes the tail of a log that outgrew its limit, and returns how much was offered in all.
    pub fn close(&self, outbox: &Outbox) -> u64 {
        let (length, tail) = &mut *lock(&self.written);
        if let Some(tail) = tail.take() {
            outbox.bytes(&self.artifact, tail.into_bytes(), None);
        }
        *length
    }
}

/// Tells one call of an agent or gate to end, and why.
#[derive(Default)]
pub(crate) struct Cutoff {
    why: OnceLock<AgentError>,
    wake: Notify,
}

/// A call that has been cut off gets this long to end its processes and report its usage.
const GRACE: Duration = Duration::from_secs(8);

impl Cutoff {
    pub fn cut(&self, kind: ErrorKind, why: impl AsRef<str>) {
        let _ = self.why.set(AgentError::new(kind, why));
        self.wake.notify_waiters();
    }

    pub fn why(&self) -> Option<&AgentError> {
        self.why.get()
    }

    pub async fn reached(&self) {
        let woken = self.wake.notified();
        if self.why().is_none() {
            woken.await;
        }
    }

    /// Runs `call`, cutting it off after `time`, when the loop is cancelled, or when `also` resolves.
    /// `None` if it then had to be dropped.
    pub async fn bound<T>(
        &self,
        context: &Context,
        time: Option<Duration>,
        also: impl Future<Output = ()>,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        let (start, time) = (Instant::now(), time.unwrap_or(wire::CENTURY).min(wire::CENTURY));
        let watch = async {
            tokio::select! {
                biased;
                () = self.reached() => {}
                () = context.handle.cancelled() => self.cut(ErrorKind::Interrupted, "the loop was cancelled"),
                () = context.outbox.broken.reached() => self.cut(ErrorKind::Interrupted, "the journal failed"),
                () = sleep_until(start + time) => {
                    self.cut(ErrorKind::Timeout, format!("stopped after {}", text::duration(time)));
                }
                () = also => {}
            }
            tokio::time::sleep(GRACE).await;
        };
        // A call that is always ready to go on could use up tokio's budget before the watch's turn.
        let watch = std::pin::pin!(watch);
        tokio::select! {
            biased;
            done = call => Some(done),
            () = tokio::task::unconstrained(watch) => None,
        }
    }
}
