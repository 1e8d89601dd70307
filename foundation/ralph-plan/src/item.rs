use std::ops::Range;
use std::str::FromStr;

use ralph_support::ParseError;
use serde::{Deserialize, Serialize};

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
    /// Cancelled, deleted or optional. It is neither worked on nor counted.
    Skipped,
}

impl ItemStatus {
    /// Whether the plan cannot be done while an item stands so.
    pub fn needs_work(self) -> bool {
        matches!(self, Self::Open | Self::Blocked)
    }
}

impl FromStr for ItemStatus {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "open" => Ok(Self::Open),
            "done" => Ok(Self::Done),
            "blocked" => Ok(Self::Blocked),
            "skipped" => Ok(Self::Skipped),
            _ => Err(ParseError::new(text, "open, done, blocked or skipped")),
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
    /// The shell command that passes when it is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// A name that no other item has: its id or else its title, with a number after a repeated one.
    pub key: String,
    /// Its heading, phase, epic or parallel group.
    pub group: Option<String>,
    /// Whether it is open, and everything that comes before it is done. Items that are ready at the
    /// same time may be worked on together.
    pub ready: bool,
    /// The index of its stage. See `Draft::stages`.
    #[serde(skip)]
    pub(super) stage: usize,
    /// The indexes of more items that it waits for.
    #[serde(skip)]
    pub(super) after: Vec<usize>,
    /// The index of an earlier item whose work includes this one.
    #[serde(skip)]
    pub(super) step_of: Option<usize>,
    #[serde(skip)]
    pub(super) priority: Option<i64>,
    /// For a checkbox, the index of its line and the place of its mark in that.
    #[serde(skip)]
    pub(super) mark: Option<(usize, Range<usize>)>,
    /// Whether that mark is a word, as in a table.
    #[serde(skip)]
    pub(super) status_is_word: bool,
    /// The index in the list of the checkbox that it is nested under.
    #[serde(skip)]
    pub(super) parent: Option<usize>,
    /// What a JSON item says in its notes, or a checkbox after `Blocked:`. It may be why it is blocked.
    #[serde(skip)]
    pub(super) notes: Option<String>,
}

impl Item {
    /// Both of two checks have to pass.
    pub(super) fn add_check(&mut self, command: &str) {
        self.check = Some(match self.check.take() {
            Some(first) => format!("({first}) && ({command})"),
            None => command.into(),
        });
    }
}

/// The items that are nested under the one at `index`, at any depth.
pub(super) fn nested_under(items: &[Item], index: usize) -> impl Iterator<Item = &Item> {
    let later = items.iter().skip(index + 1);
    later.take_while(move |item| item.parent.is_some_and(|parent| parent >= index))
}
