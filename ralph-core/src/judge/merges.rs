//! The rules by which the merge of a lane is judged more strictly than an agent's iteration.

use super::examination::Examination;
use crate::run::{Action, OpenAttempt, Role};

/// A merge that failed or was cut off may have left half of the work, and a tick for all of it.
pub(super) fn reject_if_incomplete(exam: &mut Examination<'_>, open: &OpenAttempt) {
    if let (Some(_), Some(error)) = (&open.attempt.lane, &open.attempt.error) {
        exam.assessment.add_failure("merge", Action::Reject, error.message.clone());
    }
}

/// An agent's iteration is kept when a guard only objects, since the next one can put it right. A merge
/// goes back to its lane instead, because the other lanes build on the run's branch.
pub(super) fn reject_if_guard_objects(exam: &mut Examination<'_>) {
    let state = &exam.writer.state;
    if !state.is_merging() || state.id().as_lane().is_some() {
        return;
    }
    for report in &mut exam.assessment.subject.reports {
        let is_guard = matches!(report.role, Role::Guard | Role::Audit);
        let had_passed = state.last_kept_report(&report.name).is_none_or(|last| last.passed());
        if is_guard && had_passed && !report.passed() && report.question.is_none() {
            report.action = Action::Reject;
        }
    }
}
