use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::process::Stopwatch;
use crate::run::{RunState, Status, wire};

/// The run's time. It follows tokio's clock, so that it is virtual whenever that is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    opened: Stopwatch,
    time_when_opened: SystemTime,
    /// For how long earlier processes held the run.
    elapsed_before: Duration,
    /// A test has set the time, so the system's clock is not to be read.
    is_set_by_test: bool,
}

impl Clock {
    /// A clock that goes on from `state`. It never shows a time before the last record's.
    pub fn continuing(state: &RunState, set_by_test: Option<SystemTime>) -> Self {
        let now = set_by_test.unwrap_or_else(SystemTime::now).max(state.now());
        // A wait that `step` has returned is the run's time too, although no process held the run.
        let mut waited = Duration::ZERO;
        if let (Status::Waiting, Some(wait)) = (state.status(false), state.wait()) {
            waited = now.min(wait.until).duration_since(state.now()).unwrap_or_default();
        }
        Self {
            opened: Stopwatch::start(),
            time_when_opened: now,
            elapsed_before: state.elapsed().saturating_add(whole_millis(waited)),
            is_set_by_test: set_by_test.is_some(),
        }
    }

    /// The clock of a run that works for the one that has this clock, and shares its limit on time.
    pub fn for_child(self, child: &RunState) -> Self {
        Self {
            opened: Stopwatch::start(),
            time_when_opened: self.now().max(child.now()),
            elapsed_before: self.elapsed().max(child.elapsed()),
            ..self
        }
    }

    pub fn now(&self) -> SystemTime {
        let mut now = wire::later(self.time_when_opened, self.opened.elapsed_with_pauses());
        // Tokio's clock stands still while a laptop sleeps, but a rate limit resets meanwhile.
        let system = SystemTime::now();
        if !self.is_set_by_test && system > wire::later(now, Duration::from_secs(5)) {
            now = system;
        }
        UNIX_EPOCH + whole_millis(now.duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    /// For how long this process and earlier ones have held the run.
    pub fn elapsed(&self) -> Duration {
        self.elapsed_before.saturating_add(whole_millis(self.opened.elapsed()))
    }
}

/// A journal keeps no finer time, and a state must be the same when it is read back.
fn whole_millis(time: Duration) -> Duration {
    Duration::new(time.as_secs(), time.subsec_millis() * 1_000_000)
}
