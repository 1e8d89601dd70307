//! The claim `item_checks`: the check of each item of the plan passes in the clean checkout.

use std::collections::BTreeMap;

use ralph_support::text;

use super::check_files::{CheckFiles, paths};
use super::{Doubt, Evidence};
use crate::gate::Checkout;
use crate::workspace::Capability;
use crate::{BoxError, Inspection};

pub(super) async fn prove(
    inspection: &Inspection,
    files: &CheckFiles,
) -> Result<Evidence, BoxError> {
    let commands = &inspection.call().item_checks;
    let checkout = inspection.checkout_again(false).await?;
    checkout.reset().await;
    if let Some((what, output)) = first_failure(&checkout, commands).await {
        let fault = format!("{what} fails in a new checkout of the commit.\n\n{output}");
        return Ok(Evidence::Fault(fault));
    }
    // A check may name a test that the agent was to write, so new tests stay.
    let mut put_back = files.to_put_back();
    put_back.retain(|file| !file.is_new_test());
    if !put_back.is_empty() && inspection.can(Capability::History) {
        let checkout = inspection.checkout_again(true).await?;
        files.put_back(&checkout, &put_back).await?;
        if let Some((what, output)) = first_failure(&checkout, commands).await {
            let (names, contents) = (paths(&put_back), put_back.iter().map(|file| file.grant()));
            return Ok(Evidence::Doubt(Doubt {
                text: format!("{what} passes only with the agent's changes to: {names}."),
                advice: Some(super::owners_checks::PUT_BACK),
                details: text::shorten(&output, 4096),
                covers: ["changed item checks".into()].into_iter().chain(contents).collect(),
            }));
        }
    }
    let passed = text::list(commands.keys().map(|command| format!("`{command}`")));
    Ok(Evidence::Held(format!("Passed: {passed}.")))
}

/// Which check fails twice, or runs no test, and its output. `commands` has the title of an item for each.
async fn first_failure(
    checkout: &Checkout,
    commands: &BTreeMap<String, String>,
) -> Option<(String, String)> {
    let mut failing: Vec<(String, String)> =
        commands.keys().map(|command| (command.clone(), String::new())).collect();
    for _ in 0..2 {
        let lines: Vec<String> = failing.drain(..).map(|(command, _)| command).collect();
        let reports = lines.iter().zip(checkout.run(Some(&lines)).await);
        let failed = reports.filter(|(_, report)| report.has_failed() || report.tests == Some(0));
        failing = failed.map(|(command, report)| (command.clone(), report.evidence)).collect();
        failing.first()?;
    }
    let (command, output) = failing.into_iter().next()?;
    Some((format!("The check `{command}` of the item {:?}", commands.get(&command)?), output))
}
