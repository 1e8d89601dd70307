//! Repairs what a killed or careless agent leaves in a repository.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ralph_support::fs::if_found;
use ralph_support::{BoxError, blocking};

use super::locks::{self, Lock};
use super::private::link_to;
use super::repo::Repo;
use super::run_repo::RunRepo;
use super::worktree::RunWorktree;

/// How deep below a git directory to look for planted links.
const MAX_DEPTH: u32 = 8;

/// The entries of a git directory that show an operation to be half done.
const UNFINISHED: &[(&str, &str)] = &[
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

pub(super) async fn unfinished(repo: &Repo) -> io::Result<Option<&'static str>> {
    let git_dir = repo.git_dir.clone();
    blocking(move || {
        UNFINISHED.iter().find(|(file, _)| git_dir.join(file).exists()).map(|found| found.1)
    })
    .await
}

/// Forgets a half-done operation, and touches neither files nor refs.
pub(super) async fn forget_unfinished(repo: &Repo) -> io::Result<()> {
    let names =
        UNFINISHED.iter().map(|(file, _)| *file).chain(["sequencer", "MERGE_MSG", "MERGE_MODE"]);
    let paths: Vec<PathBuf> = names.map(|name| repo.git_dir.join(name)).collect();
    let remove = |path: PathBuf| {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    };
    blocking(move || paths.into_iter().try_for_each(|path| if_found(remove(path)).map(drop)))
        .await?
}

/// Makes it possible and safe to run git in the tree.
pub(super) async fn prepare(run: &RunRepo) -> Result<(), BoxError> {
    let (repo, worktree, refs) = (run.repo.clone(), run.worktree.clone(), run.refs.clone());
    let is_sandboxed = run.is_sandboxed();
    let locks = blocking(move || -> Result<Vec<Lock>, BoxError> {
        ensure_tree_exists(&repo, worktree.as_ref())?;
        if let Some(worktree) = &worktree
            && is_sandboxed
        {
            for dir in worktree.ref_dirs() {
                fs::create_dir_all(&dir)?;
                remove_links(&dir, MAX_DEPTH)?;
            }
            remove_links(&repo.git_dir, MAX_DEPTH)?;
        }
        if is_sandboxed && worktree.as_ref().is_none_or(|worktree| !worktree.is_private()) {
            // The user may have links of their own in their git directory, and has none below these.
            for name in ["objects", "refs", "logs"] {
                if_found(remove_links(&repo.common_dir.join(name), MAX_DEPTH))?;
            }
        }
        let mut found = locks::on_tree(&repo, worktree.as_ref());
        found.extend(locks::on_refs(&repo, &refs, worktree.as_ref()));
        if let Some(worktree) = worktree.as_ref().filter(|worktree| worktree.is_private()) {
            found.extend(locks::on_refs(&worktree.user_repo, &refs, Some(worktree)));
        }
        Ok(found)
    })
    .await??;
    if is_sandboxed {
        run.repo.disarm_filters().await?;
    }
    for lock in locks::remove_stale(&run.repo, locks).await? {
        run.opening.notice(format!("Removed a lock that a killed git left: {}", lock.display()));
    }
    Ok(())
}

/// Fails if the tree is gone, and puts back a worktree's link to its repository.
fn ensure_tree_exists(repo: &Repo, worktree: Option<&RunWorktree>) -> Result<(), BoxError> {
    let dir = repo.top.join(&repo.prefix);
    if !dir.is_dir() || !repo.git_dir.is_dir() {
        let mut message = format!("the working tree {} or its repository is gone", dir.display());
        if worktree.is_some() {
            message.push_str("; resume the run to make it again from its branch");
        }
        return Err(message.into());
    }
    let link = repo.top.join(".git");
    if worktree.is_some() && !link.exists() {
        fs::write(link, link_to(&repo.git_dir))?;
    }
    Ok(())
}

/// Our git runs outside the sandbox, and would write through a link that was planted inside.
fn remove_links(dir: &Path, depth: u32) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_symlink() => fs::remove_file(entry.path())?,
            kind if kind.is_dir() && depth > 0 => remove_links(&entry.path(), depth - 1)?,
            _ => {}
        }
    }
    Ok(())
}
