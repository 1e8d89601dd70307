use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use ralph_support::fs::{if_found, ignored_dir, lock_file, private_dir};
use ralph_support::line_file::{self, LockedFile, open_to_append, scan};
use ralph_support::{blocking, lock};

use super::start_order::{self, JOURNAL, PLACE};
use super::{Artifact, CHUNK, Journal, StateStore, StoreError};
use crate::Handle;
use crate::run::{FormatError, Message, Record, RunId};

const STOP: &str = "stop";
const INBOX: &str = "inbox.jsonl";
const ATTEMPTS: &str = "attempts";
const SCRATCH: &str = "scratch";
/// All that the store puts into a run's directory.
const OWN_ENTRIES: [&str; 7] = [ATTEMPTS, SCRATCH, STOP, INBOX, JOURNAL, PLACE, ".gitignore"];
/// [`Git`](crate::workspace::Git) keeps its worktrees under this name, beside the runs.
const WORKTREES: &str = "worktrees";

/// Keeps each run as plain files, readable by their owner only.
///
/// ```text
/// DIR/RUN/journal.jsonl       one record a line
/// DIR/RUN/inbox.jsonl         one message a line
/// DIR/RUN/attempts/0001/      prompt.txt, transcript.log, diff.patch, one log for each gate
/// DIR/RUN/scratch/            working files
/// ```
#[derive(Debug, Clone)]
pub struct FileStore {
    dir: PathBuf,
    /// Whether the directories beside it are the stores of other projects.
    has_siblings: bool,
}

impl FileStore {
    /// A store in `dir`, which is made when first written. Choose one outside the workspace.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        let dir = ralph_support::paths::normalize(&std::path::absolute(&dir).unwrap_or(dir));
        Self { dir, has_siblings: false }
    }

    /// The store of the project at `dir`, under `$XDG_STATE_HOME/ralph` or `~/.local/state/ralph`.
    pub fn for_project(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        let dir = ralph_support::paths::state_dir(dir.as_ref()).map_err(StoreError::backend)?;
        Ok(Self { has_siblings: true, ..Self::new(dir) })
    }

    /// The directory that holds the runs.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The file that holds an artifact.
    pub fn path(&self, artifact: &Artifact) -> PathBuf {
        let attempt = format!("{}/{ATTEMPTS}/{:04}", artifact.run(), artifact.attempt());
        self.dir.join(attempt).join(artifact.name())
    }

    /// The run that was started last, whatever the clock said then. This takes no longer with many runs.
    pub async fn latest(&self) -> Result<Option<RunId>, StoreError> {
        Ok(on_disk(self.dir.clone(), start_order::latest).await?.map(|(_, run)| run))
    }

    /// When the [latest](Self::latest) run was started, for comparing stores. Among those from
    /// [`for_project`](Self::for_project), a later start has a later time even if the clock was set back.
    pub async fn latest_start(&self) -> Result<Option<SystemTime>, StoreError> {
        Ok(on_disk(self.dir.clone(), start_order::latest).await?.map(|(place, _)| place))
    }

    /// Removes the temporary checkout that a crash may have left. The run must not be live.
    pub async fn remove_temporary_files(&self, run: &RunId) -> Result<(), StoreError> {
        on_disk(checkout_dir(&self.dir, run), ralph_support::fs::remove_dir).await?;
        on_disk(
            self.file(run, SCRATCH).join(crate::process::TEMPORARY),
            ralph_support::fs::remove_dir,
        )
        .await
    }

    /// Leaves a request for the process that holds the run, to [stop](Handle::stop) or, if `now`, to
    /// [cancel](Handle::cancel). That process must be in [`relay_stops`](Self::relay_stops).
    pub async fn request_stop(&self, run: &RunId, now: bool) -> Result<(), StoreError> {
        let request = if now { "now" } else { "after this iteration" };
        on_disk(self.file(run, STOP), move |path| fs::write(path, request)).await
    }

    /// Whether a stop has been [requested](Self::request_stop) since the run was last opened.
    pub async fn is_stop_requested(&self, run: &RunId) -> Result<bool, StoreError> {
        on_disk(self.file(run, STOP), Path::try_exists).await
    }

    /// Passes other processes' requests on to `handle`. It never returns: run it beside the loop.
    pub async fn relay_stops(&self, run: &RunId, handle: &Handle) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            match tokio::fs::read(self.file(run, STOP)).await.as_deref() {
                Ok(b"now") => handle.cancel(),
                Ok([_, ..]) => handle.stop(),
                _ => {}
            }
        }
    }

    fn file(&self, run: &RunId, name: &str) -> PathBuf {
        self.dir.join(run.as_str()).join(name)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
struct FileError {
    path: PathBuf,
    source: io::Error,
}

/// Makes the directory of a new run. The store may share its parent with other things, and must not
/// take one of them for a run, which it might later remove.
fn make_run_dir(dir: &Path) -> io::Result<()> {
    let mut is_taken = dir.ends_with(WORKTREES);
    for entry in if_found(fs::read_dir(dir))?.into_iter().flatten() {
        let name = entry?.file_name();
        is_taken |= !OWN_ENTRIES.iter().any(|own| name == *own);
    }
    if is_taken {
        return Err(io::Error::other(
            "that directory is not a run's; choose another name for the run",
        ));
    }
    ignored_dir(dir)
}

fn remove_run_dir(dir: &Path) -> io::Result<()> {
    for name in OWN_ENTRIES {
        let path = dir.join(name);
        if_found(if path.is_dir() {
            ralph_support::fs::remove_dir(&path)
        } else {
            fs::remove_file(path)
        })?;
    }
    match fs::remove_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
        result => if_found(result).map(drop),
    }
}

/// Does `work` off the runtime, and names the path in its error.
async fn on_disk<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, StoreError> {
    let named = move || work(&path).map_err(|source| FileError { path, source });
    blocking(named).await.map_err(StoreError::backend)?.map_err(StoreError::backend)
}

fn is_torn(line: &[u8]) -> bool {
    matches!(Record::from_json(line), Err(FormatError::Damaged(_)))
}

#[async_trait]
impl StateStore for FileStore {
    async fn open(&self, run: &RunId) -> Result<Box<dyn Journal>, StoreError> {
        let file = on_disk(self.file(run, JOURNAL), |path| {
            let dir = path.parent().unwrap_or(path);
            if !path.exists() {
                make_run_dir(dir)?;
            }
            let file = open_to_append(path)?;
            if !lock_file(&file)? {
                return Ok(None);
            }
            if_found(fs::remove_file(dir.join(STOP)))?;
            // A synced record is of no use in a file that its directory forgets.
            path.ancestors().skip(1).take(2).try_for_each(|dir| File::open(dir)?.sync_all())?;
            Ok(Some(file))
        });
        let file = file.await?.ok_or_else(|| StoreError::Locked(run.clone()))?;
        let tail = Mutex::new(LockedFile::new(file, is_torn)).into();
        Ok(Box::new(FileJournal { store: self.clone(), run: run.clone(), tail }))
    }

    async fn post(&self, run: &RunId, message: &Message) -> Result<(), StoreError> {
        if !on_disk(self.file(run, JOURNAL), Path::try_exists).await? {
            return Err(StoreError::NotFound(run.clone()));
        }
        let message = message.clone();
        on_disk(self.file(run, INBOX), move |path| line_file::post(path, &message)).await
    }

    async fn inbox(&self, run: &RunId, skip: u64) -> Result<Vec<Message>, StoreError> {
        on_disk(self.file(run, INBOX), move |path| line_file::posted(path, skip)).await
    }

    fn local_dir(&self) -> Option<PathBuf> {
        Some(self.dir().to_owned())
    }

    async fn is_live(&self, run: &RunId) -> Result<bool, StoreError> {
        on_disk(self.file(run, JOURNAL), |path| {
            let journal = if_found(File::open(path))?;
            Ok(journal.is_some_and(|journal| journal.try_lock_shared().is_err()))
        })
        .await
    }

    async fn load(&self, run: &RunId) -> Result<Vec<Record>, StoreError> {
        on_disk(self.file(run, JOURNAL), |path| {
            let (mut records, mut damage) = (Vec::new(), None);
            if let Some(file) = if_found(File::open(path))? {
                scan(&file, is_torn, |line, number| match Record::from_json(line) {
                    Ok(record) => records.push(record),
                    Err(error) => drop(damage.get_or_insert((number, error))),
                })?;
            }
            Ok(damage.map_or(Ok(records), |(number, error)| {
                Err(StoreError::unreadable(format!("{}, line {number}", path.display()), error))
            }))
        })
        .await?
    }

    async fn runs(&self) -> Result<Vec<RunId>, StoreError> {
        let runs = on_disk(self.dir.clone(), start_order::all).await?;
        Ok(runs.into_iter().map(|(_, run)| run).collect())
    }

    async fn read(&self, artifact: &Artifact, offset: u64) -> Result<Vec<u8>, StoreError> {
        on_disk(self.path(artifact), move |path| {
            let mut bytes = Vec::new();
            if let Some(mut file) = if_found(File::open(path))? {
                file.seek(SeekFrom::Start(offset))?;
                file.take(CHUNK).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        })
        .await
    }
}

struct FileJournal {
    store: FileStore,
    run: RunId,
    tail: Arc<Mutex<LockedFile>>,
}

#[async_trait]
impl Journal for FileJournal {
    async fn append(&mut self, record: &Record) -> Result<(), StoreError> {
        let line = record.to_json().map_err(StoreError::backend)? + "\n";
        let (tail, seq, sync) = (Arc::clone(&self.tail), record.seq(), record.needs_sync());
        let started = (seq == 0 && !record.opens_lane()).then(|| record.at());
        let (FileStore { dir, has_siblings }, run) = (self.store.clone(), self.run.clone());
        let append = move |_: &Path| {
            if let Some(started) = started {
                start_order::put_last(&dir, has_siblings, &run, started)?;
            }
            let appended = lock(&tail).append(seq, line.as_bytes(), sync)?;
            if appended && started.is_some() {
                start_order::name_as_latest(&dir, &run);
            }
            Ok(appended)
        };
        let appended = on_disk(self.store.file(&self.run, JOURNAL), append).await?;
        if appended { Ok(()) } else { Err(StoreError::Stale(self.run.clone())) }
    }

    async fn write(&mut self, artifact: &Artifact, bytes: &[u8]) -> Result<(), StoreError> {
        let bytes = bytes.to_vec();
        on_disk(self.store.path(artifact), move |path| {
            let mut file = match if_found(open_to_append(path))? {
                Some(file) => file,
                None => private_dir(path.parent().unwrap_or(path))
                    .and_then(|()| open_to_append(path))?,
            };
            file.write_all(&bytes)
        })
        .await
    }

    async fn discard(&mut self) -> Result<(), StoreError> {
        on_disk(self.store.dir.join(self.run.as_str()), remove_run_dir).await
    }

    fn scratch(&self) -> Option<PathBuf> {
        Some(self.store.file(&self.run, SCRATCH))
    }
}

/// Where a store in `dir` has a run's checkouts. It is short, since a test may make a Unix socket there.
pub(crate) fn checkout_dir(dir: &Path, run: &RunId) -> PathBuf {
    dir.join(".tmp").join(format!("{:.8}", ralph_support::text::fingerprint(run.as_str())))
}
