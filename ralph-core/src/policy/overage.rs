use ralph_support::wire;
use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::run::{Allowance, Reason, RunState};

/// Waits for a subscription's allowance to return, instead of going on into paid overage.
///
/// The call that ran into overage finishes. That agent is then not called again, for work or for a
/// review, and a [`Fallback`](crate::agent::Fallback) turns to its next one. If the run would have to
/// wait for more than 6 hours, it stops.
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
        // A wrapper that chose among several agents may have another, so it gets to choose again.
        let last = state.recent().last().filter(|attempt| self.0 && attempt.agent == state.agent());
        match last.and_then(|attempt| attempt.overage_until) {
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

    fn allow(&self, _: &RunState, allowance: Allowance) -> Allowance {
        if self.0 { allowance.forbid_overage() } else { allowance }
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }
}
