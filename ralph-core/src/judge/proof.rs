//! Has the work verified, and decides who hears of an objection: the agent, the owner, or only the outcome.

use std::time::Duration;

use ralph_support::text;
use tokio::time::Instant;

use super::ask;
use super::examination::Examination;
use crate::gate::{Inspection, LONGEST_EVIDENCE};
use crate::halt::Halt;
use crate::observer::Event;
use crate::run::proof::VERIFICATION;
use crate::run::{Action, Claim, ClaimState, GateReport, ReviewItem, Role};
use crate::verify::{Doubt, Evidence, Proof, Start};
use crate::workspace::Capability;
use crate::{BoxError, Remedy};

/// The setup and each check have limits of their own.
pub(super) fn inspection(exam: &mut Examination<'_>, name: &str) -> Inspection {
    Inspection::new(exam.call(name, Start::KEY, Some(Duration::MAX)))
}

pub(super) fn could_not_judge(error: impl Into<BoxError>) -> Halt {
    Halt::CouldNotJudge { name: VERIFICATION.into(), error: error.into() }
}

/// Remembers the tree of a baseline as the owner's.
pub(super) fn remember_start(exam: &mut Examination<'_>) -> Result<(), Halt> {
    if exam.judge.roster.verification.is_some() {
        let start = Start::after(&inspection(exam, VERIFICATION)).map_err(could_not_judge)?;
        let data = serde_json::to_value(start).map_err(could_not_judge)?;
        exam.assessment.data.insert(Start::KEY.into(), data);
    }
    Ok(())
}

pub(super) async fn review(exam: &mut Examination<'_>) -> Result<Vec<ReviewItem>, Halt> {
    let Some(verification) = &exam.judge.roster.verification else { return Ok(Vec::new()) };
    let inspection = inspection(exam, VERIFICATION);
    let listing = ask::unless_cut_off(&inspection, verification.review(&inspection));
    exam.writer.drive(listing).await?.map_err(could_not_judge)
}

pub(super) async fn verify(exam: &mut Examination<'_>) -> Result<(), Halt> {
    let Some(verification) = &exam.judge.roster.verification else { return Ok(()) };
    let (inspection, started) = (inspection(exam, VERIFICATION), Instant::now());
    let observers = &exam.context.run.observers;
    observers.emit(Event::GateStarted { name: VERIFICATION.into() });
    let proving = ask::unless_cut_off(&inspection, verification.prove(&inspection));
    let proved = exam.writer.drive(proving).await?;
    exam.stop_if_cancelled()?;
    // The work may be the cause, as when a link stands where the owner's tests go back. Only the agent can mend that.
    let proof = proved.unwrap_or_else(|error| {
        let fault = Evidence::Fault(format!("The work could not be verified: {error}"));
        Proof { claims: vec![("clean_checkout", fault)], ..Proof::default() }
    });
    let mut report = report(exam, proof);
    report.took = Duration::from_millis(started.elapsed().as_millis() as u64);
    observers.emit(Event::GateFinished(Box::new(report.clone())));
    exam.assessment.add_report(report);
    Ok(())
}

fn report(exam: &Examination<'_>, proof: Proof) -> GateReport {
    let state = &exam.writer.state;
    let mut report = GateReport::new(VERIFICATION, Role::Final, Action::Pass, String::new());
    (report.review, report.flaky, report.tests) = (proof.review, proof.flaky, proof.starting_tests);
    let (mut faults, mut doubts) = (Vec::<String>::new(), Vec::<Doubt>::new());
    for (claim, evidence) in proof.claims {
        let (claim_state, text) = match evidence {
            Evidence::Held(text) => (ClaimState::Held, text),
            Evidence::Granted(text) => (ClaimState::Granted, text),
            Evidence::Fault(text) => {
                let first_line = text.lines().next().unwrap_or_default().to_owned();
                faults.push(text);
                (ClaimState::Failed, first_line)
            }
            Evidence::Doubt(mut doubt) => {
                let names = doubt.covers.iter().chain(&doubt.files);
                doubt.covers = names.map(|name| text::fingerprint(name)).collect();
                let text = doubt.text.clone();
                if doubt.covers.iter().all(|name| state.steering.granted.contains(name)) {
                    (ClaimState::Granted, text)
                } else {
                    doubts.push(doubt);
                    (ClaimState::Failed, text)
                }
            }
        };
        report.proof.push(Claim { claim: claim.into(), state: claim_state, text });
    }
    if faults.is_empty() && doubts.is_empty() {
        return report;
    }
    (report.action, report.may_complete) = (Action::Keep, true);
    if !faults.is_empty() {
        report.evidence = text::shorten(&faults.join("\n\n"), LONGEST_EVIDENCE);
        // No agent can make a workspace able to make a checkout.
        report.tolerated = !exam.context.can(Capability::Checkout) && !exam.requires_verified();
        return report;
    }

    let describe = |has_advice: bool| {
        let mut lines: Vec<&str> = Vec::new();
        for doubt in &doubts {
            lines.extend([&*doubt.text].into_iter().chain(doubt.advice.filter(|_| has_advice)));
        }
        lines.extend(doubts.iter().map(|doubt| doubt.details.trim_end()));
        lines.retain(|line| !line.is_empty());
        text::shorten(&text::without_colours(&lines.join("\n")), LONGEST_EVIDENCE)
    };
    report.evidence = describe(true);
    report.to_grant = doubts.iter().flat_map(|doubt| doubt.covers.clone()).collect();
    let is_news = |doubt: &Doubt| {
        doubt.advice.is_some()
            && !doubt.covers.first().is_some_and(|kind| state.steering.raised.contains(kind))
    };
    if doubts.iter().any(is_news) && exam.judge.policies.allowance(state).iterations() != Some(0) {
        return report;
    }
    // A run does not complete with a check that fails unless the owner has said so.
    let has_failing_check =
        !exam.assessment.reports().iter().all(GateReport::passed) && state.parent().is_none();
    if exam.requires_verified() || has_failing_check {
        report.may_complete = false;
        report.question = Some(describe(false));
        report.notes.push(format!("You can {}, or {}.", Remedy::Grant, Remedy::Answer));
    } else {
        report.tolerated = true;
    }
    report
}
