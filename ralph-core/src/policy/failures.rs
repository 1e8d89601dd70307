use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy};
use crate::run::{Attempt, ErrorKind, Reason, RunState, Usage};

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

/// Whether the agent had its turn. One that was turned away, or cut off by the user, a crash of
/// ours or the end of the budget, says nothing about how it is getting on.
pub(super) fn had_its_turn(attempt: &Attempt) -> bool {
    !attempt.was_refused()
        && !matches!(attempt.error_kind(), Some(ErrorKind::Interrupted | ErrorKind::Budget))
}

/// An agent that says "no budget" without having used anything is held by a budget that is not the
/// run's own, such as one that several loops share.
fn is_out_of_outside_money(state: &RunState) -> bool {
    state.recent().last().is_some_and(|attempt| attempt.usage == Usage::ZERO)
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
            ErrorKind::Budget if is_out_of_outside_money(state) => {
                return Decision::stop_for(Reason::Cost, &error.message);
            }
            _ => {
                let fruitless =
                    state.recent().iter().rev().take_while(|attempt| !attempt.judgement.progress);
                let failed = fruitless
                    .filter(|attempt| had_its_turn(attempt))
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
        super::settings(self)
    }

    fn check(&self) -> Result<(), String> {
        super::above_zero(self.0 == 0, "the limit on failures")
    }
}
