//! The branch and the working tree that belong to one run.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use ralph_support::fs::remove_dir;
use ralph_support::{BoxError, blocking, paths};

use super::push::Pusher;
use super::refs::{LATEST, PUBLISHED, RunRefs};
use super::repo::{Repo, path};
use crate::{Location, RunId};

/// How a run's working tree is related to the user's repository, and where its work goes.
#[derive(Clone)]
pub(super) enum Kind {
    /// It is one of the user's worktrees, and shares their refs, stashes and configuration.
    Linked,
    /// It has a repository of its own, from which the work is published on a branch of the user's.
    Private,
    /// As `Private`, but the work is published under a ref, for the lane's run to merge.
    Lane,
    /// As `Private`, but the user's repository is our clone of a remote, to which the work is pushed.
    Remote(Arc<Pusher>),
}

/// A run's own branch and working tree.
#[derive(Clone)]
pub(super) struct RunWorktree {
    pub user_repo: Repo,
    pub kind: Kind,
    pub run: RunId,
    pub top: PathBuf,
    /// The short name of the branch that the user gets.
    pub branch: String,
    pub is_sandboxed: bool,
    pub refs: RunRefs,
}

impl RunWorktree {
    /// What `run` has at `location`. It keeps its kind, and has the kind `wanted` if nothing is left.
    pub async fn at(
        location: &Location,
        checkout: &Repo,
        run: &RunId,
        refs: &RunRefs,
        wanted: Kind,
        is_sandboxed: bool,
    ) -> io::Result<Option<Self>> {
        // A lane may work in the directory of an earlier one.
        let parent = run
            .as_str()
            .rsplit_once("--lane-")
            .and_then(|(parent, _)| parent.parse::<RunId>().ok());
        let is_top = |dir: &&std::path::Path| {
            dir.parent().is_some_and(|above| above.ends_with("worktrees"))
                && (dir.ends_with(run.as_str())
                    || parent
                        .as_ref()
                        .is_some_and(|parent| super::slots::is_for_lanes_of(parent, dir)))
        };
        let top = location.dir.ancestors().find(is_top);
        let (Some(top), Some(branch)) = (top, location.branch.clone()) else { return Ok(None) };
        let (user_repo, run) = (checkout.clone(), run.clone());
        let (top, refs) = (top.to_owned(), refs.clone());
        let mut worktree = Self { user_repo, kind: wanted, run, top, branch, is_sandboxed, refs };
        if tokio::fs::try_exists(worktree.private_dir()).await? {
            if !worktree.is_private() {
                worktree.kind = Kind::Private;
            }
        } else if worktree.linked_git_dir().await?.is_some() {
            worktree.kind = Kind::Linked;
        }
        Ok(Some(worktree))
    }

    /// Whether it has a repository of its own.
    pub fn is_private(&self) -> bool {
        !matches!(self.kind, Kind::Linked)
    }

    pub fn pusher(&self) -> Option<&Pusher> {
        match &self.kind {
            Kind::Remote(pusher) => Some(pusher),
            _ => None,
        }
    }

    /// The full name of the branch.
    pub fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// The ref in the user's repository that gets the accepted work. A lane makes no branch there.
    pub fn published_ref(&self) -> String {
        if matches!(self.kind, Kind::Lane) { self.refs.get("work") } else { self.branch_ref() }
    }

    /// What the lane with this name has, beside this run's own. `None` once it has given its directory up.
    pub async fn of_lane(&self, lane: &RunId) -> io::Result<Option<Self>> {
        let (worktrees, run, id) = (self.top.with_file_name(""), self.run.clone(), lane.clone());
        let top = blocking(move || super::slots::dir_of(&worktrees, &run, &id)).await?;
        Ok(top.map(|top| self.lane_in(top, lane)))
    }

    pub fn lane_in(&self, top: PathBuf, lane: &RunId) -> Self {
        let (refs, branch) = (RunRefs::new(lane, Some(&self.run)), format!("ralph/{lane}"));
        Self { kind: Kind::Lane, run: lane.clone(), refs, top, branch, ..self.clone() }
    }

    /// The ref that the agent commits to. Git needs a ref's whole directory to be writable, so in a
    /// sandbox a linked worktree cannot use the user's branch, whose directory other runs share.
    pub fn agent_ref(&self) -> String {
        if !self.is_private() && self.is_sandboxed { self.sandbox_ref() } else { self.branch_ref() }
    }

    pub fn sandbox_ref(&self) -> String {
        format!("refs/heads/ralph-sandbox/{}/work", self.run)
    }

    /// A private repository's data lies beside its files, so that it outlives their deletion.
    pub fn private_dir(&self) -> PathBuf {
        self.top.with_extension("git")
    }

    /// Where a private repository has hard links to the user's objects. A sandbox may only read there.
    pub fn linked_objects(&self) -> PathBuf {
        self.top.with_extension("objects")
    }

    /// The directories of the user's repository that a sandboxed agent needs in order to commit.
    pub fn ref_dirs(&self) -> Vec<PathBuf> {
        if self.is_private() {
            return Vec::new();
        }
        let (common, dir) =
            (&self.user_repo.common_dir, format!("refs/heads/ralph-sandbox/{}", self.run));
        vec![common.join(&dir), common.join("logs").join(&dir)]
    }

    /// Moves the user's branch up to accepted work that was committed in a sandbox's own ref.
    pub async fn follow_sandbox(&self, commit: &str) -> Result<(), BoxError> {
        if self.agent_ref() == self.branch_ref() {
            return Ok(());
        }
        let tip = self.user_repo.resolve(&self.branch_ref()).await?;
        if !self.user_repo.descends(Some(commit), tip.as_deref()).await? {
            let branch = &self.branch;
            return Err(format!(
                "{branch} has commits that the run's worktree lacks; merge them there"
            )
            .into());
        }
        self.user_repo.set_ref(&self.branch_ref(), Some(commit)).await
    }

    /// Leaves the worktree on the user's branch.
    pub async fn hand_back(&self, repo: &Repo) -> Result<(), BoxError> {
        if self.agent_ref() == self.branch_ref() {
            return Ok(());
        }
        repo.run(repo.git(["symbolic-ref", "HEAD", &self.branch_ref()])).await?;
        repo.set_ref(&self.agent_ref(), None).await
    }

    pub async fn remove(&self) -> Result<(), BoxError> {
        self.remove_tree().await?;
        let names = [
            self.sandbox_ref(),
            self.published_ref(),
            self.refs.get(PUBLISHED),
            self.refs.get(LATEST),
        ];
        for name in names {
            if self.user_repo.resolve(&name).await?.is_some() {
                self.user_repo.set_ref(&name, None).await?;
            }
        }
        Ok(())
    }

    /// Removes the directory and git's data about it. `git worktree prune` would also drop the
    /// records of the user's worktrees on unmounted disks.
    pub async fn remove_tree(&self) -> Result<(), BoxError> {
        let (own, trash) = (
            [self.top.clone(), self.private_dir(), self.linked_objects()],
            self.top.with_extension("trash"),
        );
        let mut dirs = vec![self.top.with_extension("draft"), trash.clone()];
        dirs.extend(self.linked_git_dir().await?);
        let shown = trash.display().to_string();
        let remove = move || {
            // A tree that a kill has left half removed would look like work in which files were deleted.
            for dir in own.iter().filter(|dir| dir.exists()) {
                fs::create_dir_all(&trash)?;
                fs::rename(dir, trash.join(format!("{:x}", ralph_support::unguessable())))?;
            }
            dirs.iter().rev().try_for_each(|dir| remove_dir(dir))
        };
        let removed = blocking(remove).await?;
        // The trash of a lane is in nobody's way, and is told of when its run stops.
        if matches!(self.kind, Kind::Lane) && !self.top.exists() && !self.private_dir().exists() {
            return Ok(());
        }
        removed
            .map_err(|error| format!("cannot remove {shown}: {error}; remove it yourself").into())
    }

    /// A linked worktree's git directory, found from the repository's side, which the agent cannot forge.
    async fn linked_git_dir(&self) -> io::Result<Option<PathBuf>> {
        let (records, link) = (self.user_repo.common_dir.join("worktrees"), self.top.join(".git"));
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
        if self.is_private() {
            return Ok(self
                .private_repo()
                .map(|repo| repo.worktree(self.top.clone(), self.private_dir())));
        }
        Ok(self
            .linked_git_dir()
            .await?
            .map(|git_dir| self.user_repo.worktree(self.top.clone(), git_dir)))
    }

    /// A private repository's refs and objects, which can be read without its files.
    pub fn private_repo(&self) -> Option<Repo> {
        let dir = self.private_dir();
        dir.is_dir().then(|| self.user_repo.other_repository(dir.clone(), dir))
    }
}
