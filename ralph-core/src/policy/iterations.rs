use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::run::{Allowance, Attempt, Reason, RunState};

/// Stops after a number of iterations. The default is 20.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaxIterations(Option<u32>);

impl MaxIterations {
    /// At most `iterations`.
    pub fn new(iterations: u32) -> Self {
        Self(Some(iterations))
    }

    /// No limit on iterations.
    pub fn unlimited() -> Self {
        Self(None)
    }
}

impl Default for MaxIterations {
    fn default() -> Self {
        Self::new(20)
    }
}

impl StopPolicy for MaxIterations {
    fn decide(&self, state: &RunState) -> Decision {
        let Some(most) = self.0 else { return Decision::Continue };
        if state.iterations() >= most {
            return Decision::stop_for(
                Reason::Iterations,
                format!("reached the limit on iterations, {most}"),
            );
        }
        // An attempt that a rate limit ends uses no iteration, however much it did first. Without
        // this, a run in which every attempt ends so would have no bound.
        let free = |attempt: &&Attempt| attempt.was_refused() && attempt.judgement.progress;
        let in_a_row = state.attempts().iter().rev().take_while(|attempt| attempt.was_refused());
        if in_a_row.filter(free).count() >= most.max(20) as usize {
            return Decision::stop_for(
                Reason::Iterations,
                "too many attempts in a row did work and then hit a limit",
            );
        }
        Decision::Continue
    }

    fn allow(&self, state: &RunState, allowance: Allowance) -> Allowance {
        match self.0 {
            Some(most) => allowance.limit_iterations(most.saturating_sub(state.iterations())),
            None => allowance,
        }
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }

    fn check(&self) -> Result<(), String> {
        settings::above_zero(self.0 == Some(0), "the limit on iterations")
    }
}
