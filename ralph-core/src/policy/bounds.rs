//! Policies that never stop a run, and only bound one attempt or gate.

use std::time::Duration;

use ralph_support::wire;
use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::run::{Allowance, RunState};

macro_rules! bound {
    ($(#[$doc:meta])* $Policy:ident($(#[$wire:meta])? $Unit:ty), $limit:ident, $what:literal $(, $default:expr)?) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $Policy($(#[$wire])? $Unit);

        impl $Policy {
            /// A bound of `most`.
            pub fn new(most: $Unit) -> Self {
                Self(most)
            }
        }

        $(impl Default for $Policy {
            fn default() -> Self {
                Self($default)
            }
        })?

        impl StopPolicy for $Policy {
            fn decide(&self, _: &RunState) -> Decision {
                Decision::Continue
            }

            fn allow(&self, _: &RunState, allowance: Allowance) -> Allowance {
                allowance.$limit(self.0)
            }

            fn settings(&self) -> serde_json::Value {
                settings::to_json(self)
            }

            fn check(&self) -> Result<(), String> {
                settings::above_zero(self.0 == <$Unit>::default(), $what)
            }
        }
    };
}

bound! {
    /// Ends an attempt that takes longer than this. The default is 60 minutes.
    IterationTimeout(#[serde(with = "wire::millis")] Duration), limit_time, "the iteration timeout", Duration::from_mins(60)
}

bound! {
    /// Ends an attempt that gives no sign of life for this long. A CLI's heartbeat is none. The
    /// default is 15 minutes.
    IdleTimeout(#[serde(with = "wire::millis")] Duration), limit_silence, "the idle timeout", Duration::from_mins(15)
}

bound! {
    /// Ends a gate that takes longer than this. The default is 30 minutes.
    GateTimeout(#[serde(with = "wire::millis")] Duration), limit_gate_time, "the gate timeout", Duration::from_mins(30)
}

bound! {
    /// Ends an attempt, and not the run, when the agent's context holds more tokens than this, so
    /// that the next one starts clean.
    MaxContext(u64), limit_context, "the limit on context"
}
