//! Runs the checks again in a checkout, and tells a failure from a flaky test.

use crate::gate::by_check::checks;
use crate::run::GateReport;
use crate::workspace::Dependencies;
use crate::{BoxError, Inspection};

/// Calls `run`, and if a check fails that may be flaky, calls it again with `true`.
pub(super) async fn with_retry<F>(run: impl Fn(bool) -> F) -> Result<Vec<GateReport>, BoxError>
where
    F: Future<Output = Result<Vec<GateReport>, BoxError>>,
{
    let first = run(false).await?;
    let is_certain = |report: &GateReport| {
        report.timed_out() || report.results.as_ref().is_some_and(|results| results.load_failed)
    };
    if !first.iter().any(is_failure) || first.iter().any(is_certain) {
        return Ok(first);
    }
    let compare = |(second, first): (GateReport, &GateReport)| {
        if is_failure(first) && !is_failure(&second) { second.after_flaky(first) } else { second }
    };
    Ok(run(true).await?.into_iter().zip(&first).map(compare).collect())
}

/// Runs the checks in a new checkout, and the second time in another: in the same one, a check could pass on what
/// its first run has left. A failure that `is_expected` is `tolerated`. If the setup fails, there is no report.
pub(crate) async fn run_in_checkout(
    inspection: &Inspection,
    is_expected: impl Fn(&GateReport) -> bool,
) -> Result<Vec<GateReport>, BoxError> {
    inspection.cleanest_checkout().await?;
    let is_expected = &is_expected;
    let run = |is_retry: bool| async move {
        let checkout = inspection.checkout_again(is_retry).await?;
        if let Dependencies::Failed(_) = checkout.dependencies() {
            return Ok(Vec::new());
        }
        let mut reports = checkout.run_checks().await;
        for report in &mut reports {
            report.tolerated = report.has_failed() && is_expected(report);
        }
        Ok(reports)
    };
    with_retry(run).await
}

pub(super) fn executed(reports: &[GateReport]) -> Option<u64> {
    checks(reports).filter_map(|check| check.tests).reduce(u64::saturating_add)
}

pub(super) fn is_failure(report: &GateReport) -> bool {
    report.has_failed() && !report.tolerated
}

/// Whether `rerun` fails only in those old tests that fail in the workspace too.
pub(super) fn fails_alike(first: &GateReport, rerun: &GateReport) -> bool {
    let is_old = |test: &str| first.failing().any(|old| old == test);
    let has_only_old = rerun.failing().next().is_some() && rerun.failing().all(is_old);
    first.name == rerun.name && first.tolerated && rerun.is_whole() && has_only_old
}
