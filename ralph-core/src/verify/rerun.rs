//! Runs the checks again in a checkout.

use crate::gate::retry_if_flaky;
use crate::run::GateReport;
use crate::workspace::Dependencies;
use crate::{BoxError, Inspection};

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
    retry_if_flaky(run).await
}
