//! Workspaces that are git repositories.

mod clean;
mod diff;
mod fresh;
mod index;
mod locks;
mod own;
mod private;
mod repair;
mod repo;
mod restore;
mod run_repo;
mod setup;
mod stored;
mod tree;
mod worktree;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;

use self::repo::Repo;
use self::run_repo::RunRepo;
use self::setup::Setup;
use self::tree::GitTree;
use super::{Opening, Tree, Workspace, refusal};
use crate::BoxError;
use crate::process::{Environment, Supervisor};
use crate::run::RunState;

/// A git repository, worked on in a new worktree or in place.
///
/// Snapshots go through a private index, so the user's and the agent's staging are neither trusted
/// nor disturbed. Undone work is saved under `refs/ralph/RUN/`.
#[derive(Debug, Clone)]
pub struct Git {
    dir: PathBuf,
    in_place: bool,
    under: Option<PathBuf>,
    setup: Setup,
}

impl Git {
    /// Works in a new worktree of the repository that `dir` is in, on the branch `ralph/RUN`.
    ///
    /// The branch starts with the user's uncommitted changes, and gets all accepted work. The
    /// user's checkout is not touched.
    pub fn worktree(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), in_place: false, under: None, setup: Setup::default() }
    }

    /// Works in the checkout itself, and adds no commit to its branch.
    pub fn in_place(dir: impl Into<PathBuf>) -> Self {
        Self { in_place: true, ..Self::worktree(dir) }
    }

    /// Puts worktrees in `dir/worktrees`. The default is the project's place in the user's state
    /// directory.
    #[must_use]
    pub fn under(self, dir: impl Into<PathBuf>) -> Self {
        Self { under: Some(dir.into()), ..self }
    }

    /// Copies the ignored files that `glob` matches, such as `.env`, into a new worktree.
    #[must_use]
    pub fn copy(mut self, glob: impl Into<String>) -> Self {
        self.setup.copy.push(glob.into());
        self
    }

    /// Runs a shell command in a new worktree, such as `npm ci`. If it fails, the run does. It
    /// runs again in the [fresh checkout](crate::verify::FreshCheckout).
    #[must_use]
    pub fn setup(mut self, command: impl Into<String>) -> Self {
        self.setup.command = Some(command.into());
        self
    }

    /// How long the setup command may take. The default is 30 minutes.
    #[must_use]
    pub fn setup_timeout(mut self, setup_timeout: Duration) -> Self {
        self.setup.timeout = setup_timeout;
        self
    }

    /// The commit that the branch of `run` is at now, if it has one. It is the outcome's
    /// [commit](crate::run::Outcome::commit) that was verified, and the branch may have moved since.
    pub async fn branch_tip(&self, run: &RunState) -> Result<Option<String>, BoxError> {
        let Some(branch) = run.location().and_then(|location| location.branch.as_ref()) else {
            return Ok(None);
        };
        let supervisor = Supervisor::new(self.project().await?, Environment::inherit());
        Repo::discover(&supervisor).await?.resolve(&format!("refs/heads/{branch}")).await
    }

    /// Removes the worktree and branch of a run that has stopped. Returns whether there were any.
    ///
    /// Unless `force`, this is an error that says why if the worktree has uncommitted files, or the
    /// branch has commits that no branch of the user's holds. Refs of undone work go only by `force`.
    pub async fn clean(&self, run: &RunState, force: bool) -> Result<bool, BoxError> {
        let supervisor =
            Supervisor::new(tokio::fs::canonicalize(&self.dir).await?, Environment::inherit());
        if !tracks(&supervisor).await? {
            return Ok(false);
        }
        clean::clean(&Repo::discover(&supervisor).await?, run, force).await
    }
}

#[async_trait]
impl Workspace for Git {
    async fn project(&self) -> Result<PathBuf, BoxError> {
        super::absolute(&self.dir).await
    }

    fn has_branch(&self) -> bool {
        !self.in_place
    }

    async fn open(&self, opening: Opening) -> Result<Box<dyn Tree>, BoxError> {
        let checkout = Repo::discover(opening.supervisor()).await.map_err(refusal)?;
        if opening.earlier().is_some_and(|(location, _)| location.branch.is_none() != self.in_place)
        {
            return Err(refusal("a run cannot move between a worktree and the checkout"));
        }
        if opening.earlier().is_none()
            && let Some(operation) = repair::unfinished(&checkout).await?
        {
            return Err(refusal(format!("a {operation} is in progress; finish or abort it first")));
        }
        if self.in_place {
            if self.setup.command.is_some() || !self.setup.copy.is_empty() {
                opening.notice("Working in place, so nothing is copied and no setup is run.");
            }
            let tree = GitTree::open(RunRepo {
                repo: checkout,
                own: None,
                setup: Setup::default(),
                opening,
            })
            .await?;
            if !tree.run.opening.is_resumed() {
                refuse_if_locked(&tree.run.repo).await?;
            }
            return Ok(Box::new(tree));
        }
        Ok(Box::new(worktree::open(self, checkout, opening).await?))
    }
}

/// A lock that is in the checkout before a run starts is not the run's to remove.
async fn refuse_if_locked(checkout: &Repo) -> Result<(), BoxError> {
    let repo = checkout.clone();
    let found = crate::blocking(move || locks::on_tree(&repo, None)).await?;
    match locks::stale(checkout, found).await?.first() {
        Some(lock) => Err(refusal(format!(
            "{} exists; if no git command is running, remove it",
            lock.display()
        ))),
        None => Ok(()),
    }
}

/// Whether the supervisor's directory is in a repository that does not ignore it.
pub(super) async fn tracks(supervisor: &Supervisor) -> Result<bool, BoxError> {
    let dir = supervisor.dir().to_owned();
    // A sandbox can leave an empty `.git` behind as a mount point.
    let is_git = |git: PathBuf| git.is_file() || git.join("HEAD").exists();
    let has_git = move || dir.ancestors().any(|dir| is_git(dir.join(".git")));
    if !crate::blocking(has_git).await? {
        return Ok(false);
    }
    let repo = Repo::discover(supervisor).await.map_err(refusal)?;
    Ok(repo.prefix.is_empty()
        || !repo.holds(repo.git(["check-ignore", "-q", &repo.prefix])).await?)
}
