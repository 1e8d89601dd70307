//! Amounts of money, and how well they are known.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ParseError;

/// US dollars, counted in whole millionths so that sums are exact. Arithmetic saturates.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Money(u64);

impl Money {
    /// No money.
    pub const ZERO: Self = Self(0);

    /// Dollars, to the nearest millionth. A negative amount, or NaN, is zero.
    pub fn usd(dollars: impl Into<f64>) -> Self {
        Self((dollars.into() * 1e6).round() as u64)
    }

    /// Millionths of a dollar.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// The amount in millionths of a dollar.
    pub const fn micros(self) -> u64 {
        self.0
    }

    /// The amount in dollars, for display and JSON.
    pub fn as_usd(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// What is left of this amount after `spent`.
    #[must_use]
    pub const fn saturating_sub(self, spent: Self) -> Self {
        Self(self.0.saturating_sub(spent.0))
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl FromStr for Money {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().trim_start_matches('$').parse::<f64>() {
            Ok(dollars) if (0.0..1e12).contains(&dollars) => Ok(Self::usd(dollars)),
            _ => Err(ParseError::new(text, "an amount of dollars, such as 5 or 0.80")),
        }
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An amount under a cent must not read as nothing.
        let places = match self.0 {
            1..100 => 6,
            100..10_000 => 4,
            _ => 2,
        };
        f.pad(&format!("${:.places$}", self.as_usd()))
    }
}

/// What something cost, and how well that is known. Unknown is not zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cost {
    /// All of it, by the agent's own account or from the user's prices.
    Exact(Money),
    /// Part of it was not reported.
    AtLeast(Money),
    /// None of it was reported.
    #[default]
    Unknown,
}

impl Cost {
    /// The exact amount or the lower bound.
    pub fn amount(self) -> Option<Money> {
        match self {
            Self::Exact(amount) | Self::AtLeast(amount) => Some(amount),
            Self::Unknown => None,
        }
    }

    /// Whether nothing is missing from the amount.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Exact(_))
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum = self.amount().unwrap_or_default() + other.amount().unwrap_or_default();
        match (self, other) {
            (Self::Exact(_), Self::Exact(_)) => Self::Exact(sum),
            _ if sum == Money::ZERO => Self::Unknown,
            _ => Self::AtLeast(sum),
        }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(amount) => amount.fmt(f),
            Self::AtLeast(amount) => f.pad(&format!("at least {amount}")),
            Self::Unknown => f.pad("unknown"),
        }
    }
}
