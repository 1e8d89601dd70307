//! The limit on what all of a watcher's runs spend together.

use ralph_core::policy::DefaultCap;
use ralph_core::prelude::*;

/// What the detail of a run starts with that has stopped for its share.
const USED_UP: &str = "its share of the watcher's budget is used up";

/// Tokens without a price count as the default cap has them: 50 million for $25.
const TOKENS_FOR_A_MICRO_DOLLAR: u64 = DefaultCap::TOKENS / DefaultCap::COST.micros();

/// A run whose journal is lost or cannot be read counts as having spent the whole default cap.
pub(super) const UNKNOWN: Money = DefaultCap::COST;

/// What a run counts for. What a subscription covers does not count.
pub(super) fn spent(state: &RunState) -> Money {
    let charged = state.charged_cost().filter(|_| state.usage().notional == Money::ZERO);
    charged.unwrap_or(state.billed_cost())
        + Money::from_micros(state.unpriced_tokens() / TOKENS_FOR_A_MICRO_DOLLAR)
}

pub(super) fn has_stopped(outcome: &Outcome) -> bool {
    outcome.reason == Reason::Policy && outcome.detail.contains(USED_UP)
}

/// Stops a run when it counts for this much.
#[derive(Debug, Clone, Copy)]
pub(super) struct Share(pub Money);

impl StopPolicy for Share {
    fn name(&self) -> &str {
        "the watcher's budget"
    }

    fn decide(&self, state: &RunState) -> Decision {
        Decision::stop_if(spent(state) >= self.0, USED_UP)
    }

    fn allow(&self, state: &RunState, allowance: Allowance) -> Allowance {
        let left = self.0.saturating_sub(spent(state));
        allowance
            .limit_billed(left)
            .limit_unpriced_tokens(left.micros().saturating_mul(TOKENS_FOR_A_MICRO_DOLLAR))
    }
}
