//! The claim `owners_checks`: the checks pass as the owner wrote them.

use std::collections::BTreeSet;
use std::path::Path;

use ralph_support::text;
use ralph_test_analysis::conventions::FileRole;
use ralph_test_analysis::test_changes::is_named_in;

use super::check_files::{CheckFile, CheckFiles, paths};
use super::start::{AtStart, Start};
use super::{Doubt, Evidence, Proof, Verification};
use crate::gate::by_check::{checks, executed};
use crate::gate::retry_if_flaky;
use crate::results::TestStatus;
use crate::run::GateReport;
use crate::workspace::{Capability, patch_lines};
use crate::{BoxError, Inspection};

pub(super) const PUT_BACK: &str = "The checks as they were at the start decide. Put those files back, and make the code pass. If the task \
    is to change them, leave them and say so.";

const UNCHANGED: &str = "No file that defines the owner's checks has changed.";

pub(super) async fn prove(
    rules: &Verification,
    inspection: &Inspection,
    start: &Start,
    files: &CheckFiles,
    proof: &mut Proof,
) -> Result<Evidence, BoxError> {
    let put_back = files.to_put_back();
    let (mut objections, mut reruns) = (Vec::<Doubt>::new(), Vec::<GateReport>::new());
    if !inspection.can(Capability::History) && put_back.iter().any(|file| !file.is_added()) {
        let text = "The checks could not be run as they were, since outside git no earlier version is kept.";
        objections.push(Doubt { text: text.into(), advice: Some(PUT_BACK), ..Doubt::default() });
    } else if !put_back.is_empty() {
        reruns = retry_if_flaky(|is_retry| rerun(inspection, files, is_retry)).await?;
        proof.flaky.extend(reruns.iter().flat_map(|rerun| rerun.flaky.clone()));
    }

    let excused: Vec<&CheckFile> = files.defining.iter().filter(|file| file.is_excused).collect();
    let is_loss_excused = !excused.is_empty() && !put_back.iter().any(|file| file.has_lost_tests());
    let mut has_fewer = false;
    for check in checks(inspection.reports()) {
        let at_start = start.of_check(check);
        let rerun = reruns.iter().find(|rerun| rerun.name == check.name);
        if let Some(rerun) = rerun.filter(|rerun| rerun.is_failure()) {
            objections.push(objection_to_failure(check, rerun, &at_start));
        } else if let Some(objection) = objection_to_loss(check, rerun, &at_start, files) {
            has_fewer = true;
            objections.extend((!rules.allows_fewer && !is_loss_excused).then_some(objection));
        }
    }
    if !objections.is_empty() {
        return Ok(Evidence::Doubt(as_one_question(inspection, objections, put_back).await?));
    }

    proof.starting_tests = executed(&reruns);
    let lead = match reruns.iter().any(GateReport::has_failed) {
        true => "No other test failed",
        false => "Every check passed",
    };
    let (added, restored): (Vec<&CheckFile>, _) =
        put_back.iter().partition(|file| file.is_new_test());
    let passed = match (paths(&restored), paths(&added)) {
        (restored, added) if restored.is_empty() => format!("{lead} without the new {added}."),
        (restored, added) => {
            let without =
                if added.is_empty() { added } else { format!(" without the new {added}, and") };
            format!("{lead}{without} with these files as they were at the start: {restored}.")
        }
    };
    let decided = format!("The agent's version decided for: {}.", paths(&excused));
    Ok(match (put_back.is_empty(), excused.is_empty()) {
        (_, true) if has_fewer => Evidence::Granted("Fewer tests run than at the start.".into()),
        (true, true) => Evidence::Held(UNCHANGED.into()),
        (false, true) => Evidence::Held(passed),
        (true, false) => Evidence::Granted(decided),
        (false, false) => Evidence::Granted(format!("{decided} {passed}")),
    })
}

/// Runs the checks with the owner's files. A failure that says nothing against the work is `tolerated`.
async fn rerun(
    inspection: &Inspection,
    files: &CheckFiles,
    is_retry: bool,
) -> Result<Vec<GateReport>, BoxError> {
    let put_back = files.to_put_back();
    // The agent's scripts may have left files in the checkout on which the owner's would pass.
    let has_scripts = put_back.iter().any(|file| file.role != FileRole::Test);
    let checkout = inspection.checkout_again(is_retry || has_scripts).await?;
    files.put_back(&checkout, &put_back).await?;
    let mut reruns = checkout.run_checks().await;
    // A project that had no tests had no settings for their runner either.
    let is_all_new = !files.had_tests && put_back.iter().all(|file| file.is_added());
    for (rerun, first) in reruns.iter_mut().zip(checks(inspection.reports())) {
        // A threshold for coverage wants the new tests. It is the same one, and every old test has passed.
        let is_threshold =
            rerun.is_whole() || (rerun.metric.is_some() && rerun.metric < first.metric);
        let has_new_tests = first.tests > rerun.tests
            || files.defining.iter().any(|file| !file.tests.added.is_empty());
        let wants_new_tests = is_threshold && has_new_tests && files.has_only_more_tests();
        let is_runner_lost = rerun
            .results
            .as_ref()
            .is_some_and(|results| results.load_failed || rerun.tests == Some(0));
        let lacks_new_tests =
            wants_new_tests || (is_all_new && is_runner_lost && first.tests > Some(0));
        let has_no_failing_test = !rerun.timed_out() && rerun.failing().next().is_none();
        rerun.tolerated = rerun.fails_like(first) || (has_no_failing_test && lacks_new_tests);
    }
    Ok(reruns)
}

fn objection_to_failure(check: &GateReport, rerun: &GateReport, at_start: &AtStart) -> Doubt {
    // A test that fails with the agent's files too is an old failure, which `clean_checkout` asks about.
    let (name, old): (_, BTreeSet<&str>) = (&rerun.name, check.failing().collect());
    let tests: Vec<&str> = rerun.failing().filter(|test| !old.contains(test)).collect();
    let are_new = !tests.is_empty() && tests.iter().all(|test| !at_start.failing.contains(*test));
    let had_passed =
        at_start.passed || (rerun.is_whole() && are_new && !at_start.failing.is_empty());
    let fault = match had_passed {
        false => {
            "failed at the start, and passes only with the agent's changes to the files that define it"
        }
        true if rerun.timed_out() => "does not run to its end with the original tests and settings",
        true => "fails with the original tests and settings",
    };
    let colon = if tests.is_empty() { "" } else { ": " };
    Doubt {
        text: format!("`{name}` {fault}{colon}{}.", text::list(&tests)),
        // The agent may have got around what it was asked to do.
        advice: (!had_passed).then_some(PUT_BACK),
        details: text::shorten(&rerun.evidence, 4096),
        covers: tests.iter().chain([&""]).map(|test| format!("{name}: {test}")).collect(),
        ..Doubt::default()
    }
}

/// Objects if fewer tests run than at the start, with the agent's files or the owner's.
fn objection_to_loss(
    check: &GateReport,
    rerun: Option<&GateReport>,
    at_start: &AtStart,
    files: &CheckFiles,
) -> Option<Doubt> {
    let name = &check.name;
    let with_owners = rerun.filter(|rerun| rerun.results.is_some()).unwrap_or(check);
    if let Some(test) = no_longer_runs(with_owners, at_start, files) {
        let text = format!("`{test}` failed at the start, and `{name}` no longer runs it.");
        return Some(Doubt {
            text,
            advice: Some(PUT_BACK),
            covers: vec![test],
            ..Doubt::default()
        });
    }
    let (before, now) = (at_start.executed?, check.tests.min(with_owners.tests).unwrap_or(0));
    let text = format!("`{name}` ran {before} tests at the start, and runs {now}.");
    let covers = vec![format!("{now} tests in {name}")];
    (now < before).then_some(Doubt { text, covers, ..Doubt::default() })
}

/// A test that failed at the start and is not among those that passed, if the runner names all of those.
fn no_longer_runs(check: &GateReport, at_start: &AtStart, files: &CheckFiles) -> Option<String> {
    let results = check.results.as_ref()?;
    let passed = results.names.values().filter(|status| **status == TestStatus::Passed).count();
    let names_all = passed > 0 && passed as u64 >= results.passed && at_start.executed > Some(0);
    let is_missing = |failed: &&String| {
        // The name of a doctest has its line, and that of a file which did not load is no test's.
        let own_name = files.renames.of(failed.rsplit([' ', ':']).next().unwrap_or(failed));
        let is_function = own_name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let mut ran = results.names.iter().filter(|(_, status)| **status != TestStatus::Skipped);
        is_function
            && !results.names.contains_key(*failed)
            && !ran.any(|(name, _)| is_named_in(own_name, name))
    };
    at_start.failing.iter().filter(|_| names_all).find(is_missing).cloned()
}

/// Joins the objections, and adds the diff of the `files` behind them.
async fn as_one_question(
    inspection: &Inspection,
    objections: Vec<Doubt>,
    mut files: Vec<&CheckFile>,
) -> Result<Doubt, BoxError> {
    let mut texts: Vec<String> = objections.iter().map(|doubt| doubt.text.clone()).collect();
    texts.extend((!files.is_empty()).then(|| format!("Changed: {}.", paths(&files))));
    // A grant covers every file, so each is named, although the text and the diff may be cut.
    let mut diff: String =
        files.iter().skip(12).map(|file| format!("Also changed: {}\n", file.file.path)).collect();
    // New tests are the least likely cause, so they come last and are the first to be cut.
    files.sort_by_key(|file| file.is_new_test());
    let patch = inspection.diff_since_start().await?.patch.unwrap_or_default();
    for file in &files {
        let lines =
            patch_lines(&patch).filter(|line| Path::new(line.path).ends_with(&file.file.path));
        diff.extend(lines.flat_map(|line| [line.text, "\n"]));
    }
    let outputs = objections.iter().map(|doubt| format!("\n{}", doubt.details));
    let details = text::shorten(&diff, 8192) + &outputs.collect::<String>();
    let advice = objections.iter().find_map(|doubt| doubt.advice);
    let found = objections.into_iter().flat_map(|doubt| doubt.covers);
    let covers = ["changed checks".into()].into_iter().chain(found).collect();
    let files = files.iter().map(|file| file.grant()).collect();
    Ok(Doubt { text: texts.join(" "), advice, details, covers, files })
}
