//! Judging the work of one attempt. That happens however the attempt ended: the work may be good, or
//! may need rejecting.

use std::sync::Arc;

use ralph_support::text;

use super::ending::{self, Conclusion};
use super::examination::Examination;
use super::rules::Source;
use super::{Judge, Ruling, failing_checks, final_stage, reviews, rollback};
use crate::Error;
use crate::context::TreeContext;
use crate::gate::Phase;
use crate::halt::Halt;
use crate::run::{Action, Entry, ErrorKind, OpenAttempt, Role, Snapshot, Snapshots, Stage};
use crate::store::Artifact;
use crate::workspace::{Author, Capability};
use crate::writer::Writer;

pub(super) async fn judge(
    judge: &Judge,
    context: &Arc<TreeContext>,
    writer: &mut Writer,
    source: Source,
) -> Result<Ruling, Halt> {
    clean_up_after_crash(context, writer).await?;
    let (Some(open), Some(snapshots)) = (writer.state.open.clone(), writer.state.snapshots.clone())
    else {
        return Err(Halt::Error(Error::refused("there is no attempt to judge")));
    };
    let snapshot = context.snapshot(Author::Agent, &snapshots.latest).await?;
    let mut exam = Examination::new(judge, context, writer, Phase::Iteration, snapshot);
    exam.rules.source = source;
    exam.assessment.continue_from(open.attempt.judgement.clone());

    // Gates are skipped when the agent could not start, as at a rate limit, and changed no file.
    let could_not_start =
        open.attempt.error_kind().is_some_and(|kind| kind.is_refusal() || kind.is_permanent());
    if could_not_start && *exam.snapshot() == snapshots.latest {
        exam.assessment.rollback_failed = snapshots.accepted != snapshots.latest;
        return Ok(ruling(exam, false, None));
    }
    let has_users_commits = may_have_users_commits(&exam, &open);
    find_agents_work(&mut exam, &open, &snapshots).await?;
    // A merge that failed or was cut off may have left half of the work, and a tick for all of it.
    if let Some(failure) = &open.attempt.merge_failure {
        exam.assessment.add_failure("merge", Action::Reject, failure.to_string());
    }

    // Guards come first, so that a check which the agent has edited never runs.
    exam.run_gates(Role::Guard).await?;
    reject_on_objection(&mut exam);
    restore_requested_paths(&mut exam, &snapshots.accepted).await?;
    run_checks_until_stable(&mut exam).await?;
    reject_on_objection(&mut exam);
    restore_requested_paths(&mut exam, &snapshots.accepted).await?;
    if !exam.assessment.is_rejected() {
        exam.run_detectors().await?;
        failing_checks::retry_or_tolerate(&mut exam).await?;
    }
    if ending::is_done(&exam) {
        reviews::run(&mut exam, &[]).await?;
        restore_requested_paths(&mut exam, &snapshots.accepted).await?;
    }

    final_stage::adopt_users_edits(&mut exam).await?;
    if exam.assessment.is_rejected() {
        undo_iteration(&mut exam, &snapshots.accepted, has_users_commits).await?;
    }
    if !exam.assessment.rollback_failed {
        accept(&mut exam, &open).await?;
    }
    if ending::is_done(&exam) {
        Box::pin(final_stage::verify(&mut exam)).await?;
    }
    let progress = made_progress(&exam, &open);
    let ending = ending::after_attempt(&exam, progress);
    Ok(ruling(exam, progress, ending))
}

async fn clean_up_after_crash(context: &TreeContext, writer: &mut Writer) -> Result<(), Halt> {
    match writer.state.open.as_ref().map(|open| open.stage.clone()) {
        Some(Stage::RollingBack(rollback)) => rollback::finish(context, writer, rollback).await,
        Some(Stage::Judging(snapshot)) => {
            // This marks what the interrupted gates wrote, so that it is not taken for work.
            context.snapshot(Author::Gates, &snapshot).await?;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Works out what the agent changed and what it claims, and journals that judging has begun.
async fn find_agents_work(
    exam: &mut Examination<'_>,
    open: &OpenAttempt,
    snapshots: &Snapshots,
) -> Result<(), Halt> {
    let (context, before, now) = (exam.context, &snapshots.latest, exam.snapshot().clone());
    let mut diff = context.diff(before, &now).await?;
    if let Some(at_stop) = &open.snapshot_at_stop {
        // That the user touched a file does not excuse what the agent had done to it.
        let agents_edits = context.changed_paths(before, at_stop).await?;
        let mut users_edits = context.changed_paths(at_stop, &now).await?;
        users_edits.retain(|path| !agents_edits.contains(path));
        diff.changes.retain(|change| !users_edits.contains(&change.path));
        exam.assessment.users_edits = users_edits;
    }
    if open.message.is_some() && is_work_lost(context, open, before, &now).await {
        exam.writer.record(Entry::ClaimsVoided).await?;
    } else {
        exam.assessment.subject.message.clone_from(&open.message);
        exam.assessment.question = open.question.clone().filter(|_| open.message.is_some());
    }
    exam.writer.record(Entry::Judging(now.clone())).await?;
    if let Some(patch) = diff.patch.as_ref().filter(|patch| !patch.is_empty())
        && open.judgings == 0
    {
        exam.writer.write_artifact(Artifact::DIFF, patch).await?;
    }

    let assessment = &mut exam.assessment;
    let commits = std::mem::take(&mut diff.commits);
    if !assessment.is_rejected() {
        let work = diff.changes.iter().filter(|change| exam.judge.files.is_work(&change.path));
        assessment.subject.work = work.cloned().collect();
        assessment.commits = commits;
    }
    assessment.subject.diff = Arc::new(diff);
    assessment.reject_if_broken(&now);
    // After a failed rollback, the gates have to see the earlier attempt's changes too.
    if snapshots.accepted != snapshots.latest {
        exam.move_to(now).await?;
    }
    Ok(())
}

/// Whether a file of the agent's work has changed while no process held the run, as when the
/// worktree was deleted and made again. A promise about that work then says nothing about this tree.
async fn is_work_lost(
    context: &TreeContext,
    open: &OpenAttempt,
    before: &Snapshot,
    now: &Snapshot,
) -> bool {
    let Some(claimed) = open.claimed_snapshot.as_ref().filter(|claimed| claimed.tree != now.tree)
    else {
        return false;
    };
    let work = context.changed_paths(before, claimed).await;
    let changed_since = context.changed_paths(claimed, now).await;
    match (work, changed_since) {
        (Ok(work), Ok(changed_since)) => changed_since.iter().any(|path| work.contains(path)),
        // The snapshot itself is gone.
        _ => true,
    }
}

/// Where the rules ask for it, turns the objection of a guard that had passed into a rejection.
fn reject_on_objection(exam: &mut Examination<'_>) {
    if !exam.rules.rejects_on_any_objection() {
        return;
    }
    for report in &mut exam.assessment.subject.reports {
        let is_guard = matches!(report.role, Role::Guard | Role::Audit);
        let had_passed =
            exam.writer.state.last_kept_report(&report.name).is_none_or(|last| last.passed());
        if is_guard && had_passed && !report.passed() && report.question.is_none() {
            report.action = Action::Reject;
        }
    }
}

async fn restore_requested_paths(
    exam: &mut Examination<'_>,
    accepted: &Snapshot,
) -> Result<(), Halt> {
    let mut paths = std::mem::take(&mut exam.assessment.to_restore);
    paths.retain(|path| !exam.assessment.users_edits.contains(path));
    if paths.is_empty() || exam.assessment.is_rejected() {
        return Ok(());
    }
    exam.assessment.discount(&paths);
    let mut rewrites = std::mem::take(&mut exam.assessment.to_write);
    rewrites.retain(|(path, _)| paths.contains(path));
    rollback::undo_paths(exam, accepted.clone(), paths).await?;
    if rewrites.is_empty() || exam.assessment.rollback_failed {
        return Ok(());
    }
    for (path, content) in rewrites {
        exam.context.tree.write(path.as_ref(), Some(content.as_bytes())).await?;
    }
    exam.refresh_snapshot().await?;
    Ok(exam.writer.record(Entry::Judging(exam.snapshot().clone())).await?)
}

/// A pass counts for one tree only. If the checks change it, as a formatter does, the guards and the
/// checks look at the result.
async fn run_checks_until_stable(exam: &mut Examination<'_>) -> Result<(), Halt> {
    let changed = exam.run_checks().await?;
    if changed.is_empty() {
        return Ok(());
    }
    exam.writer.record(Entry::Judging(exam.snapshot().clone())).await?;
    exam.run_gates(Role::Guard).await?;
    if !exam.assessment.is_passing() {
        return Ok(());
    }
    // A file that the checks write on every run is their output. If they change any other file now,
    // the tree that passed is not the tree that is left.
    let mut others = exam.run_checks().await?;
    if !others.is_empty() {
        exam.writer.record(Entry::Judging(exam.snapshot().clone())).await?;
    }
    others.retain(|path| !changed.contains(path));
    if !others.is_empty() {
        let evidence =
            format!("Running the checks keeps changing other files: {}", text::list(others));
        exam.assessment.add_failure("settled tree", Action::Keep, evidence);
    }
    Ok(())
}

/// Whether commits may have been made while no process held the run.
fn may_have_users_commits(exam: &Examination<'_>, open: &OpenAttempt) -> bool {
    let (now, state) = (exam.snapshot(), &exam.writer.state);
    if now.fault.is_some() {
        return false;
    }
    match open.snapshot_at_stop.as_ref().or(open.claimed_snapshot.as_ref()) {
        Some(left_as) => left_as.head != now.head,
        // After a crash in the middle of an attempt, nothing tells the user's commits from the
        // agent's. On the user's own branch, none is dropped.
        None => {
            open.attempt.error_kind() == Some(ErrorKind::Interrupted)
                && state.location().is_some_and(|location| location.branch.is_none())
        }
    }
}

/// The user's edits and commits stay. So do notes, unless a gate has blamed them, they may hold a secret, or
/// another run has them.
async fn undo_iteration(
    exam: &mut Examination<'_>,
    accepted: &Snapshot,
    keeps_commits: bool,
) -> Result<(), Halt> {
    let assessment = &exam.assessment;
    let mut kept = assessment.users_edits.clone();
    for change in &assessment.subject.diff.changes {
        let is_blamed =
            assessment.reports().iter().any(|report| report.paths.contains(&change.path));
        let is_note = change.after.is_some() && exam.judge.files.is_note(&change.path);
        if is_note && !is_blamed && exam.rules.has_agent() && !exam.snapshot().is_withheld {
            kept.push(change.path.clone());
        }
    }
    let mut target = accepted.clone();
    if keeps_commits {
        target.head.clone_from(&exam.snapshot().head);
    }
    let mut notes = kept.clone();
    notes.retain(|path| !assessment.users_edits.contains(path));
    rollback::undo_all(exam, target, kept).await?;

    if exam.assessment.rollback_failed {
        return Ok(());
    }
    let mut has_marked = false;
    for path in notes {
        let iteration = exam.writer.state.iterations();
        has_marked |=
            ralph_workspace::undone_notes::mark_as_undone(&*exam.context.tree, &path, iteration)
                .await?;
    }
    if has_marked {
        exam.refresh_snapshot().await?;
    }
    Ok(())
}

async fn accept(exam: &mut Examination<'_>, open: &OpenAttempt) -> Result<(), Halt> {
    let is_rejected = exam.assessment.is_rejected();
    let what = if is_rejected { "notes from the rejected iteration" } else { "work of iteration" };
    let subject = format!("The {what} {}.", open.attempt.iteration);
    let commits = exam.snapshot().head.is_some() && !exam.assessment.uncommitted;
    exam.accept(commits.then_some(&subject)).await?;
    if open.attempt.initializer && !is_rejected {
        super::baseline::after_initializer(exam).await?;
    }
    Ok(())
}

fn made_progress(exam: &Examination<'_>, open: &OpenAttempt) -> bool {
    let is_taken_on_trust = !exam.context.can(Capability::Changes) && open.attempt.error.is_none();
    exam.assessment.is_progress(is_taken_on_trust || !exam.assessment.subject.work.is_empty())
}

fn ruling(exam: Examination<'_>, progress: bool, ending: Option<Conclusion>) -> Ruling {
    let assessment = exam.assessment;
    let accepted = !assessment.rollback_failed;
    Ruling {
        judgement: assessment.to_judgement(progress),
        data: assessment.data_to_keep(),
        snapshot: assessment.subject.snapshot,
        accepted,
        ending,
        has_users_edits: !assessment.users_edits.is_empty(),
    }
}
