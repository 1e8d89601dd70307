//! Changes files in a directory that the agent's code has run in, and takes the changes back.

use std::fs::{
    File, {self},
};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ralph_support::fs::{if_found, remove_dir};

use crate::workspace::StoredFile;

pub(super) struct Overlay {
    top: PathBuf,
    /// Where replaced files are kept.
    originals: PathBuf,
    /// Each path that was changed, in order, and whether something was there before.
    changed: Vec<(PathBuf, bool)>,
}

impl Overlay {
    pub fn new(top: PathBuf, originals: PathBuf) -> Self {
        Self { top, originals, changed: Vec::new() }
    }

    /// Writes `file` at `path`, or with `None` removes what is there.
    pub fn replace(&mut self, path: &Path, file: Option<StoredFile>) -> io::Result<()> {
        let inside = path.strip_prefix(&self.top).map_err(|_| io::Error::other("it is outside"))?;
        // A link in a directory's place would lead the write out of the checkout.
        let mut dir = self.top.clone();
        for name in inside.parent().unwrap_or(inside) {
            dir.push(name);
            if !is_real_dir(&dir) {
                if file.is_none() {
                    return Ok(());
                }
                self.move_aside(&dir)?;
                fs::create_dir(&dir)?;
            }
        }
        let last_written = written_at(path);
        self.move_aside(path)?;
        if let Some(file) = file {
            file.create(path)?;
            mark_as_newer(path, last_written)?;
        }
        Ok(())
    }

    fn move_aside(&mut self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.originals)?;
        let original = self.originals.join(self.changed.len().to_string());
        let existed = if_found(fs::rename(path, original))?.is_some();
        self.changed.push((path.to_owned(), existed));
        Ok(())
    }

    pub fn undo(&mut self) -> io::Result<()> {
        while let Some((path, existed)) = self.changed.pop() {
            let parents = path.ancestors().skip(1).take_while(|dir| *dir != self.top);
            if let Some(dir) = parents.into_iter().find(|dir| !is_real_dir(dir)) {
                return Err(io::Error::other(format!("the checks removed {}", dir.display())));
            }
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
