//! The run's time, which a correction of the system's clock must not use up or give back.
//!
//! It is counted on from the moment of opening with tokio's clock, so it is virtual whenever that is. A
//! provider's reset times are by the system's clock, so the run's clock takes over a correction while an
//! agent is at work. At any other time a wait may be due, and would change its length.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use ralph_support::lock;

use crate::process::Stopwatch;
use crate::run::{RunState, Status, wire};

/// Two clocks cannot be read at the same moment, so a smaller difference is no correction.
const TOLERANCE: Duration = Duration::from_secs(1);

/// How the run's clock is set when the run is opened.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ClockStart {
    /// The system's clock is then never read.
    pub set_by_test: Option<SystemTime>,
    pub since_last_record: Option<Duration>,
}

#[derive(Debug, Clone)]
pub(crate) struct Clock {
    /// Lanes share it with their run, since they share waits.
    time: Arc<Mutex<Time>>,
    opened: Stopwatch,
    /// For how long earlier processes held the run.
    elapsed_before: Duration,
}

#[derive(Debug)]
struct Time {
    set_to: SystemTime,
    since_set: Stopwatch,
    is_set_by_test: bool,
    agents_at_work: u32,
    waits: u32,
}

impl Time {
    fn set(&mut self, time: SystemTime) {
        (self.set_to, self.since_set) = (time, Stopwatch::start());
    }

    fn now(&mut self) -> SystemTime {
        let now = wire::later(self.set_to, self.since_set.elapsed_with_pauses());
        if self.agents_at_work > 0 && self.waits == 0 && !self.is_set_by_test {
            let system = system_time();
            if system.duration_since(now).unwrap_or_else(|behind| behind.duration()) > TOLERANCE {
                self.set(system);
                return system;
            }
        }
        now
    }
}

impl Clock {
    /// A clock that goes on from `state`. It does not start before the last record's time.
    pub fn continuing(state: &RunState, start: ClockStart) -> Self {
        let measured = start.since_last_record.filter(|_| state.records > 0);
        let measured = measured.map(|passed| wire::later(state.now(), passed));
        let now = start.set_by_test.or(measured).unwrap_or_else(system_time).max(state.now());
        // A wait that `step` has returned is the run's time too, although no process held the run.
        let mut waited = Duration::ZERO;
        if let (Status::Waiting, Some(wait)) = (state.status(false), state.wait()) {
            waited = now.min(wait.until).duration_since(state.now()).unwrap_or_default();
        }
        let time = Time {
            set_to: now,
            since_set: Stopwatch::start(),
            is_set_by_test: start.set_by_test.is_some(),
            agents_at_work: 0,
            waits: 0,
        };
        Self {
            time: Arc::new(Mutex::new(time)),
            opened: Stopwatch::start(),
            elapsed_before: state.elapsed().saturating_add(whole_millis(waited)),
        }
    }

    /// The clock of a run that works for the one that has this clock, and shares its limit on time.
    pub fn for_child(&self, child: &RunState) -> Self {
        if child.now() > self.now() {
            lock(&self.time).set(child.now());
        }
        Self {
            time: Arc::clone(&self.time),
            opened: Stopwatch::start(),
            elapsed_before: self.elapsed().max(child.elapsed()),
        }
    }

    pub fn now(&self) -> SystemTime {
        let now = lock(&self.time).now();
        UNIX_EPOCH + whole_millis(now.duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    /// For how long this process and earlier ones have held the run.
    pub fn elapsed(&self) -> Duration {
        self.elapsed_before.saturating_add(whole_millis(self.opened.elapsed()))
    }

    /// Takes over corrections of the system's clock until the result is dropped, unless a lane is waiting.
    pub fn follow_system(&self) -> Counted {
        Counted::new(&self.time, |time| &mut time.agents_at_work)
    }

    pub async fn sleep_until(&self, until: SystemTime) {
        let _waiting = Counted::new(&self.time, |time| &mut time.waits);
        // Tokio's clock stands still while a laptop sleeps, so the run's clock is read often.
        while let Ok(left) = until.duration_since(self.now())
            && !left.is_zero()
        {
            tokio::time::sleep(left.min(Duration::from_mins(1))).await;
        }
    }
}

/// Adds one to a counter of [`Time`] for as long as it lives.
pub(crate) struct Counted(Arc<Mutex<Time>>, fn(&mut Time) -> &mut u32);

impl Counted {
    fn new(time: &Arc<Mutex<Time>>, counter: fn(&mut Time) -> &mut u32) -> Self {
        *counter(&mut lock(time)) += 1;
        Self(Arc::clone(time), counter)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        *self.1(&mut lock(&self.0)) -= 1;
    }
}

/// The system's time, moved by as much as a test has moved tokio's clock.
fn system_time() -> SystemTime {
    let (tokios, real) = (tokio::time::Instant::now().into_std(), Instant::now());
    let time = wire::later(SystemTime::now(), tokios.saturating_duration_since(real));
    time.checked_sub(real.saturating_duration_since(tokios)).unwrap_or(time)
}

/// A journal keeps no finer time, and a state must be the same when it is read back.
fn whole_millis(time: Duration) -> Duration {
    Duration::new(time.as_secs(), time.subsec_millis() * 1_000_000)
}
