//! Whether what was found ends the run, and in which words.

use super::examination::Examination;
use crate::run::{GateReport, Outcome, Reason, Role, RunState};
use crate::{tags, text};

/// The part of an [`Outcome`] that the judge decides.
pub(crate) struct Ending {
    pub reason: Reason,
    pub detail: String,
    pub verified: bool,
}

impl Ending {
    pub(super) fn blocked(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), verified: false }
    }

    /// The run is complete, by gates that have all passed.
    pub(super) fn completed(reason: Reason, reports: &[GateReport]) -> Self {
        let verifiers: Vec<&GateReport> = reports
            .iter()
            .filter(|report| matches!(report.role, Role::Check | Role::Review))
            .collect();
        let verified =
            verifiers.iter().any(|report| report.role == Role::Review || report.tests != Some(0));
        let names = text::list(verifiers.iter().map(|report| format!("`{}`", report.name)));
        let detail = if verified {
            format!("passed {names}")
        } else if verifiers.is_empty() {
            "nothing verified this: there is no check or review".to_owned()
        } else {
            format!("nothing verified this: {names} executed no test")
        };
        Self { reason, detail, verified }
    }

    pub fn into_outcome(self, state: &RunState) -> Outcome {
        Outcome { verified: self.verified, ..state.outcome_for(self.reason, self.detail) }
    }
}

/// Whether every gate so far has passed, and the work is all there.
pub(super) fn is_done(exam: &Examination<'_>) -> bool {
    let (roster, assessment) = (&exam.judge.roster, &exam.assessment);
    if !assessment.is_passing() {
        return false;
    }
    if !roster.detectors.is_empty() {
        return assessment.detectors_say_done();
    }
    // An initializer sets the checks up. That they pass then says nothing about the task.
    (roster.has(Role::Check) || roster.has(Role::Review)) && !assessment.subject.awaits_initializer
}

pub(super) fn after_attempt(exam: &Examination<'_>) -> Option<Ending> {
    let assessment = &exam.assessment;
    if is_done(exam) {
        return Some(Ending::completed(Reason::Done, assessment.reports()));
    }
    if let Some(why) = assessment.blocked_reason() {
        return Some(Ending::blocked(Reason::PlanBlocked, why));
    }
    let message = assessment.subject.message.as_deref()?;
    tags::gave_up(message).then(|| {
        let said = text::shorten(message.trim(), 2048);
        Ending::blocked(Reason::AgentBlocked, format!("the agent gave up: {said}"))
    })
}
