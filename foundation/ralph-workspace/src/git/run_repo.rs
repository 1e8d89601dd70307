//! The repository as one run sees it.

use ralph_support::BoxError;
use ralph_support::fs::if_found;

use super::publish::{self, Published};
use super::push::Pusher;
use super::refs::RunRefs;
use super::repo::Repo;
use super::screening::Screening;
use super::setup::Setup;
use super::worktree::RunWorktree;
use crate::Opening;

const FOLLOWERS: &str = "followers";

/// A working tree, together with the run that works in it.
pub(super) struct RunRepo {
    pub repo: Repo,
    /// The run's branch and working tree, unless it works in place.
    pub worktree: Option<RunWorktree>,
    pub refs: RunRefs,
    pub setup: Setup,
    pub opening: Opening,
    pub screening: Screening,
}

impl RunRepo {
    pub fn new(
        repo: Repo,
        worktree: Option<RunWorktree>,
        refs: RunRefs,
        setup: Setup,
        opening: Opening,
    ) -> Self {
        Self { screening: Screening::new(&opening), repo, worktree, refs, setup, opening }
    }

    pub fn is_sandboxed(&self) -> bool {
        self.opening.supervisor().is_sandboxed()
    }

    pub fn private(&self) -> Option<&RunWorktree> {
        self.worktree.as_ref().filter(|worktree| worktree.is_private())
    }

    /// Set if the work is pushed to a remote.
    pub fn pusher(&self) -> Option<(&Pusher, &RunWorktree)> {
        let worktree = self.worktree.as_ref()?;
        Some((worktree.pusher()?, worktree))
    }

    /// The repository that the work is delivered to.
    pub fn user_repo(&self) -> &Repo {
        self.worktree.as_ref().map_or(&self.repo, |worktree| &worktree.user_repo)
    }

    /// Points the ref with the full name `name` at `object`, for the user and for the agent.
    pub async fn keep(&self, name: &str, object: &str) -> Result<(), BoxError> {
        self.repo.set_ref(name, Some(object)).await?;
        match self.private() {
            Some(worktree) => publish::run_ref(worktree, &self.repo, name, object).await,
            None => Ok(()),
        }
    }

    /// Keeps `commit` under a ref that has not been used, and returns the ref. One that must not leave the run is
    /// kept in a file instead.
    pub async fn save(&self, name: &str, commit: &str) -> Result<String, BoxError> {
        if self.screening.of_commit(&self.repo, commit).await?.is_some() {
            if self.private().is_some() {
                self.repo
                    .set_ref(&self.refs.get(&format!("withheld-{commit:.12}")), Some(commit))
                    .await?;
            }
            return self.screening.withhold(&self.repo, &self.opening, name, commit).await;
        }
        let mut saved = self.refs.get(name);
        for count in 2.. {
            if self.user_repo().resolve(&saved).await?.is_none() {
                break;
            }
            saved = self.refs.get(&format!("{name}.{count}"));
        }
        self.keep(&saved, commit).await?;
        Ok(saved)
    }

    /// Commits `tree` on the run's branch, publishes the commit, and returns it.
    ///
    /// Most iterations end here, and starting git is most of their cost, so calls that do not depend
    /// on each other run together. None is cut off if another fails: a killed git leaves locks behind.
    pub async fn commit(
        &self,
        worktree: &RunWorktree,
        tree: &str,
        parent: Option<&str>,
        message: &str,
    ) -> Result<String, BoxError> {
        let (repo, branch) = (&self.repo, worktree.agent_ref());
        if !worktree.is_private() {
            let commit = repo.commit(tree, parent.as_slice(), message).await?;
            repo.set_ref(&branch, Some(&commit)).await?;
            self.publish(&commit).await?;
            return Ok(commit);
        }
        let (commit, found) =
            tokio::join!(repo.commit(tree, parent.as_slice(), message), Published::read(worktree));
        let (commit, found) = (commit?, found?);
        let (sent, moved) =
            tokio::join!(found.send(worktree, repo, &commit), repo.set_ref(&branch, Some(&commit)));
        sent.and(moved)?;
        // The user's branch moves last, so that a crash never leaves it ahead of the run's.
        self.move_followers(&commit).await?;
        found.move_branch(worktree, repo, &commit, &self.opening).await?;
        Ok(commit)
    }

    /// Moves the user's branch up to accepted work.
    pub async fn publish(&self, commit: &str) -> Result<(), BoxError> {
        let Some(worktree) = &self.worktree else { return Ok(()) };
        if !worktree.is_private() {
            return worktree.follow_sandbox(commit).await;
        }
        self.move_followers(commit).await?;
        publish::branch(worktree, &self.repo, commit, &self.opening).await
    }

    /// Has a branch of the agent's follow the accepted work from now on. Returns whether it is new.
    ///
    /// Some prompts name a branch to work on. If that stayed behind, checking it out again would
    /// take back whatever we had committed for the agent, such as the tick in its plan.
    pub async fn add_follower(&self, branch: &str) -> Result<bool, BoxError> {
        let mut followers = self.followers().await?;
        if followers.iter().any(|known| known == branch) {
            return Ok(false);
        }
        followers.push(branch.to_owned());
        save_followers(&self.opening, &followers).await?;
        Ok(true)
    }

    pub async fn move_followers(&self, commit: &str) -> Result<(), BoxError> {
        for follower in self.followers().await? {
            // The agent may since have made a branch whose name is in the way.
            let _ = self.repo.set_ref(&follower, Some(commit)).await;
        }
        Ok(())
    }

    pub async fn followers(&self) -> Result<Vec<String>, BoxError> {
        let file = self.opening.scratch().join(FOLLOWERS);
        let text = if_found(tokio::fs::read_to_string(file).await)?.unwrap_or_default();
        Ok(text.lines().map(str::to_owned).collect())
    }
}

pub(super) async fn save_followers(opening: &Opening, branches: &[String]) -> Result<(), BoxError> {
    let (file, text) = (opening.scratch().join(FOLLOWERS), branches.join("\n"));
    Ok(ralph_support::blocking(move || ralph_support::fs::replace_file(&file, text.as_bytes()))
        .await??)
}
