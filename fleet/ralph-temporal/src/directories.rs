//! The directories that a worker keeps for runs. Work is pushed as it is done, so an idle one is a cache.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use ralph_core::run::{Outcome, Reason, RunId};
use ralph_core::store::StateStore;
use ralph_store_postgres::PostgresStore;
use ralph_support::fs::remove_dir;

/// How long the directory of a run that has not completed is kept after its last turn here.
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);

/// The extension of a directory that is being removed. No run's name has a dot.
const TRASH: &str = "removed";

pub(crate) struct Directories {
    root: PathBuf,
    in_use: Mutex<HashSet<RunId>>,
    _lock: File,
}

/// The right to use one run's directory.
pub(crate) struct Claim<'a> {
    directories: &'a Directories,
    run: RunId,
}

impl Directories {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let root = dir.join("runs");
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
        let lock = File::open(&root)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another worker is using it"),
            TryLockError::Error(error) => error,
        })?;
        Ok(Self { root: root.canonicalize()?, in_use: Mutex::default(), _lock: lock })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn claim(&self, run: &RunId) -> Option<Claim<'_>> {
        let is_free = self.in_use().insert(run.clone());
        is_free.then(|| Claim { directories: self, run: run.clone() })
    }

    pub fn is_idle(&self) -> bool {
        self.in_use().is_empty()
    }

    fn in_use(&self) -> MutexGuard<'_, HashSet<RunId>> {
        self.in_use.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Removes the directories of runs that have completed on another worker, or are long idle.
    pub async fn tidy(&self, store: &PostgresStore) -> io::Result<()> {
        let mut entries = tokio::fs::read_dir(&self.root).await?;
        while let Some(entry) = entries.next_entry().await? {
            let path = entry.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            let Ok(run) = name.parse::<RunId>() else { continue };
            if self.in_use().contains(&run) {
                continue;
            }
            if path.extension().is_some_and(|extension| extension == TRASH) {
                tokio::task::spawn_blocking(move || remove_dir(&path)).await??;
                continue;
            }
            let idle_for = entry.metadata().await?.modified()?.elapsed().unwrap_or_default();
            let state = store.state(&run).await.ok();
            let outcome = state.as_ref().and_then(|state| state.outcome());
            // If the workspace failed, as when the remote rejected a push, this may be the only copy of the last attempt.
            let is_only_copy =
                outcome.is_some_and(|outcome| outcome.reason == Reason::WorkspaceFailed);
            if (outcome.is_some_and(Outcome::is_completed)
                || (idle_for > KEPT_FOR && !is_only_copy))
                && let Some(claim) = self.claim(&run)
            {
                claim.remove().await;
            }
        }
        Ok(())
    }
}

impl Claim<'_> {
    fn path(&self) -> PathBuf {
        self.directories.root.join(self.run.as_str())
    }

    /// Makes the directory, and marks it as used now.
    pub async fn dir(&self) -> io::Result<PathBuf> {
        tokio::fs::create_dir_all(self.path()).await?;
        File::open(self.path())?.set_modified(SystemTime::now())?;
        Ok(self.path())
    }

    pub async fn remove(&self) {
        // With another name, a directory that is half removed cannot be taken for the run's.
        let (dir, trash) = (self.path(), self.path().with_extension(TRASH));
        let remove = move || {
            remove_dir(&trash)?;
            fs::rename(dir, &trash)?;
            remove_dir(&trash)
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(remove).await {
            tracing::warn!("cannot remove {}: {error}", self.path().display());
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.directories.in_use().remove(&self.run);
    }
}
