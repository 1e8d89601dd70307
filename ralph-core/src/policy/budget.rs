use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::Remedy;
use crate::run::{Allowance, Money, Reason, RunState};

/// Stops when the run's [charged cost](RunState::charged_cost) reaches a cap, and holds each attempt
/// to what is left.
///
/// An agent that is known to report no cost is refused. One that turns out not to stops the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaxCost(Option<Money>);

impl MaxCost {
    /// A cap of `cap`.
    pub fn new(cap: Money) -> Self {
        Self(Some(cap))
    }

    /// A cap in dollars.
    pub fn usd(dollars: impl Into<f64>) -> Self {
        Self::new(Money::usd(dollars))
    }

    /// No cap, in the place of the [default one](DefaultCap).
    pub fn unlimited() -> Self {
        Self(None)
    }
}

impl StopPolicy for MaxCost {
    fn decide(&self, state: &RunState) -> Decision {
        let Some(cap) = self.0 else { return Decision::Continue };
        match state.charged_cost() {
            None => Decision::stop_for(
                Reason::CostUnknown,
                format!(
                    "the agent reported no cost, so the cost limit cannot be enforced; {}",
                    Remedy::GivePrices
                ),
            ),
            Some(charged) if charged >= cap => {
                let estimated = state.usage().cost.amount() != Some(charged);
                let how = if estimated {
                    ", with each cut attempt taken as the costliest before it"
                } else {
                    ""
                };
                Decision::stop_for(
                    Reason::Cost,
                    format!("reached the cost cap of {cap} at {charged}{how}"),
                )
            }
            Some(_) => Decision::Continue,
        }
    }

    fn allow(&self, state: &RunState, allowance: Allowance) -> Allowance {
        let charged = state.charged_cost().unwrap_or_default();
        self.0.map_or(allowance, |cap| allowance.limit_cost(cap.saturating_sub(charged)))
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }

    fn check(&self) -> Result<(), String> {
        settings::above_zero(self.0 == Some(Money::ZERO), "the cost cap")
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
        settings::to_json(self)
    }

    fn check(&self) -> Result<(), String> {
        settings::above_zero(self.0 == 0, "the token cap")
    }
}

/// The cap of a run that has neither a [`MaxCost`] nor a [`MaxTokens`].
///
/// It stops at [`COST`](Self::COST) of [billed cost](RunState::billed_cost), and if an agent reports no cost,
/// at [`TOKENS`](Self::TOKENS). Unlike those two, it takes an agent that reports nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DefaultCap {
    cost: Money,
    tokens: u64,
}

impl DefaultCap {
    /// $25.
    pub const COST: Money = Money::from_micros(25_000_000);
    /// 50 million.
    pub const TOKENS: u64 = 50_000_000;
}

impl Default for DefaultCap {
    fn default() -> Self {
        Self { cost: Self::COST, tokens: Self::TOKENS }
    }
}

impl StopPolicy for DefaultCap {
    fn decide(&self, state: &RunState) -> Decision {
        let (cost, tokens) = (state.billed_cost(), state.unpriced_tokens());
        let (reason, reached, remedy) = if cost >= self.cost {
            (Reason::Cost, format!("{} at {cost}", self.cost), Remedy::GiveCostCap)
        } else if tokens >= self.tokens {
            (Reason::Tokens, format!("{} tokens at {tokens}", self.tokens), Remedy::GiveTokenCap)
        } else {
            return Decision::Continue;
        };
        Decision::stop_for(
            reason,
            format!("reached the default cap of {reached}; to go on, {remedy}"),
        )
    }

    fn allow(&self, state: &RunState, allowance: Allowance) -> Allowance {
        let allowance = allowance.limit_billed(self.cost.saturating_sub(state.billed_cost()));
        allowance.limit_unpriced_tokens(self.tokens.saturating_sub(state.unpriced_tokens()))
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }
}
