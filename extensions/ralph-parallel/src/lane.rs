//! What a run's journal knows of each lane.

use ralph_core::run::{Attempt, MergeFailure, RunId, RunState};
use ralph_core::store::{StateStore, StoreError};
use serde::{Deserialize, Serialize};

/// One run beside the merge queue, on one plan item or on the whole task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lane {
    /// The name of its own journal, in the run's store.
    pub id: RunId,
    /// Its `RALPH_LANE`: from 1, and distinct among the lanes that are at work.
    pub slot: u32,
    /// The title of its plan item, which is its `RALPH_ITEM`.
    pub item: Option<String>,
    /// The key of that item.
    pub(crate) key: String,
    /// How many attempts the run had when the lane started, which tells what was merged since.
    pub(crate) attempts_before: usize,
}

impl Lane {
    /// Every lane that `run` has started, oldest first.
    pub fn all(run: &RunState) -> Result<Vec<Self>, StoreError> {
        run.lanes().iter().filter_map(|id| Self::named(run, id).transpose()).collect()
    }

    /// The lane of `run` with this name.
    pub fn named(run: &RunState, id: &RunId) -> Result<Option<Self>, StoreError> {
        run.lane_data(id)
            .map_err(|error| StoreError::unreadable(format!("run {}", run.id()), error))
    }

    /// Counts the run's lanes, from 1.
    pub fn number(&self) -> u32 {
        self.id.lane_number().unwrap_or(0)
    }
    /// The attempt of `run` that settled this lane: by merging it, by rejecting it, or by blocking its item.
    pub fn settled_by<'a>(&self, run: &'a RunState) -> Option<&'a Attempt> {
        let mut later = run.attempts().iter().skip(self.attempts_before);
        later.find(|attempt| settled_lanes(attempt).any(|lane| *lane == self.id))
    }

    /// The ref that has this lane's work, for as long as the branch of its `run` has not.
    pub fn kept_as(&self, run: &RunId) -> String {
        format!("refs/ralph/{run}/lane-{}/work", self.number())
    }
}

/// A merge that a crash or a cancel cut off settles nothing, and is made again. Nor does a batch that was rejected, since
/// most of its lanes are not to blame.
pub(crate) fn settled_lanes(attempt: &Attempt) -> impl Iterator<Item = &RunId> {
    let is_failed_batch = attempt.judgement.rejected && !attempt.batch.is_empty();
    let settles = attempt.merge_failure != Some(MergeFailure::Interrupted) && !is_failed_batch;
    attempt.lanes().filter(move |_| settles)
}

/// `None` for a lane that was journalled, and did not get as far as a journal of its own.
pub(crate) async fn state_of(
    store: &dyn StateStore,
    lane: &Lane,
) -> Result<Option<RunState>, StoreError> {
    match store.state(&lane.id).await {
        Err(StoreError::NotFound(_)) => Ok(None),
        state => state.map(Some),
    }
}

/// Adds to `run` what its unsettled lanes have used since its own journal last heard of them, and
/// returns it with those lanes. A reader of a live or a crashed run needs this for true totals.
pub async fn count_lanes(
    store: &dyn StateStore,
    mut run: RunState,
) -> Result<(RunState, Vec<(Lane, RunState)>), StoreError> {
    let mut unsettled: Vec<(Lane, RunState)> = Vec::new();
    for lane in Lane::all(&run)? {
        if lane.settled_by(&run).is_none()
            && let Some(state) = state_of(store, &lane).await?
        {
            run = run.with_lane(&state);
            unsettled.push((lane, state));
        }
    }
    Ok((run, unsettled))
}
