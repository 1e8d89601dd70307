use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::formats::Draft;
use super::order::{self, Order};
use super::{Item, ItemStatus};
use crate::PlanProgress;

/// A plan's content. As JSON: `{"total":N,"done":N,"blocked":N,"items":[...]}`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskList {
    /// How many items there are, without those that are skipped.
    pub total: usize,
    /// How many are done.
    pub done: usize,
    /// How many are marked as blocked.
    pub blocked: usize,
    /// The items, in order.
    pub items: Vec<Item>,
    /// What the user should know about how the file was read, such as a second list that was left out.
    pub notes: Vec<String>,
    #[serde(skip)]
    order: Order,
    #[serde(skip)]
    is_blocked: bool,
}

impl TaskList {
    pub(super) fn new(
        Draft { mut items, stages, with_dependencies, mut notes, .. }: Draft,
    ) -> Self {
        let ids: HashSet<&String> = items.iter().filter_map(|item| item.id.as_ref()).collect();
        let open = items.iter().filter(|item| item.status.needs_work());
        let unknown = open.flat_map(|item| {
            item.depends_on
                .iter()
                .filter(|id| !ids.contains(id))
                .map(|id| format!("{id:.80} (of {:.80})", item.title))
        });
        let unknown = ralph_support::text::list(unknown);
        notes.extend((!unknown.is_empty()).then(|| {
            format!("These dependencies match no item, so nothing waits for them: {unknown}.")
        }));
        let order = Order::new(&items, &stages);
        let is_free = order.waits_for_nothing(&items);
        let mut uses: HashMap<String, usize> = HashMap::new();
        for (item, is_free) in items.iter_mut().zip(is_free) {
            item.ready = is_free && item.status == ItemStatus::Open;
            let name = item.id.as_ref().unwrap_or(&item.title);
            let count = uses.entry(name.clone()).or_default();
            *count += 1;
            item.key = if *count == 1 { name.clone() } else { format!("{name} #{count}") };
        }
        let count = |status| items.iter().filter(|item| item.status == status).count();
        Self {
            total: items.len() - count(ItemStatus::Skipped),
            done: count(ItemStatus::Done),
            blocked: count(ItemStatus::Blocked),
            is_blocked: order::is_blocked(&items, &stages, &with_dependencies),
            items,
            notes,
            order,
        }
    }

    /// The index of the item with this [key](Item::key).
    pub fn position(&self, key: &str) -> Option<usize> {
        self.items.iter().position(|item| item.key == key)
    }

    /// The indexes of the items that are [ready](Item::ready), by their priority and then in order.
    pub fn ready(&self) -> Vec<usize> {
        let mut ready: Vec<usize> = (0..self.items.len()).collect();
        ready.retain(|index| self.items[*index].ready);
        ready.sort_by_key(|index| self.items[*index].priority.unwrap_or(i64::MAX));
        ready
    }

    /// The index of the item to work on next: the first that is ready, or else the first that is open.
    pub fn next(&self) -> Option<usize> {
        self.ready()
            .first()
            .copied()
            .or_else(|| self.items.iter().position(|item| item.status == ItemStatus::Open))
    }

    /// The indexes of the items that are part of the work on the one at `index`: the boxes that are
    /// nested under it, or that follow it under a heading such as `Task 3`.
    pub fn steps(&self, index: usize) -> Vec<usize> {
        let later = self.items.iter().enumerate().skip(index.saturating_add(1));
        let steps = later.take_while(|(_, item)| item.step_of.is_some_and(|whole| whole >= index));
        steps.map(|(step, _)| step).collect()
    }

    /// Items that wait for each other in a circle, and so will never be ready. Empty if there are none.
    pub fn cycle(&self) -> Vec<&Item> {
        let nodes = self.order.cycle();
        let in_cycle: Vec<&Item> = nodes.iter().filter_map(|node| self.items.get(*node)).collect();
        if nodes.is_empty() || !in_cycle.is_empty() {
            return in_cycle;
        }
        // It is whole stages that wait for each other.
        let is_in_stage = |item: &&Item| nodes.contains(&(self.items.len() + item.stage));
        self.items.iter().filter(|item| item.status.needs_work()).filter(is_in_stage).collect()
    }

    /// For each item, its index in a `later` version of the plan, in which it may have been moved,
    /// ticked or annotated.
    pub fn find_in(&self, later: &Self) -> Vec<Option<usize>> {
        super::matching::find(&super::matching::update(&[], &[], &self.items), &later.items)
    }

    /// The counts alone.
    pub fn progress(&self) -> PlanProgress {
        PlanProgress::new(self.total, self.done, self.blocked)
    }

    /// The first 20 blocked items, each with its notes or with the last lines under it.
    pub fn blocked_items(&self) -> Vec<String> {
        let describe = |item: &Item| {
            let last_lines = item.criteria[item.criteria.len().saturating_sub(3)..].join(" ");
            match item.notes.as_ref().unwrap_or(&last_lines).as_str() {
                "" => format!("{:.200}", item.title),
                reason => {
                    format!("{:.200}: {}", item.title, ralph_support::text::shorten(reason, 600))
                }
            }
        };
        self.items
            .iter()
            .filter(|item| item.status == ItemStatus::Blocked)
            .take(20)
            .map(describe)
            .collect()
    }

    /// Whether items remain, and each of them is blocked or waits for one that is.
    ///
    /// A nested checkbox waits for a blocked parent, and a parent for a blocked child.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }
}
