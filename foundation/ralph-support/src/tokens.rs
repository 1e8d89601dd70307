//! Counts of a model's tokens, and their prices.

use std::ops::Add;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ParseError;
use crate::money::Money;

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
    pub const fn new(input: u64, output: u64) -> Self {
        Self { input, output, cache_read: 0, cache_write: 0 }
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

/// A model's prices per million tokens, for an agent that reports tokens but no cost.
///
/// Parses from `IN,OUT` or `IN,OUT,CACHED`, in dollars.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Prices {
    input: Money,
    output: Money,
    cached: Money,
}

impl Prices {
    /// Prices for input and output. Tokens read from or written to a cache cost as much as input.
    pub fn per_million(input: Money, output: Money) -> Self {
        Self { input, output, cached: input }
    }

    /// The price of tokens read from a cache.
    #[must_use]
    pub fn cached(self, cached: Money) -> Self {
        Self { cached, ..self }
    }

    /// What `tokens` cost, rounded up.
    pub fn of(self, tokens: Tokens) -> Money {
        let parts = [
            (tokens.input.saturating_add(tokens.cache_write), self.input),
            (tokens.cache_read, self.cached),
            (tokens.output, self.output),
        ];
        let sum = parts.iter().fold(0u128, |sum, (count, price)| {
            sum.saturating_add(u128::from(*count) * u128::from(price.micros()))
        });
        Money::from_micros(u64::try_from(sum.div_ceil(1_000_000)).unwrap_or(u64::MAX))
    }
}

impl FromStr for Prices {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let amounts: Result<Vec<Money>, _> = text.split(',').map(str::parse).collect();
        match amounts.as_deref() {
            Ok(&[input, output]) => Ok(Self::per_million(input, output)),
            Ok(&[input, output, cached]) => Ok(Self::per_million(input, output).cached(cached)),
            _ => Err(ParseError::new(text, "IN,OUT[,CACHED] in dollars per million tokens")),
        }
    }
}
