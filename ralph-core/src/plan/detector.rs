use std::path::PathBuf;

use async_trait::async_trait;
use ralph_plan::Tracker;
use ralph_support::text;

use super::{ItemChecks, ItemStatus, Plan, PlanError, PlanIntegrity, TaskList};
use crate::completion::{Amendment, CompletionDetector, Finding};
use crate::gate::Gate;
use crate::{BoxError, Inspection, Phase};

#[async_trait]
impl CompletionDetector for Plan {
    fn name(&self) -> &str {
        Plan::name(self)
    }

    fn files(&self) -> Vec<PathBuf> {
        [self.path().to_owned()].into_iter().chain(self.state_file()).collect()
    }

    fn guard(&self) -> Option<Box<dyn Gate>> {
        Some(Box::new(PlanIntegrity::new(self.clone())))
    }

    fn audit(&self) -> Option<Box<dyn Gate>> {
        Some(Box::new(ItemChecks::new(self.clone())))
    }

    fn amend(
        &self,
        contents: &[String],
        amendment: Amendment<'_>,
    ) -> Result<Option<String>, BoxError> {
        let Some(content) = contents.first() else { return Ok(None) };
        let plan = self.with_state(contents.get(1).map(String::as_str));
        Ok(Some(match amendment {
            Amendment::Add(title) => plan.with_item(content, title)?,
            Amendment::Remove(title) => plan.without_item(content, title)?,
            Amendment::Reopen(titles) => {
                plan.with_reopened(content, |item| titles.contains(&item.title))?
            }
            Amendment::ReopenAll => plan.with_reopened(content, |_| true)?,
        }))
    }

    async fn detect(&self, inspection: Inspection) -> Result<Finding, BoxError> {
        let (path, phase) = (self.path().display(), inspection.phase());
        if inspection.locate(self.path()).starts_with('/') {
            return Err(
                "it is outside the workspace, where the agent cannot tick it; move it in".into()
            );
        }
        let mut tracker: Tracker = inspection.remembered().unwrap_or_default();
        let had_items = tracker.has_items()
            || (phase != Phase::Baseline && inspection.state().plan().is_some());
        let (list, how_to_tick) = match super::load(self, &inspection).await {
            Ok(super::Loaded { plan, text, list, .. }) => {
                let how_to_tick =
                    list.next().and_then(|index| plan.how_to_tick(&text, &list, index));
                (list, how_to_tick.map(|how| format!("in {path} {how}")))
            }
            Err(PlanError::Empty) if had_items => (TaskList::default(), None),
            Err(error) if phase == Phase::Iteration || inspection.awaits_initializer() => {
                return Ok(Finding::problem(format!("{path} cannot be read as a plan: {error}")));
            }
            Err(error) => return Err(error.into()),
        };
        let mut changes = tracker.follow(&list, phase == Phase::Iteration);
        changes.progress.how_to_tick = how_to_tick;
        if phase == Phase::Baseline {
            changes.progress.notes.clone_from(&list.notes);
        }
        let finding = if tracker.is_pruned() || (self.is_living() && list.items.is_empty()) {
            Finding::abstain()
        } else if list.is_blocked() {
            let blocked = list.items.iter().filter(|item| item.status == ItemStatus::Blocked);
            let blocked = text::list(blocked.map(|item| &item.title));
            Finding::blocked(format!(
                "all that is left in {path} is blocked, or waits for what is: {blocked}"
            ))
        } else {
            Finding::done_if(list.done == list.total)
        };
        Ok(finding.with_plan(changes.progress).advanced(changes.has_advanced).remember(tracker))
    }
}
