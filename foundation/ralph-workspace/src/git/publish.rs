//! Brings a run's work from its private repository into the user's.
//!
//! Only the run's branch and the refs under `refs/ralph/RUN/` are written there.

use ralph_support::BoxError;

use super::objects::transfer;
use super::refs::{LATEST, PUBLISHED};
use super::repo::Repo;
use super::submodules;
use super::worktree::RunWorktree;
use crate::Opening;

/// Gives the user's submodules the commits that `to` names and `from` does not. Without them, the
/// work would point at commits that exist only in the run's directory.
async fn transfer_submodules(
    worktree: &RunWorktree,
    ours: &Repo,
    theirs: &Repo,
    [from, to]: [&str; 2],
) -> Result<(), BoxError> {
    for (dir, commit) in submodules::moved(ours, from, to).await? {
        let (Some(ours), Some(theirs)) = (ours.nested(&dir).await?, theirs.nested(&dir).await?)
        else {
            continue;
        };
        if theirs.has(&commit).await? || !ours.has(&commit).await? {
            continue;
        }
        let have = theirs.head().await?.commit;
        transfer(&ours, &theirs, &commit, have.as_deref().as_slice()).await?;
        theirs
            .set_ref(&worktree.refs.get(&format!("submodule-{commit:.12}")), Some(&commit))
            .await?;
        if let Some(have) = &have {
            Box::pin(transfer_submodules(worktree, &ours, &theirs, [have, &commit])).await?;
        }
    }
    Ok(())
}

/// A run's branch and refs in the user's repository.
#[derive(Debug, Default)]
pub(super) struct Published {
    pub tip: Option<String>,
    pub last_published: Option<String>,
    pub latest: Option<String>,
    /// The working trees that have the branch checked out.
    pub checked_out_in: Option<String>,
}

impl Published {
    pub async fn read(worktree: &RunWorktree) -> Result<Self, BoxError> {
        let names =
            [worktree.published_ref(), worktree.refs.get(PUBLISHED), worktree.refs.get(LATEST)];
        let list = worktree
            .user_repo
            .git(["for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)"]);
        let mut found = Self::default();
        for line in worktree.user_repo.text(list.args(&names)).await?.lines() {
            let mut words = line.splitn(3, ' ');
            let (name, commit) =
                (words.next().unwrap_or_default(), words.next().map(str::to_owned));
            if name == names[0] {
                found.tip = commit;
                found.checked_out_in =
                    words.next().filter(|dir| !dir.is_empty()).map(str::to_owned);
            } else if name == names[1] {
                found.last_published = commit;
            } else if name == names[2] {
                found.latest = commit;
            }
        }
        Ok(found)
    }

    /// Copies `object` and what it needs into the user's repository.
    pub async fn send(
        &self,
        worktree: &RunWorktree,
        repo: &Repo,
        object: &str,
    ) -> Result<(), BoxError> {
        // The branch stands in for that commit if someone has deleted the run's refs.
        let published = self.last_published.as_ref().or(self.tip.as_ref());
        let have: Vec<&str> = self.latest.iter().chain(published).map(String::as_str).collect();
        // Before the first publication, the private repository has only the user's own objects.
        let Some(earlier) = have.first() else {
            if worktree.user_repo.has(object).await? {
                return Ok(());
            }
            // Someone has deleted the branch too.
            let head = worktree.user_repo.head().await?.commit;
            return transfer(repo, &worktree.user_repo, object, head.as_deref().as_slice()).await;
        };
        transfer(repo, &worktree.user_repo, object, &have).await?;
        if worktree.pusher().is_some() {
            return Ok(());
        }
        transfer_submodules(worktree, repo, &worktree.user_repo, [earlier, object]).await
    }

    /// Moves the branch to `commit`, which has been sent. If it may not, the user is told, once.
    pub async fn move_branch(
        self,
        worktree: &RunWorktree,
        repo: &Repo,
        commit: &str,
        opening: &Opening,
    ) -> Result<(), BoxError> {
        let (latest, last_published) = (worktree.refs.get(LATEST), worktree.refs.get(PUBLISHED));
        if self.tip.as_deref() != Some(commit)
            && let Some(obstacle) = self.obstacle(repo, commit).await?
        {
            worktree.user_repo.set_ref(&latest, Some(commit)).await?;
            if self.latest.is_none() {
                opening.notice(format!(
                    "{} {obstacle}, so it stays where it is. The work goes to {latest}.",
                    worktree.branch
                ));
            }
            return Ok(());
        }
        // Naming the old value makes git refuse if the branch has moved since we looked.
        let old = self.tip.unwrap_or_else(|| "0".repeat(commit.len()));
        let mut updates = format!(
            "update {} {commit} {old}\nupdate {last_published} {commit}\n",
            worktree.published_ref()
        );
        if self.latest.is_some() {
            updates += &format!("delete {latest}\n");
        }
        let update = worktree.user_repo.git(["update-ref", "--no-deref", "-m", "ralph", "--stdin"]);
        worktree.user_repo.run(update.stdin(updates)).await
    }

    /// Why the branch may not be moved to `commit`, if it may not.
    async fn obstacle(&self, repo: &Repo, commit: &str) -> Result<Option<String>, BoxError> {
        if let Some(dir) = &self.checked_out_in {
            return Ok(Some(format!("is checked out in {dir}")));
        }
        if self.tip.is_none() || self.tip == self.last_published {
            return Ok(None);
        }
        // The user has added commits, and the run has taken them in.
        let (tip, last_published) = (self.tip.as_deref(), self.last_published.as_deref());
        let is_taken_in = (last_published.is_none() || repo.descends(tip, last_published).await?)
            && repo.descends(Some(commit), tip).await?;
        Ok((!is_taken_in).then(|| "was moved by someone else".into()))
    }
}

/// Sets one of the run's refs in the user's repository.
pub(super) async fn run_ref(
    worktree: &RunWorktree,
    repo: &Repo,
    name: &str,
    object: &str,
) -> Result<(), BoxError> {
    Published::read(worktree).await?.send(worktree, repo, object).await?;
    worktree.user_repo.set_ref(name, Some(object)).await
}

/// Moves the user's branch to `commit`. If it may not, the user is told, once.
pub(super) async fn branch(
    worktree: &RunWorktree,
    repo: &Repo,
    commit: &str,
    opening: &Opening,
) -> Result<(), BoxError> {
    let found = Published::read(worktree).await?;
    if found.tip.as_deref() == Some(commit) && found.last_published == found.tip {
        return Ok(());
    }
    found.send(worktree, repo, commit).await?;
    found.move_branch(worktree, repo, commit, opening).await
}

/// Removes what a run has made that never got to its first attempt. A branch that someone else has moved
/// stays.
pub(super) async fn abandon(worktree: &RunWorktree) -> Result<(), BoxError> {
    let found = Published::read(worktree).await?;
    if worktree.is_private() && found.tip != found.last_published {
        return worktree.remove_tree().await;
    }
    worktree.remove().await
}
