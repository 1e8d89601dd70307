//! Finds the untracked files that git would delete to make room for a commit's files.
//!
//! Git takes ignored files for expendable: it removes a whole ignored directory to put a file there.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ralph_support::{BoxError, blocking};

use super::repo::{Entry, Repo, path};

/// What stands where `to` has a new file or one of its directories, and is not part of `from`.
pub(super) async fn find(repo: &Repo, from: &str, to: &str) -> Result<BTreeSet<Vec<u8>>, BoxError> {
    let (mut arriving, mut leaving) = (Vec::<PathBuf>::new(), BTreeSet::<PathBuf>::new());
    for Entry { file, mode, .. } in repo.entries_changed(from, to).await? {
        match &*mode {
            Entry::ABSENT => _ = leaving.insert(path(&file).to_owned()),
            // A submodule is meant to be a directory.
            Entry::SUBMODULE => {}
            _ => arriving.push(path(&file).to_owned()),
        }
    }
    let top = repo.top.clone();
    let search = move || -> io::Result<BTreeSet<Vec<u8>>> {
        let mut found: BTreeSet<Vec<u8>> = BTreeSet::new();
        for file in &arriving {
            let obstacle = obstacle_to(&top, file, &leaving)?;
            found.extend(obstacle.map(|obstacle| obstacle.as_os_str().as_bytes().to_vec()));
        }
        Ok(found)
    };
    Ok(blocking(search).await??)
}

fn obstacle_to(
    top: &Path,
    file: &Path,
    leaving: &BTreeSet<PathBuf>,
) -> io::Result<Option<PathBuf>> {
    let is_dir = |name: &Path| top.join(name).symlink_metadata().ok().map(|found| found.is_dir());
    let parents = file.ancestors().skip(1);
    if let Some(parent) = parents.filter(|parent| is_dir(parent) == Some(false)).last() {
        return Ok((!leaving.contains(parent)).then(|| parent.to_owned()));
    }
    if is_dir(file) != Some(true) {
        return Ok(None);
    }
    let mut pending: Vec<PathBuf> = vec![file.to_owned()];
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(top.join(&dir))? {
            let within = dir.join(entry?.file_name());
            if is_dir(&within) == Some(true) {
                pending.push(within);
            } else if !leaving.contains(&within) {
                return Ok(Some(within));
            }
        }
    }
    Ok(None)
}
