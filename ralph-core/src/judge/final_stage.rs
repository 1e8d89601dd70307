//! The stage in which a run that is about to complete is verified: a checkout, the proof, and the final gates.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use async_trait::async_trait;
use ralph_support::text;

use super::assessment::Assessment;
use super::examination::Examination;
use super::roster::{Named, Roster};
use super::{Judge, ask, ending, proof};
use crate::BoxError;
use crate::context::{Log, TreeContext};
use crate::gate::{CommandGate, FinalStage, Gate, GateCall, Inspection, Phase, Rechecker, Subject};
use crate::halt::Halt;
use crate::run::proof::VERIFICATION;
use crate::run::{Action, Entry, GateReport, ReviewItem, Role, item_checks_in};
use crate::store::Artifact;

/// Asks every final gate about the work, which has been accepted. A failure keeps the run open.
pub(super) async fn verify(exam: &mut Examination<'_>) -> Result<(), Halt> {
    let roster = &exam.judge.roster;
    // The checks of a plan's items have yet to run.
    let has_only_item_checks = !roster.has(Role::Check) && exam.has_checks();
    if exam.requires_verified()
        && !has_only_item_checks
        && let Some(why) = ending::why_nothing_verifies(exam.assessment.reports())
    {
        let evidence = format!("The run ends only when its work is verified, and {why}.");
        exam.assessment.add_report(GateReport::new(
            VERIFICATION,
            Role::Final,
            Action::Keep,
            evidence,
        ));
        return Ok(());
    }
    if !roster.has(Role::Final) && roster.verification.is_none() {
        return Ok(());
    }
    let _turn = exam.wait_for_turn().await?;
    let stage = open_stage(exam).map_err(proof::could_not_judge)?;
    let phase = std::mem::replace(&mut exam.assessment.subject.phase, Phase::Completing);
    let result = run_final_gates(exam, &stage).await;
    exam.assessment.subject.phase = phase;
    close_stage(exam, &stage).await;
    result
}

pub(super) fn open_stage(exam: &mut Examination<'_>) -> Result<Arc<FinalStage>, BoxError> {
    let plans = item_checks_in(
        &exam.judge.roster.gate_names(),
        &[&exam.assessment.data, &exam.writer.state.data],
    )?;
    exam.item_checks = plans
        .iter()
        .flat_map(|plan| plan.all())
        .map(|(title, command)| (command.into(), title.into()))
        .collect();
    let checks = Checks { judge: exam.judge.clone(), runs: AtomicU32::new(0) };
    let stage = Arc::new(FinalStage::new(exam.judge.temporary_dir.clone(), checks));
    Ok(Arc::clone(exam.final_stage.insert(stage)))
}

pub(super) async fn close_stage(exam: &mut Examination<'_>, stage: &FinalStage) {
    exam.final_stage = None;
    if let Err(error) = stage.remove().await {
        exam.context.run.observers.notice(format!("A checkout could not be removed: {error}"));
    }
}

async fn run_final_gates(exam: &mut Examination<'_>, stage: &FinalStage) -> Result<(), Halt> {
    // With nothing that could verify it, the work is complete as it is.
    if exam.has_checks() || exam.judge.roster.has(Role::Review) {
        proof::verify(exam).await?;
    }
    for gate in exam.judge.roster.gates_of(Role::Final) {
        stage.reset().await;
        exam.run_gate(gate).await?;
    }
    Ok(())
}

/// Lets the verification and the final gates remember the tree as the owner's.
pub(super) async fn take_baseline(exam: &mut Examination<'_>) -> Result<(), Halt> {
    proof::remember_start(exam)?;
    for gate in exam.judge.roster.gates_of(Role::Final) {
        let _ = exam.consult(gate).await?;
    }
    Ok(())
}

/// Tells the final gates of the edits that the user made while an attempt waited to be judged.
/// Those hold whatever becomes of the attempt, so what the gates remember is journalled at once.
pub(super) async fn adopt_users_edits(exam: &mut Examination<'_>) -> Result<(), Halt> {
    let Some(accepted) = exam.writer.state.accepted().cloned() else { return Ok(()) };
    if exam.assessment.users_edits.is_empty() {
        return Ok(());
    }
    let mut diff = exam.context.diff(&accepted, exam.snapshot()).await?;
    diff.changes.retain(|change| exam.assessment.users_edits.contains(&change.path));
    let mut edited = Assessment::new(Phase::Edited, exam.snapshot().clone(), false);
    edited.subject.diff = Arc::new(diff);
    edited.subject.reports = exam.assessment.reports().to_vec();

    take_lasting_baseline(exam, edited).await
}

/// Lets the final gates take `edited` as their baseline, and journals what they remember, so that they
/// find it if they verify the work before the examination is over.
pub(super) async fn take_lasting_baseline(
    exam: &mut Examination<'_>,
    edited: Assessment,
) -> Result<(), Halt> {
    let outer = std::mem::replace(&mut exam.assessment, edited);
    take_baseline(exam).await?;
    for (name, value) in std::mem::replace(&mut exam.assessment, outer).data {
        exam.writer.record(Entry::Data { name, value }).await?;
    }
    Ok(())
}

/// What the final gates list for review when the run stops without completing.
pub(super) async fn review(exam: &mut Examination<'_>) -> Result<Vec<ReviewItem>, Halt> {
    let mut items: Vec<ReviewItem> = proof::review(exam).await?;
    for gate in exam.judge.roster.gates_of(Role::Final) {
        items.extend(exam.consult(gate).await?.review().iter().cloned());
    }
    Ok(items)
}

/// The run's checks, for a final gate to run in its checkout.
struct Checks {
    judge: Judge,
    /// Numbers their logs.
    runs: AtomicU32,
}

#[async_trait]
impl Rechecker for Checks {
    async fn run_checks(
        &self,
        outer: &Inspection,
        context: Arc<TreeContext>,
        commands: Option<&[String]>,
    ) -> Vec<GateReport> {
        let (mut reports, mut given) = (Vec::<GateReport>::new(), Roster::default());
        commands
            .into_iter()
            .flatten()
            .for_each(|command| given.add_gate(Box::new(CommandGate::shell(command))));
        for check in
            if commands.is_some() { &given } else { &self.judge.roster }.gates_of(Role::Check)
        {
            let call = self.call(outer.call(), check, &context, &reports);
            let report = ask_within(outer, &*check.part, outer.nested(call)).await;
            reports.push(report.unwrap_or_else(|error| {
                GateReport::new(&check.name, Role::Check, Action::Keep, error.to_string())
            }));
        }
        reports
    }
}

impl Checks {
    fn call(
        &self,
        outer: &GateCall,
        check: &Named<dyn Gate>,
        context: &Arc<TreeContext>,
        reports: &[GateReport],
    ) -> GateCall {
        let number = self.runs.fetch_add(1, Ordering::Relaxed) + 1;
        let outer_log = &outer.log.artifact;
        let stem = outer_log.name().trim_end_matches(".log");
        let log_name = format!("{stem}-{number}-{}.log", text::slug(&check.name));
        let artifact = Artifact::new(outer_log.run(), outer_log.attempt(), log_name);
        let subject =
            Subject { phase: Phase::Recheck, reports: reports.to_vec(), ..outer.subject.clone() };
        GateCall {
            context: Arc::clone(context),
            state: Arc::clone(&outer.state),
            files: Arc::clone(&outer.files),
            subject,
            name: check.name.clone(),
            data_key: check.data_key.clone(),
            log: Log::new(artifact, &context.run.outbox),
            allowance: outer.allowance,
            time_limit: self.judge.policies.gate_time(&outer.state, check.part.timeout()),
            has_verification: outer.has_verification,
            more_tests: Vec::new(),
            final_stage: None,
            item_checks: Default::default(),
        }
    }
}

/// Asks `check`, and cuts it off when the final gate that runs it is cut off.
async fn ask_within(
    outer: &Inspection,
    check: &dyn Gate,
    inner: Inspection,
) -> Result<GateReport, BoxError> {
    if let Some(why) = outer.cutoff().why() {
        return Err(format!("[not run: {}]", why.message).into());
    }
    let relay_cutoff = async {
        outer.cancelled().await;
        if let Some(why) = outer.cutoff().why() {
            inner.cutoff().cut(why.kind, &why.message);
        }
        std::future::pending().await
    };
    let answer = tokio::select! {
        answer = ask::ask_gate(check, inner.clone()) => answer,
        never = relay_cutoff => never,
    };
    Ok(answer.result?.1)
}
