//! Undoes work without destroying it.
//!
//! Every step can be repeated, so a restore that was killed half way is finished by running it
//! again with the same request.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use ralph_process::{Command, Supervisor};
use ralph_support::{BoxError, blocking};

use super::index::Index;
use super::originals::Originals;
use super::repo::{Paths, head_of, joined, path};
use super::run_repo::RunRepo;
use super::{repair, submodules};
use crate::{Head, Restore};

/// Returns the ref under which the undone work is kept.
pub(super) async fn restore(
    run: &RunRepo,
    index: &mut Index,
    originals: Option<&Originals>,
    supervisor: &Supervisor,
    request: Restore<'_>,
) -> Result<String, BoxError> {
    let (repo, head) = (&run.repo, head_of(request.to));
    // Withheld work is never pushed, so a machine that has taken the run over has nothing to undo.
    if request.from.is_withheld && !repo.has(&request.from.tree).await? {
        return Ok("a bundle on the machine that had the run before".into());
    }
    let saved = save(run, index, request, &head).await?;
    let mut files = restore_files(run, index, request, &head).await?;
    if let Some(originals) = originals {
        originals.restore_files(repo, index, &files).await?;
    }
    restore_submodules(run, supervisor, request).await?;

    let is_broken = request.from.fault.is_some();
    if request.whole && (request.from.head != request.to.head || is_broken) {
        repair::forget_unfinished(repo).await?;
        let branch = branch_to_reset(run, &head);
        repo.set_ref(branch.as_deref().unwrap_or("HEAD"), head.commit.as_deref()).await?;
        if let Some(branch) = &branch {
            repo.run(repo.git(["symbolic-ref", "HEAD", branch])).await?;
        }
        let (from, to) = (repo.tree_of(&head_of(request.from)), repo.tree_of(&head));
        files.extend(repo.changed(&from, &to).await?);
    }

    // Left staged, the undone content would return with the agent's next commit.
    let keeps_commits = !request.whole && request.from.head != request.to.head;
    if let (Some(originals), false) = (originals, keeps_commits)
        && originals.restore_staging(repo, &head, |file| request.covers(&repo.local(file))).await?
    {
        return Ok(saved);
    }
    if request.whole && (run.worktree.is_some() || is_broken) {
        repo.run(repo.git(["reset", "-q"])).await?;
    } else {
        repo.reset_files(&repo.tree_of(&repo.head().await?), &files).await?;
    }
    Ok(saved)
}

/// Commits the tree as it was, on top of all that the agent committed.
async fn save(
    run: &RunRepo,
    index: &mut Index,
    request: Restore<'_>,
    head: &Head,
) -> Result<String, BoxError> {
    let what = if request.whole { "rejected" } else { "restored" };
    let name = format!("{what}-{}", request.attempt);
    let first_choice = run.refs.get(&name);
    let tip = run.repo.resolve(branch_to_reset(run, head).as_deref().unwrap_or("HEAD")).await?;
    let content = content_to_save(run, index, request).await?;

    // A restore that is being repeated has saved the work already.
    if let Some(saved) = run.user_repo().resolve(&first_choice).await?
        && run.repo.resolve(&format!("{saved}^{{tree}}")).await?.as_ref() == Some(&content)
        && run.repo.descends(Some(&saved), tip.as_deref()).await?
    {
        return Ok(first_choice);
    }
    let mut parents: Vec<&str> = request.from.commit().into_iter().chain(tip.as_deref()).collect();
    parents.dedup();
    let subject = format!("Attempt {}, as it was before it was {what}", request.attempt);
    let commit = run.repo.commit(&content, &parents, &subject).await?;
    run.save(&name, &commit).await
}

/// In place, the tree has the edits that the user hides from git. They go into no commit of ours,
/// unless the agent has changed such a file, and the commit is the only copy of that.
async fn content_to_save(
    run: &RunRepo,
    index: &mut Index,
    request: Restore<'_>,
) -> Result<String, BoxError> {
    let (from, to) = (&*request.from.tree, &*request.to.tree);
    if run.worktree.is_some() {
        return Ok(from.to_owned());
    }
    let (without, hidden) = index.without_hidden_edits(from, &head_of(request.from)).await?;
    let is_needed = !hidden.is_empty()
        && run.repo.changed(to, from).await?.iter().any(|file| hidden.contains(file));
    Ok(if is_needed { from.to_owned() } else { without })
}

fn branch_to_reset(run: &RunRepo, head: &Head) -> Option<String> {
    run.worktree.as_ref().map(|worktree| worktree.agent_ref()).or_else(|| head.branch.clone())
}

/// Checks out the earlier commit of each submodule that has moved. The agent can write a submodule's
/// configuration, so this git runs in the sandbox. If it fails, the next snapshot shows that.
async fn restore_submodules(
    run: &RunRepo,
    supervisor: &Supervisor,
    request: Restore<'_>,
) -> Result<(), BoxError> {
    for (dir, commit) in submodules::moved(&run.repo, &request.from.tree, &request.to.tree).await? {
        let is_covered = request.covers(&run.repo.local(dir.as_os_str().as_encoded_bytes()));
        let dir = run.repo.top.join(dir);
        if is_covered && dir.join(".git").exists() {
            let checkout =
                ["-c", "core.hooksPath=/dev/null", "checkout", "-q", "--detach", &commit];
            supervisor.probe(Command::new("git").arg("-C").arg(dir).args(checkout)).await?;
        }
    }
    Ok(())
}

/// Returns the paths that it restored.
async fn restore_files(
    run: &RunRepo,
    index: &mut Index,
    request: Restore<'_>,
    head: &Head,
) -> Result<Paths, BoxError> {
    let repo = &run.repo;
    let (mut added, mut changed) = (Paths::new(), Paths::new());
    for entry in repo.entries_changed(&request.to.tree, &request.from.tree).await? {
        if request.covers(&repo.local(&entry.file)) {
            if entry.is_added() { &mut added } else { &mut changed }.push(entry.file);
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
pub(super) fn remove(top: &Path, file: &Path, workspace: &Path) -> std::io::Result<()> {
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
