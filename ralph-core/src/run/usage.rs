use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::wire::is_default;
use super::{Cost, Money};

/// Token counts. The four do not overlap, and mean the same for every agent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tokens {
    /// Input that was neither read from nor written to a cache.
    pub input: u64,
    /// Output, reasoning included.
    pub output: u64,
    /// Input read from a cache.
    pub cache_read: u64,
    /// Input written to a cache.
    pub cache_write: u64,
}

impl Tokens {
    /// Uncached input, and output.
    pub fn new(input: u64, output: u64) -> Self {
        Self { input, output, ..Self::default() }
    }

    /// Adds the input that was read from and written to a cache.
    #[must_use]
    pub fn with_cache(self, cache_read: u64, cache_write: u64) -> Self {
        Self { cache_read, cache_write, ..self }
    }

    /// All input, cached or not. For one request, this is how full the context was.
    pub fn all_input(self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    /// The sum that a token cap counts.
    pub fn total(self) -> u64 {
        self.all_input().saturating_add(self.output)
    }
}

impl Add for Tokens {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
        }
    }
}

/// What a call, an attempt or a run used. The default is "nothing is known".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The tokens, if any were reported.
    pub tokens: Option<Tokens>,
    /// The cost.
    pub cost: Cost,
    /// Whether more was, or may yet be, used than this says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
    /// The part of the cost that a subscription covers, and that is only what the tokens would have cost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notional: Money,
}

impl Usage {
    /// Known to be nothing.
    pub const ZERO: Self = Self {
        tokens: Some(Tokens { input: 0, output: 0, cache_read: 0, cache_write: 0 }),
        cost: Cost::Exact(Money::ZERO),
        partial: false,
        notional: Money::ZERO,
    };

    /// A complete report.
    pub fn new(tokens: impl Into<Option<Tokens>>, cost: Cost) -> Self {
        Self { tokens: tokens.into(), cost, ..Self::default() }
    }

    /// The same, for a call that a subscription covers.
    #[must_use]
    pub fn on_subscription(self) -> Self {
        Self { notional: self.cost.amount().unwrap_or_default(), ..self }
    }

    /// The reported cost, less what a subscription covers.
    pub fn billed(self) -> Money {
        self.cost.amount().unwrap_or_default().saturating_sub(self.notional)
    }

    /// The same figures as a lower bound, as in a report made while the agent still runs.
    #[must_use]
    pub fn so_far(self) -> Self {
        let cost = self.cost.amount().map_or(Cost::Unknown, Cost::AtLeast);
        Self { cost, partial: true, ..self }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let both = self.tokens.is_some() && other.tokens.is_some();
        let sum = self.tokens.unwrap_or_default() + other.tokens.unwrap_or_default();
        Self {
            tokens: (both || sum.total() > 0).then_some(sum),
            cost: self.cost + other.cost,
            partial: self.partial || other.partial || !both,
            notional: self.notional + other.notional,
        }
    }
}
