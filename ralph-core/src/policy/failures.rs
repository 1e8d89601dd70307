use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::run::{Attempt, ErrorKind, Reason, RunState};

/// Stops at once on a permanent agent error, and after a number of other failed attempts in a row
/// that made no progress. The default is 3.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaxFailures(u32);

impl MaxFailures {
    /// At most `in_a_row` failures without progress.
    pub fn new(in_a_row: u32) -> Self {
        Self(in_a_row)
    }
}

impl Default for MaxFailures {
    fn default() -> Self {
        Self(3)
    }
}

impl StopPolicy for MaxFailures {
    fn decide(&self, state: &RunState) -> Decision {
        let Some(error) = state.recent().last().and_then(|attempt| attempt.error.as_ref()) else {
            return Decision::Continue;
        };
        let advice = match error.kind {
            ErrorKind::NotInstalled => "Install the agent",
            ErrorKind::Auth => "Log in, or set a valid key",
            ErrorKind::Billing => "Add credit or quota to the account",
            ErrorKind::UnknownModel => "Choose a model that the account can use",
            ErrorKind::Config => "Correct the agent's options",
            ErrorKind::Budget if state.recent().last().is_some_and(Attempt::hit_outside_budget) => {
                return Decision::stop_for(Reason::Cost, &error.message);
            }
            _ => {
                let since_progress =
                    state.recent().iter().rev().take_while(|attempt| !attempt.judgement.progress);
                let failed = since_progress
                    .filter(|attempt| attempt.had_its_turn())
                    .take_while(|attempt| attempt.error.is_some());
                if failed.take(self.0 as usize).count() < self.0 as usize {
                    return Decision::Continue;
                }
                let detail = format!(
                    "{} attempts in a row failed without progress. The last: {error}",
                    self.0
                );
                return Decision::stop_for(Reason::AgentFailed, detail);
            }
        };
        Decision::stop_for(Reason::AgentFailed, format!("{error}\n{advice}, then resume."))
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }

    fn check(&self) -> Result<(), String> {
        settings::above_zero(self.0 == 0, "the limit on failures")
    }
}
