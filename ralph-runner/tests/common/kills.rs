//! Kills commands at random instants. `RALPH_KILLS` sets how many times, and `RALPH_SEED` at which instants.

use std::time::Duration;

pub struct Kills {
    random: fastrand::Rng,
    /// The kills are spread over this time, which follows the machine's speed and load.
    window: Duration,
    left: u64,
}

impl Kills {
    pub fn new(default_count: u64) -> Self {
        let number = |variable: &str, default: u64| {
            std::env::var(variable).map_or(default, |text| text.parse().unwrap())
        };
        Self {
            random: fastrand::Rng::with_seed(number("RALPH_SEED", 1)),
            window: Duration::from_millis(500),
            left: number("RALPH_KILLS", default_count),
        }
    }

    pub fn are_left(&self) -> bool {
        self.left > 0
    }

    /// Sleeps until the next kill is due, unless none is left.
    pub fn await_next(&mut self) -> bool {
        if self.are_left() {
            std::thread::sleep(self.window.mul_f64(self.random.f64()));
        }
        self.are_left()
    }

    /// A kill counts only if the command had not ended yet.
    pub fn count(&mut self, was_killed: bool) {
        self.left -= u64::from(was_killed);
        self.window = self.window.mul_f64(if was_killed { 1.08 } else { 0.8 });
    }
}
