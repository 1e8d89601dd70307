use std::time::Duration;

use async_trait::async_trait;

use super::{Action, CheckResult, Gate, Regression, Role, Verdict};
use crate::agent::Preflight;
use crate::workspace::Capability;
use crate::{BoxError, Inspection, Phase};

/// Wraps a check so that breaking it rejects the iteration.
///
/// If the check passed on the tree that the iteration started from and fails now, it is run once
/// more, in case it is flaky. Both runs share its time limit.
#[derive(Debug, Clone)]
pub struct NoRegression<G>(G);

impl<G: Gate> NoRegression<G> {
    /// Wraps `check`.
    pub fn new(check: G) -> Self {
        Self(check)
    }
}

#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl<G: Gate> Gate for NoRegression<G> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn command(&self) -> Option<&str> {
        self.0.command()
    }

    fn role(&self) -> Role {
        self.0.role()
    }

    fn inputs(&self) -> Vec<String> {
        self.0.inputs()
    }

    fn needs(&self) -> Vec<Capability> {
        self.0.needs()
    }

    fn timeout(&self) -> Option<Duration> {
        self.0.timeout()
    }

    async fn preflight(&self, preflight: &Preflight) -> Result<Vec<String>, BoxError> {
        self.0.preflight(preflight).await
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let first = self.0.judge(inspection.clone()).await?;
        let before = inspection.previous_report().map(CheckResult::of).unwrap_or_default();
        let first_report = first.report(self.name(), self.role());
        let may_be_regression = first.action() == Action::Keep
            && first.retry_time().is_none()
            && inspection.phase() == Phase::Iteration
            && !inspection.diff().changes.is_empty()
            && !inspection.awaits_initializer()
            && before.regression(&first_report) == Some(Regression::Check);
        if !may_be_regression {
            return Ok(first);
        }
        let second = tokio::select! {
            biased;
            () = inspection.cancelled() => first,
            second = self.0.judge(inspection.clone()) => second?,
        };
        if second.passed() {
            return Ok(second.after_flaky(&first_report));
        }
        let evidence = format!(
            "This check passed before the iteration, and now fails:\n{}",
            second.evidence()
        );
        Ok(second.with_action(Action::Reject).with_evidence(evidence))
    }
}
