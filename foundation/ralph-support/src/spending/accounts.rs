//! Adding up what the agents within one call report.
//!
//! A wrapper may call several agents, and each reports a running total of its own. `Agent::run`
//! takes its request by value, so two agents always hold different clones of it. Each clone is
//! therefore an account, and the call's usage is the sum of its accounts.

use std::collections::BTreeMap;

use super::Usage;

/// The account of one clone of a request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account(u64);

/// The accounts of one call.
#[derive(Debug, Default)]
pub struct Accounts {
    last: Account,
    reports: BTreeMap<Account, Usage>,
}

impl Accounts {
    /// For a new clone.
    pub fn open(&mut self) -> Account {
        self.last.0 += 1;
        self.last
    }

    /// Replaces what `account` has reported before.
    pub fn report(&mut self, account: Account, usage: Usage) {
        self.reports.insert(account, usage);
    }

    /// `None` if nothing has been reported.
    pub fn total(&self) -> Option<Usage> {
        self.reports.values().copied().reduce(|a, b| a + b)
    }

    /// The sum without `account`.
    pub fn total_of_others(&self, account: Account) -> Usage {
        let others = self.reports.iter().filter(|(other, _)| **other != account);
        others.fold(Usage::ZERO, |sum, (_, usage)| sum + *usage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::money::{Cost, Money};
    use crate::tokens::Tokens;

    fn spent(dollars: u32) -> Usage {
        Usage::new(Tokens::new(1, 1), Cost::Exact(Money::usd(dollars)))
    }

    fn cost(accounts: &Accounts) -> Cost {
        accounts.total().unwrap().cost
    }

    #[test]
    fn a_report_replaces_its_own_account_and_adds_to_the_others() {
        let (mut accounts, request) = (Accounts::default(), Account::default());
        let (first, second) = (accounts.open(), accounts.open());
        accounts.report(first, spent(1).so_far());
        accounts.report(second, spent(2).so_far());
        accounts.report(first, spent(3));
        assert_eq!(cost(&accounts), Cost::AtLeast(Money::usd(5)));
        accounts.report(second, spent(4));
        accounts.report(request, spent(1));
        assert_eq!(cost(&accounts), Cost::Exact(Money::usd(8)));
        assert_eq!(accounts.total_of_others(second).cost, Cost::Exact(Money::usd(4)));
    }

    #[test]
    fn a_wrappers_own_report_keeps_what_an_agent_reported_before_it_was_cut_off() {
        let (mut accounts, request) = (Accounts::default(), Account::default());
        let inner = accounts.open();
        accounts.report(inner, spent(1).so_far());
        accounts.report(request, spent(2));
        assert_eq!(cost(&accounts), Cost::AtLeast(Money::usd(3)));
    }
}
