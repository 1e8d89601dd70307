//! Whether what was found ends the run, and in which words.

use ralph_support::{tags, text};

use super::examination::Examination;
use crate::Remedy;
use crate::run::{GateReport, Outcome, Reason, ReviewItem, Role, RunState, review};

/// The part of an [`Outcome`] that the judge decides.
pub(crate) struct Conclusion {
    pub reason: Reason,
    pub detail: String,
    pub verified: bool,
    pub review: Vec<ReviewItem>,
}

impl Conclusion {
    pub(super) fn unverified(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), verified: false, review: Vec::new() }
    }

    /// The run waits for the owner.
    pub(super) fn question(reports: &[GateReport]) -> Self {
        if reports.iter().any(|report| report.holds_initializer && report.question.is_some()) {
            let detail = format!(
                "the draft waits for you: {}, or to have it revised {}",
                Remedy::Grant,
                Remedy::Answer
            );
            return Self::unverified(Reason::Question, detail);
        }
        if reports.iter().all(|report| report.to_grant.is_empty()) {
            return Self::unverified(Reason::Question, waiting_for_answer());
        }
        let detail = format!(
            "there is an objection to the work, which you have to settle: {}, or {}",
            Remedy::Grant,
            Remedy::Answer
        );
        Self::unverified(Reason::Question, detail)
    }

    /// The run is complete. Any of `reports` that has failed keeps it from being verified.
    pub fn completed(reason: Reason, reports: &[GateReport]) -> Self {
        let doubts: Vec<&str> = reports
            .iter()
            .filter(|report| report.may_complete)
            .map(|report| report.evidence.lines().next().unwrap_or(&report.name))
            .collect();
        let (verified, detail) = match why_nothing_verifies(reports) {
            _ if !doubts.is_empty() => (false, doubts.join("\n")),
            Some(why) => (false, format!("nothing verified this: {why}")),
            None if reports.iter().any(|report| report.tolerated) => (
                true,
                format!(
                    "passed {}, apart from tests that failed at the start",
                    names_of_verifiers(reports)
                ),
            ),
            None => (true, format!("passed {}", names_of_verifiers(reports))),
        };
        let review = reports.iter().flat_map(|report| report.review.clone()).collect();
        Self { reason, detail, verified, review }
    }

    pub fn into_outcome(self, state: &RunState) -> Outcome {
        let mut outcome = state.outcome_for(self.reason, self.detail);
        outcome.verified = self.verified;
        review::add_new(&mut outcome.review, &self.review);
        outcome
    }
}

fn verifiers(reports: &[GateReport]) -> impl Iterator<Item = &GateReport> {
    let has_item_checks =
        |report: &GateReport| report.proof.iter().any(|claim| claim.claim == "item_checks");
    reports.iter().filter(move |report| {
        matches!(report.role, Role::Check | Role::Review) || has_item_checks(report)
    })
}

fn names_of_verifiers(reports: &[GateReport]) -> String {
    let name = |report: &GateReport| {
        if report.proof.is_empty() {
            format!("`{}`", report.name)
        } else {
            "the items' checks".into()
        }
    };
    text::list(verifiers(reports).map(name))
}

/// Why gates that have all passed prove nothing, if they do not.
pub(super) fn why_nothing_verifies(reports: &[GateReport]) -> Option<String> {
    if verifiers(reports).next().is_none() {
        return Some("there is no check or review".into());
    }
    let is_empty = |report: &GateReport| report.role == Role::Check && report.tests == Some(0);
    verifiers(reports)
        .all(is_empty)
        .then(|| format!("{} executed no test", names_of_verifiers(reports)))
}

/// Whether every gate so far has passed, the work is all there, and the agent has no open question.
pub(super) fn is_done(exam: &Examination<'_>) -> bool {
    let is_tolerated =
        |report: &GateReport| exam.rules.tolerates_failing_checks() && report.role == Role::Check;
    let mut reports = exam.assessment.reports().iter();
    // With no agent in this attempt, an instruction that no agent has had is still to do.
    let state = &exam.writer.state;
    let has_new_instruction =
        !exam.rules.has_agent() && state.steering.instructions_shown < state.instructions().len();
    reports.all(|report| !report.holds_up() || is_tolerated(report))
        && is_all_there(exam)
        && !has_agents_question(exam)
        && !has_new_instruction
}

pub(super) fn is_all_there(exam: &Examination<'_>) -> bool {
    let (roster, assessment) = (&exam.judge.roster, &exam.assessment);
    if !roster.detectors.is_empty() {
        return assessment.detectors_say_done();
    }
    // An initializer sets the checks up. That they pass then says nothing about the task.
    (roster.has(Role::Check) || roster.has(Role::Review)) && !assessment.subject.awaits_initializer
}

fn has_agents_question(exam: &Examination<'_>) -> bool {
    let mut earlier = exam.writer.state.open_questions();
    exam.assessment.question.is_some() || earlier.any(|question| question.gate.is_none())
}

pub(crate) fn waiting_for_answer() -> String {
    format!("nothing can go on without you; {}", Remedy::Answer)
}

/// Whether there is an open question, and nothing that an iteration could do without the answer.
pub(super) fn needs_answer(exam: &Examination<'_>, progress: bool) -> bool {
    let assessment = &exam.assessment;
    let failures = || assessment.reports().iter().filter(|report| report.holds_up());
    let has_gates_question = failures().any(|report| report.question.is_some());
    if failures().any(|report| report.question.is_some() && report.holds_initializer) {
        return true;
    }
    let only_questions_are_left =
        is_all_there(exam) && failures().all(|report| report.question.is_some());
    if !has_agents_question(exam) {
        return has_gates_question
            && (only_questions_are_left || assessment.blocked_reason().is_some());
    }
    // A rejected iteration has not been shown to the detectors, and the plan is as it was.
    let Some(plan) = assessment.plan.as_ref().or(exam.writer.state.plan()) else { return true };
    // An agent that asks without blocking an item is asking about one of the open ones.
    let is_new = assessment.question.is_some();
    let held_up =
        usize::from(is_new && (assessment.plan.is_none() || plan.newly_blocked.is_empty()));
    let has_other_items = plan.total.saturating_sub(plan.done + plan.blocked) > held_up;
    let gave_up = assessment.subject.message.as_deref().is_some_and(tags::gave_up);
    !has_other_items || assessment.blocked_reason().is_some() || gave_up || !(progress || is_new)
}

pub(super) fn after_attempt(exam: &Examination<'_>, progress: bool) -> Option<Conclusion> {
    let assessment = &exam.assessment;
    if is_done(exam) && exam.rules.tolerates_failing_checks() {
        return Some(Conclusion::unverified(
            Reason::Done,
            "this part is finished, and it is its run that merges and verifies the work",
        ));
    }
    if is_done(exam) {
        return Some(Conclusion::completed(Reason::Done, assessment.reports()));
    }
    // An attempt with no agent says nothing about whether an agent could go on.
    if needs_answer(exam, progress || !exam.rules.has_agent()) {
        return Some(Conclusion::question(assessment.reports()));
    }
    if let Some(why) = assessment.blocked_reason() {
        return Some(Conclusion::unverified(Reason::PlanBlocked, why));
    }
    let message = assessment.subject.message.as_deref().filter(|_| exam.rules.has_agent())?;
    tags::gave_up(message).then(|| {
        let said = text::shorten(message.trim(), 2048);
        Conclusion::unverified(Reason::AgentBlocked, format!("the agent gave up: {said}"))
    })
}
