//! The branch and the working tree that belong to one run.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use ralph_support::fs::remove_dir;
use ralph_support::{BoxError, blocking, paths};

use super::publish::{LATEST, PUBLISHED, Published};
use super::push::Pusher;
use super::repo::{Repo, path};
use crate::{Location, RunId};

/// How a run's working tree is related to the user's repository.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It belongs to a repository of its own, from which the work is published.
    Private,
    /// It is one of the user's worktrees, and shares their refs, stashes and configuration.
    Linked,
}

/// A run's own branch and working tree.
#[derive(Clone)]
pub(super) struct Own {
    /// The user's repository.
    pub checkout: Repo,
    pub kind: Kind,
    pub run: RunId,
    pub top: PathBuf,
    /// The short name of the branch that the user gets.
    pub branch: String,
    pub is_sandboxed: bool,
    /// Set if `checkout` is the clone of a remote.
    pub pusher: Option<Arc<Pusher>>,
}

/// The prefix of the refs that belong to `run`.
pub(super) fn refs_of(run: &RunId) -> String {
    match run.as_lane() {
        Some((run, number)) => format!("refs/ralph/{run}/lane-{number}/"),
        None => format!("refs/ralph/{run}/"),
    }
}

impl Own {
    /// What `run` has at `location`. It keeps its kind, and has the kind `wanted` if nothing is left.
    pub async fn at(
        location: &Location,
        checkout: &Repo,
        run: &RunId,
        wanted: Kind,
        is_sandboxed: bool,
    ) -> io::Result<Option<Self>> {
        let top = location.dir.ancestors().find(|dir| dir.ends_with(format!("worktrees/{run}")));
        let (Some(top), Some(branch)) = (top, location.branch.clone()) else { return Ok(None) };
        let (checkout, run) = (checkout.clone(), run.clone());
        let (top, pusher) = (top.to_owned(), None);
        let mut own = Self { checkout, kind: wanted, run, top, branch, is_sandboxed, pusher };
        if tokio::fs::try_exists(own.private_dir()).await? {
            own.kind = Kind::Private;
        } else if own.record().await?.is_some() {
            own.kind = Kind::Linked;
        }
        Ok(Some(own))
    }

    /// The full name of the branch.
    pub fn public(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// The ref in the user's repository that gets the accepted work. A lane makes no branch there.
    pub fn delivered(&self) -> String {
        if self.run.as_lane().is_some() { self.run_ref("work") } else { self.public() }
    }

    /// What the lane with this name has, beside this run's own.
    pub fn of_lane(&self, lane: &RunId) -> Self {
        let (top, branch) = (self.top.with_file_name(lane.as_str()), format!("ralph/{lane}"));
        Self { kind: Kind::Private, run: lane.clone(), top, branch, ..self.clone() }
    }

    /// The ref that the agent commits to. Git needs a ref's whole directory to be writable, so in a
    /// sandbox a linked worktree cannot use the user's branch, whose directory other runs share.
    pub fn working(&self) -> String {
        if self.kind == Kind::Linked && self.is_sandboxed {
            self.sandbox_ref()
        } else {
            self.public()
        }
    }

    pub fn sandbox_ref(&self) -> String {
        format!("refs/heads/ralph-sandbox/{}/work", self.run)
    }

    pub fn run_ref(&self, name: &str) -> String {
        format!("{}{name}", refs_of(&self.run))
    }

    /// A private repository's data lies beside its files, so that it outlives their deletion.
    pub fn private_dir(&self) -> PathBuf {
        self.top.with_extension("git")
    }

    /// The directories of the user's repository that a sandboxed agent needs in order to commit.
    pub fn ref_dirs(&self) -> Vec<PathBuf> {
        if self.kind == Kind::Private {
            return Vec::new();
        }
        let (common, dir) =
            (&self.checkout.common_dir, format!("refs/heads/ralph-sandbox/{}", self.run));
        vec![common.join(&dir), common.join("logs").join(&dir)]
    }

    /// Moves the user's branch up to accepted work that was committed in a sandbox's own ref.
    pub async fn follow_sandbox(&self, commit: &str) -> Result<(), BoxError> {
        if self.working() == self.public() {
            return Ok(());
        }
        let tip = self.checkout.resolve(&self.public()).await?;
        if !self.checkout.descends(Some(commit), tip.as_deref()).await? {
            let branch = &self.branch;
            return Err(format!(
                "{branch} has commits that the run's worktree lacks; merge them there"
            )
            .into());
        }
        self.checkout.set_ref(&self.public(), Some(commit)).await
    }

    /// Leaves the worktree on the user's branch.
    pub async fn hand_back(&self, repo: &Repo) -> Result<(), BoxError> {
        if self.working() == self.public() {
            return Ok(());
        }
        repo.run(repo.git(["symbolic-ref", "HEAD", &self.public()])).await?;
        repo.set_ref(&self.working(), None).await
    }

    /// Removes what a run has made that never got to its first attempt.
    pub async fn abandon(&self) -> Result<(), BoxError> {
        let found = Published::read(self).await?;
        if self.kind == Kind::Private && found.tip != found.marker {
            return self.remove_tree().await;
        }
        self.remove().await
    }

    pub async fn remove(&self) -> Result<(), BoxError> {
        self.remove_tree().await?;
        let names =
            [self.sandbox_ref(), self.delivered(), self.run_ref(PUBLISHED), self.run_ref(LATEST)];
        for name in names {
            if self.checkout.resolve(&name).await?.is_some() {
                self.checkout.set_ref(&name, None).await?;
            }
        }
        Ok(())
    }

    /// Removes the directory and git's data about it. `git worktree prune` would also drop the
    /// records of the user's worktrees on unmounted disks.
    pub async fn remove_tree(&self) -> Result<(), BoxError> {
        let mut dirs = vec![self.top.clone(), self.private_dir(), self.top.with_extension("draft")];
        dirs.extend(self.record().await?);
        for dir in dirs {
            let shown = dir.display().to_string();
            let removed = blocking(move || remove_dir(&dir)).await?;
            removed
                .map_err(|error| format!("cannot remove {shown}: {error}; remove it yourself"))?;
        }
        Ok(())
    }

    /// A linked worktree's git directory, found from the repository's side, which the agent cannot forge.
    async fn record(&self) -> io::Result<Option<PathBuf>> {
        let (records, link) = (self.checkout.common_dir.join("worktrees"), self.top.join(".git"));
        let is_ours = move |record: &PathBuf| {
            let points_to = fs::read(record.join("gitdir")).unwrap_or_default();
            paths::normalize(&record.join(path(points_to.trim_ascii_end()))) == link
        };
        blocking(move || {
            fs::read_dir(records).ok()?.flatten().map(|entry| entry.path()).find(is_ours)
        })
        .await
    }

    /// The run's repository, if both its files and its data exist.
    pub async fn repo(&self) -> Result<Option<Repo>, BoxError> {
        if !self.top.is_dir() {
            return Ok(None);
        }
        Ok(match self.kind {
            Kind::Private => {
                self.private_repo().map(|repo| repo.worktree(self.top.clone(), self.private_dir()))
            }
            Kind::Linked => self
                .record()
                .await?
                .map(|git_dir| self.checkout.worktree(self.top.clone(), git_dir)),
        })
    }

    /// A private repository's refs and objects, which can be read without its files.
    pub fn private_repo(&self) -> Option<Repo> {
        let dir = self.private_dir();
        dir.is_dir().then(|| self.checkout.other_repository(dir.clone(), dir))
    }
}
