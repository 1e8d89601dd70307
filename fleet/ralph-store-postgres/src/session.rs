//! The connection through which one writer holds a run, and which is made again when it breaks.

use std::time::Duration;

use ralph_core::run::RunId;
use ralph_core::store::StoreError;
use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use crate::{PostgresStore, TIMEOUT, column};

/// The key of the advisory lock of the run `$1`. Such locks are shared by all schemas of a database.
pub(crate) const LOCK: &str =
    "hashtextextended('ralph ' || current_schema() || ' ' || $1::text, 0)";

const STILL_OURS: &str = "SELECT 1 FROM ralph_runs WHERE id = $1 AND writer = $2";

pub(crate) struct Session {
    store: PostgresStore,
    run: RunId,
    /// The run's row has this number for as long as no other writer has opened it.
    writer: i64,
    client: Option<Client>,
    is_lost: bool,
}

impl Session {
    pub async fn open(store: &PostgresStore, run: &RunId) -> Result<Self, StoreError> {
        const SQL: &str = "
            INSERT INTO ralph_runs (id, writer) VALUES ($1, nextval('ralph_writers'))
            ON CONFLICT (id) DO UPDATE SET writer = excluded.writer RETURNING writer";
        let (address, client) = (&store.address, store.address.connect().await?);
        lock(store, &client, run).await?;
        let row = address.within(TIMEOUT, client.query_one(SQL, &[&run.as_str()])).await?;
        let writer: i64 = column(&row.map_err(|error| address.explain(&error))?, 0)?;
        let (store, run) = (store.clone(), run.clone());
        Ok(Self { store, run, writer, client: Some(client), is_lost: false })
    }

    /// Runs `sql` with the run as `$1`, the writer's number as `$2`, and then `values`. If the connection
    /// breaks it is run again, so it must be safe to repeat.
    pub async fn query(
        &mut self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, StoreError> {
        if self.is_lost {
            return Err(self.stale());
        }
        let mut first_failure: Option<Instant> = None;
        loop {
            let error = match self.query_once(sql, values).await {
                Ok(rows) => return Ok(rows),
                Err(error) => error,
            };
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            if matches!(error, StoreError::Stale(_)) || failing_for >= self.store.patience {
                self.give_up();
                return Err(error);
            }
            sleep((failing_for / 4).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        }
    }

    /// Fails if another writer has opened the run. This also tells the server that this one is alive.
    pub async fn check(&mut self) -> Result<(), StoreError> {
        if self.query(STILL_OURS, &[]).await?.is_empty() {
            self.give_up();
            return Err(self.stale());
        }
        Ok(())
    }

    pub fn stale(&self) -> StoreError {
        StoreError::Stale(self.run.clone())
    }

    fn give_up(&mut self) {
        (self.client, self.is_lost) = (None, true);
        // It is no fault if nobody listens.
        let _ = self.store.losses.send(self.run.clone());
    }

    async fn query_once(
        &mut self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, StoreError> {
        // The client is put back only after it has worked.
        let client = match self.client.take() {
            Some(client) => client,
            None => self.connect_again().await?,
        };
        let rows = self.query_with(&client, sql, values).await?;
        self.client = Some(client);
        Ok(rows)
    }

    async fn query_with(
        &self,
        client: &Client,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, StoreError> {
        let (address, run) = (&self.store.address, self.run.as_str());
        let mut all: Vec<&(dyn ToSql + Sync)> = vec![&run, &self.writer];
        all.extend(values);
        // If the connection has been dropped on the way, the server gives the run up after the lease.
        let time = self.store.lease.clamp(Duration::from_secs(5), TIMEOUT);
        let rows = address.within(time, client.query(sql, &all)).await?;
        rows.map_err(|error| address.explain(&error))
    }

    async fn connect_again(&self) -> Result<Client, StoreError> {
        let client = self.store.address.connect().await?;
        if self.query_with(&client, STILL_OURS, &[]).await?.is_empty() {
            return Err(self.stale());
        }
        // Our own broken connection may hold the lock until its lease is over.
        lock(&self.store, &client, &self.run).await?;
        Ok(client)
    }
}

/// Waits a moment for the lock, since the server needs one to notice that a writer has been dropped.
async fn lock(store: &PostgresStore, client: &Client, run: &RunId) -> Result<(), StoreError> {
    let lock = async {
        let lease = store.lease.as_millis();
        let settings = format!("SET idle_session_timeout = {lease}; SET lock_timeout = '1s'");
        client.batch_execute(&settings).await?;
        client.execute(&format!("SELECT pg_advisory_lock({LOCK})"), &[&run.as_str()]).await?;
        client.batch_execute("RESET lock_timeout").await
    };
    store.address.within(TIMEOUT, lock).await?.map_err(|error| match error.code() {
        Some(&SqlState::LOCK_NOT_AVAILABLE) => StoreError::Locked(run.clone()),
        _ => store.address.explain(&error),
    })
}
