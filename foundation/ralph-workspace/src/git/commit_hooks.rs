//! Shows a commit that we are about to make to the project's `pre-commit` and `commit-msg` hooks.
//!
//! Our own git runs no hook, since it runs outside the sandbox. So the commit is rehearsed by the git that the
//! agent has, and then taken back.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use ralph_process::{Command, Supervisor};
use ralph_support::{BoxError, text};

use super::index::Index;
use super::repair;
use super::repo::{Identity, Repo};
use super::run_repo::RunRepo;
use super::settings::UsersSettings;
use crate::Head;

const EVENTS: [&str; 2] = ["pre-commit", "commit-msg"];
const TIMEOUT: Duration = Duration::from_mins(10);

/// Where a repository has its hooks.
pub(super) struct CommitHooks {
    dir: PathBuf,
    /// Whether its configuration defines one, as it can since git 2.54.
    is_configured: bool,
}

impl CommitHooks {
    pub async fn find(repo: &Repo) -> Result<Self, BoxError> {
        let settings = UsersSettings::read(repo).await?;
        let dir =
            settings.path(repo, "core.hookspath").unwrap_or_else(|| repo.common_dir.join("hooks"));
        let is_configured = settings.hook_events().any(|event| EVENTS.contains(&event));
        Ok(Self { dir, is_configured })
    }

    pub fn exist(&self) -> bool {
        let is_executable = |event: &&str| {
            self.dir.join(event).metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
        };
        self.is_configured || EVENTS.iter().any(is_executable)
    }
}

/// Tries to commit the tree of `wanted` on top of its commit, and leaves the files and the branch as they were.
/// Returns the message as the hooks have left it, or why they refuse.
pub(super) async fn rehearse(
    run: &RunRepo,
    index: &mut Index,
    supervisor: &Supervisor,
    wanted: &Head,
    message: &str,
) -> Result<Result<String, String>, BoxError> {
    let repo = &run.repo;
    index.copy_to_working_tree(wanted).await?;
    let commit =
        Command::new("git").args(["commit", "-q", "--no-gpg-sign", "--file=-"]).stdin(message);
    let commit = Identity::of_ralph()
        .variables()
        .into_iter()
        .fold(commit, |commit, (name, value)| commit.env(name, value));
    let ran = supervisor.run(commit.merge_stderr(), tokio::time::sleep(TIMEOUT)).await?;

    repair::prepare(run).await?;
    let made = repo.head().await?;
    let message = repo
        .text(repo.git(["rev-list", "-1", "--no-commit-header", "--format=%B", "HEAD", "--"]))
        .await;
    let branch = wanted.branch.as_deref().unwrap_or("HEAD");
    repo.set_ref(branch, wanted.commit.as_deref()).await?;
    if made.branch != wanted.branch {
        repo.run(repo.git(["symbolic-ref", "HEAD", branch])).await?;
    }
    // No gate has seen what a hook has changed, and the hook may be the agent's own code.
    let mut changed = index.undo_edits().await?;
    repo.run(repo.git(["reset", "-q"])).await?;

    let advice = "The work is kept, and is not committed. Fix what the hook names, and commit it without skipping the hooks.";
    if !ran.exit.success() {
        return Ok(Err(format!(
            "The project's git hooks refuse a commit of the work ({}). {advice}\n\n{}",
            ran.exit, ran.stdout
        )));
    }
    if made.tree != wanted.tree {
        changed = repo.changed(&repo.tree_of(wanted), &repo.tree_of(&made)).await?;
    }
    if !changed.is_empty() {
        let files = text::list(changed.iter().map(|file| repo.local(file)));
        return Ok(Err(format!(
            "The project's git hooks would change {files}, so the work is not committed. Commit it yourself."
        )));
    }
    Ok(Ok(message?))
}
