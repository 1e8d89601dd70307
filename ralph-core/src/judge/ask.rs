//! Asking one gate or detector, within its time.

use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use crate::BoxError;
use crate::completion::{CompletionDetector, Finding};
use crate::gate::{Action, Gate, Inspection, Role, Verdict};
use crate::run::GateReport;

pub(super) struct GateAnswer {
    /// An error means that the gate could not judge.
    pub result: Result<(Verdict, GateReport), BoxError>,
    pub was_cut_off: bool,
}

pub(super) async fn ask_gate(gate: &dyn Gate, inspection: Inspection) -> GateAnswer {
    let (name, role) = (&inspection.call().name, gate.role());
    let span = tracing::info_span!("gate", name, ?role, passed = tracing::field::Empty);
    let started = Instant::now();
    let judging = gate.judge(inspection.clone());
    let returned = within_time(&inspection, judging).instrument(span.clone()).await;

    let cut = inspection.cutoff().why();
    let verdict = match cut {
        // Code that makes the tests hang is the agent's to fix. A guard that hangs is not.
        Some(cut) if !matches!(role, Role::Guard | Role::Audit) => {
            Ok(timed_out(returned.ok(), &cut.message))
        }
        Some(cut) => Err(cut.message.as_str().into()),
        None => returned,
    };
    let result = match verdict {
        Ok(mut verdict) => {
            // The work is committed by the time that a final gate sees it.
            if role == Role::Final && !verdict.passed() {
                verdict = verdict.with_action(Action::Keep);
            }
            span.record("passed", verdict.passed());
            let report = report(&inspection, gate, &verdict, started.elapsed()).await;
            Ok((verdict, report))
        }
        Err(error) => Err(error),
    };
    GateAnswer { result, was_cut_off: cut.is_some() }
}

pub(super) async fn consult_gate(
    gate: &dyn Gate,
    inspection: Inspection,
) -> Result<Verdict, BoxError> {
    unless_cut_off(&inspection, gate.judge(inspection.clone())).await
}

pub(super) async fn ask_detector(
    detector: &dyn CompletionDetector,
    inspection: Inspection,
) -> Result<Finding, BoxError> {
    unless_cut_off(&inspection, detector.detect(inspection.clone())).await
}

pub(super) async fn unless_cut_off<T>(
    inspection: &Inspection,
    answer: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let returned = within_time(inspection, answer).await;
    match inspection.cutoff().why() {
        Some(cut) => Err(cut.message.as_str().into()),
        None => returned,
    }
}

async fn within_time<T>(
    inspection: &Inspection,
    answer: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let call = inspection.call();
    let run = &call.context.run;
    let journal_failed = run.outbox.journal_failed();
    let returned =
        inspection.cutoff().run(answer, &run.handle, call.time_limit, journal_failed).await;
    call.log.close();
    if let Some(error) = inspection.unreadable_data() {
        let advice = "restore the journal, or give this part another name to start it afresh";
        return Err(format!("{error}; {advice}").into());
    }
    returned.unwrap_or_else(|| Err("it gave no answer".into()))
}

/// What the gate said while it was being ended is kept, except that it cannot be a pass.
fn timed_out(verdict: Option<Verdict>, why: &str) -> Verdict {
    let mut verdict = verdict.unwrap_or_else(|| Verdict::fail(""));
    if verdict.passed() {
        verdict = verdict.with_action(Action::Keep);
    }
    verdict.evidence += &format!("\n[timed out: {why}]");
    verdict
}

async fn report(
    inspection: &Inspection,
    gate: &dyn Gate,
    verdict: &Verdict,
    took: Duration,
) -> GateReport {
    let (call, role) = (inspection.call(), gate.role());
    if call.log.length() == 0 {
        inspection.log(verdict.evidence.as_bytes()).await;
        call.log.close();
    }
    let logged = call.log.length();
    let report = verdict.report(&call.name, role);
    GateReport {
        // A review's log is the reviewer's transcript, which is not more of its verdict.
        shortened: role != Role::Review && logged > report.evidence.len() as u64,
        log: (logged > 0).then(|| call.log.artifact.name().to_owned()),
        command: gate.command().unwrap_or_default().into(),
        took: Duration::from_millis(took.as_millis() as u64),
        ..report
    }
}
