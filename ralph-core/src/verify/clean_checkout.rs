//! The claim `clean_checkout`: every check passes in a new checkout of the commit.

use std::path::{Path, PathBuf};

use ralph_support::{blocking, text};

use super::check_files::CheckFiles;
use super::rerun::run_in_checkout;
use super::{Doubt, Evidence, Start, Verification};
use crate::gate::Checkout;
use crate::gate::by_check::checks;
use crate::run::GateReport;
use crate::workspace::Dependencies;
use crate::{BoxError, Inspection};

const OLD_FAILURES: &str = "If those tests are part of the task, make them pass. If not, leave them as they are and say so.";

pub(super) async fn prove(
    rules: &Verification,
    inspection: &Inspection,
    files: &CheckFiles,
    flaky: &mut Vec<String>,
) -> Result<Evidence, BoxError> {
    let in_workspace = || checks(inspection.reports());
    if let Some(check) = in_workspace().find(|check| check.passed() && check.has_failed()) {
        let (name, output) = (&check.name, &check.evidence);
        return Ok(Evidence::Fault(format!(
            "`{name}` exits with 0, but its own output says that tests failed.\n\n{output}"
        )));
    }
    let mut text = String::from("The checks ran only in the agent's own directory");
    if !rules.skips_clean_checkout {
        let is_expected = |rerun: &GateReport| in_workspace().any(|first| rerun.fails_like(first));
        // A tree in memory has no file that a checkout would lack, so its checks have said all there is.
        let (place, reruns) = match inspection.cleanest_checkout().await?.is_in_memory() {
            true => ("memory", in_workspace().cloned().collect()),
            false => ("a new checkout", run_in_checkout(inspection, is_expected).await?),
        };
        let checkout = inspection.checkout_again(false).await?;
        if let Some(fault) = find_fault(inspection, &checkout, &reruns).await? {
            return Ok(Evidence::Fault(fault));
        }
        flaky.extend(reruns.iter().flat_map(|rerun| rerun.flaky.clone()));
        let describe = |rerun: &GateReport| match rerun.tests {
            Some(1) => format!("`{}` (1 test)", rerun.name),
            Some(count) => format!("`{}` ({count} tests)", rerun.name),
            None => format!("`{}`", rerun.name),
        };
        text = format!("Passed in {place}: {}", text::list(reruns.iter().map(describe)));
        if *checkout.dependencies() == Dependencies::InstalledForStart {
            text += ". The setup ran outside the sandbox, on the starting commit";
        }
    }

    let mut all_flaky = in_workspace().flat_map(|check| &check.flaky).chain(&*flaky);
    if let Some(test) = all_flaky.find(|test| files.is_agents_test(test)) {
        return Ok(Evidence::Fault(format!(
            "The new test `{test}` failed and then passed on the same tree.\nMake it reliable."
        )));
    }
    let old: Vec<&str> =
        in_workspace().filter(|check| check.tolerated).flat_map(GateReport::failing).collect();
    if old.is_empty() {
        let evidence = if rules.skips_clean_checkout { Evidence::Granted } else { Evidence::Held };
        return Ok(evidence(text + "."));
    }
    text += &format!(", apart from tests that failed at the start too: {}.", text::list(&old));
    if rules.has_known_failures {
        return Ok(Evidence::Granted(text));
    }
    let failures = in_workspace().flat_map(Start::failures_of);
    let covers = ["old failures".into()].into_iter().chain(failures).collect();
    Ok(Evidence::Doubt(Doubt { text, advice: Some(OLD_FAILURES), covers, ..Doubt::default() }))
}

async fn find_fault(
    inspection: &Inspection,
    checkout: &Checkout,
    reruns: &[GateReport],
) -> Result<Option<String>, BoxError> {
    if let Dependencies::Failed(why) = checkout.dependencies() {
        return Ok(Some(format!("In a new checkout of the commit, {why}")));
    }
    let links = links_to_this_machine(inspection, checkout).await?;
    if !links.is_empty() {
        return Ok(Some(format!(
            "The commit has symbolic links that would lead nowhere in another clone: {}.\n\
             Make each of them relative, and commit what it leads to.",
            text::list(&links)
        )));
    }
    let at_start = inspection.state().baseline().map_or(&[][..], |baseline| &baseline.gates);
    let has_any_tests = reruns.iter().any(|rerun| rerun.tests > Some(0));
    for rerun in reruns {
        let has_run_tests = |first: &GateReport| first.name == rerun.name && first.tests > Some(0);
        let has_tests = checks(inspection.reports()).any(has_run_tests);
        let fault = match rerun.tests {
            _ if rerun.is_failure() => "fails",
            None | Some(0) if has_tests => "runs no test",
            // A linter beside it does not make up for that. Another check's tests do, if this one never had any.
            Some(0) if !has_any_tests || at_start.iter().any(has_run_tests) => "runs no test",
            _ => continue,
        };
        let mut evidence = format!("`{}` {fault} in a new checkout of the commit.", rerun.name);
        if !checkout.missing().is_empty() {
            evidence += &format!(" The checkout lacks: {}.", text::list(checkout.missing()));
        }
        return Ok(Some(format!(
            "{evidence}\nCommit each file that the checks need, with `git add -f` if it is ignored, and declare each \
             dependency.\n\n{}",
            rerun.evidence
        )));
    }
    Ok(None)
}

/// The links that the run has made into its workspace or the user's checkout, by an absolute path.
/// Through one of those, the checks would find files here that the commit does not have.
async fn links_to_this_machine(
    inspection: &Inspection,
    checkout: &Checkout,
) -> Result<Vec<String>, BoxError> {
    let changes = inspection.diff_since_start().await?.changes;
    let dir = checkout.dir().to_owned();
    let local = [inspection.supervisor().dir(), inspection.project()].map(Path::to_owned);
    let links = blocking(move || {
        let local: Vec<PathBuf> = local.iter().filter_map(|dir| dir.canonicalize().ok()).collect();
        let leads_here = |path: &String| {
            let target = dir.join(path).read_link().ok().filter(|target| target.is_absolute());
            let target = target.and_then(|target| target.canonicalize().ok());
            target.is_some_and(|target| local.iter().any(|dir| target.starts_with(dir)))
        };
        changes.into_iter().map(|change| change.path).filter(leads_here).collect()
    });
    Ok(links.await?)
}
