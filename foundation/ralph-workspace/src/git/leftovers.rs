//! Tells the files that tools have left in a run's tree from those that may be somebody's work.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use ralph_support::fs::{if_found, read_file};
use ralph_support::paths::Globs;
use ralph_support::{BoxError, blocking};

use super::repo::{Paths, Repo, fields, joined, path};
use super::run_repo::RunRepo;
use crate::tool_output;

/// The list lies in the tree's git directory, where cleaning finds it without the run's store.
const LIST: &str = "ralph-tool-output";

/// Notes that the setup and the first run of the checks made every untracked file but the copies.
pub(super) async fn record_setup(run: &RunRepo) -> Result<(), BoxError> {
    let (mut files, copied) = (untracked(&run.repo).await?, Globs::new(&run.setup.copy)?);
    let watched = Globs::new(run.opening.watched())?;
    files.retain(|file| {
        !copied.matches(&run.repo.local(file)) && !watched.matches(&run.repo.local(file))
    });
    Ok(record(&run.repo, files).await?)
}

/// Notes that tools made `files`. One that ends in `/` stands for all that is in it.
pub(super) async fn record(repo: &Repo, files: Paths) -> io::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let list = repo.git_dir.join(LIST);
    blocking(move || {
        fs::File::options().create(true).append(true).open(list)?.write_all(&joined(&files))
    })
    .await?
}

/// The untracked files, ignored or not, that are no tool's output and no copy of one in `checkout`.
pub(super) async fn possible_work(repo: &Repo, checkout: &Repo) -> Result<Vec<String>, BoxError> {
    let list = if_found(tokio::fs::read(repo.git_dir.join(LIST)).await)?.unwrap_or_default();
    let recorded: BTreeSet<&Path> = fields(&list).map(path).collect();
    let mut files = untracked(repo).await?;
    let ignored: BTreeSet<Vec<u8>> = repo.ignored(&files).await?.into_iter().collect();
    files.retain(|file| {
        let (name, mut dirs) = (path(file), path(file).iter());
        let is_built = ignored.contains(file)
            && (file.ends_with(b".lock")
                || dirs.any(|dir| tool_output::is_build_dir(&dir.to_string_lossy())));
        let is_copy =
            || match (read_file(&repo.top.join(name)), read_file(&checkout.top.join(name))) {
                (Ok(ours), Ok(theirs)) => ours == theirs,
                _ => false,
            };
        !is_built && !name.ancestors().any(|entry| recorded.contains(entry)) && !is_copy()
    });
    Ok(files.iter().map(|file| repo.local(file)).collect())
}

/// Every untracked file, ignored or not, outside caches and installed packages.
async fn untracked(repo: &Repo) -> Result<Paths, BoxError> {
    let list = repo.git(["ls-files", "-z", "--others", "--directory", "--no-empty-directory"]);
    let (mut pending, top) = (repo.list(list).await?, repo.top.clone());
    let expand = move || -> io::Result<Paths> {
        let mut files = Paths::new();
        while let Some(entry) = pending.pop() {
            let entry = entry.strip_suffix(b"/").unwrap_or(&entry);
            let full = top.join(path(entry));
            if tool_output::is_disposable(&full) {
                continue;
            }
            if !full.is_dir() || full.is_symlink() {
                files.push(entry.to_vec());
                continue;
            }
            for inner in fs::read_dir(full)? {
                pending.push([entry, b"/", inner?.file_name().as_encoded_bytes()].concat());
            }
        }
        files.sort();
        Ok(files)
    };
    Ok(blocking(expand).await??)
}
