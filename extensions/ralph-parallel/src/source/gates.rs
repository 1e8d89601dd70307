//! How the merge queue judges a run whose items are a source's tasks.

use ralph_core::completion::{CompletionDetector, Finding};
use ralph_core::gate::{Gate, Role, Verdict};
use ralph_core::plan::{ItemChecks, ItemStatus};
use ralph_core::run::{PlanProgress, RunState};
use ralph_core::{BoxError, Inspection, async_trait};

use super::journalled::{Tasks, settled_by};
use super::task::Progress;

fn settled_now(run: &RunState) -> Result<Vec<(String, Progress)>, BoxError> {
    run.current().map_or(Ok(Vec::new()), |attempt| settled_by(run, attempt))
}

pub(super) struct AllTasksDone;

#[async_trait]
impl CompletionDetector for AllTasksDone {
    fn name(&self) -> &str {
        "the tasks"
    }

    async fn detect(&self, inspection: Inspection) -> Result<Finding, BoxError> {
        let (tasks, settled) = (Tasks::of(inspection.state())?, settled_now(inspection.state())?);
        let count = |status: ItemStatus| tasks.with(status).count();
        let mut progress = PlanProgress::new(
            tasks.entries.len() - count(ItemStatus::Skipped),
            count(ItemStatus::Done),
            count(ItemStatus::Blocked),
        );
        progress.blocked_items = tasks
            .with(ItemStatus::Blocked)
            .take(20)
            .map(|task| format!("{:.200}", task.title))
            .collect();
        let blocked = settled.iter().filter(|(_, progress)| *progress != Progress::Merged);
        progress.newly_blocked =
            blocked.filter_map(|(id, _)| Some(tasks.get(id)?.task.title.clone())).collect();
        Ok(Finding::done_if(tasks.is_done()).with_plan(progress).advanced(!settled.is_empty()))
    }
}

/// Runs the checks of the tasks that are being merged, and with the last task those of all.
pub(super) struct TaskChecks;

#[async_trait]
impl Gate for TaskChecks {
    fn name(&self) -> &str {
        "the tasks' checks"
    }

    fn role(&self) -> Role {
        Role::Audit
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let (tasks, settled) = (Tasks::of(inspection.state())?, settled_now(inspection.state())?);
        let is_last = tasks.is_done();
        for task in tasks.with(ItemStatus::Done) {
            if let Some(check) = task
                .check
                .as_ref()
                .filter(|_| is_last || settled.iter().any(|(id, _)| *id == task.id))
                && let Some(output) = ItemChecks::run_with_retry(check, &inspection).await
            {
                return Ok(Verdict::fail(format!(
                    "The check `{check}` of the task {:?} fails:\n{output}",
                    task.title
                )));
            }
        }
        Ok(Verdict::pass())
    }
}
