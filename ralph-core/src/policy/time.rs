use std::time::Duration;

use ralph_support::{text, wire};
use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::run::{Allowance, Reason, RunState};

/// Stops when the run has had this much time, waits included, summed over resumes.
///
/// It cuts a running agent short. That attempt is still judged: past the limit, each gate gets a tenth
/// of it, or ten seconds if that is more. If one needs longer, the attempt is judged on resume.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaxTime(#[serde(with = "wire::millis")] Duration);

impl MaxTime {
    /// At most `time`.
    pub fn new(time: Duration) -> Self {
        Self(time)
    }
}

impl StopPolicy for MaxTime {
    fn decide(&self, state: &RunState) -> Decision {
        let (left, limit) = (self.0.saturating_sub(state.elapsed()), || text::duration(self.0));
        match state.wait() {
            _ if left.is_zero() => {
                Decision::stop_for(Reason::Time, format!("reached the time limit of {}", limit()))
            }
            Some(wait) if wait.until >= wire::later(state.now(), left) => Decision::stop_for(
                Reason::Time,
                format!("a wait would outlast the time limit of {} ({})", limit(), wait.why),
            ),
            _ => Decision::Continue,
        }
    }

    fn allow(&self, state: &RunState, allowance: Allowance) -> Allowance {
        let (left, grace) =
            (self.0.saturating_sub(state.elapsed()), (self.0 / 10).max(Duration::from_secs(10)));
        allowance.limit_time(left).limit_gate_time(left.max(grace))
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }

    fn check(&self) -> Result<(), String> {
        settings::above_zero(self.0.is_zero(), "the time limit")
    }
}
