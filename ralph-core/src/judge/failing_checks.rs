//! Failing checks that need not keep finished work from completing: old red tests, and flaky ones.

use super::examination::Examination;
use super::{ending, proof};
use crate::halt::Halt;
use crate::observer::Event;
use crate::run::{Action, GateReport, Role};
use crate::verify::Start;

/// If nothing but failing checks is left, marks those that fail only as they did at the start, for the verification to
/// ask about. Each that has newly failed runs once more.
pub(super) async fn look_again(exam: &mut Examination<'_>) -> Result<(), Halt> {
    let roster = &*exam.judge.roster;
    let failures: Vec<GateReport> =
        exam.assessment.reports().iter().filter(|report| !report.passed()).cloned().collect();
    let is_plain = |report: &GateReport| {
        report.role == Role::Check
            && report.action == Action::Keep
            && report.question.is_none()
            && !report.timed_out()
    };
    let Some(verification) = &roster.verification else { return Ok(()) };
    if failures.is_empty() || !failures.iter().all(is_plain) || !ending::is_all_there(exam) {
        return Ok(());
    }
    // With nothing else to tell when the work is done, the failing tests are the task.
    let may_stay_red = verification.has_known_failures || !roster.detectors.is_empty();
    let start = if may_stay_red {
        Start::of(&exam.writer.state).map_err(proof::could_not_judge)?
    } else {
        Start::default()
    };
    let may_be_flaky = |check: &GateReport| {
        let Some(before) = exam.writer.state.last_kept_report(&check.name) else { return false };
        let mut new = check.failing().filter(|test| !start.is_old_failure(test)).peekable();
        let has_other_failures = before.is_whole()
            && new.peek().is_some()
            && new.all(|test| before.failing().all(|old| old != test));
        check.metric.is_none() && (before.passed() || has_other_failures)
    };
    if !failures.iter().all(|check| start.fails_as_before(check) || may_be_flaky(check)) {
        return Ok(());
    }
    for first in failures {
        let mut report = first.clone();
        if !start.fails_as_before(&first) {
            let Some(gate) = roster.gates_of(Role::Check).find(|gate| gate.name == first.name)
            else {
                return Ok(());
            };
            let second = exam.try_gate(gate, exam.context).await?;
            let Some(second) =
                second.filter(|second| second.passed() || start.fails_as_before(second))
            else {
                return Ok(());
            };
            report = second.after_flaky(&first);
            exam.context.run.observers.emit(Event::GateFinished(Box::new(report.clone())));
        }
        report.tolerated = !report.passed();
        let reports = exam.assessment.subject.reports.iter_mut();
        reports
            .filter(|earlier| earlier.name == first.name)
            .for_each(|earlier| earlier.clone_from(&report));
    }
    Ok(())
}
