use std::collections::BTreeMap;

use super::{CallState, Money, Usage};

/// What a run's agent calls reported, and what they count for against its caps.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Ledger {
    running: BTreeMap<u32, Usage>,
    reported: Usage,
    pub micros: Tally,
    pub tokens: Tally,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Tally {
    pub charged: u64,
    largest: u64,
    /// Calls that ended normally without a figure.
    silent: u32,
    /// Calls that were cut before any call had given a figure to charge them by.
    blind: u32,
}

impl Tally {
    fn add(&mut self, amount: Option<u64>, cut: bool) {
        self.largest = self.largest.max(amount.unwrap_or(0));
        let charge = if cut { self.largest } else { amount.unwrap_or(0) };
        // Calls that had nothing to be charged by are charged by the first figure that comes.
        let late = if self.largest > 0 { u64::from(std::mem::take(&mut self.blind)) } else { 0 };
        self.charged =
            self.charged.saturating_add(charge).saturating_add(late.saturating_mul(self.largest));
        self.silent += u32::from(!cut && amount.is_none());
        self.blind += u32::from(cut && amount.is_none() && charge == 0);
    }

    pub fn is_meaningful(self) -> bool {
        self.silent == 0 && self.blind < 3
    }
}

impl Ledger {
    pub fn new() -> Self {
        let (micros, tokens) = Default::default();
        Self { running: BTreeMap::new(), reported: Usage::ZERO, micros, tokens }
    }

    /// Takes a call's latest report, and returns it if the call has ended.
    pub fn update(&mut self, call: u32, usage: Usage, state: CallState) -> Option<Usage> {
        if state == CallState::Running {
            self.running.insert(call, usage);
            return None;
        }
        self.running.remove(&call);
        let cut = state == CallState::Cut;
        let usage = if cut { usage.so_far() } else { usage };
        self.reported = self.reported + usage;
        self.micros.add(usage.cost.amount().map(Money::micros), cut);
        self.tokens.add(usage.tokens.map(|tokens| tokens.total()), cut);
        Some(usage)
    }

    /// Ends the calls that will never report again, and returns their sum.
    pub fn cut_running(&mut self) -> Option<Usage> {
        let running = std::mem::take(&mut self.running).into_iter();
        running
            .filter_map(|(call, usage)| self.update(call, usage, CallState::Cut))
            .reduce(|a, b| a + b)
    }

    /// Gives a user who has dealt with missing figures a clean start. The charges stay.
    pub fn forgive(&mut self) {
        for tally in [&mut self.micros, &mut self.tokens] {
            (tally.silent, tally.blind) = (0, 0);
        }
    }

    pub fn total(&self) -> Usage {
        self.running.values().fold(self.reported, |sum, usage| sum + usage.so_far())
    }
}
