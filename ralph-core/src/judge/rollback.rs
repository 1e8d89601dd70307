//! Undoing work in a way that a crash cannot leave half done.
//!
//! A tree in the middle of a rollback is neither the agent's work nor the accepted state, and the
//! gates might well pass it. So the rollback is journalled before it starts, and a resume finishes it
//! before anything is judged.

use ralph_support::text;

use super::examination::Examination;
use crate::BoxError;
use crate::context::TreeContext;
use crate::halt::Halt;
use crate::run::{Action, Entry, Rollback, Snapshot};
use crate::workspace::{Author, Restore};
use crate::writer::Writer;

/// Restoring an ignore rule uncovers the files that it hid, which then have to go too. That can
/// repeat for nested rules, so the tree is restored up to this many times.
const MOST_ROUNDS: usize = 4;

/// Undoes everything since `to`, commits too, except the changes to `kept`.
pub(super) async fn undo_all(
    exam: &mut Examination<'_>,
    to: Snapshot,
    kept: Vec<String>,
) -> Result<(), Halt> {
    roll_back(exam, Rollback { from: exam.snapshot().clone(), to, whole: true, paths: kept }).await
}

/// Takes only `paths` back to what they are in `to`.
pub(super) async fn undo_paths(
    exam: &mut Examination<'_>,
    to: Snapshot,
    paths: Vec<String>,
) -> Result<(), Halt> {
    roll_back(exam, Rollback { from: exam.snapshot().clone(), to, whole: false, paths }).await
}

async fn roll_back(exam: &mut Examination<'_>, rollback: Rollback) -> Result<(), Halt> {
    if rollback.from == rollback.to {
        return Ok(());
    }
    let judgement = Box::new(exam.assessment.to_judgement(false));
    let entry = Entry::RollingBack { rollback: Box::new(rollback.clone()), judgement };
    // Without an open attempt, this is a reviewer's edit of work that is judged again for the owner.
    let is_journalled = exam.writer.state.current().is_some();
    if is_journalled {
        exam.writer.record(entry).await?;
    }

    let restored = restore(exam.context, &rollback, exam.writer.state.attempt_number()).await?;
    let Restored { snapshot, saved, left_over } = restored;
    exam.assessment.rollback_failed |= saved.is_empty() || !left_over.is_empty();
    exam.assessment.saved.extend(saved.iter().cloned());
    if !left_over.is_empty() {
        let evidence = format!(
            "These files could not be restored, so put them back yourself: {}",
            text::list(left_over)
        );
        exam.assessment.add_failure("rollback", Action::Keep, evidence);
    }
    // After a failed rollback the stage stays, so that a crash now is followed by another try.
    if is_journalled && !exam.assessment.rollback_failed {
        exam.writer.record(Entry::RolledBack { snapshot: snapshot.clone(), saved }).await?;
    }
    exam.move_to(snapshot).await
}

/// Finishes a rollback that an earlier process began.
pub(super) async fn finish(
    context: &TreeContext,
    writer: &mut Writer,
    mut rollback: Rollback,
) -> Result<(), Halt> {
    let attempt = writer.state.attempt_number();
    // The user may have edited the half-restored tree. That is saved before it is overwritten.
    let now = context.snapshot(Author::User, &rollback.from).await?;
    // They may have committed too, and then the branch stays where they have put it.
    let is_ours = [&rollback.from, &rollback.to].iter().any(|end| end.commit() == now.commit());
    if !is_ours && now.fault.is_none() {
        rollback.to.head.clone_from(&now.head);
    }
    let mut saved_since: Option<String> = None;
    if now != rollback.from && !differences(context, &rollback, &now).await?.is_empty() {
        saved_since = context.tree.restore(request(&rollback, &now, attempt)).await?;
    }
    // The first request is then made again in full, since no snapshot shows how far it had come
    // with branches and the index, or where it had saved the work.
    let Restored { snapshot, mut saved, .. } = restore(context, &rollback, attempt).await?;
    saved.extend(saved_since);
    Ok(writer.record(Entry::RolledBack { snapshot, saved }).await?)
}

struct Restored {
    snapshot: Snapshot,
    /// Empty if the workspace cannot restore anything.
    saved: Vec<String>,
    /// The files that still differ after the last round.
    left_over: Vec<String>,
}

async fn restore(
    context: &TreeContext,
    rollback: &Rollback,
    attempt: u32,
) -> Result<Restored, BoxError> {
    let mut restored =
        Restored { snapshot: rollback.from.clone(), saved: Vec::new(), left_over: Vec::new() };
    for _ in 0..MOST_ROUNDS {
        let request = request(rollback, &restored.snapshot, attempt);
        let Some(saved) = context.tree.restore(request).await? else { break };
        if !restored.saved.contains(&saved) {
            restored.saved.push(saved);
        }
        restored.snapshot = context.snapshot(Author::User, &restored.snapshot).await?;
        restored.left_over = differences(context, rollback, &restored.snapshot).await?;
        if restored.left_over.is_empty() {
            break;
        }
    }
    Ok(restored)
}

fn request<'a>(rollback: &'a Rollback, from: &'a Snapshot, attempt: u32) -> Restore<'a> {
    let new = if rollback.whole { Restore::all_but } else { Restore::only };
    new(from, &rollback.to, &rollback.paths, attempt)
}

/// The files of `snapshot` that the rollback has yet to restore.
async fn differences(
    context: &TreeContext,
    rollback: &Rollback,
    snapshot: &Snapshot,
) -> Result<Vec<String>, BoxError> {
    let request = request(rollback, snapshot, 0);
    let mut paths = context.changed_paths(&rollback.to, snapshot).await?;
    paths.retain(|path| request.covers(path));
    Ok(paths)
}
