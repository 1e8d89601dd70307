//! Follows a plan from one version to the next.

use serde::{Deserialize, Serialize};

use crate::matching::{self, KnownItem};
use crate::{ItemStatus, PlanProgress, TaskList};

/// What is remembered of a plan.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tracker {
    items: Vec<KnownItem>,
    /// Whether the last open items were removed, and not ticked.
    pruned: bool,
}

/// What has happened to a plan.
#[derive(Debug)]
#[non_exhaustive]
pub struct Changes {
    /// Where it stands now.
    pub progress: PlanProgress,
    /// Whether an item was finished, blocked or added.
    pub has_advanced: bool,
}

impl Tracker {
    /// Whether the plan had any item.
    pub fn has_items(&self) -> bool {
        !self.items.is_empty()
    }

    /// Whether it has no open item only because an agent has removed some.
    pub fn is_pruned(&self) -> bool {
        self.pruned
    }

    /// Goes on to `list`, which is the owner's version unless `is_agents`.
    pub fn follow(&mut self, list: &TaskList, is_agents: bool) -> Changes {
        let found = matching::find(&self.items, &list.items);
        let now = |index: &Option<usize>| index.map(|index| list.items[index].status);
        let moves: Vec<(&KnownItem, Option<ItemStatus>)> =
            self.items.iter().zip(found.iter().map(now)).collect();

        let is_gone = |new: &Option<ItemStatus>| new.is_none_or(|new| new == ItemStatus::Skipped);
        let removed = moves.iter().any(|(old, new)| old.status.needs_work() && is_gone(new));
        let added = list.items.len() > found.iter().flatten().count();
        let moved = moves
            .iter()
            .any(|(old, new)| new.is_some_and(|new| new != old.status && new != ItemStatus::Open));
        let reopened = moves.iter().filter(|(old, new)| {
            old.status == ItemStatus::Done && new.is_some_and(ItemStatus::needs_work)
        });
        let mut progress = list.progress();
        progress.reopened = reopened.map(|(old, _)| old.title.clone()).collect();
        progress.blocked_items = list.blocked_items();
        progress.next = list.next().map(|index| format!("{:.200}", list.items[index].title));
        let was_blocked: Vec<usize> = (self.items.iter().zip(&found))
            .filter_map(|(old, index)| index.filter(|_| old.status == ItemStatus::Blocked))
            .collect();
        for (index, item) in list.items.iter().enumerate() {
            if item.status == ItemStatus::Blocked && is_agents && !was_blocked.contains(&index) {
                progress.newly_blocked.push(item.title.clone());
            }
        }

        self.pruned = list.done == list.total && (self.pruned || (removed && is_agents));
        self.items = matching::update(&self.items, &found, &list.items);
        // Only the plan's guard needs the criteria, and they would double the journal.
        self.items.iter_mut().for_each(|item| item.criteria.clear());
        Changes { progress, has_advanced: moved || (added && !removed) }
    }
}
