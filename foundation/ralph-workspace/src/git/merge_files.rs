//! Moves the user's branch and their files together, or not at all.
//!
//! Git can only do one after the other. So a ref first records how the files were, and is deleted when the branch has
//! moved. While it exists, the files can be put back: at once after a failure, and by the next merge after a kill.

use std::collections::BTreeSet;
use std::path::Path;

use ralph_support::{BoxError, beneath};

use super::locks;
use super::refs::RunRefs;
use super::repo::{ALL_SUBMODULES, Paths, Repo, joined, path};

/// As in a stash, its tree has the files, and its parents are the merge and a commit of the index.
const MERGING: &str = "merging";

/// What a merge is to change in the user's checkout.
pub(super) struct Update<'a> {
    /// The full name of the branch.
    pub branch: &'a str,
    /// Its commit, unless it has none yet.
    pub before: Option<&'a str>,
    pub merged: &'a str,
    /// The tree of `before`, with the files that the merge touches as they are on disk.
    pub on_disk: &'a str,
    /// Those that differ from `before`.
    pub edited: &'a [Vec<u8>],
    /// More commands for `git update-ref --stdin`, to be carried out with the move.
    pub bookkeeping: &'a str,
    pub reason: &'a str,
}

pub(super) async fn update(
    repo: &Repo,
    refs: &RunRefs,
    scratch: &Path,
    update: Update<'_>,
) -> Result<(), BoxError> {
    let Update { branch, before, merged, on_disk, edited, bookkeeping, reason } = update;
    // Writing a tree locks the index, and a lock that a kill leaves before the ref exists would not be known as ours.
    let copy = scratch.join("staged");
    ralph_support::fs::if_found(tokio::fs::copy(repo.git_dir.join("index"), &copy).await)?;
    let staged =
        repo.text(repo.git(["write-tree", "--missing-ok"]).env("GIT_INDEX_FILE", copy)).await?;
    let staged = repo.commit(&staged, before.as_slice(), "The index before a merge").await?;
    let record = repo.commit(on_disk, &[merged, &staged], "The files before a merge").await?;
    repo.set_ref(&refs.get(MERGING), Some(&record)).await?;

    let old = before.map_or_else(|| "0".repeat(merged.len()), str::to_owned);
    let change_refs = |commands: String| {
        repo.run(repo.git(["update-ref", "-m", reason, "--stdin"]).stdin(commands))
    };
    let steps = async {
        // A branch that is locked is found out before any file is touched.
        change_refs(format!("verify {branch} {old}\n")).await?;
        let stage = repo.git(["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]);
        repo.run(stage.stdin(joined(edited))).await?;
        // With `-q`, git would not say that the index is locked.
        repo.answer(repo.git(["update-index", "--refresh"])).await?;
        repo.run(repo.git(["read-tree", "-m", "-u", on_disk, merged])).await?;
        change_refs(format!("update {branch} {merged} {old}\n{bookkeeping}")).await
    };
    let Err(error) = steps.await else { return repo.set_ref(&refs.get(MERGING), None).await };
    match put_back(repo, refs, scratch).await {
        Ok(()) => Err(error),
        Err(_) => Err(format!(
            "{error}\nSome of your files may have been updated. Once the cause is gone, merge again, which puts them back first"
        )
        .into()),
    }
}

/// Takes back what a merge that was killed has done to the files.
pub(super) async fn recover(repo: &Repo, refs: &RunRefs, scratch: &Path) -> Result<(), BoxError> {
    locks::unlock_refs(repo, refs, None).await?;
    if repo.resolve(&refs.get(MERGING)).await?.is_none() {
        return Ok(());
    }
    let checkout = repo.clone();
    locks::remove_stale(
        repo,
        ralph_support::blocking(move || locks::on_tree(&checkout, None)).await?,
    )
    .await?;
    put_back(repo, refs, scratch).await
}

async fn put_back(repo: &Repo, refs: &RunRefs, scratch: &Path) -> Result<(), BoxError> {
    let record = refs.get(MERGING);
    let (merged, staged) = (format!("{record}^1"), format!("{record}^2"));
    // If the branch has moved, it is the merge that moved it, or the user has gone on from the files as they were.
    if repo.head().await?.commit == repo.resolve(&format!("{staged}^")).await? {
        let touched = repo.changed(&record, &merged).await?;
        let now = as_on_full_disk(repo, scratch, [&record, &merged], &touched).await?;
        let not_merged: BTreeSet<Vec<u8>> =
            repo.changed(&merged, &now).await?.into_iter().collect();
        let mut ours = Paths::new();
        for file in repo.changed(&record, &now).await? {
            if !not_merged.contains(&file) || is_half_written(repo, &file, [&merged, &record]).await
            {
                ours.push(file);
            }
        }
        restore_files(repo, scratch, &record, &ours).await?;
        let mut changed = repo.changed(&staged, &merged).await?;
        let in_index: BTreeSet<Vec<u8>> = repo
            .list(repo.git([
                "diff-index",
                "--cached",
                "-z",
                "--name-only",
                ALL_SUBMODULES,
                &staged,
            ]))
            .await?
            .into_iter()
            .collect();
        changed.retain(|file| in_index.contains(file));
        repo.reset_files(&staged, &changed).await?;
    }
    repo.set_ref(&record, None).await
}

/// As [`as_on_disk`], which writes objects. If there is no room for those, the files that the merge has written last go.
async fn as_on_full_disk(
    repo: &Repo,
    scratch: &Path,
    [record, merged]: [&str; 2],
    touched: &[Vec<u8>],
) -> Result<String, BoxError> {
    let written = |file: &Vec<u8>| {
        let found =
            repo.top.join(path(file)).symlink_metadata().ok().filter(|found| found.is_file())?;
        found.modified().ok().filter(|_| !beneath::is_behind_link(&repo.top, path(file)))
    };
    let mut oldest_first: Vec<&Vec<u8>> =
        touched.iter().filter(|file| written(file).is_some()).collect();
    oldest_first.sort_by_cached_key(|file| written(file));
    loop {
        let error = match as_on_disk(repo, scratch, record, touched).await {
            Ok(tree) => return Ok(tree),
            Err(error) => error,
        };
        match oldest_first.pop().filter(|_| {
            ["No space left", "diskspace", "quota"]
                .iter()
                .any(|word| error.to_string().contains(word))
        }) {
            Some(file) if is_half_written(repo, file, [merged, record]).await => {
                beneath::remove(&repo.top, path(file))?
            }
            _ => return Err(error),
        }
    }
}

/// Git removes a file, and then writes it from its start. Any other content is an edit that the user has made since.
async fn is_half_written(repo: &Repo, file: &[u8], commits: [&str; 2]) -> bool {
    let full = repo.top.join(path(file));
    if !full.is_file() {
        return true;
    }
    let Ok(found) = tokio::fs::read(full).await else { return false };
    for commit in commits {
        let name = [commit.as_bytes(), b":", file].concat();
        let whole = repo.bytes(repo.git(["cat-file", "--filters"]).arg(path(&name))).await;
        if whole.is_ok_and(|whole| whole.starts_with(&found)) {
            return true;
        }
    }
    false
}

/// Makes `files` what they are in `commit`.
async fn restore_files(
    repo: &Repo,
    scratch: &Path,
    commit: &str,
    files: &[Vec<u8>],
) -> Result<(), BoxError> {
    let with_index = |args: &[&str]| repo.git(args).env("GIT_INDEX_FILE", scratch.join("index"));
    repo.run(with_index(&["read-tree", commit])).await?;
    let known: BTreeSet<Vec<u8>> =
        repo.list(with_index(&["ls-files", "-z"])).await?.into_iter().collect();
    let (old, new): (Paths, Paths) = files.iter().cloned().partition(|file| known.contains(file));
    // The new files go first, which makes room on a full disk.
    for file in &new {
        super::restore::remove(&repo.top, path(file), repo.prefix.as_ref())?;
    }
    repo.run(with_index(&["checkout-index", "--force", "-z", "--stdin"]).stdin(joined(&old))).await
}

/// The tree of `commit`, with `files` as they are in the checkout.
pub(super) async fn as_on_disk(
    repo: &Repo,
    scratch: &Path,
    commit: &str,
    files: &[Vec<u8>],
) -> Result<String, BoxError> {
    ralph_support::fs::private_dir(scratch)?;
    let with_index = |args: &[&str]| repo.git(args).env("GIT_INDEX_FILE", scratch.join("index"));
    repo.run(with_index(&["read-tree", commit])).await?;
    let (mut files, not_checked_out) = (files.to_vec(), repo.outside_sparse_checkout().await?);
    // A directory is a submodule or an obstacle, and a path behind a link is not the project's.
    files.retain(|file| {
        let full = repo.top.join(path(file));
        (full.is_symlink() || !full.is_dir())
            && !beneath::is_behind_link(&repo.top, path(file))
            && !not_checked_out.contains(file)
    });
    let add = with_index(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]);
    repo.run(add.stdin(joined(&files))).await?;
    repo.text(with_index(&["write-tree", "--missing-ok"])).await
}
