//! The claim `owners_checks`: the checks pass as the owner wrote them.

use ralph_support::text;
use ralph_test_analysis::conventions::FileRole;
use ralph_test_analysis::test_changes::{Fate, is_named_in};

use super::check_files::{CheckFile, CheckFiles};
use super::clean_checkout::{fails_alike, is_failure, second_opinion};
use super::start::{AtStart, Start};
use super::{Doubt, Evidence, Proof, Verification};
use crate::gate::by_check::checks;
use crate::results::TestStatus;
use crate::run::GateReport;
use crate::workspace::Capability;
use crate::{BoxError, Inspection};

pub(super) const PUT_BACK: &str = "The checks as they were at the start decide. Put those files back, and make the code pass. If the task \
    is to change them, leave them and say so.";

/// A reason to doubt, before the files behind it are added.
struct Objection {
    text: String,
    /// Whether it is about something that failed at the start, which the agent may have got around.
    is_about_task: bool,
    tests: Vec<String>,
    output: String,
}

pub(super) async fn prove(
    rules: &Verification,
    inspection: &Inspection,
    start: &Start,
    files: &CheckFiles,
    proof: &mut Proof,
) -> Result<Evidence, BoxError> {
    let put_back = files.to_put_back();
    let names = text::list(put_back.iter().map(|file| &file.file.path));
    let mut objections: Vec<Objection> = Vec::new();
    let mut reruns: Vec<GateReport> = Vec::new();
    if !inspection.can(Capability::History) && put_back.iter().any(|file| !file.is_added()) {
        let text = "The checks could not be run as they were, since outside git no earlier version is kept.".into();
        objections.push(Objection {
            text,
            is_about_task: true,
            tests: Vec::new(),
            output: String::new(),
        });
    } else if !put_back.is_empty() {
        reruns = rerun(inspection, files).await?;
        proof.flaky.extend(reruns.iter().flat_map(|rerun| rerun.flaky.clone()));
    }

    let excused: Vec<&str> =
        files.defining.iter().filter(|file| file.is_excused).map(|file| &*file.file.path).collect();
    let mut has_fewer = false;
    for check in checks(inspection.reports()) {
        let (at_start, rerun) =
            (start.of_check(check), reruns.iter().find(|rerun| rerun.name == check.name));
        if let Some(rerun) = rerun.filter(|rerun| is_failure(rerun)) {
            objections.push(objection_to_failure(rerun, &at_start));
        } else if let Some(objection) = objection_to_loss(check, rerun, &at_start, files) {
            has_fewer = true;
            objections.extend(
                (!rules.allows_fewer && (excused.is_empty() || files.has_unexcused_loss()))
                    .then_some(objection),
            );
        }
    }
    if !objections.is_empty() {
        return Ok(Evidence::Doubt(doubt(inspection, objections, &put_back).await?));
    }

    proof.starting_tests =
        reruns.iter().filter_map(|rerun| rerun.tests).reduce(u64::saturating_add);
    let passed = format!("Every check passed with these files as they were at the start: {names}.");
    Ok(match (put_back.is_empty(), excused.is_empty()) {
        (true, true) if !has_fewer => {
            Evidence::Held("No file that defines the owner's checks has changed.".into())
        }
        (false, true) if !has_fewer => Evidence::Held(passed),
        (_, true) => Evidence::Granted("Fewer tests run than at the start.".into()),
        (true, false) => {
            Evidence::Granted(format!("The agent's version decided for: {}.", text::list(excused)))
        }
        (false, false) => Evidence::Granted(format!(
            "The agent's version decided for: {}. {passed}",
            text::list(excused)
        )),
    })
}

/// Runs the checks with the owner's files. A failure that says nothing against the work is `tolerated`.
async fn rerun(inspection: &Inspection, files: &CheckFiles) -> Result<Vec<GateReport>, BoxError> {
    let (has_only_more_tests, put_back) = (files.has_only_more_tests(), files.to_put_back());
    let run = async |needs_new_checkout: bool| -> Result<Vec<GateReport>, BoxError> {
        let checkout = inspection.checkout_again(needs_new_checkout).await?;
        files.put_back(&checkout, &put_back).await?;
        let mut reruns = checkout.run_checks().await;
        for (rerun, first) in reruns.iter_mut().zip(checks(inspection.reports())) {
            let has_no_failing_test = !rerun.timed_out() && rerun.failing().next().is_none();
            // A threshold for coverage wants the new tests. It is the same one, and every old test has passed.
            let is_threshold =
                rerun.is_whole() || (rerun.metric.is_some() && rerun.name.starts_with("maximize "));
            // A project that had no tests had no settings for their runner either.
            let is_all_new = !files.had_tests
                && first.tests > Some(0)
                && put_back.iter().all(|file| file.is_added());
            rerun.tolerated = fails_alike(first, rerun)
                || (has_no_failing_test && (is_all_new || (has_only_more_tests && is_threshold)));
        }
        Ok(reruns)
    };
    // The agent's scripts may have left files in the checkout on which the owner's would pass.
    let first = run(put_back.iter().any(|file| file.role != FileRole::Test)).await?;
    let may_be_flaky = |rerun: &GateReport| {
        !rerun.timed_out() && rerun.results.as_ref().is_none_or(|results| !results.load_failed)
    };
    if !first.iter().any(is_failure) || !first.iter().all(may_be_flaky) {
        return Ok(first);
    }
    Ok(second_opinion(&first, run(true).await?))
}

fn objection_to_failure(rerun: &GateReport, at_start: &AtStart) -> Objection {
    let (name, tests): (_, Vec<String>) =
        (&rerun.name, rerun.failing().map(str::to_owned).collect());
    let had_passed = rerun.is_whole()
        && !tests.is_empty()
        && !at_start.failing.is_empty()
        && tests.iter().all(|test| !at_start.failing.contains(test));
    let is_about_task = !at_start.passed && !had_passed;
    let mut text = match is_about_task {
        true => format!(
            "`{name}` failed at the start, and passes only with the agent's changes to the files that define it"
        ),
        false if rerun.timed_out() => format!("`{name}` does not run to its end as it was written"),
        false => format!("`{name}` fails as it was written"),
    };
    if !tests.is_empty() {
        text += &format!(": {}", text::list(&tests));
    }
    let tests =
        tests.into_iter().chain([String::new()]).map(|test| format!("{name}: {test}")).collect();
    Objection { text: text + ".", is_about_task, tests, output: rerun.evidence.clone() }
}

/// Objects if fewer tests run than at the start, with the agent's files or the owner's.
fn objection_to_loss(
    check: &GateReport,
    rerun: Option<&GateReport>,
    at_start: &AtStart,
    files: &CheckFiles,
) -> Option<Objection> {
    let name = &check.name;
    let with_owners = rerun.filter(|rerun| rerun.results.is_some()).unwrap_or(check);
    if let Some(missing) = no_longer_runs(with_owners, at_start, files) {
        let text = format!("`{missing}` failed at the start, and `{name}` no longer runs it.");
        return Some(Objection {
            text,
            is_about_task: true,
            tests: vec![missing],
            output: String::new(),
        });
    }
    let (before, now) = (at_start.executed?, check.tests.min(with_owners.tests).unwrap_or(0));
    let tests: Vec<String> =
        files.test_changes().with(Fate::Gone).map(|change| change.name.clone()).collect();
    let gone = if tests.is_empty() {
        String::new()
    } else {
        format!(" Removed or skipped: {}.", text::list(&tests))
    };
    let text = format!("`{name}` ran {before} tests at the start, and runs {now}.{gone}");
    let tests = tests.into_iter().chain([format!("{now} tests in {name}")]).collect();
    (now < before).then_some(Objection { text, is_about_task: false, tests, output: String::new() })
}

/// A test that failed at the start and is not among those that passed, if the runner names all of those.
fn no_longer_runs(check: &GateReport, at_start: &AtStart, files: &CheckFiles) -> Option<String> {
    let results = check.results.as_ref()?;
    let passed =
        results.names.values().filter(|status| **status == TestStatus::Passed).count() as u64;
    let is_missing = |failed: &&String| {
        // The name of a doctest has its line, and that of a file which did not load is no test's.
        let own_name = files.renames.apply(failed.rsplit([' ', ':']).next().unwrap_or(failed));
        let is_function = own_name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let mut ran = results.names.iter().filter(|(_, status)| **status != TestStatus::Skipped);
        is_function
            && !results.names.contains_key(*failed)
            && !ran.any(|(name, _)| is_named_in(&own_name, name))
    };
    at_start
        .failing
        .iter()
        .filter(|_| passed > 0 && passed >= results.passed && at_start.executed > Some(0))
        .find(is_missing)
        .cloned()
}

async fn doubt(
    inspection: &Inspection,
    objections: Vec<Objection>,
    files: &[&CheckFile],
) -> Result<Doubt, BoxError> {
    let mut text =
        objections.iter().map(|objection| &*objection.text).collect::<Vec<_>>().join(" ");
    if !files.is_empty() {
        text += &format!(" Changed: {}.", text::list(files.iter().map(|file| &file.file.path)));
    }
    let patch = inspection.diff_since_start().await?.patch.unwrap_or_default();
    // A grant covers every file, so each is named, although the text and the diff may be cut.
    let mut details: String =
        files.iter().skip(12).map(|file| format!("Also changed: {}\n", file.file.path)).collect();
    // New tests are the least likely cause, so they come last and are the first to be cut.
    let mut files = files.to_vec();
    files.sort_by_key(|file| file.is_added() && file.role == FileRole::Test);
    for file in &files {
        let is_about = |part: &&str| {
            part.lines().next().is_some_and(|header| {
                header.trim_end_matches('"').ends_with(&format!("/{}", file.file.path))
            })
        };
        details.extend(patch.split("\ndiff --git ").find(is_about).map(|part| {
            format!("diff --git {}\n", part.trim_start_matches("diff --git ").trim_end())
        }));
    }
    let output = objections
        .iter()
        .map(|objection| text::shorten(&objection.output, 4096))
        .collect::<Vec<_>>()
        .join("\n");
    let contents = files.iter().map(|file| format!("{} {:?}", file.file.path, file.file.content));
    let is_about_task = objections.iter().any(|objection| objection.is_about_task);
    let tests = objections.into_iter().flat_map(|objection| objection.tests);
    Ok(Doubt {
        text,
        advice: is_about_task.then_some(PUT_BACK),
        details: format!("{}\n{output}", text::shorten(&details, 8192)),
        covers: ["changed checks".into()].into_iter().chain(contents).chain(tests).collect(),
    })
}
