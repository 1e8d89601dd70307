//! Finds and removes the lock files that a killed git leaves behind.
//!
//! Git never takes over a lock, so one stale file would fail every later command that needs it.
//! A lock does not name its owner. It counts as stale when it stays in place for a while, and no
//! git command that could hold it is running in the repository.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use ralph_process::commands_running_in;
use ralph_support::blocking;
use ralph_support::fs::{if_found, read_file};

use super::refs::RunRefs;
use super::repo::{Repo, path};
use super::worktree::RunWorktree;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Git commands that take no lock, and that an editor or a pager may keep alive for hours.
const READERS: &[&str] =
    &["blame", "cat-file", "credential-cache--daemon", "diff", "fsmonitor--daemon", "log", "show"];

/// A lock file that exists.
#[derive(Debug)]
pub(super) struct Lock {
    file: PathBuf,
    /// Tells this lock from a later one with the same name.
    identity: (u64, i64, i64),
    holder: Holder,
}

/// Who may take a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Holder {
    /// Only this run's processes, and they have all ended when we look.
    ThisRun,
    /// The user's git too, or another run's.
    Anyone,
}

impl Lock {
    fn find(file: PathBuf, holder: Holder) -> Option<Self> {
        let found = fs::symlink_metadata(&file).ok()?;
        Some(Self { file, identity: (found.ino(), found.ctime(), found.ctime_nsec()), holder })
    }

    fn is_still_there(&self) -> bool {
        Self::find(self.file.clone(), self.holder).is_some_and(|now| now.identity == self.identity)
    }

    /// How long it must stay in place to count as stale.
    fn patience(&self) -> Duration {
        match self.holder {
            Holder::ThisRun => Duration::from_millis(100),
            Holder::Anyone => Duration::from_secs(2),
        }
    }
}

/// The locks on a working tree's index, its `HEAD` and the like. Blocks.
pub(super) fn on_tree(repo: &Repo, worktree: Option<&RunWorktree>) -> Vec<Lock> {
    let is_index_or_head = |file: &PathBuf| {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        name == "index" || name.ends_with("HEAD") || name == "AUTO_MERGE"
    };
    let mut files: Vec<PathBuf> = lock_files_in(&repo.git_dir).filter(is_index_or_head).collect();
    files.push(repo.git_dir.join("reftable/tables.list.lock"));
    let holder = if worktree.is_some() { Holder::ThisRun } else { Holder::Anyone };
    if worktree.is_none() {
        files.extend(lock_of_current_branch(repo));
    }
    files.into_iter().filter_map(|file| Lock::find(file, holder)).collect()
}

/// The locks that would stop a change to a run's `refs`. Blocks.
pub(super) fn on_refs(repo: &Repo, refs: &RunRefs, worktree: Option<&RunWorktree>) -> Vec<Lock> {
    let common_dir = &repo.common_dir;
    let mut private: Vec<PathBuf> = lock_files_in(&common_dir.join(refs.prefix())).collect();
    if let Some(worktree) = worktree {
        private.push(common_dir.join(format!("{}.lock", worktree.branch_ref())));
        private.push(common_dir.join(format!("{}.lock", worktree.agent_ref())));
    }
    // Deleting any ref locks the file of packed refs, and writes its new version beside it.
    let shared = ["packed-refs.lock", "packed-refs.new", "reftable/tables.list.lock"];
    let private = private.into_iter().filter_map(|file| Lock::find(file, Holder::ThisRun));
    let shared = shared.iter().filter_map(|name| Lock::find(common_dir.join(name), Holder::Anyone));
    private.chain(shared).collect()
}

fn lock_files_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "lock"))
}

fn lock_of_current_branch(repo: &Repo) -> Option<PathBuf> {
    let head = read_file(&repo.git_dir.join("HEAD")).ok()?;
    let branch = head.strip_prefix(b"ref: refs/heads/")?.trim_ascii();
    // The agent can write `HEAD`, and must not make us remove a file outside the repository.
    if branch.starts_with(b"/") || memchr::memmem::find(branch, b"..").is_some() {
        return None;
    }
    Some(repo.common_dir.join("refs/heads").join(path(&[branch, b".lock"].concat())))
}

/// Waits for `locks` to be released, and returns the files of those that are stale.
pub(super) async fn stale(repo: &Repo, mut locks: Vec<Lock>) -> io::Result<Vec<PathBuf>> {
    if locks.is_empty() {
        return Ok(Vec::new());
    }
    let checkout = repo.common_dir.parent().unwrap_or(&repo.common_dir).to_owned();
    let dirs = [repo.top.clone(), checkout];
    // This waits on the real clock, since git does not know of a paused one.
    blocking(move || {
        let mut waited = Duration::ZERO;
        while locks.iter().any(|lock| waited < lock.patience()) {
            std::thread::sleep(POLL_INTERVAL);
            waited += POLL_INTERVAL;
            locks.retain(Lock::is_still_there);
        }
        // `git commit` holds its lock for as long as the user's editor is open.
        if commands_running_in(&dirs, "git").iter().any(|arguments| may_hold_lock(arguments)) {
            locks.retain(|lock| lock.holder == Holder::ThisRun);
        }
        locks.into_iter().map(|lock| lock.file).collect()
    })
    .await
}

fn may_hold_lock(arguments: &[String]) -> bool {
    // The subcommand is the first word after the program that is neither an option nor the value of one.
    let is_subcommand =
        |pair: &&[String]| !pair[1].starts_with('-') && !["-c", "-C"].contains(&&*pair[0]);
    arguments.windows(2).find(is_subcommand).is_none_or(|pair| !READERS.contains(&&*pair[1]))
}

/// Removes the stale locks among `locks`, and returns the files that it removed.
pub(super) async fn remove_stale(repo: &Repo, locks: Vec<Lock>) -> io::Result<Vec<PathBuf>> {
    let mut removed = Vec::new();
    for file in stale(repo, locks).await? {
        if if_found(tokio::fs::remove_file(&file).await)?.is_some() {
            removed.push(file);
        }
    }
    Ok(removed)
}

/// Makes sure that a run's `refs` can be changed.
pub(super) async fn unlock_refs(
    repo: &Repo,
    refs: &RunRefs,
    worktree: Option<&RunWorktree>,
) -> io::Result<()> {
    let (found_in, refs, worktree) = (repo.clone(), refs.clone(), worktree.cloned());
    let locks = blocking(move || on_refs(&found_in, &refs, worktree.as_ref())).await?;
    remove_stale(repo, locks).await.map(drop)
}
