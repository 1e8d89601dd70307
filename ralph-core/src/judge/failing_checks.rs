//! Failing checks that need not cost work or keep it from completing: old red tests, and flaky ones.

use super::checks::{is_new_failure, is_plain_failure, retry_new_failures};
use super::examination::Examination;
use super::{ending, proof};
use crate::halt::Halt;
use crate::verify::Start;

/// If nothing but failing checks is left, each that has newly failed runs once more. Those that fail only as they did
/// at the start are marked, for the verification to ask about.
pub(super) async fn retry_or_tolerate(exam: &mut Examination<'_>) -> Result<(), Halt> {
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
