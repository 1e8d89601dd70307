//! The run's own copy of its tasks. It follows from the journal: from what the source has listed, and from the merges.

use std::collections::HashMap;

use ralph_core::BoxError;
use ralph_core::plan::ItemStatus;
use ralph_core::run::{Attempt, RunId, RunState};
use serde::{Deserialize, Serialize};

use super::task::{Progress, Task};
use crate::lane::{Lane, settled_lanes};

/// How the source's list differed from the copy.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Update {
    /// How many attempts the run had then.
    pub after_attempts: usize,
    /// New, changed or reopened.
    pub open: Vec<Task>,
    /// The ids of those that are no longer listed.
    pub gone: Vec<String>,
}

pub(super) fn name_of_update(number: usize) -> String {
    format!("tasks:{number}")
}

/// Under this name, the journal has why the task of `lane` is about to be blocked.
pub(super) fn name_of_block(lane: &RunId) -> String {
    format!("blocked:{lane}")
}

/// The task as `lane` was given it.
pub(super) fn name_of_given(lane: &RunId) -> String {
    format!("given:{lane}")
}

/// This is set if the task of `lane` has changed since, so that its work is not merged, and the task stays open.
pub(super) fn name_of_outdated(lane: &RunId) -> String {
    format!("outdated:{lane}")
}

pub(super) struct Entry {
    pub task: Task,
    pub status: ItemStatus,
    /// Whether the source has listed it all the time since it was opened.
    pub is_listed: bool,
}

#[derive(Default)]
pub(super) struct Tasks {
    pub entries: Vec<Entry>,
    places: HashMap<String, usize>,
    pub updates: usize,
}

/// What `attempt` has done to which tasks.
pub(super) fn settled_by(
    run: &RunState,
    attempt: &Attempt,
) -> Result<Vec<(String, Progress)>, BoxError> {
    let mut settled: Vec<(String, Progress)> = Vec::new();
    for id in settled_lanes(attempt).filter(|_| !attempt.judgement.rejected) {
        let progress = match run.data(&name_of_block(id))? {
            Some(why) => Progress::Blocked(why),
            None if run.data(&name_of_outdated(id))? == Some(true) => Progress::Started,
            None => Progress::Merged,
        };
        settled.extend(Lane::named(run, id)?.map(|lane| (lane.key, progress)));
    }
    Ok(settled)
}

impl Tasks {
    /// As they are if the open attempt is kept.
    pub fn of(run: &RunState) -> Result<Self, BoxError> {
        let (mut tasks, mut attempts) =
            (Self::default(), run.attempts().iter().chain(run.current()).peekable());
        loop {
            let update: Option<Update> = run.data(&name_of_update(tasks.updates))?;
            let is_earlier = |attempt: &&Attempt| {
                update
                    .as_ref()
                    .is_none_or(|update| attempt.number as usize <= update.after_attempts)
            };
            while let Some(attempt) = attempts.next_if(is_earlier) {
                for (id, progress) in settled_by(run, attempt)? {
                    let status = match progress {
                        Progress::Merged => ItemStatus::Done,
                        Progress::Started => ItemStatus::Open,
                        Progress::Blocked(_) => ItemStatus::Blocked,
                    };
                    tasks.get_mut(&id).into_iter().for_each(|entry| entry.status = status);
                }
            }
            let Some(update) = update else { return Ok(tasks) };
            tasks.apply(&update);
        }
    }

    pub fn apply(&mut self, Update { open, gone, .. }: &Update) {
        self.updates += 1;
        for task in open {
            let place = *self.places.entry(task.id.clone()).or_insert(self.entries.len());
            let entry = Entry { task: task.clone(), status: ItemStatus::Open, is_listed: true };
            match self.entries.get_mut(place) {
                Some(old) => *old = entry,
                None => self.entries.push(entry),
            }
        }
        for id in gone {
            if let Some(entry) = self.get_mut(id) {
                entry.is_listed = false;
                if entry.status == ItemStatus::Open {
                    entry.status = ItemStatus::Skipped;
                }
            }
        }
    }

    pub fn get(&self, id: &str) -> Option<&Entry> {
        self.entries.get(*self.places.get(id)?)
    }

    fn get_mut(&mut self, id: &str) -> Option<&mut Entry> {
        self.entries.get_mut(*self.places.get(id)?)
    }

    pub fn with(&self, status: ItemStatus) -> impl Iterator<Item = &Task> {
        self.entries.iter().filter(move |entry| entry.status == status).map(|entry| &entry.task)
    }

    pub fn is_done(&self) -> bool {
        !self.entries.iter().any(|entry| entry.status.needs_work())
    }
}
