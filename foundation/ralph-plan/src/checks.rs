//! The check that the owner has given each item, and the evidence for each that is finished.

use std::fmt;

use ralph_support::is_default;
use serde::{Deserialize, Serialize};

use crate::matching::{self, KnownItem};
use crate::{Item, ItemStatus, TaskList};

/// What shows that an item is done, from the least to the most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// It was only ticked.
    #[default]
    None,
    /// Code has changed.
    Change,
    /// It came with new tests.
    Tests,
    /// Its own check passes.
    Check,
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "only ticked",
            Self::Change => "code only",
            Self::Tests => "came with tests",
            Self::Check => "its check passes",
        })
    }
}

/// An item that was finished during a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FinishedItem {
    /// Its title when it was first seen.
    pub title: String,
    /// What shows that it is done.
    pub evidence: Evidence,
}

/// How many finished items have each kind of [`Evidence`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each field is named for a kind")]
pub struct EvidenceCounts {
    pub check: usize,
    pub tests: usize,
    pub change: usize,
    pub none: usize,
}

impl EvidenceCounts {
    /// Counts `items`.
    pub fn of(items: &[FinishedItem]) -> Self {
        let count = |kind: Evidence| items.iter().filter(|item| item.evidence == kind).count();
        Self {
            check: count(Evidence::Check),
            tests: count(Evidence::Tests),
            change: count(Evidence::Change),
            none: count(Evidence::None),
        }
    }
}

/// Follows a plan's items through its versions. Only the owner's version can give an item a check.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ItemChecks {
    items: Vec<Followed>,
    /// The items with a check that an agent has cleared away. Their checks are still owed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cleared: Vec<Followed>,
    /// The most that the work since the last tick amounts to.
    #[serde(default, skip_serializing_if = "is_default")]
    work: Evidence,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Followed {
    #[serde(flatten)]
    known: KnownItem,
    #[serde(default, skip_serializing_if = "is_default")]
    check: Option<String>,
    /// The check as the plan has it, whoever wrote that.
    #[serde(default, skip_serializing_if = "is_default")]
    written: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    evidence: Option<Evidence>,
}

impl ItemChecks {
    /// Takes `list` for the owner's own, with all of its checks.
    pub fn new(list: &TaskList) -> Self {
        let mut checks = Self::default();
        checks.follow(list, true);
        checks
    }

    /// Goes on to `list`, and returns the indexes of the items that it has newly ticked, each with its check. Of an
    /// owner's version, only the checks that have changed are taken: the others may be an agent's.
    pub fn follow(&mut self, list: &TaskList, is_owners: bool) -> Vec<(usize, Option<String>)> {
        let known: Vec<KnownItem> = self.items.iter().map(|item| item.known.clone()).collect();
        let mut earlier: Vec<Option<Followed>> = vec![None; list.items.len()];
        for (old, index) in
            std::mem::take(&mut self.items).into_iter().zip(matching::find(&known, &list.items))
        {
            match index {
                Some(index) => earlier[index] = Some(old),
                None if !is_owners && (old.check.is_some() || old.evidence.is_some()) => {
                    self.cleared.push(old)
                }
                None => {}
            }
        }
        let mut ticked: Vec<(usize, Option<String>)> = Vec::new();
        for (index, (old, item)) in earlier.into_iter().zip(&list.items).enumerate() {
            let was_open =
                old.as_ref().map_or(!is_owners, |old| old.known.status != ItemStatus::Done);
            let mut now = old.unwrap_or_else(|| Followed::new(item));
            if is_owners && (now.written != item.check || item.status == ItemStatus::Skipped) {
                now.check = item.check.clone().filter(|_| item.status != ItemStatus::Skipped);
            }
            (now.written, now.known.status) = (item.check.clone(), item.status);
            now.evidence = now.evidence.filter(|_| item.status == ItemStatus::Done);
            ticked.extend(
                (was_open && item.status == ItemStatus::Done).then(|| (index, now.check.clone())),
            );
            self.items.push(now);
        }
        ticked
    }

    /// Adds work that the next tick is to be credited with.
    pub fn add_work(&mut self, work: Evidence) {
        self.work = self.work.max(work);
    }

    /// Settles the items at these indexes, each with its evidence, or else with the work since the last tick.
    pub fn finish(&mut self, items: &[(usize, Option<Evidence>)]) {
        for (index, evidence) in items {
            if let Some(item) = self.items.get_mut(*index) {
                item.evidence = Some(evidence.unwrap_or(self.work));
            }
        }
        if !items.is_empty() {
            self.work = Evidence::None;
        }
    }

    /// Notes that the tick of the item at `index` is taken back.
    pub fn reopen(&mut self, index: usize) {
        self.items.get_mut(index).into_iter().for_each(|item| item.known.status = ItemStatus::Open);
    }

    /// All of the owner's checks, each after its item's title.
    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.cleared
            .iter()
            .chain(&self.items)
            .filter_map(|item| Some((&*item.known.title, item.check.as_deref()?)))
    }

    /// The items that have been finished.
    pub fn finished(self) -> impl Iterator<Item = FinishedItem> {
        let items = self.cleared.into_iter().chain(self.items);
        items.filter_map(|item| {
            Some(FinishedItem { evidence: item.evidence?, title: item.known.title })
        })
    }
}

impl Followed {
    fn new(item: &Item) -> Self {
        let known = KnownItem {
            id: item.id.clone(),
            title: item.title.clone(),
            status: item.status,
            criteria: Vec::new(),
        };
        Self { known, check: None, written: None, evidence: None }
    }
}
