//! Task lists as people and agents write them: reading one, and guarding it.
//!
//! One reader takes Markdown checklists, JSON such as `prd.json`, JSON Lines, JSON in Markdown fences,
//! and with the feature `yaml` YAML. `docs/plans.md` lists the shapes.

mod detector;
mod integrity;

pub use integrity::PlanIntegrity;
pub use ralph_plan::{Item, ItemStatus, Plan, PlanError, TaskList};

use crate::{BoxError, Inspection, Phase};

/// The plan in the tree under judgement. One that is gone counts if it lies finished
/// [in an archive](Plan::places_in_archives).
pub async fn read(plan: &Plan, inspection: &Inspection) -> Result<TaskList, PlanError> {
    let unreadable = |error: BoxError| PlanError::Unreadable(error.to_string());
    let state = match plan.state_file() {
        Some(file) => inspection.read(file).await.map_err(unreadable)?,
        None => None,
    };
    let plan = plan.with_state(state.as_deref());
    if let Some(text) = inspection.read(plan.path()).await.map_err(unreadable)? {
        return plan.parse(&text);
    }
    // At the start, a file in the archive is an earlier plan of the same name.
    if inspection.phase() != Phase::Baseline && !inspection.awaits_initializer() {
        for path in plan.places_in_archives() {
            let text = inspection.read(path).await.ok().flatten();
            let list = text.and_then(|text| plan.parse(&text).ok());
            if let Some(finished) = list.filter(|list| list.done == list.total) {
                return Ok(finished);
            }
        }
    }
    Err(unreadable("there is no such file".into()))
}
