//! Changes files in a directory that the agent's code has run in, and takes the changes back.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ralph_support::beneath;
use ralph_support::fs::{if_found, remove_dir};

use crate::{CheckoutFiles, StoredFile};

/// The files of a checkout on disk.
#[derive(Debug)]
pub struct Overlay {
    top: PathBuf,
    /// Where paths start. It is `top`, or lies in it.
    dir: PathBuf,
    /// Where replaced files are kept.
    originals: PathBuf,
    /// Each path that was changed, from `top` and in order, and whether something was there before.
    changed: Vec<(PathBuf, bool)>,
}

impl Overlay {
    /// For the checkout in `top`, whose workspace is `dir`. Replaced files are moved to `originals`.
    pub fn new(top: PathBuf, dir: PathBuf, originals: PathBuf) -> Self {
        Self { top, dir, originals, changed: Vec::new() }
    }

    fn inside(&self, path: &str) -> io::Result<PathBuf> {
        beneath::relative(&self.top, &self.dir.join(path))
            .ok_or_else(|| io::Error::other("it is outside"))
    }

    /// The outermost directory of `path` that is missing, or is a file or a link.
    fn first_broken_dir(&self, path: &Path) -> Option<PathBuf> {
        let dirs = path.ancestors().skip(1).filter(|dir| dir.file_name().is_some());
        dirs.filter(|dir| !is_real_dir(&self.top.join(dir))).last().map(Path::to_owned)
    }

    fn move_aside(&mut self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.originals)?;
        let original = self.originals.join(self.changed.len().to_string());
        let existed = if_found(fs::rename(self.top.join(path), original))?.is_some();
        self.changed.push((path.to_owned(), existed));
        Ok(())
    }
}

impl CheckoutFiles for Overlay {
    fn get(&self, path: &str) -> io::Result<Option<StoredFile>> {
        let path = self.inside(path)?;
        if beneath::is_behind_link(&self.top, &path) {
            return Ok(None);
        }
        if_found(StoredFile::read(&self.top.join(path)))
    }

    fn read(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        if_found(beneath::read(&self.top, &self.dir.join(path)))
    }

    fn replace(&mut self, path: &str, file: Option<StoredFile>) -> io::Result<()> {
        let path = self.inside(path)?;
        while let Some(dir) = self.first_broken_dir(&path) {
            if file.is_none() {
                return Ok(());
            }
            self.move_aside(&dir)?;
            fs::create_dir(self.top.join(dir))?;
        }
        let full = self.top.join(&path);
        let last_written = written_at(&full);
        self.move_aside(&path)?;
        if let Some(file) = file {
            file.create(&full)?;
            mark_as_newer(&full, last_written)?;
        }
        Ok(())
    }

    fn undo(&mut self) -> io::Result<()> {
        while let Some((path, existed)) = self.changed.pop() {
            if let Some(dir) = self.first_broken_dir(&path) {
                return Err(io::Error::other(format!("the checks removed {}", dir.display())));
            }
            let path = self.top.join(path);
            let last_written = written_at(&path);
            if is_real_dir(&path) {
                remove_dir(&path)?;
            } else {
                if_found(fs::remove_file(&path))?;
            }
            if existed {
                fs::rename(self.originals.join(self.changed.len().to_string()), &path)?;
                mark_as_newer(&path, last_written)?;
            }
        }
        Ok(())
    }
}

fn is_real_dir(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}

fn written_at(path: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(path).ok()?.modified().ok()
}

/// Build tools keep their output unless the source is newer. Python compares whole seconds, so it
/// would run the old code if a file of the same size took its place within one.
fn mark_as_newer(path: &Path, last_written: Option<SystemTime>) -> io::Result<()> {
    if !fs::symlink_metadata(path)?.is_file() {
        return Ok(());
    }
    let next_second = last_written.and_then(|time| time.checked_add(Duration::from_secs(1)));
    let now = SystemTime::now();
    File::open(path)?.set_modified(next_second.map_or(now, |next| next.max(now)))
}
