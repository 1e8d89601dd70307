//! Puts back the settings that a command was not to change, where its sandbox could not stop it.
//!
//! Landlock cannot make a file read-only within a writable directory, and no back end can mount over a
//! file that does not exist yet. The copies are on disk, so that a resume after a crash finds them.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use ralph_support::fs::{copy_all, if_found, private_dir, remove_dir};
use ralph_support::lock;

/// The entries of the directory that is kept for one path.
const PATH: &str = "path";
const COPY: &str = "copy";

/// For each path, its directory and how many commands are running. Only the first of them saves it, since
/// a later one would save what that one has changed.
static IN_USE: Mutex<BTreeMap<PathBuf, (PathBuf, usize)>> = Mutex::new(BTreeMap::new());

/// Copies of some small files and directories. Dropping it puts them back. Every method blocks.
#[derive(Debug, Default)]
pub struct Saved(Vec<PathBuf>);

impl Saved {
    /// Keeps a copy of each of `paths` under `dir`. One that does not exist is to stay absent.
    pub fn new(paths: &[PathBuf], dir: &Path) -> io::Result<Self> {
        let mut saved = Self::default();
        for path in paths {
            let Some(path) = with_real_parent(path)? else { continue };
            let mut in_use = lock(&IN_USE);
            match in_use.get_mut(&path) {
                Some((_, commands)) => *commands += 1,
                None => drop(in_use.insert(path.clone(), (save(&path, dir)?, 1))),
            }
            saved.0.push(path);
        }
        Ok(saved)
    }

    /// Returns a sentence for the user about each path that had changed.
    pub fn put_back(&mut self) -> io::Result<Vec<String>> {
        let mut notices: Vec<String> = Vec::new();
        while let Some(path) = self.0.pop() {
            let mut in_use = lock(&IN_USE);
            match in_use.remove(&path) {
                Some((kept, 1)) => notices.extend(restore(&kept)?),
                Some((kept, commands)) => drop(in_use.insert(path, (kept, commands - 1))),
                None => {}
            }
        }
        Ok(notices)
    }

    /// As [`put_back`](Self::put_back), for what a process that has died had saved under `dir`.
    pub(crate) fn recover(dir: &Path) -> io::Result<Vec<String>> {
        let in_use = lock(&IN_USE);
        let mut notices: Vec<String> = Vec::new();
        for entry in if_found(fs::read_dir(dir))?.into_iter().flatten() {
            let kept = entry?.path();
            if in_use.values().all(|(live, _)| *live != kept) {
                notices.extend(restore(&kept)?);
            }
        }
        Ok(notices)
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        // What cannot be put back stays on disk, and the next process to open the run says why.
        while self.put_back().is_err() {}
    }
}

fn with_real_parent(path: &Path) -> io::Result<Option<PathBuf>> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
    Ok(if_found(parent.canonicalize())?.map(|parent| parent.join(name)))
}

fn save(path: &Path, dir: &Path) -> io::Result<PathBuf> {
    let kept = dir.join(format!("{:016x}", ralph_support::unguessable()));
    private_dir(&kept)?;
    if_found(copy_all(path, &kept.join(COPY)))?;
    // This comes last, so that half a copy is never put back.
    std::os::unix::fs::symlink(path, kept.join(PATH))?;
    Ok(kept)
}

fn restore(kept: &Path) -> io::Result<Option<String>> {
    // Without its path, this is half a copy, or the changed version that an earlier restore has kept.
    let Some(path) = if_found(kept.join(PATH).read_link())? else { return Ok(None) };
    let copy = kept.join(COPY);
    match with_real_parent(&path)? {
        Some(real) if real != path => {
            let why = format!(
                "a directory above {} has become a link; put it back, then resume",
                path.display()
            );
            Err(io::Error::other(why))
        }
        Some(_) if !is_same(&copy, &path)? => {
            // The user may have made the change, so it is kept.
            let changed = kept.join("changed");
            if_found(copy_all(&path, &changed))?;
            match if_found(path.symlink_metadata())? {
                Some(found) if found.is_dir() => remove_dir(&path)?,
                Some(_) => fs::remove_file(&path)?,
                None => {}
            }
            if_found(copy_all(&copy, &path))?;
            fs::remove_file(kept.join(PATH))?;
            let (path, changed) = (path.display(), changed.display());
            Ok(Some(format!(
                "{path} changed while a command ran, and was put back. The changed one is {changed}"
            )))
        }
        _ => fs::remove_file(kept.join(PATH)).and_then(|()| remove_dir(kept)).map(|()| None),
    }
}

fn is_same(one: &Path, other: &Path) -> io::Result<bool> {
    let (first, second) =
        match (if_found(one.symlink_metadata())?, if_found(other.symlink_metadata())?) {
            (Some(first), Some(second)) if first.file_type() == second.file_type() => {
                (first, second)
            }
            (first, second) => return Ok(first.is_none() && second.is_none()),
        };
    if first.is_symlink() {
        return Ok(one.read_link()? == other.read_link()?);
    }
    if !first.is_dir() {
        let is_alike = first.len() == second.len()
            && first.permissions().mode() == second.permissions().mode();
        return Ok(is_alike && fs::read(one)? == fs::read(other)?);
    }
    for entry in fs::read_dir(one)? {
        let name = entry?.file_name();
        if !is_same(&one.join(&name), &other.join(&name))? {
            return Ok(false);
        }
    }
    Ok(fs::read_dir(one)?.count() == fs::read_dir(other)?.count())
}
