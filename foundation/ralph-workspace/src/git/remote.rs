//! A repository on another machine, and this machine's clone of it.
//!
//! The clone plays the part of the user's checkout. Only the commands in this file reach the network,
//! and only they get the credentials for that.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use ralph_process::{Captured, Command, Environment, Supervisor};
use ralph_support::fs::{if_found, private_dir, remove_dir};
use ralph_support::{BoxError, blocking};
use tokio::sync::OnceCell;

use super::failure::what_git_said;
use super::repo::Repo;
use crate::WorkspaceError;

/// Settings for every command. A run's repository borrows the clone's objects, so none may be collected.
const SETTINGS: [&str; 11] = [
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
    "core.fsmonitor=false",
    "advice.detachedHead=false",
    // A hook of this machine's would run the repository's files outside the sandbox.
    "core.hooksPath=/dev/null",
    "hook.post-checkout.enabled=false",
    "hook.post-index-change.enabled=false",
    "hook.pre-push.enabled=false",
    "hook.reference-transaction.enabled=false",
];

/// What git and the large hosts say when trying again would not help.
const REFUSALS: [&str; 12] = [
    "not found",
    "could not be found",
    "does not exist",
    "does not appear to be a git repository",
    "not exported",
    "authentication failed",
    "could not read username",
    "could not read password",
    "denied",
    "returned error: 403",
    "host key verification failed",
    "is not supported",
];

/// A git repository that [`Git::remote`](super::Git::remote) clones, and pushes a run's work to.
#[derive(Debug, Clone)]
pub struct Remote {
    pub(super) url: String,
    environment: Environment,
    pub(super) patience: Duration,
    /// Set once the clone has been made or brought up to date.
    refreshed: Arc<OnceCell<()>>,
}

impl Remote {
    /// The repository at `url`, which is anything that `git clone` takes. The agent can read the URL,
    /// so keep passwords out of it.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            environment: Environment::inherit().pass("*"),
            patience: Duration::from_mins(5),
            refreshed: Arc::default(),
        }
    }

    /// Chooses the variables with which git fetches and pushes, secret ones included. The default is all
    /// of the host's. No agent or gate gets them from here.
    #[must_use]
    pub fn environment(self, environment: Environment) -> Self {
        Self { environment: environment.pass("*"), ..self }
    }

    /// For how long a push is tried again before the step fails with [`WorkspaceError::Unavailable`]. The default
    /// is five minutes, since work that has been paid for may be on this machine alone.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Makes the clone in `dir` or updates it, and returns its path. It has the files of `start`, or else
    /// of the default branch.
    pub(super) async fn clone_in(
        &self,
        dir: &Path,
        start: Option<&str>,
    ) -> Result<PathBuf, BoxError> {
        let parent = dir.to_owned();
        let dir = blocking(move || private_dir(&parent).and_then(|()| parent.canonicalize()));
        let clone = dir.await??.join("clone");
        self.refreshed.get_or_try_init(|| self.refresh(&clone, start)).await?;
        Ok(clone)
    }

    async fn refresh(&self, clone: &Path, start: Option<&str>) -> Result<(), BoxError> {
        if tokio::fs::try_exists(clone).await? {
            let git_dir = clone.join(".git");
            blocking(move || remove_locks(&git_dir)).await??;
            self.run(clone, "fetch from", &["fetch", "-q", "--prune", "origin"]).await?;
        } else {
            self.make_clone(clone).await?;
        }
        let checkout = Repo::discover(&Supervisor::new(clone, self.environment.clone())).await?;
        // The branch that a run started from may have been deleted since. That does not stop it.
        let mut commit = find_start(&checkout, start).await?;
        if commit.is_none() {
            commit = find_start(&checkout, None).await?;
        }
        let Some(commit) = commit else {
            return Err(
                WorkspaceError::Refused(format!("{} has no default branch", self.url)).into()
            );
        };
        self.run(clone, "check out", &["checkout", "-q", "--force", "--detach", &commit]).await?;
        if tokio::fs::try_exists(clone.join(".gitmodules")).await? {
            let update = ["submodule", "update", "-q", "--init", "--recursive", "--force"];
            self.run(clone, "fetch the submodules of", &update).await?;
        }
        Ok(())
    }

    async fn make_clone(&self, clone: &Path) -> Result<(), BoxError> {
        // It gets its name only when it is whole, so that a crash leaves no half-made clone.
        let draft = clone.with_extension("draft");
        let old_draft = draft.clone();
        blocking(move || remove_dir(&old_draft)).await??;
        let arguments = [
            "clone",
            "-q",
            "--no-local",
            "--no-checkout",
            "--template=",
            "--origin=origin",
            // The agent inherits these settings, and has no business pushing.
            "--config=remote.origin.pushurl=/ralph-pushes-this-run-itself",
            "--config=credential.interactive=false",
            "--",
            &self.url,
            "clone.draft",
        ];
        self.run(clone.parent().unwrap_or(clone), "clone", &arguments).await?;
        Ok(tokio::fs::rename(draft, clone).await?)
    }

    /// Runs git in `dir`. `doing` completes "cannot ... URL" in the error.
    pub(super) async fn run(
        &self,
        dir: &Path,
        doing: &str,
        arguments: &[&str],
    ) -> Result<(), BoxError> {
        let ran = self.try_run(dir, arguments).await?;
        if ran.exit.success() { Ok(()) } else { Err(self.failure(doing, &ran).into()) }
    }

    pub(super) async fn try_run(&self, dir: &Path, arguments: &[&str]) -> io::Result<Captured> {
        let mut git = Command::new("git").env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0");
        for setting in SETTINGS {
            git = git.args(["-c", setting]);
        }
        let timeout = tokio::time::sleep(Duration::from_mins(30));
        Supervisor::new(dir, self.environment.clone()).run(git.args(arguments), timeout).await
    }

    pub(super) fn failure(&self, doing: &str, ran: &Captured) -> WorkspaceError {
        let message =
            format!("cannot {doing} {}: {}", self.url, what_git_said(&ran.exit, &ran.stderr));
        let said = ran.stderr.to_lowercase();
        if REFUSALS.iter().any(|words| said.contains(words)) {
            WorkspaceError::Refused(format!(
                "{message}. Check the URL, and this machine's access to it."
            ))
        } else {
            WorkspaceError::Unavailable(message)
        }
    }
}

/// The commit of the remote's branch, tag or commit `start`, or else of its default branch.
pub(super) async fn find_start(
    checkout: &Repo,
    start: Option<&str>,
) -> Result<Option<String>, BoxError> {
    let name = start.unwrap_or("HEAD");
    let mut candidates = vec![format!("refs/remotes/origin/{name}")];
    candidates.extend(start.map(str::to_owned));
    for candidate in candidates {
        let commit = format!("{candidate}^{{commit}}");
        let ask = checkout.git(["rev-parse", "-q", "--verify", "--end-of-options", &commit]);
        if let Some(commit) = checkout.answer(ask).await? {
            return Ok(Some(commit));
        }
    }
    Ok(None)
}

/// The clone belongs to one run, so any lock in it was left by a git that was killed.
fn remove_locks(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            if entry.file_name() != "objects" {
                remove_locks(&path)?;
            }
        } else if path.extension().is_some_and(|extension| extension == "lock") {
            if_found(fs::remove_file(path))?;
        }
    }
    Ok(())
}
