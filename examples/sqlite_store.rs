//! A `StateStore` of your own, on SQLite, which passes the conformance suite.
//!
//! `cargo run --example sqlite_store [AGENT]`

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ralph_core::prelude::*;

use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::Mutex;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS records (run TEXT, seq INT, json TEXT, UNIQUE (run, seq));
    CREATE TABLE IF NOT EXISTS messages (run TEXT, json TEXT);
    CREATE TABLE IF NOT EXISTS chunks (artifact TEXT, start INT, bytes BLOB, UNIQUE (artifact, start));";

#[derive(Clone)]
struct SqliteStore {
    dir: PathBuf,
    db: Arc<Mutex<Connection>>,
}

impl SqliteStore {
    fn connect(dir: &Path) -> Result<Self, BoxError> {
        // Transcripts are raw, so they are for their owner's eyes only.
        DirBuilder::new().mode(0o700).recursive(true).create(dir)?;
        let db = Connection::open(dir.join("runs.sqlite"))?;
        db.busy_timeout(Duration::from_secs(30))?;
        db.execute_batch(SCHEMA)?;
        Ok(Self { dir: std::path::absolute(dir)?, db: Arc::new(db.into()) })
    }

    /// SQLite blocks, so it runs off the runtime.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let db = Arc::clone(&self.db).lock_owned().await;
        let done = tokio::task::spawn_blocking(move || work(&db)).await;
        done.map_err(StoreError::backend)?.map_err(StoreError::backend)
    }

    async fn texts(&self, sql: &'static str, run: &RunId) -> Result<Vec<String>, StoreError> {
        let run = [run.to_string()];
        self.with(move |db| {
            Ok(db.prepare(sql)?.query_map(run, |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
        .await
    }
}

fn key(artifact: &Artifact) -> String {
    format!("{}/{}/{}", artifact.run(), artifact.attempt(), artifact.name())
}

#[async_trait]
impl StateStore for SqliteStore {
    async fn open(&self, run: &RunId) -> Result<Box<dyn Journal>, StoreError> {
        // A row that said "locked" would outlive a crash. A file lock ends with its process.
        let lock = tokio::fs::File::create(self.dir.join(format!("{run}.lock"))).await;
        let lock = lock.map_err(StoreError::backend)?.into_std().await;
        match lock.try_lock() {
            Ok(()) => Ok(Box::new(Writer { store: self.clone(), run: run.clone(), lock })),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(run.clone())),
            Err(error) => Err(StoreError::backend(error)),
        }
    }

    async fn load(&self, run: &RunId) -> Result<Vec<Record>, StoreError> {
        let rows = self.texts("SELECT json FROM records WHERE run = ? ORDER BY seq", run);
        let records: Result<_, _> =
            rows.await?.iter().map(|json| Record::from_json(json.as_bytes())).collect();
        records.map_err(|error| StoreError::unreadable(run, error))
    }

    async fn runs(&self) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT run, json FROM records WHERE seq = 0 ORDER BY rowid";
        self.with(move |db| {
            let mut runs: Vec<RunId> = Vec::new();
            for row in db.prepare(sql)?.query_map([], |row| row.try_into())? {
                let (run, first): (String, String) = row?;
                if !Record::from_json(first.as_bytes()).is_ok_and(|first| first.opens_lane()) {
                    runs.push(run.parse()?);
                }
            }
            Ok(runs)
        })
        .await
    }

    async fn post(&self, run: &RunId, message: &Message) -> Result<(), StoreError> {
        let sql = "INSERT INTO messages SELECT run, ?2 FROM records WHERE run = ?1 AND seq = 0";
        let row = (run.to_string(), serde_json::to_string(message).map_err(StoreError::backend)?);
        let added = self.with(move |db| Ok(db.execute(sql, row)?)).await?;
        if added == 1 { Ok(()) } else { Err(StoreError::NotFound(run.clone())) }
    }

    async fn inbox(&self, run: &RunId, skip: u64) -> Result<Vec<Message>, StoreError> {
        let rows =
            self.texts("SELECT json FROM messages WHERE run = ? ORDER BY rowid", run).await?;
        let unread = rows.iter().skip(usize::try_from(skip).unwrap_or(usize::MAX));
        unread.map(|json| serde_json::from_str(json).map_err(StoreError::backend)).collect()
    }

    async fn read(&self, artifact: &Artifact, offset: u64) -> Result<Vec<u8>, StoreError> {
        let sql = "SELECT substr(bytes, ?2 - start + 1) FROM chunks
                   WHERE artifact = ?1 AND start <= ?2 ORDER BY start DESC LIMIT 1";
        let key = key(artifact);
        self.with(move |db| {
            let rest = db.query_row(sql, (key, i64::try_from(offset)?), |row| row.get(0));
            Ok(rest.optional()?.unwrap_or_default())
        })
        .await
    }
}

struct Writer {
    store: SqliteStore,
    run: RunId,
    lock: File,
}

#[async_trait]
impl Journal for Writer {
    async fn append(&mut self, record: &Record) -> Result<(), StoreError> {
        // One statement checks and inserts, so a writer that is behind adds nothing.
        let sql = "INSERT INTO records SELECT ?1, ?2, ?3
                   WHERE ?2 = (SELECT coalesce(max(seq) + 1, 0) FROM records WHERE run = ?1)";
        let (run, record) = (self.run.to_string(), record.clone());
        let added = self.store.with(move |db| {
            Ok(db.execute(sql, params![run, i64::try_from(record.seq())?, record.to_json()?])?)
        });
        if added.await? == 1 { Ok(()) } else { Err(StoreError::Stale(self.run.clone())) }
    }

    async fn write(&mut self, artifact: &Artifact, bytes: &[u8]) -> Result<(), StoreError> {
        let sql = "INSERT INTO chunks SELECT ?1, coalesce((SELECT start + length(bytes) FROM chunks
                   WHERE artifact = ?1 ORDER BY start DESC LIMIT 1), 0), ?2 WHERE length(?2) > 0";
        let chunk = (key(artifact), bytes.to_vec());
        self.store.with(move |db| Ok(db.execute(sql, chunk).map(drop)?)).await
    }

    async fn discard(&mut self) -> Result<(), StoreError> {
        let run = self.run.to_string();
        let delete = move |db: &Connection| {
            db.execute("DELETE FROM chunks WHERE artifact GLOB ? || '/*'", [&run])?;
            db.execute("DELETE FROM messages WHERE run = ?", [&run])?;
            db.execute("DELETE FROM records WHERE run = ?", [&run])?;
            Ok(())
        };
        self.store.with(delete).await
    }

    fn scratch(&self) -> Option<PathBuf> {
        Some(self.store.dir.join(self.run.as_str()))
    }
}

impl Drop for Writer {
    /// Closing is not enough: a child that another thread is just spawning shares the open file.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[])?;
    let agent = agent(ScriptedAgent::new([Turn::new().edit("hello.txt", "hello").say("Done.")]))?;

    let ralph =
        Loop::builder(agent, Prompt::text("Write hello into hello.txt."), scratch.project())
            .gate(CommandGate::shell("grep hello hello.txt"))
            .store(SqliteStore::connect(&scratch.state())?)
            .observe(print);
    let outcome = ralph.start().await?.run().await?;

    let store = SqliteStore::connect(&scratch.state())?;
    let run = store.runs().await?.pop().ok_or("the run was not stored")?;
    assert!(outcome.verified, "{outcome}");
    assert_eq!(store.state(&run).await?.outcome(), Some(&outcome));
    Ok(())
}

#[tokio::test]
async fn it_keeps_the_contract_of_a_store() {
    let dir = tempfile::tempdir().unwrap();
    let skipped =
        ralph_core::testing::conformance::store(|| SqliteStore::connect(dir.path()).unwrap()).await;
    assert_eq!(skipped, ["liveness"]);
}
