use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy};
use crate::run::{Reason, RunState, wire};

/// Waits for a subscription's allowance to return, instead of going on into paid overage.
///
/// The attempt that ran into overage finishes. If the allowance returns more than 6 hours later,
/// the run stops.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoOverage(bool);

impl NoOverage {
    /// Waits.
    pub fn new() -> Self {
        Self(true)
    }

    /// Goes on into overage, which lifts the policy on a resume.
    pub fn off() -> Self {
        Self(false)
    }
}

impl Default for NoOverage {
    fn default() -> Self {
        Self::new()
    }
}

impl StopPolicy for NoOverage {
    fn decide(&self, state: &RunState) -> Decision {
        match state.recent().last().and_then(|attempt| attempt.overage_until).filter(|_| self.0) {
            Some(until) if until > wire::later(state.now(), std::time::Duration::from_hours(6)) => {
                Decision::stop_for(
                    Reason::RateLimit,
                    format!(
                        "the subscription is in paid overage until {:.0}",
                        wire::timestamp(until)
                    ),
                )
            }
            Some(until) => Decision::wait_until(until, "the subscription is in paid overage"),
            None => Decision::Continue,
        }
    }

    fn settings(&self) -> serde_json::Value {
        super::settings(self)
    }
}
