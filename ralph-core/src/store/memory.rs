use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ralph_support::fs::LazyDir;
use ralph_support::{blocking, lock};
use tempfile::SpooledTempFile;

use super::{Artifact, CHUNK, Journal, StateStore, StoreError};
use crate::run::{Message, Record, RunId};

const ATTEMPTS_KEPT: u32 = 8;
const LARGEST_IN_MEMORY: usize = 256 << 10;

/// Keeps journals in memory. This is the default. Clones share their runs.
///
/// It keeps the artifacts of a run's last eight attempts. One over 256 KiB moves to an unnamed
/// temporary file.
#[derive(Debug, Clone, Default)]
pub struct MemoryStore {
    runs: Arc<Mutex<HashMap<RunId, Arc<Mutex<StoredRun>>>>>,
}

#[derive(Debug, Default)]
struct StoredRun {
    order: usize,
    held: bool,
    scratch: LazyDir,
    records: Vec<Record>,
    inbox: Vec<Message>,
    artifacts: VecDeque<(Artifact, Content)>,
}

#[derive(Debug)]
struct Content {
    length: usize,
    file: SpooledTempFile,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn run(&self, run: &RunId) -> Option<Arc<Mutex<StoredRun>>> {
        lock(&self.runs).get(run).cloned()
    }
}

#[async_trait]
impl StateStore for MemoryStore {
    async fn open(&self, id: &RunId) -> Result<Box<dyn Journal>, StoreError> {
        let mut runs = lock(&self.runs);
        let order = runs.len();
        let run = runs
            .entry(id.clone())
            .or_insert_with(|| Mutex::new(StoredRun { order, ..StoredRun::default() }).into());
        if std::mem::replace(&mut lock(run).held, true) {
            return Err(StoreError::Locked(id.clone()));
        }
        Ok(Box::new(MemoryJournal { id: id.clone(), run: Arc::clone(run) }))
    }

    async fn post(&self, id: &RunId, message: &Message) -> Result<(), StoreError> {
        let run = self.run(id).filter(|run| !lock(run).records.is_empty());
        let run = run.ok_or_else(|| StoreError::NotFound(id.clone()))?;
        lock(&run).inbox.push(message.clone());
        Ok(())
    }

    async fn inbox(&self, run: &RunId, skip: u64) -> Result<Vec<Message>, StoreError> {
        let Some(run) = self.run(run) else { return Ok(Vec::new()) };
        Ok(lock(&run).inbox.iter().skip(skip.try_into().unwrap_or(usize::MAX)).cloned().collect())
    }

    async fn is_live(&self, run: &RunId) -> Result<bool, StoreError> {
        Ok(self.run(run).is_some_and(|run| lock(&run).held))
    }

    async fn load(&self, run: &RunId) -> Result<Vec<Record>, StoreError> {
        Ok(self.run(run).map(|run| lock(&run).records.clone()).unwrap_or_default())
    }

    async fn runs(&self) -> Result<Vec<RunId>, StoreError> {
        let runs = lock(&self.runs);
        let mut begun: Vec<_> = runs
            .iter()
            .filter(|(_, run)| lock(run).records.first().is_some_and(|first| !first.opens_lane()))
            .collect();
        begun.sort_by_cached_key(|(_, run)| lock(run).order);
        Ok(begun.into_iter().map(|(id, _)| id.clone()).collect())
    }

    async fn read(&self, artifact: &Artifact, offset: u64) -> Result<Vec<u8>, StoreError> {
        let Some(run) = self.run(artifact.run()) else { return Ok(Vec::new()) };
        let large = lock(&run).find(artifact).is_some_and(|content| content.file.is_rolled());
        let artifact = artifact.clone();
        let read = move || lock(&run).read(&artifact, offset);
        if large { blocking(read).await.flatten() } else { read() }.map_err(StoreError::backend)
    }
}

impl StoredRun {
    fn find(&mut self, artifact: &Artifact) -> Option<&mut Content> {
        let kept = self.artifacts.iter_mut().rev();
        kept.filter(|(name, _)| name.attempt() == artifact.attempt())
            .find_map(|(name, content)| (name.name() == artifact.name()).then_some(content))
    }

    fn read(&mut self, artifact: &Artifact, offset: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some(Content { file, .. }) = self.find(artifact) {
            file.seek(SeekFrom::Start(offset))?;
            file.take(CHUNK).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    fn write(&mut self, artifact: &Artifact, bytes: &[u8]) -> io::Result<()> {
        if let Some(content) = self.find(artifact) {
            content.length += bytes.len();
            content.file.seek(SeekFrom::End(0))?;
            return content.file.write_all(bytes);
        }
        let oldest = artifact.attempt().saturating_sub(ATTEMPTS_KEPT - 1);
        while self.artifacts.pop_front_if(|(kept, _)| kept.attempt() < oldest).is_some() {}
        let mut file = SpooledTempFile::new(LARGEST_IN_MEMORY);
        file.write_all(bytes)?;
        self.artifacts.push_back((artifact.clone(), Content { length: bytes.len(), file }));
        Ok(())
    }
}

struct MemoryJournal {
    id: RunId,
    run: Arc<Mutex<StoredRun>>,
}

#[async_trait]
impl Journal for MemoryJournal {
    async fn append(&mut self, record: &Record) -> Result<(), StoreError> {
        let mut run = lock(&self.run);
        if record.seq() != run.records.len() as u64 {
            return Err(StoreError::Stale(self.id.clone()));
        }
        run.records.push(record.clone());
        Ok(())
    }

    async fn write(&mut self, artifact: &Artifact, bytes: &[u8]) -> Result<(), StoreError> {
        let length = lock(&self.run).find(artifact).map_or(0, |content| content.length);
        if length + bytes.len() <= LARGEST_IN_MEMORY {
            return lock(&self.run).write(artifact, bytes).map_err(StoreError::backend);
        }
        let (run, artifact, bytes) = (Arc::clone(&self.run), artifact.clone(), bytes.to_vec());
        let written = blocking(move || lock(&run).write(&artifact, &bytes)).await;
        written.flatten().map_err(StoreError::backend)
    }

    async fn discard(&mut self) -> Result<(), StoreError> {
        let mut run = lock(&self.run);
        run.records.clear();
        run.artifacts.clear();
        run.scratch = LazyDir::default();
        Ok(())
    }

    fn scratch(&self) -> Option<std::path::PathBuf> {
        Some(lock(&self.run).scratch.path().to_owned())
    }
}

impl Drop for MemoryJournal {
    fn drop(&mut self) {
        lock(&self.run).held = false;
    }
}
