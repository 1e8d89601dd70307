//! The time between turns. Workers' clocks may differ or be corrected, so Temporal's is used for it.

use std::time::{Duration, SystemTime};

use ralph_core::run::{RunId, RunState};
use ralph_core::store::StoreError;
use ralph_store_postgres::PostgresStore;
use serde::{Deserialize, Serialize};
use temporalio_sdk::activities::ActivityContext;
use tokio::time::Instant;

/// The label that holds a [`LastRecord`].
const LAST_RECORD: &str = "last record";

#[derive(Serialize, Deserialize)]
struct LastRecord {
    /// The time in the journal's last record.
    stamped: SystemTime,
    /// When a worker first saw that record, by Temporal's clock.
    seen: SystemTime,
}

/// Temporal's time, counted on from the start of a turn.
pub(crate) struct TemporalClock {
    at_start: SystemTime,
    started: Instant,
}

impl TemporalClock {
    pub fn of(turn: &ActivityContext) -> Self {
        let at_start = turn.info().started_time.unwrap_or_else(SystemTime::now);
        Self { at_start, started: Instant::now() }
    }

    pub fn now(&self) -> SystemTime {
        self.at_start + self.started.elapsed()
    }

    /// Notes that the last record of `state` has been written by now, and returns how long that has been
    /// known. After a crash this is too little, so a wait may get longer, and never shorter.
    pub async fn since_last_record(
        &self,
        store: &PostgresStore,
        run: &RunId,
        state: Option<&RunState>,
    ) -> Result<Duration, StoreError> {
        let stamped = state.map_or(SystemTime::UNIX_EPOCH, RunState::now);
        let seen = match store.label::<LastRecord>(run, LAST_RECORD).await? {
            Some(last) if last.stamped == stamped => last.seen,
            last => {
                // An earlier release kept no label, so the clock of its worker has to be believed.
                let seen = if last.is_some() { self.now() } else { stamped };
                store.set_label(run, LAST_RECORD, &LastRecord { stamped, seen }).await?;
                seen
            }
        };
        Ok(self.now().duration_since(seen).unwrap_or_default())
    }
}
