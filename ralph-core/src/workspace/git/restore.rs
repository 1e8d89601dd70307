//! Undoing work without destroying it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::repair;
use super::repo::{Paths, joined, path};
use super::tree::{GitTree, head_of};
use crate::run::Head;
use crate::workspace::Restore;
use crate::{BoxError, blocking};

/// Returns the ref under which the undone work is kept.
pub(super) async fn restore(tree: &GitTree, request: Restore<'_>) -> Result<String, BoxError> {
    let (repo, head) = (&tree.repo, head_of(request.to));
    let saved = save(tree, request, &head).await?;
    let mut files = restore_files(tree, request, &head).await?;
    if request.whole && (request.from.head != request.to.head || request.from.fault.is_some()) {
        repair::forget_unfinished(repo).await?;
        repo.set_ref(branch(tree, &head).unwrap_or("HEAD"), head.commit.as_deref()).await?;
        if let Some(branch) = branch(tree, &head) {
            repo.run(repo.git(["symbolic-ref", "HEAD", branch])).await?;
        }
        let [from, to] = [head_of(request.from).tree, head.tree]
            .map(|tree| tree.unwrap_or(repo.empty_tree.clone()));
        files.extend(
            repo.list(repo.git(["diff-tree", "-r", "-z", "--name-only", &from, &to])).await?,
        );
    }
    if request.whole && (tree.own.is_some() || request.from.fault.is_some()) {
        repo.run(repo.git(["reset", "-q"])).await?;
    } else if !files.is_empty() {
        // Left staged, the undone content would return with the agent's next commit. The rest of
        // the index may be the user's.
        let unstage = "--literal-pathspecs reset -q --pathspec-from-file=- --pathspec-file-nul";
        repo.run(repo.git(unstage.split(' ')).stdin(joined(&files))).await?;
    }
    Ok(saved)
}

/// Commits the tree as it is, on top of all that the agent committed.
async fn save(tree: &GitTree, request: Restore<'_>, head: &Head) -> Result<String, BoxError> {
    let tip = tree.repo.resolve(branch(tree, head).unwrap_or("HEAD")).await?;
    let mut parents: Vec<&str> = request.from.commit().into_iter().chain(tip.as_deref()).collect();
    parents.dedup();
    let what = if request.whole { "rejected" } else { "restored" };
    let subject = format!("attempt {} as it was before it was {what}", request.attempt);
    let commit = tree.repo.commit(&request.from.tree, &parents, &subject).await?;
    tree.save(&format!("{what}-{}", request.attempt), &commit).await
}

fn branch<'a>(tree: &'a GitTree, head: &'a Head) -> Option<&'a str> {
    tree.own.as_ref().map(|own| own.working.as_str()).or(head.branch.as_deref())
}

/// Returns the paths that it restored.
async fn restore_files(
    tree: &GitTree,
    request: Restore<'_>,
    head: &Head,
) -> Result<Paths, BoxError> {
    let repo = &tree.repo;
    let diff =
        repo.git(["diff-tree", "-r", "-z", "--name-status", &request.to.tree, &request.from.tree]);
    let (mut added, mut back) = (Paths::new(), Paths::new());
    for [status, file] in repo.list(diff).await?.as_chunks().0 {
        if request.covers(&repo.local(file)) {
            if status == b"A" { &mut added } else { &mut back }.push(file.clone());
        }
    }
    let mut index = tree.index.lock().await;
    index.load(&request.to.tree, head).await?;
    repo.run(index.git(["checkout-index", "--force", "-z", "--stdin"]).stdin(joined(&back)))
        .await?;

    // Where a file or link is back in a directory's place, what was in the directory is gone.
    let restored: BTreeSet<&Path> = back.iter().map(|file| path(file)).collect();
    let mut doomed = added.clone();
    doomed.retain(|file| !path(file).ancestors().any(|dir| restored.contains(dir)));
    // A file that only looked new because the agent dropped an ignore rule, or forced it into a
    // commit, is the user's.
    let ignored: BTreeSet<Vec<u8>> = repo.ignored(&doomed).await?.into_iter().collect();
    doomed.retain(|file| !ignored.contains(file) && !index.passes_over(file));
    let (top, prefix) = (repo.top.clone(), repo.prefix.clone());
    blocking(move || doomed.iter().try_for_each(|file| remove(&top, path(file), prefix.as_ref())))
        .await??;
    Ok([added, back].concat())
}

/// Removes a file and the directories that this empties, short of the workspace's own.
fn remove(top: &Path, file: &Path, workspace: &Path) -> std::io::Result<()> {
    if fs::symlink_metadata(top.join(file)).is_ok_and(|found| !found.is_dir()) {
        fs::remove_file(top.join(file))?;
    }
    let mut parents = file.ancestors().skip(1).take_while(|dir| !workspace.starts_with(dir));
    let _ = parents.try_for_each(|dir| fs::remove_dir(top.join(dir)));
    Ok(())
}
