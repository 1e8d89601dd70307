//! Undoes work without destroying it.
//!
//! Every step can be repeated, so a restore that was killed half way is finished by running it
//! again with the same request.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::index::Index;
use super::repair;
use super::repo::{Paths, head_of, joined, path};
use super::run_repo::RunRepo;
use crate::run::Head;
use crate::workspace::Restore;
use crate::{BoxError, blocking};

/// Returns the ref under which the undone work is kept.
pub(super) async fn restore(
    run: &RunRepo,
    index: &mut Index,
    request: Restore<'_>,
) -> Result<String, BoxError> {
    let (repo, head) = (&run.repo, head_of(request.to));
    let saved = save(run, request, &head).await?;
    let mut files = restore_files(run, index, request, &head).await?;
    let is_broken = request.from.fault.is_some();
    if request.whole && (request.from.head != request.to.head || is_broken) {
        repair::forget_unfinished(repo).await?;
        let branch = branch_to_reset(run, &head);
        repo.set_ref(branch.unwrap_or("HEAD"), head.commit.as_deref()).await?;
        if let Some(branch) = branch {
            repo.run(repo.git(["symbolic-ref", "HEAD", branch])).await?;
        }
        let (from, to) = (repo.tree_of(&head_of(request.from)), repo.tree_of(&head));
        let committed = repo.git(["diff-tree", "-r", "-z", "--name-only", &from, &to]);
        files.extend(repo.list(committed).await?);
    }
    if request.whole && (run.own.is_some() || is_broken) {
        repo.run(repo.git(["reset", "-q"])).await?;
    } else if !files.is_empty() {
        // Left staged, the undone content would return with the agent's next commit. The rest of
        // the index may be the user's.
        let unstage = "--literal-pathspecs reset -q --pathspec-from-file=- --pathspec-file-nul";
        repo.run(repo.git(unstage.split(' ')).stdin(joined(&files))).await?;
    }
    Ok(saved)
}

/// Commits the tree as it was, on top of all that the agent committed.
async fn save(run: &RunRepo, request: Restore<'_>, head: &Head) -> Result<String, BoxError> {
    let what = if request.whole { "rejected" } else { "restored" };
    let name = format!("{what}-{}", request.attempt);
    let first_choice = run.run_ref(&name);
    let tip = run.repo.resolve(branch_to_reset(run, head).unwrap_or("HEAD")).await?;

    // A restore that is being repeated has saved the work already.
    let saved_tree = run.repo.resolve(&format!("{first_choice}^{{tree}}")).await?;
    if saved_tree.as_deref() == Some(&request.from.tree)
        && run.repo.descends(Some(&first_choice), tip.as_deref()).await?
    {
        return Ok(first_choice);
    }
    let mut parents: Vec<&str> = request.from.commit().into_iter().chain(tip.as_deref()).collect();
    parents.dedup();
    let subject = format!("attempt {} as it was before it was {what}", request.attempt);
    let commit = run.repo.commit(&request.from.tree, &parents, &subject).await?;
    run.save(&name, &commit).await
}

fn branch_to_reset<'a>(run: &'a RunRepo, head: &'a Head) -> Option<&'a str> {
    match &run.own {
        Some(own) => Some(&own.working),
        None => head.branch.as_deref(),
    }
}

/// Returns the paths that it restored.
async fn restore_files(
    run: &RunRepo,
    index: &mut Index,
    request: Restore<'_>,
    head: &Head,
) -> Result<Paths, BoxError> {
    let repo = &run.repo;
    let diff =
        repo.git(["diff-tree", "-r", "-z", "--name-status", &request.to.tree, &request.from.tree]);
    let (mut added, mut changed) = (Paths::new(), Paths::new());
    for [status, file] in repo.list(diff).await?.as_chunks().0 {
        if !request.covers(&repo.local(file)) {
            continue;
        }
        if status == b"A" {
            added.push(file.clone());
        } else {
            changed.push(file.clone());
        }
    }
    index.load(&request.to.tree, head).await?;
    repo.run(index.git(["checkout-index", "--force", "-z", "--stdin"]).stdin(joined(&changed)))
        .await?;

    // Where a file or link is back in a directory's place, what was in the directory is gone.
    let restored: BTreeSet<&Path> = changed.iter().map(|file| path(file)).collect();
    let mut to_remove = added.clone();
    to_remove.retain(|file| !path(file).ancestors().any(|dir| restored.contains(dir)));
    // A file that only looked new because the agent dropped an ignore rule, or forced it into a
    // commit, is the user's.
    let ignored: BTreeSet<Vec<u8>> = repo.ignored(&to_remove).await?.into_iter().collect();
    to_remove.retain(|file| !ignored.contains(file) && !index.passes_over(file));
    let (top, prefix) = (repo.top.clone(), repo.prefix.clone());
    blocking(move || {
        to_remove.iter().try_for_each(|file| remove(&top, path(file), prefix.as_ref()))
    })
    .await??;
    Ok([added, changed].concat())
}

/// Removes a file and the directories that this empties, short of the workspace's own.
fn remove(top: &Path, file: &Path, workspace: &Path) -> std::io::Result<()> {
    if fs::symlink_metadata(top.join(file)).is_ok_and(|found| !found.is_dir()) {
        fs::remove_file(top.join(file))?;
    }
    for dir in file.ancestors().skip(1) {
        if workspace.starts_with(dir) || fs::remove_dir(top.join(dir)).is_err() {
            break;
        }
    }
    Ok(())
}
