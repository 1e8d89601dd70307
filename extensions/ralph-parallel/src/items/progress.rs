//! What has become of each lane and each item. All of it follows from the run's journal.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ralph_core::run::{Attempt, RunId, RunState};
use ralph_core::store::StoreError;
use ralph_core::text;

use super::list::Ready;
use crate::lane::{Lane, settled_lanes};

/// How often an item may fail by its own fault before it is blocked.
pub(super) const MOST_TRIES: usize = 3;

/// The past of an item that has had a lane, and is not merged.
pub(super) struct ItemHistory {
    pub last_lane: Lane,
    /// The gates that rejected its last merge, each with its evidence.
    pub setbacks: Vec<(String, String)>,
    /// Whether git could not merge it, so that no check has seen the result.
    pub had_conflict: bool,
    pub why_blocked: Option<String>,
    failed_tries: usize,
}

pub(super) struct Progress {
    lanes: u32,
    unsettled: BTreeMap<u32, Lane>,
    items: HashMap<String, ItemHistory>,
    /// The keys of the items that have used up their tries, and are not blocked yet.
    exhausted: BTreeSet<String>,
    /// How many of the run's attempts have been followed.
    followed: usize,
    /// How many there had been when the run's work last changed.
    changed_at: usize,
}

impl Progress {
    pub fn new(run: &RunState) -> Result<Self, StoreError> {
        let lanes = Lane::all(run)?;
        Ok(Self {
            lanes: lanes.len() as u32,
            unsettled: lanes.into_iter().map(|lane| (lane.number(), lane)).collect(),
            items: HashMap::new(),
            exhausted: BTreeSet::new(),
            followed: 0,
            changed_at: 0,
        })
    }

    pub fn add_lane(&mut self, run: &RunState, slot: u32, item: &Ready) -> Lane {
        self.lanes += 1;
        Lane {
            id: run.id().lane(self.lanes),
            slot,
            item: Some(item.title.clone()),
            key: item.key.clone(),
            attempts_before: run.attempts().len(),
        }
    }

    /// The latest lane of each item among those that an earlier process has left unsettled.
    pub fn unsettled(&self) -> Vec<Lane> {
        let mut keys: BTreeSet<&str> = BTreeSet::new();
        let latest_first = self.unsettled.values().rev().filter(|lane| keys.insert(&lane.key));
        let mut lanes: Vec<Lane> = latest_first.cloned().collect();
        lanes.reverse();
        lanes
    }

    pub fn history(&self, key: &str) -> Option<&ItemHistory> {
        self.items.get(key)
    }

    /// Items that have been in a conflict are done again one at a time. They have likely changed the
    /// same lines, and all but one of them would be paid for and lost once more.
    pub fn may_start<'l>(&self, key: &str, mut active: impl Iterator<Item = &'l Lane>) -> bool {
        let had_conflict =
            |key: &str| self.history(key).is_some_and(|history| history.had_conflict);
        let is_in_the_way =
            |lane: &Lane| lane.key == key || (had_conflict(key) && had_conflict(&lane.key));
        !self.exhausted.contains(key) && !active.any(is_in_the_way)
    }

    /// The last lane of an item that has used up its tries, and what was wrong with it.
    pub fn take_exhausted(&mut self) -> Option<(Lane, String)> {
        let history = self.items.get(&self.exhausted.pop_first()?)?;
        let (_, evidence) = history.setbacks.last()?;
        Some((history.last_lane.clone(), evidence.clone()))
    }

    /// Takes in the run's new attempts, and returns the lanes that they have settled.
    pub fn follow(&mut self, run: &RunState) -> Result<Vec<RunId>, StoreError> {
        let mut settled: Vec<RunId> = Vec::new();
        for attempt in run.attempts().iter().skip(self.followed) {
            self.followed += 1;
            for id in settled_lanes(attempt) {
                if let Some(lane) = Lane::named(run, id)? {
                    settled.push(lane.id.clone());
                    self.settle(lane, attempt);
                }
            }
            if !attempt.judgement.rejected && !attempt.judgement.changes.is_empty() {
                self.changed_at = self.followed;
            }
        }
        Ok(settled)
    }

    fn settle(&mut self, lane: Lane, attempt: &Attempt) {
        self.unsettled.remove(&lane.number());
        self.exhausted.remove(&lane.key);
        let (judgement, earlier) = (&attempt.judgement, self.items.remove(&lane.key));
        let mut history = ItemHistory {
            last_lane: lane.clone(),
            setbacks: Vec::new(),
            had_conflict: false,
            why_blocked: None,
            failed_tries: 0,
        };
        if judgement.rejected {
            // A try that is lost only because another item was merged first is not this item's fault.
            let is_own_fault = self.changed_at <= lane.attempts_before;
            history.failed_tries =
                earlier.map_or(0, |earlier| earlier.failed_tries) + usize::from(is_own_fault);
            history.had_conflict = attempt.merge_failure.is_some();
            let failures = judgement.failures();
            history.setbacks = failures
                .map(|gate| (gate.name.clone(), text::shorten(&gate.evidence, 8 << 10)))
                .collect();
        } else if attempt.batch.is_empty()
            && judgement.plan.as_ref().is_some_and(|plan| !plan.newly_blocked.is_empty())
        {
            history.why_blocked = attempt.message.lines().next().map(str::to_owned);
        } else {
            return;
        }
        if history.failed_tries >= MOST_TRIES {
            self.exhausted.insert(lane.key.clone());
        }
        self.items.insert(lane.key, history);
    }
}
