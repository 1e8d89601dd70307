//! Opens a run that works on a remote repository, and may last have been open on another machine.
//!
//! The tree is made what it was at the last snapshot that was pushed. To the engine, a move then looks
//! like a crash on one machine.

use std::sync::Arc;

use ralph_support::BoxError;
use ralph_support::fs::if_found;

use super::index::{
    Index, {self},
};
use super::own::{Kind, Own};
use super::private::{
    Start, {self},
};
use super::push::{
    Lists, Pusher, State, {self},
};
use super::remote::Remote;
use super::repo::Repo;
use super::tree::GitTree;
use super::{Git, publish, repair, run_repo, submodules, worktree};
use crate::{Author, Opening, Snapshot};

pub(super) async fn open(
    git: &Git,
    remote: &Remote,
    checkout: Repo,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    // The journal's paths are another machine's, so only the branch is taken from it.
    let mut own = worktree::choose_names(git, Kind::Private, checkout, &opening).await?;
    if let Some(branch) = opening.earlier().and_then(|(location, _)| location.branch.clone()) {
        own.branch = branch;
    }
    let pusher = Arc::new(Pusher::fetch(remote, &own, &opening).await?);
    own.pusher = Some(Arc::clone(&pusher));
    let Some((_, accepted)) = opening.earlier() else {
        return worktree::create(git, own, opening).await;
    };
    let state = match pusher.state().await {
        Some(state) => state,
        None => state_of_branch(&own, accepted, remote).await?,
    };

    // A half-made tree must not pass for one in which the agent deleted files.
    let half_made = own.checkout.common_dir.join("ralph-half-made");
    let existing = own.repo().await?.filter(|_| !half_made.exists());
    let is_current = existing.is_some() && !pusher.has_moved_on(&own).await?;
    if !is_current {
        if let Some(repo) = &existing {
            save_unpushed(repo, &own, &opening).await?;
        }
        tokio::fs::write(&half_made, "").await?;
    }
    pusher.take_over(&own, &own.checkout, state.clone()).await?;
    index::add_generated(&opening, &state.lists.generated).await?;
    run_repo::save_followers(&opening, &state.lists.followers).await?;

    let tree = match existing {
        Some(repo) if is_current => worktree::open_tree(git, repo, own, opening).await?,
        Some(repo) if !has_other_submodules(&repo, &state).await? => {
            update(worktree::open_tree(git, repo, own, opening).await?, &state).await?
        }
        _ => make(git, own, &state, opening).await?,
    };
    if_found(tokio::fs::remove_file(half_made).await)?;
    worktree::take_in_users_commits(&tree.run).await?;
    Ok(tree)
}

/// This machine may have work that it could not push before another took the run over. Its tree is
/// about to be overwritten, so that work gets a ref, which goes to the remote with the next push.
async fn save_unpushed(repo: &Repo, own: &Own, opening: &Opening) -> Result<(), BoxError> {
    let Some(last_push) = push::last_push(own).await? else { return Ok(()) };
    let pushed = own.checkout.resolve(&format!("{last_push}^{{tree}}")).await?;
    let head = repo.head().await?;
    let mut index = Index::new(repo, opening, index::OF_THE_TREE).await?;
    let content = index.capture(&head, Author::Agent).await?;
    if pushed.as_ref() == Some(&content) {
        return Ok(());
    }
    let commit = repo.commit(&content, head.commit.as_deref().as_slice(), "unpushed work").await?;
    let name = own.run_ref(&format!("unpushed-{commit:.12}"));
    publish::run_ref(own, repo, &name, &commit).await?;
    opening.notice(format!("Work that this machine could not push in time is kept as {name}."));
    Ok(())
}

/// Someone has deleted the snapshots from the remote. The accepted commit may still be on a branch.
async fn state_of_branch(
    own: &Own,
    accepted: &Snapshot,
    remote: &Remote,
) -> Result<State, BoxError> {
    let commit = accepted.commit().unwrap_or_default();
    let Some(content) = own.checkout.resolve(&format!("{commit}^{{tree}}")).await? else {
        return Err(format!("{} no longer has the run's commit {commit:.12}", remote.url).into());
    };
    Ok(State { commit: commit.into(), content, lists: Lists::default() })
}

async fn has_other_submodules(repo: &Repo, state: &State) -> Result<bool, BoxError> {
    let ours = repo.tree_of(&repo.head().await?);
    Ok(!submodules::moved(repo, &ours, &state.content).await?.is_empty())
}

async fn make(git: &Git, own: Own, state: &State, opening: Opening) -> Result<GitTree, BoxError> {
    own.remove_tree().await?;
    let (checkout, branch) = (own.checkout.clone(), own.public());
    let start = Start {
        branch: Some(&branch),
        commit: Some(&state.commit),
        content: &state.content,
        is_sandboxed: own.is_sandboxed,
    };
    let repo = private::create(&checkout, &own.top, &own.private_dir(), start).await?;
    let tree = worktree::open_tree(git, repo, own, opening).await?;
    tree.run.move_followers(&state.commit).await?;
    worktree::run_setup(git, &tree, &checkout, &tree.equip_commands()).await?;
    Ok(tree)
}

/// Changes the files that differ, and leaves what the setup and the gates have made.
async fn update(tree: GitTree, state: &State) -> Result<GitTree, BoxError> {
    let (run, repo) = (&tree.run, &tree.run.repo);
    repair::prepare(run).await?;
    repair::forget_unfinished(repo).await?;
    let mut index = Index::new(repo, &run.opening, index::OF_THE_TREE).await?;
    let before = index.capture(&repo.head().await?, Author::Agent).await?;
    repo.run(index.git(["read-tree", "--reset", "-u", &state.content])).await?;
    if let Some(own) = &run.own {
        repo.set_ref(&own.working(), Some(&state.commit)).await?;
        repo.run(repo.git(["symbolic-ref", "HEAD", &own.working()])).await?;
    }
    repo.run(repo.git(["reset", "-q"])).await?;
    run.move_followers(&state.commit).await?;
    if let Some(failure) = worktree::set_up_again(&tree, &before, &state.content).await? {
        run.opening.notice(format!("The run goes on, although {failure}"));
    }
    Ok(tree)
}
