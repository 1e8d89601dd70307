//! The claim `item_checks`: the check of each item of the plan passes in the clean checkout.

use ralph_support::text;

use super::check_files::{CheckFile, CheckFiles, paths};
use super::{Doubt, Evidence};
use crate::gate::retry_if_flaky;
use crate::workspace::{Capability, Dependencies};
use crate::{BoxError, Inspection};

pub(super) async fn prove(
    inspection: &Inspection,
    files: &CheckFiles,
) -> Result<Evidence, BoxError> {
    if let Dependencies::Failed(why) = inspection.checkout_again(false).await?.dependencies() {
        return Ok(Evidence::Fault(format!("In a new checkout of the commit, {why}")));
    }
    if let Some((what, output)) = first_failure(inspection, files, &[]).await? {
        let fault = format!("{what} fails in a new checkout of the commit.\n\n{output}");
        return Ok(Evidence::Fault(fault));
    }
    // A check may name a test that the agent was to write, so new tests stay.
    let mut put_back = files.to_put_back();
    put_back.retain(|file| !file.is_new_test());
    if !put_back.is_empty()
        && inspection.can(Capability::History)
        && let Some((what, output)) = first_failure(inspection, files, &put_back).await?
    {
        return Ok(Evidence::Doubt(Doubt {
            text: format!("{what} passes only with the agent's changes to: {}.", paths(&put_back)),
            advice: Some(super::owners_checks::PUT_BACK),
            details: text::shorten(&output, 4096),
            covers: vec!["changed item checks".into(), what],
            files: put_back.iter().map(|file| file.grant()).collect(),
        }));
    }
    let commands = inspection.call().item_checks.keys().map(|command| format!("`{command}`"));
    Ok(Evidence::Held(format!("Passed: {}.", text::list(commands))))
}

/// Which check fails or runs no test with those files `put_back`, and its output.
async fn first_failure(
    inspection: &Inspection,
    files: &CheckFiles,
    put_back: &[&CheckFile],
) -> Result<Option<(String, String)>, BoxError> {
    let items = &inspection.call().item_checks;
    let commands: &[String] = &items.keys().cloned().collect::<Vec<_>>();
    let run = |is_retry: bool| async move {
        let checkout = inspection.checkout_again(is_retry || !put_back.is_empty()).await?;
        files.put_back(&checkout, put_back).await?;
        Ok(checkout.run(Some(commands)).await)
    };
    let mut reports = items.iter().zip(retry_if_flaky(run).await?);
    let failure = reports.find(|(_, report)| report.is_failure() || report.tests == Some(0));
    Ok(failure.map(|((command, title), report)| {
        (format!("The check `{command}` of the item {title:?}"), report.evidence)
    }))
}
