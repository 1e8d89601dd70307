//! A git working tree as the engine uses it.

use std::fs::File;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::index::Index;
use super::repo::{Identity, Repo, head_of};
use super::run_repo::RunRepo;
use super::{diff, fresh, locks, repair, restore, stored};
use crate::BoxError;
use crate::process::Supervisor;
use crate::run::{Head, Location, Snapshot};
use crate::sandbox::Mounts;
use crate::workspace::{
    Accept, Author, Capture, CheckOut, CheckedOut, Diff, Restore, StoredFile, Tree, claim,
};

/// A checkout or a worktree that one run has claimed.
pub(super) struct GitTree {
    pub run: RunRepo,
    index: Mutex<Index>,
    /// Who the agent commits as, where its git could not tell.
    identity: Option<Identity>,
    _claim: File,
}

impl GitTree {
    pub async fn open(run: RunRepo) -> Result<Self, BoxError> {
        let claim = claim(&run.repo.top).await?;
        let identity = identity_for_agent(&run).await?;
        let index = Mutex::new(Index::new(&run.repo, &run.opening, "tree").await?);
        Ok(Self { run, index, identity, _claim: claim })
    }

    fn with_identity(&self, mut supervisor: Supervisor) -> Supervisor {
        if let Some(identity) = &self.identity {
            for (variable, value) in identity.variables() {
                supervisor = supervisor.with_env(variable, value);
            }
        }
        supervisor
    }

    /// What a sandbox must let through for commits to work, and no more.
    fn mounts(&self) -> Mounts {
        let Repo { top, git_dir, common_dir, .. } = &self.run.repo;
        let mut mounts = Mounts { write: vec![top.clone(), git_dir.clone()], ..Mounts::default() };
        match &self.run.own {
            Some(own) if self.run.is_sandboxed() => {
                mounts.write.extend(own.ref_dirs());
                mounts.write.push(common_dir.join("objects"));
                mounts.read.extend([common_dir.clone(), top.join(".git")]);
                mounts.read.extend(
                    ["commondir", "gitdir", "config.worktree"].map(|file| git_dir.join(file)),
                );
            }
            _ => {
                mounts.write.push(common_dir.clone());
                let configuration = ["config", "config.worktree", "hooks", "info", "modules"];
                mounts.read.extend(configuration.map(|name| common_dir.join(name)));
            }
        }
        mounts.read.extend(["objects/pack", "objects/info"].map(|dir| common_dir.join(dir)));
        mounts
    }

    /// Whether the tree is still as in `previous`. Gates mostly leave it so.
    async fn is_unchanged(&self, previous: &Snapshot, index: &mut Index) -> Result<bool, BoxError> {
        let head = head_of(previous);
        if !index.holds(&previous.tree) {
            index.load(&previous.tree, &head).await?;
        }
        let (now, is_stale) = tokio::try_join!(self.run.repo.head(), index.is_stale())?;
        Ok(now == head && !is_stale)
    }
}

/// The identity to give the agent, if it has none or its sandbox may hide the user's.
async fn identity_for_agent(run: &RunRepo) -> Result<Option<Identity>, BoxError> {
    let look_up = async |variable: &str, setting: &str| -> Result<Option<String>, BoxError> {
        match run.opening.supervisor().environment().get(variable) {
            Some(value) => Ok(Some(value.to_string_lossy().into_owned())),
            None => run.repo.answer(run.repo.git(["config", setting])).await,
        }
    };
    let name = look_up("GIT_AUTHOR_NAME", "user.name").await?;
    let email = look_up("GIT_AUTHOR_EMAIL", "user.email").await?;
    if name.is_some() && email.is_some() && !run.is_sandboxed() {
        return Ok(None);
    }
    let ours = Identity::of_ralph();
    Ok(Some(Identity { name: name.unwrap_or(ours.name), email: email.unwrap_or(ours.email) }))
}

#[async_trait]
impl Tree for GitTree {
    fn location(&self) -> Location {
        let dir = self.run.repo.top.join(&self.run.repo.prefix).components().collect();
        Location { dir, branch: self.run.own.as_ref().map(|own| own.branch.clone()) }
    }

    fn equip(&self, supervisor: &Supervisor) -> Supervisor {
        self.with_identity(supervisor.in_dir(self.location().dir).with_mounts(self.mounts()))
    }

    async fn snapshot(&self, Capture { by, previous }: Capture<'_>) -> Result<Snapshot, BoxError> {
        let index = &mut *self.index.lock().await;
        repair::prepare(&self.run).await?;
        if let (Author::Gates, Some(previous)) = (by, previous) {
            if self.is_unchanged(previous, index).await? {
                return Ok(previous.clone());
            }
            index.mark_generated().await?;
        }
        let mut head = self.run.repo.head().await?;
        let mut tree = index.capture(&head, by).await?;
        if let (Author::Agent, Some(previous)) = (by, previous)
            && previous.commit() != head.commit.as_deref()
            && index.drop_new_gitlinks(&previous.tree, &tree).await?
        {
            tree = index.capture(&head, by).await?;
        }
        // The user may rewrite history, so there is nothing to compare theirs with.
        let accepted = if by == Author::User { None } else { previous };
        let fault = repair::history(&self.run, &mut head, &tree, accepted).await?;
        Ok(Snapshot { fault, ..Snapshot::new(tree).at(head) })
    }

    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        diff::between(&self.run.repo, from, to).await
    }

    async fn restore(&self, request: Restore<'_>) -> Result<Option<String>, BoxError> {
        let index = &mut *self.index.lock().await;
        // This may be the first call after a crash, if it finishes a rollback.
        repair::prepare(&self.run).await?;
        restore::restore(&self.run, index, request).await.map(Some)
    }

    async fn accept(
        &self,
        Accept { snapshot, keep, commit }: Accept<'_>,
    ) -> Result<Snapshot, BoxError> {
        let mut head = head_of(snapshot);
        let is_committed = |head: &Head| head.tree.as_deref() == Some(&snapshot.tree);
        if let (Some(own), Some(subject)) = (&self.run.own, commit)
            && !is_committed(&head)
        {
            let tree = self.index.lock().await.committable(&snapshot.tree, &head).await?;
            if head.tree.as_ref() != Some(&tree) {
                let commit =
                    self.run.repo.commit(&tree, head.commit.as_deref().as_slice(), subject).await?;
                self.run.repo.set_ref(&own.working, Some(&commit)).await?;
                self.run.repo.run(self.run.repo.git(["reset", "-q"])).await?;
                (head.commit, head.tree) = (Some(commit), Some(tree));
            }
        }
        if let Some(own) = &self.run.own {
            own.publish(head.commit.as_deref()).await?;
        }
        // Content that no commit holds would not survive the agent's `git gc --prune=now`.
        if !is_committed(&head) && !keep.iter().any(|kept| kept.tree == snapshot.tree) {
            let name = if keep.is_empty() { "start" } else { "accepted" };
            self.run.repo.set_ref(&self.run.run_ref(name), Some(&snapshot.tree)).await?;
        }
        Ok(snapshot.clone().at(head))
    }

    async fn close(&self) -> Result<Vec<String>, BoxError> {
        if let Some(own) = &self.run.own {
            own.hand_back(&self.run.repo).await?;
        }
        Ok(Vec::new())
    }

    async fn branch_tip(&self) -> Result<Option<String>, BoxError> {
        let Some(own) = &self.run.own else { return Ok(None) };
        own.checkout.resolve(&own.public()).await
    }

    async fn files_at(&self, snapshot: &Snapshot) -> Result<Option<Vec<String>>, BoxError> {
        stored::files(&self.run.repo, &snapshot.tree).await.map(Some)
    }

    async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &str,
    ) -> Result<Option<StoredFile>, BoxError> {
        stored::read(&self.run.repo, &snapshot.tree, path).await
    }

    async fn check_out(&self, request: CheckOut<'_>) -> Result<Option<CheckedOut>, BoxError> {
        if request.fresh && self.run.own.is_none() {
            return Ok(None);
        }
        let supervisor = self.with_identity(self.run.opening.supervisor().clone());
        fresh::check_out(&self.run, &supervisor, request).await.map(Some)
    }

    async fn abandon(&self) -> Result<(), BoxError> {
        locks::unlock_refs(&self.run.repo, self.run.opening.run(), self.run.own.as_ref()).await?;
        self.run.repo.set_ref(&self.run.run_ref("start"), None).await?;
        match &self.run.own {
            Some(own) => own.remove().await,
            None => Ok(()),
        }
    }
}
