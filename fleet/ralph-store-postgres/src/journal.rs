//! Writing one run. Every statement names the writer's number, which fences one that was replaced.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ralph_core::async_trait;
use ralph_core::run::{Record, RunId};
use ralph_core::store::{Artifact, Journal, StoreError};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::session::Session;
use crate::{CHUNK, PostgresStore, bigint, column};

pub(crate) struct PostgresJournal {
    session: Arc<Mutex<Session>>,
    renewing: JoinHandle<()>,
    /// How many records the run has.
    records: i64,
    /// The lengths of the artifacts that the latest attempt has written.
    lengths: HashMap<Artifact, i64>,
    scratch: Option<PathBuf>,
}

impl PostgresJournal {
    pub async fn open(store: &PostgresStore, run: &RunId) -> Result<Self, StoreError> {
        let mut session = Session::open(store, run).await?;
        let sql = "SELECT records FROM ralph_runs WHERE id = $1 AND writer = $2";
        let rows = session.query(sql, &[]).await?;
        let records: i64 = column(rows.first().ok_or_else(|| session.stale())?, 0)?;
        let session = Arc::new(Mutex::new(session));
        Ok(Self {
            renewing: tokio::spawn(renew_lease(Arc::clone(&session), store.lease / 4)),
            session,
            records,
            lengths: HashMap::new(),
            scratch: store.scratch.as_ref().map(|dir| dir.join(run.as_str()).join("scratch")),
        })
    }

    async fn length_of(&mut self, artifact: &Artifact) -> Result<i64, StoreError> {
        const SQL: &str = "
            SELECT start + length(bytes) FROM ralph_artifacts JOIN ralph_runs ON id = run
            WHERE (run, writer, attempt, name) = ($1, $2, $3, $4) ORDER BY start DESC LIMIT 1";
        if let Some(length) = self.lengths.get(artifact) {
            return Ok(*length);
        }
        self.lengths.retain(|known, _| known.attempt() == artifact.attempt());
        let attempt = i64::from(artifact.attempt());
        let rows = self.session.lock().await.query(SQL, &[&attempt, &artifact.name()]).await?;
        rows.first().map_or(Ok(0), |row| column(row, 0))
    }
}

/// An agent or a gate may be quiet for much longer than the lease.
async fn renew_lease(session: Arc<Mutex<Session>>, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        if session.lock().await.check().await.is_err() {
            return;
        }
    }
}

impl Drop for PostgresJournal {
    fn drop(&mut self) {
        self.renewing.abort();
    }
}

#[async_trait]
impl Journal for PostgresJournal {
    async fn append(&mut self, record: &Record) -> Result<(), StoreError> {
        // The record is there already if the connection broke after the server had committed it.
        const SQL: &str = "
            WITH run AS (
                UPDATE ralph_runs SET records = $3::bigint + 1
                WHERE id = $1 AND writer = $2 AND records - $3::bigint IN (0, 1) RETURNING id)
            INSERT INTO ralph_records SELECT id, $3, $4 FROM run
            ON CONFLICT (run, seq) DO UPDATE SET json = excluded.json
                WHERE ralph_records.json = excluded.json
            RETURNING seq";
        let (seq, json) = (bigint(record.seq()), record.to_json().map_err(StoreError::backend)?);
        let mut session = self.session.lock().await;
        if seq != self.records || session.query(SQL, &[&seq, &json]).await?.is_empty() {
            return Err(session.stale());
        }
        self.records += 1;
        Ok(())
    }

    async fn write(&mut self, artifact: &Artifact, bytes: &[u8]) -> Result<(), StoreError> {
        const SQL: &str = "
            INSERT INTO ralph_artifacts
            SELECT id, $3, $4, $5, $6 FROM ralph_runs WHERE id = $1 AND writer = $2 FOR SHARE
            ON CONFLICT (run, attempt, name, start) DO UPDATE SET bytes = excluded.bytes
            RETURNING start";
        let (attempt, name) = (i64::from(artifact.attempt()), artifact.name());
        for chunk in bytes.chunks(CHUNK) {
            let start = self.length_of(artifact).await?;
            let mut session = self.session.lock().await;
            if session.query(SQL, &[&attempt, &name, &start, &chunk]).await?.is_empty() {
                return Err(session.stale());
            }
            self.lengths.insert(artifact.clone(), start + bigint(chunk.len() as u64));
        }
        Ok(())
    }

    async fn discard(&mut self) -> Result<(), StoreError> {
        let mut session = self.session.lock().await;
        session.check().await?;
        self.renewing.abort();
        session.query("DELETE FROM ralph_runs WHERE id = $1 AND writer = $2", &[]).await.map(drop)
    }

    fn scratch(&self) -> Option<PathBuf> {
        self.scratch.clone()
    }
}
