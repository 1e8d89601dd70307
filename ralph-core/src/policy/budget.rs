use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy};
use crate::Remedy;
use crate::run::{Allowance, Money, Reason, RunState};

/// Stops when the run's [charged cost](RunState::charged_cost) reaches a cap, and holds each attempt
/// to what is left.
///
/// An agent that is known to report no cost is refused. One that turns out not to stops the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaxCost(Money);

impl MaxCost {
    /// A cap of `cap`.
    pub fn new(cap: Money) -> Self {
        Self(cap)
    }

    /// A cap in dollars.
    pub fn usd(dollars: impl Into<f64>) -> Self {
        Self(Money::usd(dollars))
    }
}

impl StopPolicy for MaxCost {
    fn decide(&self, state: &RunState) -> Decision {
        match state.charged_cost() {
            None => Decision::stop_for(
                Reason::CostUnknown,
                format!(
                    "the agent reported no cost, so the cost limit cannot be enforced; {}",
                    Remedy::GivePrices
                ),
            ),
            Some(charged) if charged >= self.0 => {
                let estimated = state.usage().cost.amount() != Some(charged);
                let how = if estimated {
                    ", with each cut attempt taken as the costliest before it"
                } else {
                    ""
                };
                Decision::stop_for(
                    Reason::Cost,
                    format!("reached the cost cap of {} at {charged}{how}", self.0),
                )
            }
            Some(_) => Decision::Continue,
        }
    }

    fn allow(&self, state: &RunState, allowance: Allowance) -> Allowance {
        allowance.limit_cost(self.0.saturating_sub(state.charged_cost().unwrap_or_default()))
    }

    fn settings(&self) -> serde_json::Value {
        super::settings(self)
    }

    fn check(&self) -> Result<(), String> {
        super::above_zero(self.0 == Money::ZERO, "the cost cap")
    }
}

/// As [`MaxCost`], for tokens. Cached tokens count too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaxTokens(u64);

impl MaxTokens {
    /// A cap of `tokens`.
    pub fn new(tokens: u64) -> Self {
        Self(tokens)
    }
}

impl StopPolicy for MaxTokens {
    fn decide(&self, state: &RunState) -> Decision {
        match state.charged_tokens() {
            None => Decision::stop_for(
                Reason::CostUnknown,
                "the agent reported no tokens, so the token limit cannot be enforced",
            ),
            Some(charged) if charged >= self.0 => Decision::stop_for(
                Reason::Tokens,
                format!("reached the cap of {} tokens at {charged}", self.0),
            ),
            Some(_) => Decision::Continue,
        }
    }

    fn allow(&self, state: &RunState, allowance: Allowance) -> Allowance {
        allowance.limit_tokens(self.0.saturating_sub(state.charged_tokens().unwrap_or_default()))
    }

    fn settings(&self) -> serde_json::Value {
        super::settings(self)
    }

    fn check(&self) -> Result<(), String> {
        super::above_zero(self.0 == 0, "the token cap")
    }
}
