use std::collections::HashMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::run::{ParseError, PlanProgress};

/// Where an item stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ItemStatus {
    /// Not done. In progress, deferred and unknown marks are open too.
    #[default]
    Open,
    /// Done.
    Done,
    /// Marked as impossible for now.
    Blocked,
}

impl FromStr for ItemStatus {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "open" => Ok(Self::Open),
            "done" => Ok(Self::Done),
            "blocked" => Ok(Self::Blocked),
            _ => Err(ParseError::new(text, "open, done or blocked")),
        }
    }
}

/// One task.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Item {
    /// Its id, if the plan gives one.
    pub id: Option<String>,
    /// What it is called.
    pub title: String,
    /// Where it stands.
    pub status: ItemStatus,
    /// What it takes to be done: acceptance criteria, steps, or the lines under a checkbox.
    pub criteria: Vec<String>,
    /// The ids of the items that it waits for.
    pub depends_on: Vec<String>,
    /// The index in the list of the checkbox that it is nested under.
    #[serde(skip)]
    pub(super) parent: Option<usize>,
    /// What a JSON item says in its notes, which may be why it is blocked.
    #[serde(skip)]
    pub(super) notes: Option<String>,
}

/// A plan's content. As JSON: `{"total":N,"done":N,"blocked":N,"items":[...]}`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskList {
    /// How many items there are.
    pub total: usize,
    /// How many are done.
    pub done: usize,
    /// How many are marked as blocked.
    pub blocked: usize,
    /// The items, in order.
    pub items: Vec<Item>,
}

impl TaskList {
    pub(super) fn new(items: Vec<Item>) -> Self {
        let count = |status| items.iter().filter(|item| item.status == status).count();
        Self {
            total: items.len(),
            done: count(ItemStatus::Done),
            blocked: count(ItemStatus::Blocked),
            items,
        }
    }

    /// The counts alone.
    pub fn progress(&self) -> PlanProgress {
        PlanProgress::new(self.total, self.done, self.blocked)
    }

    /// The first 20 blocked items, each with its notes or with the last lines under it.
    pub(super) fn blocked_items(&self) -> Vec<String> {
        let describe = |item: &Item| {
            let last_lines = item.criteria[item.criteria.len().saturating_sub(3)..].join(" ");
            match item.notes.as_ref().unwrap_or(&last_lines).as_str() {
                "" => format!("{:.200}", item.title),
                reason => format!("{:.200}: {}", item.title, crate::text::shorten(reason, 600)),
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
        let items = &self.items;
        let indexes: HashMap<&str, usize> = items
            .iter()
            .enumerate()
            .filter_map(|(index, item)| Some((item.id.as_deref()?, index)))
            .collect();
        let mut waiting: Vec<Vec<usize>> = vec![Vec::new(); items.len()];
        let mut under_blocked = vec![false; items.len()];
        for (index, item) in items.iter().enumerate() {
            let awaited = item.depends_on.iter().filter_map(|id| indexes.get(id.as_str()));
            awaited.for_each(|awaited| waiting[*awaited].push(index));
            waiting[index].extend(item.parent);
            under_blocked[index] = item.status == ItemStatus::Blocked
                || item
                    .parent
                    .and_then(|parent| under_blocked.get(parent))
                    .is_some_and(|blocked| *blocked);
        }
        let mut workable: Vec<bool> =
            items.iter().map(|item| item.status != ItemStatus::Done).collect();
        let mut stuck: Vec<usize> =
            (0..items.len()).filter(|index| under_blocked[*index]).collect();
        while let Some(index) = stuck.pop() {
            if std::mem::take(&mut workable[index]) {
                stuck.extend(&waiting[index]);
            }
        }
        self.blocked > 0 && !workable.contains(&true)
    }
}
