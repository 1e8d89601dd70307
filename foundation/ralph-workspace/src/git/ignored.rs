//! Keeps copies of the user's files that no snapshot holds, such as `.env` and a local database, for a
//! run that works in their own checkout.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use ralph_support::fs::{copy_all, if_found, private_dir, remove_dir, replace_file};
use ralph_support::paths::Globs;
use ralph_support::{BoxError, beneath, blocking, lock, text};

use super::repo::{Paths, path};
use super::run_repo::RunRepo;
use crate::{Opening, refusal, tool_output};

const MOST_BYTES: u64 = 1 << 30;
const MOST_FILES: usize = 20_000;

/// The directories of copies: the last accepted version of each file, and the first if it has changed since.
const ACCEPTED: &str = "accepted";
const START: &str = "start";
const STAMPS: &str = "stamps.json";

/// A file's inode, size and change time. No write leaves all of them as they were.
type Stamp = [i64; 4];

#[derive(Clone)]
pub(super) struct IgnoredFiles {
    top: PathBuf,
    dir: PathBuf,
    opening: Opening,
    /// Each file's stamp when it was last copied.
    stamps: Arc<Mutex<BTreeMap<PathBuf, Stamp>>>,
}

impl IgnoredFiles {
    /// Copies the files that have no copy yet. A new run is refused if they are too many or too large.
    pub async fn open(run: &RunRepo) -> Result<Self, BoxError> {
        let (repo, opening) = (&run.repo, &run.opening);
        let list = repo.git(["ls-files", "-z", "--others", "--directory", "--no-empty-directory"]);
        let (untracked, top) = (repo.list(list).await?, repo.top.clone());
        let mut files = blocking(move || expand(&top, untracked)).await??;
        let watched = Globs::new(opening.watched())?;
        files.retain(|file| !watched.matches(&repo.local(file)));
        let (mut wanted, others): (Paths, Paths) = files.into_iter().partition(|file| {
            ralph_support::secrets::is_secret_file(&String::from_utf8_lossy(file))
        });
        wanted.extend(repo.ignored(&others).await?);

        let dir = opening.scratch().join("ignored");
        let stored = if_found(tokio::fs::read(dir.join(STAMPS)).await)?.unwrap_or_default();
        let stamps = Arc::new(Mutex::new(serde_json::from_slice(&stored).unwrap_or_default()));
        let ignored = Self { top: repo.top.clone(), dir, opening: opening.clone(), stamps };
        ignored.on_disk(move |ignored| ignored.add(&wanted)).await?;
        Ok(ignored)
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        lock(&self.stamps).keys().cloned().collect()
    }

    /// Takes the files as they are now for the ones to go back to.
    pub async fn accept(&self) -> Result<(), BoxError> {
        self.on_disk(|ignored| {
            let changed = ignored.changed();
            for file in &changed {
                if_found(copy_all(
                    &ignored.dir.join(ACCEPTED).join(file),
                    &ignored.dir.join(START).join(file),
                ))?;
                ignored.copy(file)?;
            }
            if !changed.is_empty() {
                ignored.write_stamps()?;
            }
            Ok(())
        })
        .await
    }

    /// No diff shows that such a file is gone, so nobody could have objected to that.
    pub async fn put_back_deleted(&self) -> Result<(), BoxError> {
        self.on_disk(|ignored| {
            let mut deleted = ignored.changed();
            deleted.retain(|file| ignored.top.join(file).symlink_metadata().is_err());
            if !deleted.is_empty() {
                let names = ignored.put_back(&deleted)?;
                ignored
                    .opening
                    .notice(format!("Put back your ignored files that were deleted: {names}"));
            }
            Ok(())
        })
        .await
    }

    /// A server of the user's may have written to a database meanwhile, so what is undone is kept.
    pub async fn roll_back(&self, attempt: u32) -> Result<(), BoxError> {
        self.on_disk(move |ignored| {
            let (changed, kept) =
                (ignored.changed(), ignored.dir.join(format!("rejected-{attempt}")));
            for file in changed.iter().filter(|file| !beneath::is_behind_link(&ignored.top, file)) {
                if_found(copy_all(&ignored.top.join(file), &kept.join(file)))?;
            }
            if !changed.is_empty() {
                let (names, kept) = (ignored.put_back(&changed)?, kept.display());
                ignored.opening.notice(format!(
                    "Put back your ignored files: {names}. The changed ones are in {kept}"
                ));
            }
            Ok(())
        })
        .await
    }

    async fn on_disk(
        &self,
        work: impl FnOnce(&Self) -> Result<(), BoxError> + Send + 'static,
    ) -> Result<(), BoxError> {
        let ignored = self.clone();
        blocking(move || work(&ignored)).await?
    }

    fn add(&self, files: &Paths) -> Result<(), BoxError> {
        // JSON cannot name a file that is not UTF-8.
        let files = files.iter().map(|file| path(file)).filter(|file| file.to_str().is_some());
        let mut sized: Vec<(u64, &Path)> =
            files.filter_map(|file| Some((self.stamp(file)?[1] as u64, file))).collect();
        sized.sort();
        let mut total: u64 = 0;
        let fitting = sized.iter().take(MOST_FILES).take_while(|(size, _)| {
            total = total.saturating_add(*size);
            total <= MOST_BYTES
        });
        let (fitting, surplus) = sized.split_at(fitting.count());
        if !surplus.is_empty() {
            let largest = text::list(surplus.iter().rev().map(|(_, file)| file.to_string_lossy()));
            let why = format!(
                "your ignored files are over 1 GiB or 20,000 files, so these could not be put back if the agent deleted them: {largest}"
            );
            // A run that is under way may have made them itself.
            if !self.opening.is_resumed() {
                return Err(refusal(format!(
                    "{why}. Work in a private clone, or move them out of the project"
                )));
            }
            self.opening.notice(format!("Note that {why}."));
        }
        let new: Vec<&Path> = fitting
            .iter()
            .map(|(_, file)| *file)
            .filter(|file| !lock(&self.stamps).contains_key(*file))
            .collect();
        for file in &new {
            self.copy(file)?;
        }
        if !new.is_empty() {
            self.write_stamps()?;
        }
        Ok(())
    }

    fn stamp(&self, file: &Path) -> Option<Stamp> {
        let found = self.top.join(file).symlink_metadata().ok()?;
        let is_own = !found.is_dir() && !beneath::is_behind_link(&self.top, file);
        is_own.then(|| [found.ino() as i64, found.len() as i64, found.ctime(), found.ctime_nsec()])
    }

    fn changed(&self) -> Vec<PathBuf> {
        let stamps = lock(&self.stamps);
        stamps
            .iter()
            .filter(|(file, then)| self.stamp(file) != Some(**then))
            .map(|(file, _)| file.clone())
            .collect()
    }

    /// A file that is gone is forgotten. So is one that has grown too large to copy after each iteration.
    fn copy(&self, file: &Path) -> io::Result<()> {
        let Some(stamp) = self.stamp(file).filter(|stamp| stamp[1] as u64 <= MOST_BYTES) else {
            lock(&self.stamps).remove(file);
            return Ok(());
        };
        let (draft, copy) = (self.dir.join("draft"), self.dir.join(ACCEPTED).join(file));
        private_dir(copy.parent().unwrap_or(&copy))?;
        if_found(fs::remove_file(&draft))?;
        copy_all(&self.top.join(file), &draft)?;
        if if_found(fs::rename(draft, copy))?.is_some() {
            lock(&self.stamps).insert(file.to_owned(), stamp);
        }
        Ok(())
    }

    /// Returns their names, for the user.
    fn put_back(&self, files: &[PathBuf]) -> io::Result<String> {
        for file in files {
            let place = self.top.join(file);
            match beneath::first_link(&self.top, file) {
                Some(link) => fs::remove_file(link)?,
                None if place.is_dir() => remove_dir(&place)?,
                None => drop(if_found(fs::remove_file(&place))?),
            }
            copy_all(&self.dir.join(ACCEPTED).join(file), &place)?;
            lock(&self.stamps).extend(self.stamp(file).map(|stamp| (file.clone(), stamp)));
        }
        self.write_stamps()?;
        Ok(text::list(files.iter().map(|file| file.to_string_lossy())))
    }

    fn write_stamps(&self) -> io::Result<()> {
        replace_file(&self.dir.join(STAMPS), &serde_json::to_vec(&*lock(&self.stamps))?)
    }
}

/// The files at or below `entries`, without caches, dependencies, build output and other repositories.
fn expand(top: &Path, mut entries: Paths) -> io::Result<Paths> {
    let mut files = Paths::new();
    while let Some(entry) = entries.pop() {
        let entry = entry.strip_suffix(b"/").unwrap_or(&entry);
        let full = top.join(path(entry));
        if tool_output::is_disposable(&full) || tool_output::holds_dependencies(&full) {
            continue;
        }
        if !full.is_dir() || full.is_symlink() {
            files.push(entry.to_vec());
        } else if !tool_output::is_build_dir(
            &full.file_name().unwrap_or_default().to_string_lossy(),
        ) && !full.join(".git").exists()
        {
            // A directory that we cannot list, as a container's data, is one that the agent cannot empty.
            for inner in fs::read_dir(full).into_iter().flatten() {
                entries.push([entry, b"/", inner?.file_name().as_encoded_bytes()].concat());
            }
        }
    }
    Ok(files)
}
