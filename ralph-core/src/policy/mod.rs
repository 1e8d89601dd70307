//! When to wait and when to give up. A policy can never declare success.
//!
//! Every loop has these, unless it is given one of the same name:
//!
//! | Policy | Default |
//! |---|---|
//! | [`MaxIterations`] | 20 |
//! | [`DefaultCap`] | $25, or 50 million tokens. A [`MaxCost`] or [`MaxTokens`] replaces it |
//! | [`NoOverage`] | on |
//! | [`MaxFailures`] | 3 in a row without progress |
//! | [`Stall`] | 3 iterations |
//! | [`Oscillation`] | 3 returns within 12 iterations |
//! | [`Backoff`] | 6 hours for a rate limit, 30 minutes for an outage |
//! | [`IterationTimeout`] | 60 minutes |
//! | [`IdleTimeout`] | 15 minutes |
//! | [`GateTimeout`] | 30 minutes |
//!
//! The built-in policies are journalled, so a resume keeps those that it is not given again.

mod backoff;
mod bounds;
mod budget;
mod failures;
mod iterations;
mod oscillation;
mod overage;
mod replay;
mod set;
mod settings;
mod stall;
mod time;

use std::time::SystemTime;

pub use backoff::Backoff;
pub use bounds::{GateTimeout, IdleTimeout, IterationTimeout, MaxContext};
pub use budget::{DefaultCap, MaxCost, MaxTokens};
pub use failures::MaxFailures;
pub use iterations::MaxIterations;
pub use oscillation::Oscillation;
pub use overage::NoOverage;
pub use replay::{Replay, replay};
pub(crate) use set::Policies;
pub use stall::Stall;
pub use time::MaxTime;

use crate::run::{Allowance, Reason, RunState, Status, Wait};

/// Decides, before each attempt, whether to make it.
///
/// # Contract
///
/// - It is a pure function of the [`RunState`]: no I/O, no clock and no state of its own. So it
///   decides the same after a resume and in a [`replay`], and can be tested with no engine.
/// - It is asked again when a wait ends, so a wait is reckoned from something that has happened,
///   such as the end of the last attempt, and not from now.
/// - Among several policies, the first stop wins, and otherwise the longest wait.
///
/// What spans runs, such as a shared budget, belongs in an [`Agent`](crate::agent::Agent) wrapper.
pub trait StopPolicy: Send + Sync {
    /// The policy's name, for the journal and for the detail of its stops.
    fn name(&self) -> &str {
        let path = std::any::type_name::<Self>().split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or(path)
    }

    /// Whether to go on, wait or stop.
    fn decide(&self, state: &RunState) -> Decision;

    /// Narrows what the next attempt may use.
    fn allow(&self, _state: &RunState, allowance: Allowance) -> Allowance {
        allowance
    }

    /// Its settings, to be journalled so that a change between resumes is on record.
    fn settings(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    /// Says what is wrong with its settings, which refuses the run.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

ralph_support::forward! { StopPolicy {
    fn name(&self) -> &str;
    fn decide(&self, state: &RunState) -> Decision;
    fn allow(&self, state: &RunState, allowance: Allowance) -> Allowance;
    fn settings(&self) -> serde_json::Value;
    fn check(&self) -> Result<(), String>;
}}

/// A policy from a closure.
///
/// ```
/// use ralph_core::policy::{self, Decision};
///
/// let patience = policy::from_fn("two rejections", |run| {
///     let rejected = run.attempts().iter().filter(|attempt| attempt.judgement.rejected);
///     Decision::stop_if(rejected.count() >= 2, "the agent keeps cheating")
/// });
/// ```
pub fn from_fn(
    name: impl Into<String>,
    decide: impl Fn(&RunState) -> Decision + Send + Sync,
) -> impl StopPolicy {
    struct FromFn<F>(String, F);

    impl<F: Fn(&RunState) -> Decision + Send + Sync> StopPolicy for FromFn<F> {
        fn name(&self) -> &str {
            &self.0
        }

        fn decide(&self, state: &RunState) -> Decision {
            self.1(state)
        }
    }
    FromFn(name.into(), decide)
}

/// What a policy wants.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Decision {
    /// Make the next attempt.
    Continue,
    /// Not before this time. One that has passed is the same as `Continue`.
    Wait(Wait),
    /// End the run.
    #[non_exhaustive]
    Stop {
        /// Why. Never a kind of success.
        reason: Reason,
        /// The same for a person.
        detail: String,
    },
}

impl Decision {
    /// Stops with [`Reason::Policy`].
    pub fn stop(detail: impl Into<String>) -> Self {
        Self::stop_for(Reason::Policy, detail)
    }

    /// Stops if `condition` holds, and otherwise goes on.
    pub fn stop_if(condition: bool, detail: impl Into<String>) -> Self {
        if condition { Self::stop(detail) } else { Self::Continue }
    }

    /// Stops for one of the built-in reasons. One that means success becomes [`Reason::Policy`].
    pub fn stop_for(reason: Reason, detail: impl Into<String>) -> Self {
        let reason = if reason.status() == Status::Completed { Reason::Policy } else { reason };
        Self::Stop { reason, detail: detail.into() }
    }

    /// Waits until `time`.
    pub fn wait_until(time: SystemTime, why: impl Into<String>) -> Self {
        Self::Wait(Wait { until: time, why: why.into() })
    }

    /// Whether this ends the run.
    pub fn is_stop(&self) -> bool {
        matches!(self, Self::Stop { .. })
    }
}
