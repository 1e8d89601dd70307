//! Verifies the result of merging a run with the user's branch.

use std::sync::Arc;

use ralph_support::text;

use super::examination::Examination;
use super::final_stage::{close_stage, open_stage};
use super::proof::inspection;
use super::{Judge, ask};
use crate::BoxError;
use crate::context::TreeContext;
use crate::gate::{FinalStage, Phase};
use crate::halt::Halt;
use crate::observer::Event;
use crate::run::{GateReport, Role, RunState, Snapshot};
use crate::verify::{self, Start};
use crate::workspace::{Dependencies, MergeError};
use crate::writer::Writer;

impl Judge {
    /// Returns the reports of the checks if nothing stands against the merge. Without the `base` that it is merged
    /// into, only the checks are run.
    pub async fn verify_merge(
        &self,
        context: &Arc<TreeContext>,
        writer: &mut Writer,
        merged: Snapshot,
        base: Option<Snapshot>,
    ) -> Result<Vec<GateReport>, MergeError> {
        let mut exam = Examination::new(self, context, writer, Phase::Completing, merged);
        let stage = open_stage(&mut exam)?;
        let verify = async {
            let checks = run_checks(&mut exam).await?;
            if let Some(base) = base {
                exam.assessment.subject.reports.clone_from(&checks);
                prove(&mut exam, &stage, base).await?;
            }
            Ok(checks)
        };
        let result = Box::pin(verify).await;
        close_stage(&mut exam, &stage).await;
        result
    }
}

async fn run_checks(exam: &mut Examination<'_>) -> Result<Vec<GateReport>, MergeError> {
    let inspection = inspection(exam, "merge");
    let (state, verification) = (inspection.state(), exam.judge.roster.verification.as_ref());
    let start = Start::of(state).map_err(BoxError::from)?;
    let is_granted = |test: &str| {
        verification.is_some_and(|rules| rules.has_known_failures)
            || state.steering.granted.contains(&text::fingerprint(test))
    };
    let is_expected = |check: &GateReport| {
        // A number that had not reached its target in the run need not reach it in the merge.
        let had_missed_target = check.metric.is_some()
            && state.last_kept_report(&check.name).is_some_and(|last| !last.passed());
        had_missed_target
            || (start.fails_as_before(check)
                && Start::failures_of(check).all(|failure| is_granted(&failure)))
    };
    let checking = ask::unless_cut_off(
        &inspection,
        Box::pin(verify::run_in_checkout(&inspection, is_expected)),
    );
    let reports = exam.writer.drive(checking).await.map_err(BoxError::from)??;
    if let Dependencies::Failed(why) = inspection.checkout_again(false).await?.dependencies() {
        return Err(MergeError::SetupFailed(why.clone()));
    }
    for report in &reports {
        exam.context.run.observers.emit(Event::GateFinished(Box::new(report.clone())));
    }
    reports.iter().find_map(|report| objection(report, state)).map_or(Ok(reports), Err)
}

fn objection(report: &GateReport, run: &RunState) -> Option<MergeError> {
    let last = run.last_kept_report(&report.name);
    let evidence = if report.has_failed() && !report.tolerated {
        report.evidence.clone()
    } else if report.tests.unwrap_or(0) == 0 && last.is_some_and(|last| last.tests > Some(0)) {
        format!("It ran tests in the run, and runs none here.\n{}", report.evidence)
    } else {
        return None;
    };
    Some(MergeError::CheckFailed { name: report.name.clone(), evidence })
}

async fn prove(
    exam: &mut Examination<'_>,
    stage: &FinalStage,
    base: Snapshot,
) -> Result<(), MergeError> {
    if let Some(verification) = &exam.judge.roster.verification {
        let inspection = inspection(exam, "merge");
        let proving =
            ask::unless_cut_off(&inspection, verification.objection_to_merge(&inspection, base));
        if let Some(objection) = exam.writer.drive(proving).await.map_err(BoxError::from)?? {
            return Err(MergeError::ResultNotVerified(objection));
        }
    }
    for gate in exam.judge.roster.gates_of(Role::Final) {
        stage.reset().await;
        exam.run_gate(gate).await.map_err(|halt| match halt {
            Halt::Error(error) => MergeError::Other(error.into()),
            Halt::CouldNotJudge { name, error } => {
                MergeError::ResultNotVerified(format!("`{name}` could not judge: {error}"))
            }
            _ => MergeError::Cancelled,
        })?;
    }
    match exam
        .assessment
        .reports()
        .iter()
        .find(|report| report.role == Role::Final && !report.passed())
    {
        Some(report) => Err(MergeError::ResultNotVerified(report.evidence.clone())),
        None => Ok(()),
    }
}
