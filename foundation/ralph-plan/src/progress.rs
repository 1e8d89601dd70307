use ralph_support::is_default;
use serde::{Deserialize, Serialize};

/// How far a plan has come.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlanProgress {
    /// All items.
    pub total: usize,
    /// Items that are done.
    pub done: usize,
    /// Items that are marked as blocked.
    pub blocked: usize,
    /// Items that were done before this iteration, and no longer are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reopened: Vec<String>,
    /// The item to work on next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<String>,
    /// The edit that would tick that item.
    #[serde(default, skip_serializing_if = "is_default")]
    pub how_to_tick: Option<String>,
    /// The first 20 blocked items, each as its title and the reason that the plan gives.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocked_items: Vec<String>,
    /// The titles of the items that were blocked in this iteration.
    #[serde(default, skip_serializing_if = "is_default")]
    pub newly_blocked: Vec<String>,
    /// At the start, what the user should know about how the plan was read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
}

impl PlanProgress {
    /// Counts of items, with none reopened.
    pub fn new(total: usize, done: usize, blocked: usize) -> Self {
        Self { total, done, blocked, ..Self::default() }
    }
}
