//! Task lists as people and agents write them: reading one, and guarding it.
//!
//! One reader takes Markdown checklists, JSON such as `prd.json`, JSON Lines, JSON in Markdown fences,
//! and with the feature `yaml` YAML. `docs/plans.md` lists the shapes.

mod detector;
mod integrity;
mod item_checks;

pub use integrity::PlanIntegrity;
pub use item_checks::ItemChecks;
pub use ralph_plan::{Item, ItemStatus, Plan, PlanError, TaskList, folder};

use ralph_test_analysis::conventions;

use crate::gate::Verdict;
use crate::run::{ChangeKind, Evidence};
use crate::workspace::Diff;
use crate::{BoxError, Inspection, Phase};

/// The plan in the tree under judgement. One that is gone counts if it lies finished
/// [in an archive](Plan::places_in_archives).
pub async fn read(plan: &Plan, inspection: &Inspection) -> Result<TaskList, PlanError> {
    Ok(load(plan, inspection).await?.list)
}

/// What the changes in `diff` show for an item that they were made for.
pub fn evidence_in(diff: &Diff, is_work: impl Fn(&str) -> bool) -> Evidence {
    let work = || diff.changes.iter().filter(|change| is_work(&change.path));
    let written = work().filter(|change| change.after.is_some()).map(|change| &*change.path);
    match work().next() {
        None => Evidence::None,
        Some(_) if conventions::adds_tests(diff.patch.as_deref(), written) => Evidence::Tests,
        Some(_) => Evidence::Change,
    }
}

struct Loaded {
    /// Knows which of the file's lists is meant.
    plan: Plan,
    /// Where it was found.
    path: String,
    text: String,
    list: TaskList,
}

async fn load(plan: &Plan, inspection: &Inspection) -> Result<Loaded, PlanError> {
    let unreadable = |error: BoxError| PlanError::Unreadable(error.to_string());
    let state = match plan.state_file() {
        Some(file) => inspection.read(file).await.map_err(unreadable)?,
        None => None,
    };
    let (plan, path) = (plan.with_state(state.as_deref()), inspection.locate(plan.path()));
    if let Some(text) = inspection.read_plan(None, &path).await.map_err(unreadable)? {
        return Ok(Loaded { list: plan.parse(&text)?, plan, path, text });
    }
    // At the start, a file in the archive is an earlier plan of the same name.
    if inspection.phase() != Phase::Baseline && !inspection.awaits_initializer() {
        let changes = inspection.diff_since_start().await.map_err(unreadable)?.changes;
        let added = changes.into_iter().filter(|change| change.kind() == ChangeKind::Added);
        let moved = added
            .map(|change| change.path.into())
            .filter(|path: &std::path::PathBuf| plan.is_archived_as(path));
        for path in moved.chain(plan.places_in_archives()).collect::<Vec<_>>() {
            let text = inspection.read(&path).await.ok().flatten().unwrap_or_default();
            if let Some(list) = plan.parse(&text).ok().filter(|list| list.done == list.total) {
                return Ok(Loaded { plan, path: inspection.locate(path), text, list });
            }
        }
    }
    Err(unreadable("there is no such file".into()))
}

/// The files that a restore of the plan has to cover. Of a folder, those are the ones that have changed.
fn files_of(plan: &Plan, inspection: &Inspection) -> Vec<String> {
    let files = [plan.path().to_owned()]
        .into_iter()
        .chain(plan.state_file())
        .map(|file| inspection.locate(file));
    let changed = inspection.diff().changes.iter().map(|change| change.path.clone()).collect();
    let tasks = folder::task_files(inspection.locate(plan.path()).as_ref(), changed);
    if tasks.is_empty() { files.collect() } else { tasks }
}

/// Has the plan at `path` get this `text` after the restore.
fn rewriting(restore: Verdict, path: &str, text: &str) -> Verdict {
    folder::split(path, text)
        .into_iter()
        .fold(restore, |verdict, (path, content)| verdict.then_write(path, content))
}
