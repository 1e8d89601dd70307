//! What a lane's merge does with notes and plans, which git would take for conflicts.

use std::collections::HashSet;

use ralph_core::Error;
use ralph_core::run::{RunState, Snapshot};
use ralph_core::scheduler::{LaneMerge, MergeScope, Scheduler};

/// The merge of `lane` into `run`, with what the lane has added to notes files appended to the run's.
pub(crate) async fn merge_of<'a>(
    run: &Scheduler,
    lane: &'a RunState,
    scope: MergeScope,
    subject: &str,
) -> Result<LaneMerge<'a>, Error> {
    let mut merge = LaneMerge::new(lane, scope, subject);
    let (Some(base), Some(theirs), Some(ours)) =
        (lane.start(), lane.accepted(), run.state().accepted())
    else {
        return Ok(merge);
    };
    for change in run.diff(base, theirs).await?.changes {
        let path = change.path;
        let is_plan_to_merge = scope != MergeScope::GivenFiles && !run.is_work(&path);
        if !run.is_note(&path) && !is_plan_to_merge {
            continue;
        }
        let (base, ours, theirs) = (
            content(run, base, &path).await?,
            content(run, ours, &path).await?,
            content(run, theirs, &path).await?,
        );
        if ours == base {
            merge = merge.write(path, theirs);
            continue;
        }
        let [base, ours, theirs] = [base, ours, theirs].map(Option::unwrap_or_default);
        if run.is_note(&path) {
            merge = merge.write(path, Some(merged_notes(&base, ours, &theirs)));
        } else if let Some(plan) = merged_plan(run, [&base, &ours, &theirs]) {
            merge = merge.write(path, Some(plan.into()));
        }
    }
    Ok(merge)
}

async fn content(
    run: &Scheduler,
    snapshot: &Snapshot,
    path: &str,
) -> Result<Option<Vec<u8>>, Error> {
    Ok(run.read_at(snapshot, path.as_ref()).await?.map(|file| file.content))
}

/// Every lane adds to the end of the same notes, which git would take for a conflict.
fn merged_notes(base: &[u8], mut ours: Vec<u8>, theirs: &[u8]) -> Vec<u8> {
    if ours.last().is_some_and(|last| *last != b'\n') {
        ours.push(b'\n');
    }
    let is_line_end = |byte: &u8| *byte == b'\n';
    let mut added: Vec<&[u8]> =
        theirs.strip_prefix(base).unwrap_or(theirs).split_inclusive(is_line_end).collect();
    if !theirs.starts_with(base) {
        let old: HashSet<&[u8]> = base.split_inclusive(is_line_end).collect();
        added.retain(|line| !old.contains(line));
    }
    // The notes of a blocked item were taken then, and come again with its work.
    let added: Vec<u8> = added.concat();
    let since_base = ours.strip_prefix(base).unwrap_or_default();
    let starts_line = |at: usize| at == 0 || since_base[at - 1] == b'\n';
    if !memchr::memmem::find_iter(since_base, &added).any(starts_line) {
        ours.extend(added);
    }
    ours
}

/// The lane's plan with the items that the owner has added meanwhile. If the run's plan has changed in
/// any other way, this returns `None`, and the two are merged like any file.
fn merged_plan(run: &Scheduler, versions: [&[u8]; 3]) -> Option<String> {
    let [base, ours, theirs] = versions.map(String::from_utf8_lossy);
    let with_new_items = |plan: &str| -> Option<String> {
        let mut new = run.added_items().iter().filter(|title| !base.contains(*title));
        new.try_fold(plan.to_owned(), |plan, title| run.with_item(&plan, title))
    };
    if with_new_items(&base)? == ours { with_new_items(&theirs) } else { None }
}
