//! What a lane's merge does with notes and plans, which git would take for conflicts.

use std::collections::HashMap;

use ralph_core::run::{RunState, Snapshot};
use ralph_core::scheduler::{LaneMerge, MergeScope, Scheduler};
use ralph_core::workspace::StoredFile;
use ralph_core::{Error, plan};

use crate::text_merge;

/// Prepares merges that are to be made one after another.
#[derive(Default)]
pub(crate) struct Merger {
    /// The files that the earlier ones change. `None` if it is left to git what becomes of one.
    changed: HashMap<String, Option<Option<Vec<u8>>>>,
    /// A plan that the caller writes.
    plan: Option<String>,
}

/// The merge of `lane` alone.
pub(crate) async fn merge_of<'a>(
    run: &Scheduler,
    lane: &'a RunState,
    scope: MergeScope,
    subject: &str,
) -> Result<LaneMerge<'a>, Error> {
    Merger::default().next(run, lane, scope, subject).await
}

impl Merger {
    pub fn without_plan(path: String) -> Self {
        Self { plan: Some(path), ..Self::default() }
    }

    /// The merge of `lane` into `run`, with both sides' changes to the notes.
    pub async fn next<'a>(
        &mut self,
        run: &Scheduler,
        lane: &'a RunState,
        scope: MergeScope,
        subject: &str,
    ) -> Result<LaneMerge<'a>, Error> {
        let merge = LaneMerge::new(lane, scope, subject);
        let (Some(base), Some(theirs), Some(ours)) =
            (lane.start(), lane.accepted(), run.state().accepted())
        else {
            return Ok(merge);
        };
        let diff = run.diff(base, theirs).await?;
        let mut merge = merge.evidence(plan::evidence_in(&diff, |path| run.is_work(path)));
        for path in diff.changes.into_iter().map(|change| change.path) {
            let is_plan_to_merge = scope != MergeScope::GivenFiles
                && !run.is_work(&path)
                && self.plan.as_ref() != Some(&path);
            if run.is_note(&path) || is_plan_to_merge {
                let merged = self.merged(run, &path, [base, ours, theirs]).await?;
                if let Some(content) = &merged {
                    merge = merge.write(&path, content.clone());
                }
                self.changed.insert(path, merged);
            }
        }
        Ok(merge)
    }

    /// `None` leaves the file to git, and the inner `None` removes it.
    async fn merged(
        &self,
        run: &Scheduler,
        path: &str,
        versions: [&Snapshot; 3],
    ) -> Result<Option<Option<Vec<u8>>>, Error> {
        let mut files: [Option<StoredFile>; 3] = Default::default();
        for (file, snapshot) in files.iter_mut().zip(versions) {
            *file = run.read_at(snapshot, path.as_ref()).await?;
        }
        // Writing a link's target as content would make it a plain file.
        if files.iter().flatten().any(|file| file.is_link) {
            return Ok(None);
        }
        let [base, ours, theirs] = files.map(|file| file.map(|file| file.content));
        let Some(ours) = self.changed.get(path).cloned().unwrap_or(Some(ours)) else {
            return Ok(None);
        };
        if ours == base {
            return Ok(Some(theirs));
        }
        let [base, ours, theirs] = [base, ours, theirs].map(Option::unwrap_or_default);
        Ok(match run.is_note(path) {
            true => Some(Some(text_merge::notes(&base, &ours, &theirs))),
            false => merged_plan(run, [&base, &ours, &theirs]).map(|plan| Some(plan.into())),
        })
    }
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
