//! Opens a run that works on a remote repository, and may last have been open on another machine.
//!
//! The tree is made what it was at the last snapshot that was pushed. To the engine, a move then looks
//! like a crash on one machine.

use std::sync::Arc;

use ralph_support::BoxError;
use ralph_support::fs::if_found;

use super::index::{self, Index};
use super::private::{self, InitialContent};
use super::push::{PushedState, Pusher, TreeLists};
use super::remote::Remote;
use super::repo::Repo;
use super::screening::Screening;
use super::tree::GitTree;
use super::worktree::{Kind, RunWorktree};
use super::{Git, first_setup, open, publish, repair, run_repo, submodules};
use crate::{Author, Opening, Snapshot};

pub(super) async fn open(
    git: &Git,
    remote: &Remote,
    checkout: Repo,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    // The journal's paths are another machine's, so only the branch is taken from it.
    let mut worktree = open::choose_names(git, checkout, &opening).await?;
    if let Some(branch) = opening.earlier().and_then(|(location, _)| location.branch.clone()) {
        worktree.branch = branch;
    }
    let pusher = Arc::new(
        Pusher::fetch(remote, &worktree.user_repo, worktree.branch_ref(), &worktree.top, &opening)
            .await?,
    );
    worktree.kind = Kind::Remote(Arc::clone(&pusher));
    let Some((_, accepted)) = opening.earlier() else {
        return open::create(git, worktree, opening).await;
    };
    let state = match pusher.state().await {
        Some(state) => state,
        None => state_of_branch(&worktree, accepted, remote).await?,
    };

    // A half-made tree must not pass for one in which the agent deleted files.
    let half_made = worktree.user_repo.common_dir.join("ralph-half-made");
    let existing = worktree.repo().await?.filter(|_| !half_made.exists());
    let is_current = existing.is_some() && !pusher.has_moved_on().await?;
    if !is_current {
        if let Some(repo) = &existing {
            save_unpushed(repo, &worktree, &pusher, &opening).await?;
        }
        tokio::fs::write(&half_made, "").await?;
    }
    pusher.take_over(&worktree.user_repo, state.clone()).await?;
    index::add_generated(&opening, &state.lists.generated).await?;
    run_repo::save_followers(&opening, &state.lists.followers).await?;

    let tree = match existing {
        Some(repo) if is_current => open::open_tree(git, repo, worktree, opening).await?,
        Some(repo) if !has_other_submodules(&repo, &state).await? => {
            update(open::open_tree(git, repo, worktree, opening).await?, &state).await?
        }
        _ => make(git, worktree, &state, opening).await?,
    };
    if_found(tokio::fs::remove_file(half_made).await)?;
    open::take_in_users_commits(&tree.run).await?;
    Ok(tree)
}

/// This machine may have work that it could not push before another took the run over. Its tree is
/// about to be overwritten, so that work gets a ref, which goes to the remote with the next push.
async fn save_unpushed(
    repo: &Repo,
    worktree: &RunWorktree,
    pusher: &Pusher,
    opening: &Opening,
) -> Result<(), BoxError> {
    let Some(last_push) = pusher.last_push().await? else { return Ok(()) };
    let pushed = worktree.user_repo.resolve(&format!("{last_push}^{{tree}}")).await?;
    let head = repo.head().await?;
    let mut index = Index::new(repo, opening, index::OF_THE_TREE).await?;
    let content = index.capture(&head, Author::Agent).await?;
    if pushed.as_ref() == Some(&content) {
        return Ok(());
    }
    let commit = repo.commit(&content, head.commit.as_deref().as_slice(), "Unpushed work").await?;
    let (screening, mut name) =
        (Screening::new(opening), worktree.refs.get(&format!("unpushed-{commit:.12}")));
    match screening.of_commit(repo, &commit).await {
        Ok(None) => publish::run_ref(worktree, repo, &name, &commit).await?,
        _ => name = screening.withhold(repo, opening, "unpushed", &commit).await?,
    }
    opening.notice(format!("Work that this machine could not push in time is kept as {name}."));
    Ok(())
}

/// The run has completed before, or someone has deleted its snapshots. The accepted commit may still be on a branch.
async fn state_of_branch(
    worktree: &RunWorktree,
    accepted: &Snapshot,
    remote: &Remote,
) -> Result<PushedState, BoxError> {
    let commit = accepted.commit().unwrap_or_default();
    let Some(content) = worktree.user_repo.resolve(&format!("{commit}^{{tree}}")).await? else {
        return Err(format!("{} no longer has the run's commit {commit:.12}", remote.url).into());
    };
    Ok(PushedState { commit: commit.into(), content, lists: TreeLists::default() })
}

async fn has_other_submodules(repo: &Repo, state: &PushedState) -> Result<bool, BoxError> {
    let ours = repo.tree_of(&repo.head().await?);
    Ok(!submodules::moved(repo, &ours, &state.content).await?.is_empty())
}

async fn make(
    git: &Git,
    worktree: RunWorktree,
    state: &PushedState,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    worktree.remove_tree().await?;
    let (checkout, branch) = (worktree.user_repo.clone(), worktree.branch_ref());
    let start = InitialContent {
        branch: Some(&branch),
        commit: Some(&state.commit),
        content: &state.content,
        is_sandboxed: worktree.is_sandboxed,
    };
    let repo = private::create(&checkout, &worktree.top, &worktree.private_dir(), start).await?;
    let tree = open::open_tree(git, repo, worktree, opening).await?;
    tree.run.move_followers(&state.commit).await?;
    first_setup::run_setup(git, &tree, &checkout, false).await?;
    Ok(tree)
}

/// Changes the files that differ, and leaves what the setup and the gates have made.
async fn update(tree: GitTree, state: &PushedState) -> Result<GitTree, BoxError> {
    let (run, repo) = (&tree.run, &tree.run.repo);
    repair::prepare(run).await?;
    repair::forget_unfinished(repo).await?;
    let mut index = Index::new(repo, &run.opening, index::OF_THE_TREE).await?;
    let before = index.capture(&repo.head().await?, Author::Agent).await?;
    repo.run(index.git(["read-tree", "--reset", "-u", &state.content])).await?;
    if let Some(worktree) = &run.worktree {
        repo.set_ref(&worktree.agent_ref(), Some(&state.commit)).await?;
        repo.run(repo.git(["symbolic-ref", "HEAD", &worktree.agent_ref()])).await?;
    }
    repo.run(repo.git(["reset", "-q"])).await?;
    run.move_followers(&state.commit).await?;
    if let Some(failure) = tree.set_up_again(&before, &state.content).await? {
        run.opening.notice(format!("The run goes on, although {failure}"));
    }
    Ok(tree)
}
