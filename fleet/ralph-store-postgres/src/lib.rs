//! A [`StateStore`] in PostgreSQL 14 or later, for runs that move between machines.
//!
//! ```no_run
//! # async fn example(builder: ralph_core::LoopBuilder) -> Result<(), ralph_core::BoxError> {
//! use ralph_store_postgres::PostgresStore;
//!
//! let store = PostgresStore::connect("postgres://ralph@db.example.com/ralph").await?;
//! let outcome = builder.store(store).start().await?.run().await?;
//! # Ok(()) }
//! ```
//!
//! A run's writer holds an advisory lock on a connection of its own, so a pooler in front of the server
//! must keep sessions. The server ends that connection when the writer has been silent for the
//! [lease](PostgresStore::lease), and another can then open the run. Each writer has a number that
//! every write checks, so one that wakes up later writes nothing.

mod address;
mod journal;
mod labels;
mod schema;
mod session;
mod tls;
mod url;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, ManagerConfig, Object, Pool, RecyclingMethod, Runtime};
use ralph_core::async_trait;
use ralph_core::run::{FormatError, Message, Record, RunId};
use ralph_core::store::{Artifact, Journal, StateStore, StoreError};
use tokio::sync::broadcast;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use self::address::Address;
use self::journal::PostgresJournal;
pub use self::labels::Label;

/// The most bytes of an artifact in one row, and about the most in one read.
const CHUNK: usize = 1 << 20;

/// How long one statement, or one attempt to connect, may take.
const TIMEOUT: Duration = Duration::from_mins(1);

/// An idle connection that does not answer within this time is replaced.
const RECYCLE_TIMEOUT: Duration = Duration::from_secs(2);

/// The connections that readers share.
const POOL_SIZE: usize = 4;

/// Journals, artifacts and inboxes in tables whose names start with `ralph_`. Clones share connections.
#[derive(Clone)]
pub struct PostgresStore {
    address: Arc<Address>,
    pool: Pool,
    lease: Duration,
    patience: Duration,
    scratch: Option<PathBuf>,
    /// Tells of each run that a writer of this store has lost.
    losses: broadcast::Sender<RunId>,
}

impl PostgresStore {
    /// Connects to a `postgres://` URL, and creates or upgrades the tables.
    ///
    /// The URL means what it does for `psql`, but no `PG*` variable or file in the home is read. Without
    /// `sslrootcert`, `verify-ca` and `verify-full` trust the system's certificates and check the name.
    ///
    /// # Errors
    ///
    /// If the server cannot be reached or refuses the login, or a later release has changed the tables.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        let address = Address::parse(url).map_err(StoreError::Backend)?;
        schema::prepare(&address).await?;
        let recycling = ManagerConfig { recycling_method: RecyclingMethod::Verified };
        let manager = Manager::from_config(address.config.clone(), address.tls.clone(), recycling);
        let pool = Pool::builder(manager).max_size(POOL_SIZE).runtime(Runtime::Tokio1);
        let pool = pool.recycle_timeout(Some(RECYCLE_TIMEOUT)).build();
        Ok(Self {
            address: Arc::new(address),
            pool: pool.map_err(StoreError::backend)?,
            lease: Duration::from_secs(20),
            patience: Duration::from_mins(2),
            scratch: None,
            losses: broadcast::Sender::new(1024),
        })
    }

    /// How long a writer may be silent, as when its machine is frozen or gone, before another can open
    /// its run. The default is 20 seconds, and the least is one.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.clamp(Duration::from_secs(1), Duration::from_hours(24)), ..self }
    }

    /// For how long a writer tries to connect again before it gives its run up. Until then its agent goes
    /// on, so a restart of the server costs nothing. The default is two minutes.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Keeps each run's working files in `dir/RUN/scratch`, and not in a temporary directory.
    #[must_use]
    pub fn scratch_under(self, dir: impl Into<PathBuf>) -> Self {
        Self { scratch: Some(dir.into()), ..self }
    }

    /// Resolves when a journal that this store or a clone has opened for `run` can write no more, because
    /// it was replaced or has run out of [patience](Self::patience). Drop the loop then: it would itself
    /// notice only at its next write, and its agent would go on until that.
    pub fn lost(&self, run: &RunId) -> impl Future<Output = ()> + use<> {
        let (mut losses, run) = (self.losses.subscribe(), run.clone());
        async move {
            loop {
                match losses.recv().await {
                    Ok(lost) if lost == run => return,
                    Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
                    _ => {}
                }
            }
        }
    }

    async fn query(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, StoreError> {
        let query = async {
            let client: Object = self.pool.get().await.map_err(|error| match error {
                deadpool_postgres::PoolError::Backend(error) => self.address.explain(&error),
                other => StoreError::backend(other),
            })?;
            let rows = async { client.query(&client.prepare_cached(sql).await?, values).await };
            rows.await.map_err(|error| self.address.explain(&error))
        };
        self.address.within(TIMEOUT, query).await?
    }
}

/// Shows no password.
impl std::fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PostgresStore").field(&self.address.name).finish()
    }
}

#[async_trait]
impl StateStore for PostgresStore {
    async fn open(&self, run: &RunId) -> Result<Box<dyn Journal>, StoreError> {
        Ok(Box::new(PostgresJournal::open(self, run).await?))
    }

    async fn load(&self, run: &RunId) -> Result<Vec<Record>, StoreError> {
        let sql = "SELECT json FROM ralph_records WHERE run = $1 ORDER BY seq";
        let mut records: Vec<Record> = Vec::new();
        for row in self.query(sql, &[&run.as_str()]).await? {
            let record = Record::from_json(column::<&str>(&row, 0)?.as_bytes());
            let place = || format!("record {} of run {run}", records.len());
            records.push(record.map_err(|error| StoreError::unreadable(place(), error))?);
        }
        Ok(records)
    }

    async fn runs(&self) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT id, json FROM ralph_runs JOIN ralph_records ON run = id AND seq = 0 ORDER BY position";
        let mut rows = self.query(sql, &[]).await?;
        // A run whose first record cannot be read is listed, so that its owner sees it.
        let opens_lane =
            |json: &str| Record::from_json(json.as_bytes()).is_ok_and(|first| first.opens_lane());
        rows.retain(|row| !column(row, 1).is_ok_and(opens_lane));
        run_ids(&rows)
    }

    fn local_dir(&self) -> Option<PathBuf> {
        self.scratch.clone()
    }

    async fn is_live(&self, run: &RunId) -> Result<bool, StoreError> {
        let sql = format!("SELECT 1 WHERE NOT pg_try_advisory_xact_lock_shared({})", session::LOCK);
        Ok(!self.query(&sql, &[&run.as_str()]).await?.is_empty())
    }

    async fn read(&self, artifact: &Artifact, offset: u64) -> Result<Vec<u8>, StoreError> {
        const SQL: &str = "
            SELECT start, bytes FROM ralph_artifacts
            WHERE (run, attempt, name) = ($1, $2, $3) AND start < $5 AND start >= (
                SELECT max(start) FROM ralph_artifacts
                WHERE (run, attempt, name) = ($1, $2, $3) AND start <= $4)
            ORDER BY start";
        let (run, attempt) = (artifact.run().as_str(), i64::from(artifact.attempt()));
        let (from, to) = (bigint(offset), bigint(offset.saturating_add(CHUNK as u64)));
        let mut bytes: Vec<u8> = Vec::new();
        for row in self.query(SQL, &[&run, &attempt, &artifact.name(), &from, &to]).await? {
            let before = usize::try_from(from - column::<i64>(&row, 0)?).unwrap_or(0);
            bytes.extend(column::<&[u8]>(&row, 1)?.get(before..).unwrap_or_default());
        }
        Ok(bytes)
    }

    async fn post(&self, run: &RunId, message: &Message) -> Result<(), StoreError> {
        // The lock on the run's row makes messages appear in the order of their numbers, with no gap.
        const SQL: &str = "
            WITH run AS (
                UPDATE ralph_runs SET messages = messages + 1 WHERE id = $1 AND records > 0
                RETURNING id, messages)
            INSERT INTO ralph_messages SELECT id, messages - 1, $2 FROM run RETURNING seq";
        let json = serde_json::to_string(message).map_err(StoreError::backend)?;
        if self.query(SQL, &[&run.as_str(), &json]).await?.is_empty() {
            return Err(StoreError::NotFound(run.clone()));
        }
        Ok(())
    }

    async fn inbox(&self, run: &RunId, skip: u64) -> Result<Vec<Message>, StoreError> {
        let sql = "SELECT json FROM ralph_messages WHERE run = $1 AND seq >= $2 ORDER BY seq";
        let rows = self.query(sql, &[&run.as_str(), &bigint(skip)]).await?;
        rows.iter().map(|row| json_column(row, format_args!("the inbox of run {run}"))).collect()
    }
}

fn bigint(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
    row: &'a Row,
    index: usize,
) -> Result<T, StoreError> {
    row.try_get(index).map_err(StoreError::backend)
}

fn json_column<T: serde::de::DeserializeOwned>(
    row: &Row,
    place: impl ToString,
) -> Result<T, StoreError> {
    serde_json::from_str(column(row, 0)?)
        .map_err(|error| StoreError::unreadable(place, FormatError::Damaged(error.to_string())))
}

fn run_ids(rows: &[Row]) -> Result<Vec<RunId>, StoreError> {
    rows.iter().map(|row| column::<&str>(row, 0)?.parse().map_err(StoreError::backend)).collect()
}
