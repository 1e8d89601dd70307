use std::str::FromStr;

use ralph_support::ParseError;

use super::{Cost, Money, Tokens, Usage};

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

impl Usage {
    /// Fills in an unknown cost from the tokens.
    pub(crate) fn priced(self, prices: Option<Prices>) -> Self {
        let (Cost::Unknown, Some(tokens), Some(prices)) = (self.cost, self.tokens, prices) else {
            return self;
        };
        let priced = Self { cost: Cost::Exact(prices.of(tokens)), ..self };
        if self.partial { priced.so_far() } else { priced }
    }
}
