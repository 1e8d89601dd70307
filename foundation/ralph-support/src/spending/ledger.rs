//! What a run's agent calls reported, and what they count for against its caps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Usage;
use crate::money::Money;

/// How far a call has got when it reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    /// More may follow.
    Running,
    /// This is its full report.
    Done,
    /// Ended before it could give a full report.
    Cut,
}

/// The sums of one run.
#[derive(Debug, Clone, PartialEq)]
pub struct Ledger {
    /// The latest report of each call that has not ended.
    running: BTreeMap<u32, Usage>,
    /// The sum of the calls that have ended.
    ended: Usage,
    /// In millionths of a dollar.
    pub cost: Tally,
    /// Cached ones included.
    pub tokens: Tally,
}

/// The most that one call has used, which is what a call that was cut off is charged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LargestCall {
    cost: Money,
    tokens: u64,
}

impl LargestCall {
    /// The larger of each figure.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self { cost: self.cost.max(other.cost), tokens: self.tokens.max(other.tokens) }
    }
}

/// What counts against one cap.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    charged: u64,
    largest_call: u64,
    /// Calls that ended normally and gave no figure.
    unreported: u32,
    /// Calls that were cut short before any call had given a figure to estimate them by.
    unestimated: u32,
}

impl Tally {
    /// With this many calls that cannot be estimated, the cap is no longer being enforced.
    const MOST_UNESTIMATED: u32 = 3;

    /// A call that was cut short may have used more than it reported, so it is charged as the
    /// largest call so far. If there is none yet, it is charged when the first figure arrives.
    fn add(&mut self, amount: Option<u64>, state: CallState) {
        self.learn(amount.unwrap_or(0));
        match (state, amount) {
            (CallState::Cut, None) if self.largest_call == 0 => self.unestimated += 1,
            (CallState::Cut, _) => self.charge(self.largest_call),
            (_, Some(amount)) => self.charge(amount),
            (_, None) => self.unreported += 1,
        }
    }

    fn learn(&mut self, amount: u64) {
        self.largest_call = self.largest_call.max(amount);
        if self.largest_call > 0 {
            let earlier = u64::from(std::mem::take(&mut self.unestimated));
            self.charge(earlier.saturating_mul(self.largest_call));
        }
    }

    fn charge(&mut self, amount: u64) {
        self.charged = self.charged.saturating_add(amount);
    }

    /// `None` if figures are missing, so that the sum says nothing.
    pub fn charged(self) -> Option<u64> {
        (self.unreported == 0 && self.unestimated < Self::MOST_UNESTIMATED).then_some(self.charged)
    }
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            running: BTreeMap::new(),
            ended: Usage::ZERO,
            cost: Tally::default(),
            tokens: Tally::default(),
        }
    }
}

impl Ledger {
    /// Takes a call's latest report, and returns it if the call has ended.
    pub fn update(&mut self, call: u32, usage: Usage, state: CallState) -> Option<Usage> {
        if state == CallState::Running {
            self.running.insert(call, usage);
            return None;
        }
        self.running.remove(&call);
        let usage = if state == CallState::Cut { usage.so_far() } else { usage };
        self.ended = self.ended + usage;
        self.cost.add(usage.cost.amount().map(Money::micros), state);
        self.tokens.add(usage.tokens.map(|tokens| tokens.total()), state);
        Some(usage)
    }

    /// Of these calls, and of those that it has [learned](Self::learn) of.
    pub fn largest_call(&self) -> LargestCall {
        LargestCall {
            cost: Money::from_micros(self.cost.largest_call),
            tokens: self.tokens.largest_call,
        }
    }

    /// Takes in what a call has used that is in another ledger under the same caps.
    pub fn learn(&mut self, call: LargestCall) {
        self.cost.learn(call.cost.micros());
        self.tokens.learn(call.tokens);
    }

    /// Ends the calls that will never report again, and returns their sum.
    pub fn cut_running(&mut self) -> Option<Usage> {
        let running = std::mem::take(&mut self.running).into_iter();
        running
            .filter_map(|(call, usage)| self.update(call, usage, CallState::Cut))
            .reduce(|a, b| a + b)
    }

    /// Lets a run go on after its user has dealt with missing figures. The charges stay.
    pub fn forget_missing_figures(&mut self) {
        for tally in [&mut self.cost, &mut self.tokens] {
            tally.unreported = 0;
            tally.unestimated = 0;
        }
    }

    /// All that has been reported, by calls that still run too.
    pub fn total(&self) -> Usage {
        self.running.values().fold(self.ended, |sum, usage| sum + usage.so_far())
    }
}

#[cfg(test)]
mod tests {
    use super::CallState::{Cut, Done};
    use super::*;

    fn charged(calls: &[(Option<u64>, CallState)]) -> Option<u64> {
        let mut tally = Tally::default();
        for (amount, state) in calls {
            tally.add(*amount, *state);
        }
        tally.charged()
    }

    #[test]
    fn a_cut_call_is_charged_as_the_largest_so_far() {
        assert_eq!(charged(&[(Some(5), Done), (Some(2), Done), (Some(1), Cut)]), Some(12));
        assert_eq!(charged(&[(Some(5), Done), (Some(9), Cut), (None, Cut)]), Some(23));
    }

    #[test]
    fn calls_that_were_cut_before_any_figure_are_charged_by_the_first() {
        assert_eq!(charged(&[(None, Cut), (None, Cut)]), Some(0));
        assert_eq!(charged(&[(None, Cut), (None, Cut), (Some(4), Done)]), Some(12));
    }

    #[test]
    fn missing_figures_make_the_sum_unknown() {
        assert_eq!(charged(&[(Some(4), Done), (None, Done)]), None);
        assert_eq!(charged(&[(None, Cut); 3]), None);
    }

    #[test]
    fn the_sum_saturates() {
        assert_eq!(charged(&[(Some(u64::MAX), Done), (None, Cut)]), Some(u64::MAX));
    }
}
