use std::path::PathBuf;

use async_trait::async_trait;
use ralph_plan::matching::{self, KnownItem};
use ralph_support::text;
use serde::{Deserialize, Serialize};

use super::{ItemStatus, Plan, PlanError, PlanIntegrity, TaskList};
use crate::completion::{Amendment, CompletionDetector, Finding};
use crate::gate::Gate;
use crate::{BoxError, Inspection, Phase};

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    items: Vec<KnownItem>,
    /// Whether the last open items were removed, and not ticked.
    pruned: bool,
}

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

    fn amend(
        &self,
        contents: &[String],
        amendment: Amendment<'_>,
    ) -> Result<Option<String>, BoxError> {
        let Some(content) = contents.first() else { return Ok(None) };
        let plan = self.with_state(contents.get(1).map(String::as_str));
        if let Amendment::Add(title) = amendment {
            return Ok(Some(plan.with_item(content, title)?));
        }
        let mut content = content.to_owned();
        for (index, item) in plan.parse(&content)?.items.iter().enumerate() {
            let is_meant = match amendment {
                Amendment::Reopen(titles) => titles.contains(&item.title),
                _ => true,
            };
            if is_meant && item.status == ItemStatus::Blocked {
                content = plan.with_status(&content, index, ItemStatus::Open)?;
            }
        }
        Ok(Some(content))
    }

    async fn detect(&self, inspection: Inspection) -> Result<Finding, BoxError> {
        let (path, phase) = (self.path().display(), inspection.phase());
        if inspection.locate(self.path()).starts_with('/') {
            return Err(
                "it is outside the workspace, where the agent cannot tick it; move it in".into()
            );
        }
        let before: Memory = inspection.remembered().unwrap_or_default();
        let list = match super::read(self, &inspection).await {
            Ok(list) => list,
            Err(PlanError::Empty)
                if !before.items.is_empty()
                    || (phase != Phase::Baseline && inspection.state().plan().is_some()) =>
            {
                TaskList::default()
            }
            Err(error) if phase == Phase::Iteration || inspection.awaits_initializer() => {
                return Ok(Finding::problem(format!("{path} cannot be read as a plan: {error}")));
            }
            Err(error) => return Err(error.into()),
        };
        let found = matching::find(&before.items, &list.items);
        let now = |index: &Option<usize>| index.map(|index| list.items[index].status);
        let moves: Vec<(&KnownItem, Option<ItemStatus>)> =
            before.items.iter().zip(found.iter().map(now)).collect();
        let is_done = |status| status == ItemStatus::Done;

        let is_gone = |new: &Option<ItemStatus>| new.is_none_or(|new| new == ItemStatus::Skipped);
        let removed = moves.iter().any(|(old, new)| old.status.needs_work() && is_gone(new));
        let added = list.items.len() > found.iter().flatten().count();
        let moved = moves
            .iter()
            .any(|(old, new)| new.is_some_and(|new| new != old.status && new != ItemStatus::Open));
        let reopened = moves
            .iter()
            .filter(|(old, new)| is_done(old.status) && new.is_some_and(ItemStatus::needs_work));
        let mut progress = list.progress();
        progress.reopened = reopened.map(|(old, _)| old.title.clone()).collect();
        progress.blocked_items = list.blocked_items();
        let mut open = list.items.iter().filter(|item| item.status == ItemStatus::Open);
        progress.next = open.next().map(|item| format!("{:.200}", item.title));
        progress.notes.clone_from(&list.notes);
        progress.notes.retain(|_| phase == Phase::Baseline);
        let was_blocked: Vec<usize> = (before.items.iter().zip(&found))
            .filter_map(|(old, index)| index.filter(|_| old.status == ItemStatus::Blocked))
            .collect();
        for (index, item) in list.items.iter().enumerate() {
            if item.status == ItemStatus::Blocked
                && phase == Phase::Iteration
                && !was_blocked.contains(&index)
            {
                progress.newly_blocked.push(item.title.clone());
            }
        }

        let pruned =
            list.done == list.total && (before.pruned || (removed && phase == Phase::Iteration));
        let finding = if pruned || (self.is_living() && list.items.is_empty()) {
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
        let mut items = matching::update(&before.items, &found, &list.items);
        // Only the plan's guard needs the criteria, and they would double the journal.
        for item in &mut items {
            item.criteria.clear();
        }
        Ok(finding
            .with_plan(progress)
            .advanced(moved || (added && !removed))
            .remember(Memory { items, pruned }))
    }
}
