use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::is_default;
use crate::money::{Cost, Money};
use crate::tokens::{Prices, Tokens};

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
        tokens: Some(Tokens::new(0, 0)),
        cost: Cost::Exact(Money::ZERO),
        partial: false,
        notional: Money::ZERO,
    };

    /// A complete report.
    pub fn new(tokens: impl Into<Option<Tokens>>, cost: Cost) -> Self {
        Self { tokens: tokens.into(), cost, ..Self::default() }
    }

    /// Fills in an unknown cost from the tokens.
    #[must_use]
    pub fn priced(self, prices: Option<Prices>) -> Self {
        let (Cost::Unknown, Some(tokens), Some(prices)) = (self.cost, self.tokens, prices) else {
            return self;
        };
        let priced = Self { cost: Cost::Exact(prices.of(tokens)), ..self };
        if self.partial { priced.so_far() } else { priced }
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
