use std::time::Duration;

use super::Usage;
use crate::money::Money;

/// What one attempt may use. It starts unlimited, and each policy can only narrow it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Allowance {
    time: Option<Duration>,
    silence: Option<Duration>,
    cost: Option<Money>,
    tokens: Option<u64>,
    billed: Option<Money>,
    unpriced_tokens: Option<u64>,
    context: Option<u64>,
    gate_time: Option<Duration>,
    iterations: Option<u32>,
    forbids_overage: bool,
}

macro_rules! bounds {
    ($($field:ident, $limit:ident, $type:ty, $what:literal;)*) => {
        impl Allowance {$(
            #[doc = concat!("The bound on ", $what, ".")]
            pub fn $field(&self) -> Option<$type> {
                self.$field
            }

            #[doc = concat!("Lowers the bound on ", $what, ".")]
            #[must_use]
            pub fn $limit(self, most: $type) -> Self {
                Self { $field: Some(self.$field.map_or(most, |bound| bound.min(most))), ..self }
            }
        )*
            /// The tighter of each bound.
            #[must_use]
            pub fn within(mut self, other: Self) -> Self {
                $(self = other.$field.map_or(self, |most| self.$limit(most));)*
                self.forbids_overage |= other.forbids_overage;
                self
            }
        }
    };
}

bounds! {
    time, limit_time, Duration, "the agent's time";
    silence, limit_silence, Duration, "the agent's time without a sign of life";
    cost, limit_cost, Money, "the cost";
    tokens, limit_tokens, u64, "the tokens, cached ones included";
    billed, limit_billed, Money, "the cost that no subscription covers. An agent need not report one";
    unpriced_tokens, limit_unpriced_tokens, u64, "the tokens of an agent that reports no cost";
    context, limit_context, u64, "the tokens in the agent's context window";
    gate_time, limit_gate_time, Duration, "each gate's time";
    iterations, limit_iterations, u32, "the iterations from now on, which several lanes may have to share";
}

impl Allowance {
    /// Whether an agent may be called although its subscription is known to be in paid overage.
    pub fn allows_overage(&self) -> bool {
        !self.forbids_overage
    }

    /// Forbids that.
    #[must_use]
    pub fn forbid_overage(self) -> Self {
        Self { forbids_overage: true, ..self }
    }

    /// What is left after `usage`.
    #[must_use]
    pub fn after(self, usage: Usage) -> Self {
        let (cost, tokens) = (usage.cost.amount(), usage.tokens.unwrap_or_default().total());
        Self {
            cost: self.cost.map(|left| left.saturating_sub(cost.unwrap_or_default())),
            tokens: self.tokens.map(|left| left.saturating_sub(tokens)),
            billed: self.billed.map(|left| left.saturating_sub(usage.billed())),
            ..self
        }
    }

    /// What was left before `usage`.
    #[must_use]
    pub fn before(self, usage: Usage) -> Self {
        let (cost, tokens) = (usage.cost.amount(), usage.tokens.unwrap_or_default().total());
        Self {
            cost: self.cost.map(|left| left + cost.unwrap_or_default()),
            tokens: self.tokens.map(|left| left.saturating_add(tokens)),
            billed: self.billed.map(|left| left + usage.billed()),
            ..self
        }
    }

    /// The bounds on money and tokens, and none on time.
    #[must_use]
    pub fn spending_alone(self) -> Self {
        Self { time: None, silence: None, gate_time: None, ..self }
    }

    /// Whether nothing may be spent any more.
    pub fn is_spent(&self) -> bool {
        [self.cost, self.billed].contains(&Some(Money::ZERO)) || self.tokens == Some(0)
    }
}
