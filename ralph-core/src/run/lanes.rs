//! What a run's lanes have used, which counts against the run's own limits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Money, RunId, Tokens, Usage};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LaneTotals {
    pub lane: RunId,
    pub iterations: u32,
    pub usage: Usage,
    /// What counts against the caps. `None` if figures are missing.
    pub cost: Option<Money>,
    pub tokens: Option<u64>,
    /// How many of the owner's instructions its agent has had.
    pub instructions_shown: usize,
}

impl LaneTotals {
    /// A call that is still open is not charged yet, but what it has reported is spent.
    fn least_cost(&self) -> Money {
        self.cost.max(self.usage.cost.amount()).unwrap_or_default()
    }

    fn least_tokens(&self) -> u64 {
        self.tokens.max(self.usage.tokens.map(Tokens::total)).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Lanes {
    latest: BTreeMap<RunId, LaneTotals>,
    cost: Money,
    tokens: u64,
    lacks_cost: bool,
    lacks_tokens: bool,
}

impl Lanes {
    pub fn get(&self, lane: &RunId) -> Option<&LaneTotals> {
        self.latest.get(lane)
    }

    /// Returns the totals that these replace.
    pub fn update(&mut self, totals: LaneTotals) -> Option<LaneTotals> {
        self.cost += totals.least_cost();
        self.tokens = self.tokens.saturating_add(totals.least_tokens());
        self.lacks_cost |= totals.cost.is_none();
        self.lacks_tokens |= totals.tokens.is_none();
        let replaced = self.latest.insert(totals.lane.clone(), totals)?;
        self.cost = self.cost.saturating_sub(replaced.least_cost());
        self.tokens = self.tokens.saturating_sub(replaced.least_tokens());
        Some(replaced)
    }

    pub fn add_usage_to(&self, own: Usage) -> Usage {
        self.latest.values().fold(own, |sum, lane| sum + lane.usage)
    }

    pub fn charged_cost(&self) -> Option<Money> {
        (!self.lacks_cost).then_some(self.cost)
    }

    pub fn charged_tokens(&self) -> Option<u64> {
        (!self.lacks_tokens).then_some(self.tokens)
    }

    pub fn forget_missing_figures(&mut self) {
        (self.lacks_cost, self.lacks_tokens) = (false, false);
    }
}
