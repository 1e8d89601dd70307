//! What verifies the work: checks, guards against cheating, and reviews.

mod approval;
pub(crate) mod by_check;
mod check_result;
mod command;
mod committed;
mod critic;
pub(crate) mod inspection;
mod metric;
mod pinned;
mod placeholders;
mod regression;
mod retry;
mod test_count;
mod verdict;

use std::time::Duration;

pub use approval::Approval;
use async_trait::async_trait;
pub use check_result::{CheckResult, Regression};
pub use command::CommandGate;
pub use committed::Committed;
pub use critic::Critic;
pub use inspection::Checkout;
pub(crate) use inspection::{FinalStage, GateCall, Inspection, Phase, Rechecker, Subject};
pub use metric::Metric;
pub use pinned::PinnedFiles;
pub use placeholders::NoPlaceholders;
pub use regression::NoRegression;
pub use retry::retry_if_flaky;
pub use test_count::TestCount;
pub use verdict::Verdict;
pub(crate) use verdict::{LONGEST_EVIDENCE, ToRemember, VerdictKind, to_remember};

use crate::BoxError;
use crate::agent::Preflight;
pub use crate::run::{Action, Role};
use crate::workspace::Capability;

/// Judges a working tree. Only gates verify; what the agent says is a claim.
///
/// # Contract
///
/// - `Err` means "could not judge", and is never a pass. It refuses a run at its start. Later it
///   stops the run, and the same work is judged again on resume.
/// - It keeps no state of its own, since the next call may come from another process. What it needs
///   later, it has [remembered](Verdict::remember).
/// - Evidence is raw. The agent gets it as it is.
/// - Every gate but a review is also asked for a baseline: see [`Phase`].
/// - It starts processes only through [`Inspection::supervisor`], and ends soon after
///   [`Inspection::cancelled`] resolves. A check or review that ran out of time has failed.
#[async_trait]
pub trait Gate: Send + Sync {
    /// The gate's name, under which its data is journalled.
    fn name(&self) -> &str;

    /// When it runs, and what its passing proves.
    fn role(&self) -> Role {
        Role::Check
    }

    /// The command line with which the agent can run it too, if it has one. The [verification](crate::verify) takes the
    /// scripts and tasks that it reaches for the owner's.
    fn command(&self) -> Option<&str> {
        None
    }

    /// Globs for the files that it relies on, which [`PinnedFiles`] then protects.
    fn inputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// What the working tree must be able to do. If it cannot, the run is refused at the start.
    fn needs(&self) -> Vec<Capability> {
        Vec::new()
    }

    /// Its own time limit, in place of the run's [`GateTimeout`](crate::policy::GateTimeout).
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// Checks, without spending anything, that it can run. Returns what the user should be told.
    async fn preflight(&self, _preflight: &Preflight) -> Result<Vec<String>, BoxError> {
        Ok(Vec::new())
    }

    /// Judges the tree.
    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError>;
}

ralph_support::forward! { Gate {
    fn name(&self) -> &str;
    fn role(&self) -> Role;
    fn command(&self) -> Option<&str>;
    fn inputs(&self) -> Vec<String>;
    fn needs(&self) -> Vec<Capability>;
    fn timeout(&self) -> Option<Duration>;
    async fn preflight(&self, preflight: &Preflight) -> Result<Vec<String>, BoxError>;
    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError>;
}}

/// A check from an async closure.
///
/// ```
/// use ralph_core::gate::{self, Verdict};
///
/// let documented = gate::from_fn("has a README", |tree| async move {
///     Ok(Verdict::pass_if(tree.read("README.md").await?.is_some(), "README.md is missing"))
/// });
/// ```
pub fn from_fn<F, Fut>(name: impl Into<String>, judge: F) -> FromFn<F>
where
    F: Fn(Inspection) -> Fut + Send + Sync,
    Fut: Future<Output = Result<Verdict, BoxError>> + Send,
{
    FromFn { name: name.into(), role: Role::Check, needs: Vec::new(), judge }
}

/// The gate that [`from_fn`] makes.
#[derive(Clone)]
pub struct FromFn<F> {
    name: String,
    role: Role,
    needs: Vec<Capability>,
    judge: F,
}

impl<F> FromFn<F> {
    /// Makes it a guard, an audit, a review or a final gate.
    #[must_use]
    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Says what it [needs](Gate::needs) of the working tree.
    #[must_use]
    pub fn needing(mut self, capability: Capability) -> Self {
        self.needs.push(capability);
        self
    }
}

impl<F> std::fmt::Debug for FromFn<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("FromFn").field(&self.name).field(&self.role).finish()
    }
}

#[async_trait]
impl<F, Fut> Gate for FromFn<F>
where
    F: Fn(Inspection) -> Fut + Send + Sync,
    Fut: Future<Output = Result<Verdict, BoxError>> + Send,
{
    fn name(&self) -> &str {
        &self.name
    }

    fn role(&self) -> Role {
        self.role
    }

    fn needs(&self) -> Vec<Capability> {
        self.needs.clone()
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        (self.judge)(inspection).await
    }
}
