//! The branch and the worktree that belong to one run.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::repo::{Repo, path};
use crate::run::RunId;
use crate::support::{if_found, read_file};
use crate::workspace::left_out;
use crate::{BoxError, blocking, paths};

/// A run's own branch and worktree.
#[derive(Clone)]
pub(super) struct Own {
    pub checkout: Repo,
    pub top: PathBuf,
    /// The short name of the branch that the user gets.
    pub branch: String,
    /// The ref that the agent commits to. Git needs a ref's whole directory writable, so in a
    /// sandbox this is not the user's branch, whose directory other runs share.
    pub working: String,
}

pub(super) fn sandbox_ref(run: &RunId) -> String {
    format!("refs/heads/ralph-sandbox/{run}/work")
}

impl Own {
    pub fn new(checkout: &Repo, top: PathBuf, run: &RunId, sandboxed: bool) -> Self {
        let branch = format!("ralph/{run}");
        let working = if sandboxed { sandbox_ref(run) } else { format!("refs/heads/{branch}") };
        Self { checkout: checkout.clone(), top, branch, working }
    }

    /// The worktree in which `dir` stands for the checkout's directory, if it is named for `run`.
    pub fn around(dir: &Path, checkout: &Repo, run: &RunId, sandboxed: bool) -> Option<Self> {
        let top = dir.ancestors().nth(checkout.prefix.matches('/').count())?;
        top.ends_with(format!("worktrees/{run}"))
            .then(|| Self::new(checkout, top.into(), run, sandboxed))
    }

    pub fn public(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    pub fn ref_dirs(&self) -> [PathBuf; 2] {
        let (common, dir) =
            (&self.checkout.common_dir, self.working.rsplit_once('/').unwrap_or_default().0);
        [common.join(dir), common.join("logs").join(dir)]
    }

    /// Moves the user's branch up to accepted work.
    pub async fn publish(&self, commit: Option<&str>) -> Result<(), BoxError> {
        if self.working == self.public() || commit.is_none() {
            return Ok(());
        }
        if !self
            .checkout
            .descends(commit, self.checkout.resolve(&self.public()).await?.as_deref())
            .await?
        {
            return Err(format!(
                "{} has commits that the run's worktree lacks; merge them there",
                self.branch
            )
            .into());
        }
        self.checkout.set_ref(&self.public(), commit).await
    }

    /// Leaves the worktree on the user's branch.
    pub async fn hand_back(&self, repo: &Repo) -> Result<(), BoxError> {
        if self.working == self.public() {
            return Ok(());
        }
        repo.run(repo.git(["symbolic-ref", "HEAD", &self.public()])).await?;
        repo.set_ref(&self.working, None).await
    }

    /// Untracked files, ignored or not, that are neither a tool's output nor copies of the user's.
    pub async fn strays(&self, repo: &Repo) -> Result<Vec<String>, BoxError> {
        let untracked = ["ls-files", "-z", "--others", "--directory", "--no-empty-directory"];
        let mut files = repo.list(repo.git(untracked)).await?;
        let (ours, theirs) = (self.top.clone(), self.checkout.top.clone());
        let is_stray = move |file: &Vec<u8>| {
            let [here, there] = [&ours, &theirs].map(|top| top.join(path(file)));
            let is_copy = read_file(&here)
                .is_ok_and(|ours| read_file(&there).is_ok_and(|theirs| ours == theirs));
            let is_written_again = file.ends_with(b".log") || file.ends_with(b".lock");
            !is_copy && !is_written_again && !left_out::is_tool_output(&here)
        };
        files = blocking(move || files.into_iter().filter(is_stray).collect()).await?;
        Ok(files.iter().map(|file| repo.local(file)).collect())
    }

    pub async fn remove(&self) -> Result<(), BoxError> {
        self.remove_tree().await?;
        self.checkout.set_ref(&self.working, None).await?;
        self.checkout.set_ref(&self.public(), None).await
    }

    /// Removes the directory and git's record of it. `git worktree prune` would also drop the
    /// records of the user's worktrees on unmounted disks.
    pub async fn remove_tree(&self) -> Result<(), BoxError> {
        let dirs: Vec<PathBuf> =
            [self.top.clone()].into_iter().chain(self.record().await?).collect();
        Ok(blocking(move || {
            dirs.iter().try_for_each(|dir| if_found(fs::remove_dir_all(dir)).map(drop))
        })
        .await??)
    }

    /// The worktree's git directory, found from the repository's side, which the agent cannot forge.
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

    pub async fn repo(&self) -> Result<Option<Repo>, BoxError> {
        if !self.top.is_dir() {
            return Ok(None);
        }
        let record = self.record().await?;
        Ok(record.map(|git_dir| self.checkout.worktree(self.top.clone(), git_dir)))
    }
}
