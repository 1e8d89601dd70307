//! Runs the gates on a tree that no agent is to blame for, so that they have something to compare
//! later iterations with.

use std::sync::Arc;

use super::assessment::Assessment;
use super::ending::Ending;
use super::examination::Examination;
use super::{Interruption, Judge, Ruling};
use crate::context::TreeContext;
use crate::gate::Phase;
use crate::run::{Reason, Role, Snapshot};
use crate::workspace::{Author, Capture};
use crate::writer::Writer;
use crate::{Error, Remedy, text};

pub(super) async fn first(
    judge: &Judge,
    context: &Arc<TreeContext>,
    writer: &mut Writer,
) -> Result<Ruling, Interruption> {
    let snapshot = context.tree.snapshot(Capture { by: Author::User, previous: None }).await?;
    let mut exam = Examination::new(judge, context, writer, Phase::Baseline, snapshot);
    run_gates(&mut exam).await?;
    let ending = ending_before_any_work(&exam)?;
    exam.accept(Some("files as the checks left them")).await?;
    Ok(ruling(exam.assessment, ending))
}

pub(super) async fn after_edits(
    judge: &Judge,
    context: &Arc<TreeContext>,
    writer: &mut Writer,
    edited: Snapshot,
) -> Result<Ruling, Interruption> {
    let mut exam = Examination::new(judge, context, writer, Phase::Edited, edited);
    run_gates(&mut exam).await?;
    exam.accept(Some("edits made between iterations")).await?;
    Ok(ruling(exam.assessment, None))
}

/// Has the guards take their baselines again, so that what an initializer made is protected. The
/// checks have just run on this tree, and are not run again.
pub(super) async fn after_initializer(exam: &mut Examination<'_>) -> Result<(), Interruption> {
    let mut baseline = Assessment::new(Phase::Baseline, exam.snapshot().clone(), true);
    baseline.subject.reports = exam.assessment.reports().to_vec();
    let iteration = std::mem::replace(&mut exam.assessment, baseline);
    exam.run_gates(Role::Guard).await?;
    exam.run_gates(Role::Audit).await?;
    let baseline = std::mem::replace(&mut exam.assessment, iteration);
    exam.assessment.data.extend(baseline.data);
    Ok(())
}

async fn run_gates(exam: &mut Examination<'_>) -> Result<(), Interruption> {
    exam.run_gates(Role::Guard).await?;
    // The checks may take long, so a mistyped plan is refused before them.
    exam.run_detectors().await?;
    let mut changed = exam.run_checks().await?;
    changed.retain(|path| exam.judge.files.is_input(path));
    if !changed.is_empty() {
        exam.context.run.observers.notice(format!(
            "The checks changed files that the prompt or a gate relies on: {}. If they always do \
             that to a pinned file, every iteration will be rejected, so {}.",
            text::list(changed),
            Remedy::Unpin
        ));
    }
    Ok(())
}

fn ending_before_any_work(exam: &Examination<'_>) -> Result<Option<Ending>, Interruption> {
    let (roster, assessment) = (&exam.judge.roster, &exam.assessment);
    if assessment.checks_pass() {
        let has_checks = roster.has(Role::Check);
        if assessment.detectors_say_done() || (has_checks && exam.judge.ok_if_done) {
            let mut ending = Ending::completed(Reason::AlreadyDone, assessment.reports());
            if roster.has(Role::Review) {
                ending.detail += "; with no work to look at, no review was run";
            }
            return Ok(Some(ending));
        }
        if has_checks && roster.detectors.is_empty() && !roster.has(Role::Review) {
            return Err(Interruption::Failed(Error::refused(format!(
                "the checks already pass, so nothing could tell when the work is done. Add a \
                 failing test, {}, {}, or {}",
                Remedy::AddPlan,
                Remedy::AddPromise,
                Remedy::AcceptAsDone
            ))));
        }
    }
    Ok(assessment.blocked_reason().map(|why| Ending::blocked(Reason::PlanBlocked, why)))
}

fn ruling(assessment: Assessment, ending: Option<Ending>) -> Ruling {
    Ruling {
        judgement: assessment.to_judgement(false),
        snapshot: assessment.subject.snapshot,
        accepted: true,
        data: assessment.data,
        ending,
        has_users_edits: false,
    }
}
