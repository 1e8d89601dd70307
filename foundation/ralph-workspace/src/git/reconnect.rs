//! Keeps a private repository whole when the user's is moved, cloned again or pruned.
//!
//! It borrows the user's objects twice: from their repository, and from hard links to its files, which outlast
//! whatever happens there. Links cannot cross file systems, so a resume also checks that nothing is missing.

use std::path::Path;
use std::{fs, io};

use ralph_support::fs::if_found;
use ralph_support::{BoxError, blocking};

use super::private::{self, link_to};
use super::repo::Repo;
use super::submodules;
use super::worktree::RunWorktree;
use crate::{Snapshot, refusal};

/// Links the packs and loose objects in `from` into `to`, as far as that works. Blocks.
pub(super) fn link_objects(from: &Path, to: &Path) -> io::Result<()> {
    for dir in fs::read_dir(from)?.flatten() {
        let name = dir.file_name();
        if name.len() != 2 && name != "pack" {
            continue;
        }
        fs::create_dir_all(to.join(&name))?;
        for file in fs::read_dir(dir.path()).into_iter().flatten().flatten() {
            // The user's `git gc` may remove a file meanwhile. Any other error would come with every file.
            if if_found(fs::hard_link(file.path(), to.join(&name).join(file.file_name()))).is_err()
            {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Points the run's repository at where the user's is now, and refuses if the run's history is not all there.
pub(super) async fn reconnect(worktree: &RunWorktree, accepted: &Snapshot) -> Result<(), BoxError> {
    let Some(repo) = worktree.private_repo() else {
        if let Some(linked) = worktree.repo().await? {
            ralph_support::beneath::write(&linked.top, ".git".as_ref(), &link_to(&linked.git_dir))?;
        }
        return Ok(());
    };
    borrow_from(&worktree.user_repo, &repo).await?;
    let users = worktree.user_repo.head().await?.commit;
    let history =
        repo.git(["rev-list", "--quiet", "--objects", "--missing=allow-promisor", &accepted.tree]);
    if repo.run(history.args(accepted.commit()).option("--not", users)).await.is_err() {
        return Err(refusal(format!(
            "{} no longer has the commits that the run builds on. Resume it in a repository that has the branch {}, or \
             start a new run. Its files are in {}",
            worktree.user_repo.top.display(),
            worktree.branch,
            worktree.top.display()
        )));
    }
    drop_dangling_refs(&repo).await?;
    match worktree.repo().await? {
        Some(repo) => reconnect_submodules(&worktree.user_repo, &repo, &accepted.tree).await,
        None => Ok(()),
    }
}

async fn borrow_from(source: &Repo, repo: &Repo) -> Result<(), BoxError> {
    let (from, to) = (source.common_dir.clone(), repo.git_dir.clone());
    Ok(blocking(move || private::write_alternates(&from, &to)).await??)
}

async fn reconnect_submodules(source: &Repo, repo: &Repo, tree: &str) -> Result<(), BoxError> {
    for (dir, commit) in submodules::all(repo, tree).await? {
        if let (Some(theirs), Some(ours)) = (source.nested(&dir).await?, repo.nested(&dir).await?)
            && ours.git_dir == ours.top.join(".git")
            && ours.git_dir.join("objects/info/alternates").exists()
        {
            borrow_from(&theirs, &ours).await?;
            if ours.has(&commit).await? {
                Box::pin(reconnect_submodules(&theirs, &ours, &commit)).await?;
            }
        }
    }
    Ok(())
}

/// The copy of a branch that the user has deleted and pruned would fail the agent's `git fetch` and `git log --all`.
async fn drop_dangling_refs(repo: &Repo) -> Result<(), BoxError> {
    let refs = repo.text(repo.git(["for-each-ref", "--format=%(objectname) %(refname)"])).await?;
    let found = repo
        .text(repo.git(["cat-file", "--batch-check=%(rest)"]).stdin(format!("{refs}\n")))
        .await?;
    let dangling = refs.lines().zip(found.lines()).filter(|(_, found)| found.ends_with(" missing"));
    let deletions: String = dangling
        .filter_map(|(line, _)| Some(format!("delete {}\n", line.split_once(' ')?.1)))
        .collect();
    if deletions.is_empty() {
        return Ok(());
    }
    repo.run(repo.git(["update-ref", "--no-deref", "--stdin"]).stdin(deletions)).await
}
