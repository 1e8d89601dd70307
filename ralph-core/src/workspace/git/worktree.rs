//! Makes a run's worktree, or finds it again.

use std::time::Duration;

use super::index::Index;
use super::own::{Own, sandbox_ref};
use super::repo::{Repo, path};
use super::run_repo::RunRepo;
use super::tree::GitTree;
use super::{Git, locks};
use crate::paths;
use crate::process::Supervisor;
use crate::run::Snapshot;
use crate::support::{ignored_dir, private_dir};
use crate::workspace::{Author, Capture, Opening, Tree, left_out, refusal};
use crate::{BoxError, Remedy, blocking, text};

pub(super) async fn open(git: &Git, checkout: Repo, opening: Opening) -> Result<GitTree, BoxError> {
    let (run, sandboxed) = (opening.run().clone(), opening.supervisor().is_sandboxed());
    if sandboxed && tokio::fs::try_exists(checkout.common_dir.join("reftable")).await? {
        return Err(refusal(
            "a sandbox cannot protect the other branches of a reftable repository",
        ));
    }
    let Some((location, accepted)) = opening.earlier() else {
        let (under, project) = (git.under.clone(), opening.supervisor().dir().to_owned());
        let make_dir = move || {
            let under = under.map_or_else(|| paths::state_dir(&project), Ok)?.join("worktrees");
            ignored_dir(&under).and_then(|()| under.canonicalize())
        };
        let top = blocking(make_dir).await??.join(run.as_str());
        return create(git, Own::new(&checkout, top, &run, sandboxed), opening).await;
    };
    let own = Own::around(&location.dir, &checkout, &run, sandboxed);
    let own =
        own.ok_or_else(|| refusal("resume the run from the directory in which it was started"))?;
    // A half-made worktree must not pass for one in which the agent deleted files.
    let half_made = opening.scratch().join("remaking");
    match own.repo().await? {
        Some(repo) if !half_made.exists() => {
            GitTree::open(RunRepo { repo, own: Some(own), setup: git.setup.clone(), opening }).await
        }
        None if own.top.exists() && !half_made.exists() => Err(refusal(format!(
            "{} is no longer a worktree of this repository; move it away, then resume",
            own.top.display()
        ))),
        _ => {
            private_dir(opening.scratch())?;
            tokio::fs::write(&half_made, "").await?;
            let tree = remake(git, own, accepted.clone(), opening).await?;
            tokio::fs::remove_file(half_made).await?;
            Ok(tree)
        }
    }
}

async fn create(git: &Git, own: Own, opening: Opening) -> Result<GitTree, BoxError> {
    let checkout = own.checkout.clone();
    if !opening.is_resumed()
        && (own.top.exists() || checkout.resolve(&own.public()).await?.is_some())
    {
        return Err(refusal(format!(
            "the branch {} or its worktree exists; give the run another name",
            own.branch
        )));
    }
    let sparse =
        checkout.git(["config", "--bool", "core.sparseCheckout"]).env("GIT_CONFIG_COUNT", "0");
    if checkout.answer(sparse).await?.as_deref() == Some("true") {
        return Err(refusal("this is a sparse checkout; work in place, or in a full clone"));
    }
    let head = checkout.head().await?;
    let mut index = Index::new(&checkout, &opening, "checkout").await?;
    let content = index.capture(&head, Author::User).await?;
    let committable = index.committable(&content, &head).await?;
    let start = match head.commit.as_deref() {
        Some(commit) if head.tree.as_ref() == Some(&committable) => commit.to_owned(),
        parent => {
            checkout
                .commit(
                    &committable,
                    parent.as_slice(),
                    "uncommitted changes at the start of the run",
                )
                .await?
        }
    };
    let tree = check_out(git, own, &start, &content, opening).await?;
    // The tree holds only the user's code so far, so its setup needs no sandbox.
    let supervisor = tree.equip(tree.run.opening.supervisor()).without_sandbox();
    if let Err(error) = run_setup(&tree, &checkout, &supervisor).await {
        tree.abandon().await?;
        return Err(error);
    }
    Ok(tree)
}

/// The worktree was deleted. Its branch has every commit, and the journal the accepted content.
async fn remake(
    git: &Git,
    own: Own,
    accepted: Snapshot,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    let checkout = own.checkout.clone();
    let tip = checkout
        .resolve(&sandbox_ref(opening.run()))
        .await?
        .or(checkout.resolve(&own.public()).await?);
    let tip = tip.or(accepted.commit().map(str::to_owned)).ok_or("the run's branch is gone")?;
    let content = if accepted.commit() == Some(&tip) { &*accepted.tree } else { &tip };
    opening.notice(format!("The worktree was gone, and is made again from {}.", own.branch));
    let tree = check_out(git, own, &tip, content, opening).await?;
    run_setup(&tree, &checkout, &tree.equip(tree.run.opening.supervisor())).await?;
    Ok(tree)
}

async fn check_out(
    git: &Git,
    own: Own,
    commit: &str,
    content: &str,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    let checkout = &own.checkout;
    own.remove_tree().await?;
    locks::unlock_refs(checkout, opening.run(), Some(&own)).await?;
    checkout.set_ref(&own.working, Some(commit)).await?;
    let add = checkout
        .administer(["worktree", "add", "-q", "--detach", "--no-checkout"])
        .arg(&own.top)
        .arg(commit);
    // Git fails if it comes upon another run's worktree while that is half registered.
    for _ in 0..4 {
        if checkout.run(add.clone()).await.is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if own.repo().await?.is_none() {
        checkout.run(add).await?;
    }
    let repo = own.repo().await?.ok_or("git did not make the worktree")?;
    if opening.supervisor().is_sandboxed() {
        repo.disarm_filters().await?;
    }
    // It has to exist for a sandbox to make it read-only.
    tokio::fs::File::options()
        .create(true)
        .append(true)
        .open(repo.git_dir.join("config.worktree"))
        .await?;
    repo.run(repo.git(["symbolic-ref", "HEAD", &own.working])).await?;
    repo.run(repo.git(["read-tree", "--reset", "-u", content])).await?;
    repo.run(repo.git(["reset", "-q"])).await?;
    tokio::fs::create_dir_all(repo.top.join(&repo.prefix)).await?;
    GitTree::open(RunRepo { repo, own: Some(own), setup: git.setup.clone(), opening }).await
}

/// Brings in what git does not: copied files, and whatever the setup command makes.
async fn run_setup(
    tree: &GitTree,
    checkout: &Repo,
    supervisor: &Supervisor,
) -> Result<(), BoxError> {
    let setup = &tree.run.setup;
    let before = tree.snapshot(Capture { by: Author::User, previous: None }).await?;
    if setup.copy_files(checkout, &tree.run.repo).await? == 0 && !setup.copy.is_empty() {
        tree.run.opening.notice(format!("No untracked file matches {}.", text::list(&setup.copy)));
    }
    if let Some(failure) = setup.run_command(supervisor).await? {
        return Err(failure.into());
    }
    tree.snapshot(Capture { by: Author::Gates, previous: Some(&before) }).await?;

    let untracked =
        checkout.git(["ls-files", "-z", "--others", "--directory", "--no-empty-directory"]);
    let mut behind = checkout.list(untracked).await?;
    behind.retain(|file| {
        let theirs = checkout.top.join(path(file));
        let is_cache = left_out::is_tool_output(&theirs) && !left_out::holds_dependencies(&theirs);
        !is_cache && tree.run.repo.top.join(path(file)).symlink_metadata().is_err()
    });
    if !behind.is_empty() {
        let behind = text::list(behind.iter().map(|file| checkout.local(file)));
        tree.run
            .opening
            .notice(format!("Left behind: {behind}. If one is needed, {}.", Remedy::CopyOrSetUp));
    }
    Ok(())
}
