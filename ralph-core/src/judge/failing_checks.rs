//! Failing checks that need not cost work or keep it from completing: old red tests, and flaky ones.

use std::collections::BTreeSet;

use super::examination::Examination;
use super::{ending, proof};
use crate::halt::Halt;
use crate::observer::Event;
use crate::run::{Action, GateReport, Role};
use crate::verify::Start;

/// If nothing but failing checks is left, each that has newly failed runs once more. Those that fail only as they did
/// at the start are marked, for the verification to ask about.
pub(super) async fn look_again(exam: &mut Examination<'_>) -> Result<(), Halt> {
    let roster = &*exam.judge.roster;
    let Some(verification) = roster
        .verification
        .as_ref()
        .filter(|_| !exam.assessment.is_passing() && ending::is_all_there(exam))
    else {
        return Ok(());
    };
    // With nothing else to tell when the work is done, the failing tests are the task.
    let start = match verification.has_known_failures || !roster.detectors.is_empty() {
        true => Start::of(&exam.writer.state).map_err(proof::could_not_judge)?,
        false => Start::default(),
    };
    let mut failures = exam.assessment.reports().iter().filter(|report| !report.passed());
    if failures.all(|report| {
        is_plain_failure(report)
            && (start.fails_as_before(report) || is_new_failure(exam, report, &start))
    }) {
        // Where a regression would undo work, that has been done already.
        if !exam.rules.retries_regressions() {
            retry_new_failures(exam, &start).await?;
        }
        for report in &mut exam.assessment.subject.reports {
            report.tolerated = is_plain_failure(report) && start.fails_as_before(report);
        }
    }
    Ok(())
}

/// Runs each check that has newly failed once more, and takes its second report if that is as good as before.
pub(super) async fn retry_new_failures(
    exam: &mut Examination<'_>,
    start: &Start,
) -> Result<(), Halt> {
    for gate in exam.judge.roster.gates_of(Role::Check) {
        let Some(place) =
            exam.assessment.reports().iter().position(|report| report.name == gate.name)
        else {
            continue;
        };
        let first = exam.assessment.reports()[place].clone();
        if is_plain_failure(&first)
            && is_new_failure(exam, &first, start)
            && let Some(second) = exam.try_gate(gate, exam.context).await?
            && (second.passed()
                || (second.is_whole() && second.failing().count() < first.failing().count()))
        {
            let report = second.after_flaky(&first);
            exam.context.run.observers.emit(Event::GateFinished(Box::new(report.clone())));
            exam.assessment.subject.reports[place] = report;
        }
    }
    Ok(())
}

fn is_plain_failure(report: &GateReport) -> bool {
    report.role == Role::Check
        && report.action == Action::Keep
        && report.question.is_none()
        && report.metric.is_none()
        && !report.timed_out()
}

/// Whether the check passed the last time, or now fails in none of the same tests but old ones.
fn is_new_failure(exam: &Examination<'_>, check: &GateReport, start: &Start) -> bool {
    let Some(before) = exam.writer.state.last_kept_report(&check.name) else { return false };
    let new: BTreeSet<String> =
        Start::failures_of(check).filter(|failure| !start.is_old_failure(failure)).collect();
    before.passed()
        || (before.is_whole()
            && !new.is_empty()
            && Start::failures_of(before).all(|failure| !new.contains(&failure)))
}
