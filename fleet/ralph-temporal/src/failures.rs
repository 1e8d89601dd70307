//! Counts the turns of a run that have failed since it last made progress.
//!
//! A worker that dies can write nothing. So each turn is listed as failed before it begins, and takes
//! itself off the list if it ends well or through no fault of the job.

use std::time::{Duration, SystemTime};

use ralph_core::Error;
use ralph_core::run::RunId;
use ralph_core::store::StoreError;
use ralph_store_postgres::PostgresStore;
use serde::{Deserialize, Serialize};

/// The label that holds the list of [`FailedTurn`].
pub(crate) const FAILED_TURNS: &str = "failed turns";

const MOST_FAILED_TURNS: u32 = 5;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct FailedTurn {
    id: u64,
    /// `None` if the turn has not ended, or its worker has died.
    cause: Option<String>,
    /// Set if the remote could not be reached: when, by Temporal's clock.
    unreachable_at: Option<SystemTime>,
}

/// Why `run` gets no more turns, if it has had too many that failed.
pub(crate) async fn reason_to_give_up(
    store: &PostgresStore,
    run: &RunId,
) -> Result<Option<String>, StoreError> {
    let turns: Vec<FailedTurn> = store.label(run, FAILED_TURNS).await?.unwrap_or_default();
    let last = turns.last().filter(|_| turns.len() >= MOST_FAILED_TURNS as usize);
    Ok(last.map(|last| {
        let died = "its worker died during the turn, perhaps for lack of memory";
        let cause = last.cause.as_deref().unwrap_or(died);
        format!("gave up after {} turns with no progress: {cause}", turns.len())
    }))
}

/// One turn's entry in the list.
#[derive(Clone)]
pub(crate) struct TurnEntry {
    store: PostgresStore,
    run: RunId,
    id: u64,
}

impl TurnEntry {
    pub fn new(store: &PostgresStore, run: &RunId) -> Self {
        Self { store: store.clone(), run: run.clone(), id: ralph_support::unguessable() }
    }

    pub async fn add(&self) -> Result<(), StoreError> {
        let turn = FailedTurn { id: self.id, cause: None, unreachable_at: None };
        self.change(|turns| turns.push(turn.clone())).await
    }

    /// The run has made progress, so earlier failures no longer count.
    pub async fn remove_others(&self) -> Result<(), StoreError> {
        self.change(|turns| turns.retain(|turn| turn.id == self.id)).await
    }

    /// If the database is down, this is done in the background once it is back.
    pub async fn remove(&self) {
        if self.try_to_remove().await.is_ok() {
            return;
        }
        let entry = self.clone();
        tokio::spawn(async move {
            while let Err(StoreError::Backend(_)) = entry.try_to_remove().await {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        });
    }

    async fn try_to_remove(&self) -> Result<(), StoreError> {
        self.change(|turns| turns.retain(|turn| turn.id != self.id)).await
    }

    /// A remote that cannot be reached may be down or mistyped. So such turns count only as often as it
    /// takes to give up after `patience`.
    pub async fn fail(
        &self,
        error: &Error,
        now: SystemTime,
        patience: Duration,
    ) -> Result<(), StoreError> {
        let unreachable_at = matches!(error, Error::Unavailable(_)).then_some(now);
        let failed = FailedTurn { id: self.id, cause: Some(error.to_string()), unreachable_at };
        let spacing = patience / (MOST_FAILED_TURNS - 1);
        let is_recent = |at: SystemTime| now.duration_since(at).unwrap_or_default() < spacing;
        self.change(|turns| {
            let Some(index) = turns.iter().position(|turn| turn.id == self.id) else { return };
            turns.remove(index);
            let mut earlier = turns.iter().filter_map(|turn| turn.unreachable_at);
            if unreachable_at.is_none() || !earlier.any(is_recent) {
                turns.push(failed.clone());
            }
        })
        .await
    }

    async fn change(&self, change: impl Fn(&mut Vec<FailedTurn>)) -> Result<(), StoreError> {
        loop {
            let label =
                self.store.label_to_change::<Vec<FailedTurn>>(&self.run, FAILED_TURNS).await?;
            let old = label.value.clone().unwrap_or_default();
            let mut new = old.clone();
            change(&mut new);
            if new == old || label.compare_and_swap(&new).await? {
                return Ok(());
            }
        }
    }
}
