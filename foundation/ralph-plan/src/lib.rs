//! Task lists as people and agents write them: reading one, editing it, and comparing two versions.
//!
//! One reader takes Markdown checklists, JSON such as `prd.json`, JSON Lines, JSON in Markdown fences,
//! and with the feature `yaml` YAML. `docs/plans.md` lists the shapes.

mod accepted;
mod breaches;
mod checks;
mod editing;
pub mod folder;
mod formats;
mod item;
mod list;
pub mod matching;
mod order;
mod progress;
mod source;
mod tracking;

use std::path::{Path, PathBuf};

pub use accepted::{Accepted, without_reasons};
pub use breaches::breaches;
pub use checks::{Evidence, EvidenceCounts, FinishedItem, ItemChecks};
pub use item::{Item, ItemStatus};
pub use list::TaskList;
pub use progress::PlanProgress;
pub use tracking::{Changes, Tracker};

const LARGEST: usize = 4 << 20;
const MOST_ITEMS: usize = 5_000;

const SHAPES: &str = "A plan is a Markdown checklist (`- [ ] task`), or a JSON list of objects with \
    a flag such as \"passes\": false or \"status\": \"done\" (as an array, under a key such as \
    \"userStories\" or \"tasks\", one to a line, or in Markdown fences)";

/// A plan file, and how to read it. As the completion detector of a loop, it is
/// done when every item is, and blocked when only blocked items and those that depend on them remain.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    path: PathBuf,
    name: String,
    list_key: Option<String>,
    title_key: Option<String>,
    done_key: Option<String>,
    marks: Vec<(String, ItemStatus)>,
    /// What Taskmaster's state file names.
    current_tag: Option<String>,
    living: bool,
}

/// Why a plan could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// It is well formed, and has no items.
    #[error("it has no items; add one, such as `- [ ] Fix the login`. {SHAPES}")]
    Empty,
    /// No item says whether it is done.
    #[error("no item says whether it is done; add a flag, or name its key. {SHAPES}")]
    NoFlag,
    /// It is missing, malformed or too large.
    #[error("{0}")]
    Unreadable(String),
}

impl Plan {
    /// The plan at `path` in the workspace, of up to 4 MiB and 5,000 items.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { name: format!("plan {}", path.display()), path, ..Self::default() }
    }

    /// Names the JSON key that holds the list, or under which it lies. For a Markdown file that has a
    /// checklist and JSON tasks, it is `checklist`, `json` or `both`.
    #[must_use]
    pub fn list_key(self, key: impl Into<String>) -> Self {
        Self { list_key: Some(key.into()), ..self }
    }

    /// Names the JSON key of an item's title.
    #[must_use]
    pub fn title_key(self, key: impl Into<String>) -> Self {
        Self { title_key: Some(key.into()), ..self }
    }

    /// Names the JSON key of the boolean or status that says whether an item is done.
    #[must_use]
    pub fn done_key(self, key: impl Into<String>) -> Self {
        Self { done_key: Some(key.into()), ..self }
    }

    /// Says what a checkbox's character, such as `~`, or a JSON status, such as `wontfix`, means.
    #[must_use]
    pub fn mark(mut self, mark: &str, status: ItemStatus) -> Self {
        self.marks.push((mark.trim().trim_matches(['[', ']']).to_lowercase(), status));
        self
    }

    /// Lets the agent rewrite and prune the plan. Removals are only journalled, and a plan whose
    /// open items were all removed completes only together with another detector, such as a promise.
    #[must_use]
    pub fn living(self) -> Self {
        Self { living: true, ..self }
    }

    /// Whether it is [living](Self::living).
    pub fn is_living(&self) -> bool {
        self.living
    }

    /// Its name in messages and in a journal.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The plan's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads `text` as this plan's content.
    pub fn parse(&self, text: &str) -> Result<TaskList, PlanError> {
        if text.len() > LARGEST {
            return Err(PlanError::Unreadable("it is over 4 MiB; split it".into()));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let draft = formats::read(self, &text)?;
        match draft.items.len() {
            0 => Err(PlanError::Empty),
            1..=MOST_ITEMS => Ok(TaskList::new(draft)),
            _ => Err(PlanError::Unreadable("it has over 5,000 items; split it".into())),
        }
    }

    fn ending(&self) -> String {
        self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    fn is_yaml(&self) -> bool {
        matches!(self.ending().as_str(), "yaml" | "yml")
    }

    fn marked(&self, mark: &str) -> Option<ItemStatus> {
        let mark = mark.trim().to_lowercase();
        self.marks.iter().rev().find(|(known, _)| *known == mark).map(|(_, status)| *status)
    }
}
