//! Which of the finished lanes are merged together, and when.

use std::time::Duration;

use ralph_core::run::{Attempt, Outcome, Role, RunId, RunState};
use tokio::time::Instant;

use crate::lane::Lane;

pub(super) struct MergeQueue {
    /// The lanes that are over and not settled, in the order in which they are to be merged.
    lanes: Vec<(Lane, RunState)>,
    largest_batch: usize,
    /// How many of the first lanes are known to fail together.
    suspects: usize,
    /// Until when the first lane waits for others to join it.
    gathers_until: Option<Instant>,
}

/// How long the checks of a merge take.
fn time_of_merge(run: &RunState) -> Duration {
    let reports = run.gates().iter().filter_map(|gate| run.last_kept_report(gate));
    reports.filter(|report| report.role == Role::Check).map(|report| report.took).sum()
}

/// Whether it is worth not waiting for the merge of `lane`. The next item then starts without that work, so it is more
/// likely to conflict with it.
pub(super) fn is_slow_to_merge(run: &RunState, lane: &RunState) -> bool {
    let worked = lane.now().duration_since(lane.started()).unwrap_or_default();
    time_of_merge(run) >= (worked / 10).max(Duration::from_secs(1))
}

impl MergeQueue {
    pub fn new(lanes: u32) -> Self {
        Self { lanes: Vec::new(), largest_batch: lanes as usize, suspects: 0, gathers_until: None }
    }

    /// With `gathers`, a lane waits for others for as long as a merge takes.
    pub fn push(&mut self, run: &RunState, lane: Lane, state: RunState, gathers: bool) {
        if self.lanes.is_empty() {
            self.gathers_until = gathers.then(|| Instant::now() + time_of_merge(run));
        }
        self.lanes.push((lane, state));
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().map(|(lane, _)| lane)
    }

    /// Whether lanes are so far ahead of the merges that more would only start from older code.
    pub fn is_full(&self) -> bool {
        self.lanes.len() >= 2 * self.largest_batch
    }

    pub fn retain(&mut self, keep: impl Fn(&Lane) -> bool) {
        self.suspects =
            self.lanes.iter().take(self.suspects).filter(|(lane, _)| keep(lane)).count();
        self.lanes.retain(|(lane, _)| keep(lane));
    }

    pub fn remove(&mut self, lane: &RunId) {
        self.retain(|other| other.id != *lane);
    }

    /// How long the next batch may still gather. `None` if no lane waits.
    pub fn time_left(&self) -> Option<Duration> {
        let until = self.gathers_until.filter(|_| self.lanes.len() < self.largest_batch);
        self.lanes.first().map(|_| {
            until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
        })
    }

    /// Lanes that have completed, or else one that has given up.
    pub fn next_batch(&self) -> &[(Lane, RunState)] {
        let most = if self.suspects > 0 { (self.suspects / 2).max(1) } else { self.largest_batch };
        let completed = self
            .lanes
            .iter()
            .take(most)
            .take_while(|(_, state)| state.outcome().is_some_and(Outcome::is_completed));
        &self.lanes[..completed.count().max(1).min(self.lanes.len())]
    }

    /// Takes in how the last batch has fared. If it has failed, the next is its first half. If that passes, the fault is
    /// in the rest.
    pub fn follow(&mut self, merge: &Attempt) {
        self.gathers_until = None;
        if merge.judgement.rejected {
            self.suspects = merge.batch.len();
        }
    }
}
