//! Pausing every command together with the program that runs them.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use ralph_support::lock;
use rustix::process::Signal;

use super::platform;
use super::tracker::ProcessTracker;

static PAUSED_TIME: Mutex<Duration> = Mutex::new(Duration::ZERO);

/// Pauses every command that a supervisor of this program is running, until the result is dropped.
///
/// Each command has a process group of its own, which Ctrl-Z does not reach. So a program that handles
/// `SIGTSTP` calls this, stops itself, and drops the result when it is continued. The time in between
/// counts against no time limit.
pub fn pause_all() -> Paused {
    let trackers = ProcessTracker::all();
    // The second round stops what was started during the first.
    for _ in 0..2 {
        for tracker in &trackers {
            tracker.signal_commands(Signal::STOP);
        }
    }
    Paused { trackers, since: Instant::now() }
}

/// The commands that [`pause_all`] has paused. Dropping it lets them go on.
#[derive(Debug)]
#[must_use]
pub struct Paused {
    trackers: Vec<Arc<ProcessTracker>>,
    since: Instant,
}

impl Drop for Paused {
    fn drop(&mut self) {
        *lock(&PAUSED_TIME) += self.since.elapsed();
        for tracker in &self.trackers {
            tracker.signal_commands(Signal::CONT);
        }
    }
}

/// For how long this program has been paused in all.
fn paused_time() -> Duration {
    *lock(&PAUSED_TIME)
}

/// For how long the machine has slept since this was first called.
fn time_asleep() -> Duration {
    static FIRST: LazyLock<(Instant, Duration)> =
        LazyLock::new(|| (Instant::now(), platform::uptime()));
    static ASLEEP: Mutex<Duration> = Mutex::new(Duration::ZERO);
    let (first, first_uptime) = *FIRST;
    let measured = platform::uptime().saturating_sub(first_uptime).saturating_sub(first.elapsed());
    let mut asleep = lock(&ASLEEP);
    // The two clocks are not read at the same moment, and that difference must not show in virtual time.
    if measured > *asleep + Duration::from_secs(1) {
        *asleep = measured;
    }
    *asleep
}

/// Measures the time that counts against a limit, which leaves out any [pause](pause_all).
#[derive(Debug, Clone, Copy)]
pub struct Stopwatch {
    started: tokio::time::Instant,
    paused_before: Duration,
    asleep_before: Duration,
}

impl Stopwatch {
    /// One that starts now.
    pub fn start() -> Self {
        Self {
            started: tokio::time::Instant::now(),
            paused_before: paused_time(),
            asleep_before: time_asleep(),
        }
    }

    /// The time since its start.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed().saturating_sub(paused_time().saturating_sub(self.paused_before))
    }

    /// The same, with the pauses, and with the time for which the machine has slept.
    pub fn elapsed_with_pauses(&self) -> Duration {
        self.started.elapsed() + time_asleep().saturating_sub(self.asleep_before)
    }

    /// Resolves when `time` has elapsed.
    pub async fn reach(&self, time: Duration) {
        while self.elapsed() < time {
            tokio::time::sleep(time.saturating_sub(self.elapsed())).await;
        }
    }
}
