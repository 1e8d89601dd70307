//! Tells a failure from a flaky test.

use crate::BoxError;
use crate::run::GateReport;

/// Calls `run` with `false`, and once more with `true` if a check has a [failure](GateReport::is_failure) that may be
/// flaky. There is no second try after a timeout, or if the tests did not load. What fails only the first time is named as
/// [flaky](GateReport::flaky).
///
/// Pass the flag on to [`checkout_again`](crate::Inspection::checkout_again): in the same checkout, a check could pass on
/// what its first run has left.
pub async fn retry_if_flaky<F>(run: impl Fn(bool) -> F) -> Result<Vec<GateReport>, BoxError>
where
    F: Future<Output = Result<Vec<GateReport>, BoxError>>,
{
    let first = run(false).await?;
    let is_certain = |report: &GateReport| {
        report.timed_out() || report.results.as_ref().is_some_and(|results| results.load_failed)
    };
    if !first.iter().any(GateReport::is_failure) || first.iter().any(is_certain) {
        return Ok(first);
    }
    let compare = |(second, first): (GateReport, &GateReport)| {
        if first.is_failure() && !second.is_failure() { second.after_flaky(first) } else { second }
    };
    Ok(run(true).await?.into_iter().zip(&first).map(compare).collect())
}
