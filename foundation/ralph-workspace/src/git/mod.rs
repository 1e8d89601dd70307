//! Workspaces that are git repositories.

mod carry_over;
mod clean;
mod commit_hooks;
mod confine;
mod diff;
mod failure;
mod first_setup;
mod fresh;
mod history;
mod ignored;
mod index;
mod lanes;
mod leftovers;
mod letter_case;
mod lfs;
mod locks;
mod merge;
mod merge_base;
mod merge_files;
mod merge_status;
mod objects;
mod obstacles;
mod open;
mod open_remote;
mod originals;
mod private;
mod publish;
mod push;
mod push_failure;
mod reconnect;
mod refs;
mod remote;
mod repair;
mod repo;
mod restore;
mod run_repo;
mod screening;
mod settings;
mod setup;
mod slots;
mod start;
mod stored;
mod submodules;
mod tree;
mod worktree;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use ralph_process::{Environment, Supervisor};
use ralph_support::screen::Screen;
use ralph_support::{BoxError, text};

use self::merge::GitMerge;
pub use self::merge_status::{FileStat, MergeStatus};
use self::refs::RunRefs;
pub use self::remote::Remote;
use self::repo::Repo;
use self::run_repo::RunRepo;
use self::setup::Setup;
use self::tree::GitTree;
use self::worktree::Kind;
use super::{Opening, Tree, Workspace, refusal};
use crate::{MergeError, MergeStyle, PreparedMerge, RunId, RunWork};

/// The oldest git that has every option which is used here.
const OLDEST_GIT: &str = "2.34";

/// A git repository, here or on a remote, worked on in a private clone, in a linked worktree, or in place.
///
/// Snapshots go through a private index, so the user's and the agent's staging are neither trusted
/// nor disturbed. Undone work is saved under `refs/ralph/RUN/`.
#[derive(Debug, Clone)]
pub struct Git {
    dir: PathBuf,
    mode: Mode,
    under: Option<PathBuf>,
    branch: Option<String>,
    start_at: Option<String>,
    setup: Setup,
}

/// Where a run works, and where its work goes.
#[derive(Debug, Clone)]
enum Mode {
    InPlace,
    Linked,
    Private,
    Lane(lanes::Fork),
    Remote(Remote),
}

impl Mode {
    /// The kind of a new worktree. One for a remote is private until it has its pusher.
    fn kind(&self) -> Kind {
        match self {
            Self::Linked => Kind::Linked,
            Self::Lane(_) => Kind::Lane,
            Self::InPlace | Self::Private | Self::Remote(_) => Kind::Private,
        }
    }

    fn fork(&self) -> Option<&lanes::Fork> {
        match self {
            Self::Lane(fork) => Some(fork),
            _ => None,
        }
    }

    fn refs(&self, run: &RunId) -> RunRefs {
        RunRefs::new(run, self.fork().map(|fork| &fork.parent))
    }
}

impl Git {
    /// The oldest version of git that works.
    pub const OLDEST_VERSION: &str = OLDEST_GIT;

    /// Works in a private clone of the repository that `dir` is in, and delivers the branch `ralph/RUN`.
    ///
    /// The branch starts with the user's uncommitted changes, and gets all accepted work. Of untracked files, it
    /// takes the loop's inputs, tests, source files and manifests. The clone borrows the user's objects, and has their configuration, remotes, hooks and submodules.
    /// Whatever the agent does with stashes, branches, tags or settings, the user's repository changes
    /// only in that branch and in `refs/ralph/RUN/`. While the user has the branch checked out, or has
    /// moved it, the work goes to `refs/ralph/RUN/latest` instead.
    pub fn private(dir: impl Into<PathBuf>) -> Self {
        Self { mode: Mode::Private, ..Self::in_place(dir) }
    }

    /// As [`private`](Self::private), but the repository is cloned into `dir/clone` and the work is pushed back.
    /// `dir` belongs to this one run, and may be deleted between steps.
    ///
    /// Each snapshot is pushed before the journal names it, so the run can go on from any directory of
    /// any machine that reaches the remote and the store. A machine that
    /// has been replaced can push nothing more. Only the run's branch and `refs/ralph/RUN/` are pushed.
    /// When the run completes, its snapshots and undone work are deleted from the remote.
    /// So work that commits to a submodule is rejected, and the run cannot have lanes.
    pub fn remote(remote: Remote, dir: impl Into<PathBuf>) -> Self {
        let dir: PathBuf = dir.into();
        Self { mode: Mode::Remote(remote), under: Some(dir.clone()), ..Self::in_place(dir) }
    }

    /// As [`private`](Self::private), but in a linked worktree, which shares the user's stashes,
    /// branches, tags and configuration, and has no submodules.
    ///
    /// A run that is resumed keeps the kind that it was started with.
    pub fn worktree(dir: impl Into<PathBuf>) -> Self {
        Self { mode: Mode::Linked, ..Self::in_place(dir) }
    }

    /// Works in the checkout itself, and adds no commit to its branch. What the user edits during an
    /// iteration is taken for the agent's work.
    pub fn in_place(dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        Self {
            dir,
            mode: Mode::InPlace,
            under: None,
            branch: None,
            start_at: None,
            setup: Setup::default(),
        }
    }

    /// Names the run's branch. It must not exist yet.
    #[must_use]
    pub fn branch(self, name: impl Into<String>) -> Self {
        Self { branch: Some(name.into()), ..self }
    }

    /// Starts from this commit, branch or tag, and not from the files of the user's checkout.
    #[must_use]
    pub fn start_at(self, commit: impl Into<String>) -> Self {
        Self { start_at: Some(commit.into()), ..self }
    }

    /// Puts worktrees in `dir/worktrees`. The default is the project's place in the user's state
    /// directory.
    #[must_use]
    pub fn under(self, dir: impl Into<PathBuf>) -> Self {
        Self { under: Some(dir.into()), ..self }
    }

    /// Copies the ignored files that `glob` matches, such as `.env`, into a new worktree. So are those
    /// that `.worktreeinclude` names. They are never committed, and the secrets in them are masked.
    #[must_use]
    pub fn copy(mut self, glob: impl Into<String>) -> Self {
        self.setup.copy.push(glob.into());
        self
    }

    /// Runs a shell command in a new worktree, such as `npm ci`. If it fails, the run does. It
    /// runs again in the fresh checkout.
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

    /// Where the work of `run` stands: whether it is merged, and how far its base has moved.
    pub async fn merge_status(&self, run: impl Into<RunWork>) -> Result<MergeStatus, BoxError> {
        let run: RunWork = run.into();
        merge_status::merge_status(&self.checkout().await?, &run).await
    }

    /// The commit of each branch, by its short name. For many runs, this is far quicker than
    /// [`merge_status`](Self::merge_status).
    pub async fn branch_tips(&self) -> Result<BTreeMap<String, String>, BoxError> {
        let repo = self.checkout().await?;
        let list =
            repo.git(["for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads"]);
        let listing = repo.text(list).await?;
        Ok(listing
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(name, tip)| (name.into(), tip.into()))
            .collect())
    }

    /// The words in the message of the commit in which a run takes over the user's uncommitted work.
    pub const UNCOMMITTED: &str = start::UNCOMMITTED;

    /// How much the accepted work of `run` has changed each file.
    pub async fn diffstat(&self, run: impl Into<RunWork>) -> Result<Vec<FileStat>, BoxError> {
        let run: RunWork = run.into();
        merge_status::diffstat(&self.checkout().await?, &run).await
    }

    /// A text file of the accepted work of `run`, also after its directory has been removed.
    pub async fn read(
        &self,
        run: impl Into<RunWork>,
        path: &str,
    ) -> Result<Option<String>, BoxError> {
        let Some(accepted) = run.into().accepted else { return Ok(None) };
        let file = stored::read(&self.checkout().await?, &accepted.tree, path).await?;
        Ok(file.and_then(|file| text::decode(&file.content)))
    }

    /// Removes the working tree and branch of a run that has stopped. Returns whether there were any.
    ///
    /// Unless `force`, this is an error that says why if that would remove the only copy of anything:
    /// uncommitted files, commits of a submodule, or work that no branch of the user's holds, squashed
    /// or not. Refs of undone work go only by `force`.
    pub async fn clean(&self, run: impl Into<RunWork>, force: bool) -> Result<bool, BoxError> {
        let run: RunWork = run.into();
        let (environment, screen) = (Environment::inherit(), Screen::default());
        environment.register_secrets(&screen);
        let supervisor = Supervisor::new(self.project().await?, environment).with_screen(screen);
        if !tracks(&supervisor).await? {
            return Ok(false);
        }
        let checkout = Repo::discover(&supervisor).await?;
        let cleaned = clean::clean(&checkout, &run, force).await;
        cleaned.map_err(|error| failure::explain(error, "clean up", &checkout.top))
    }

    async fn checkout(&self) -> Result<Repo, BoxError> {
        Repo::discover(&Supervisor::new(self.project().await?, Environment::inherit())).await
    }

    async fn open_in_place(&self, checkout: Repo, opening: Opening) -> Result<GitTree, BoxError> {
        if self.branch.is_some() || self.start_at.is_some() {
            return Err(refusal("a run in place has no branch of its own to name or to start"));
        }
        if self.setup.command.is_some() || !self.setup.copy.is_empty() {
            opening.notice("Working in place, so nothing is copied and no setup is run.");
        }
        let is_new = !opening.is_resumed();
        let refs = self.mode.refs(opening.run());
        let run = RunRepo::new(checkout, None, refs, Setup::default(), opening);
        let tree = GitTree::open(run).await?;
        if is_new {
            refuse_if_locked(&tree.run.repo).await?;
        }
        Ok(tree)
    }
}

#[async_trait]
impl Workspace for Git {
    async fn project(&self) -> Result<PathBuf, BoxError> {
        match &self.mode {
            Mode::Remote(remote) => remote.clone_in(&self.dir, self.start_at.as_deref()).await,
            _ => super::absolute(&self.dir).await,
        }
    }

    fn has_branch(&self) -> bool {
        !matches!(self.mode, Mode::InPlace)
    }

    async fn open(&self, opening: Opening) -> Result<Box<dyn Tree>, BoxError> {
        let checkout = Repo::discover(opening.supervisor()).await.map_err(refusal)?;
        let had_branch = opening.earlier().map(|(location, _)| location.branch.is_some());
        if had_branch.is_some_and(|had_branch| had_branch != self.has_branch()) {
            return Err(refusal("a run cannot move between a worktree and the checkout"));
        }
        if had_branch.is_none()
            && self.start_at.is_none()
            && let Some(operation) = repair::unfinished(&checkout).await?
        {
            return Err(refusal(format!("a {operation} is in progress; finish or abort it first")));
        }
        let top = checkout.top.clone();
        let opened = match &self.mode {
            Mode::InPlace => self.open_in_place(checkout, opening).await,
            Mode::Linked | Mode::Private | Mode::Lane(_) => {
                Box::pin(open::open(self, checkout, opening)).await
            }
            Mode::Remote(remote) => {
                Box::pin(open_remote::open(self, remote, checkout, opening)).await
            }
        };
        Ok(Box::new(opened.map_err(|error| failure::explain(error, "start a run", &top))?))
    }

    async fn prepare_merge(
        &self,
        run: RunWork,
        style: MergeStyle,
        supervisor: &Supervisor,
    ) -> Result<Box<dyn PreparedMerge>, MergeError> {
        if matches!(self.mode, Mode::InPlace | Mode::Remote(_)) {
            return Err(MergeError::NoBranch);
        }
        let supervisor = supervisor.in_dir(self.project().await?);
        let checkout = Repo::discover(&supervisor).await?;
        Ok(Box::new(
            GitMerge::prepare(checkout, supervisor, self.setup.clone(), &run, style).await?,
        ))
    }
}

/// A lock that is in the checkout before a run starts is not the run's to remove.
async fn refuse_if_locked(checkout: &Repo) -> Result<(), BoxError> {
    let repo = checkout.clone();
    let found = ralph_support::blocking(move || locks::on_tree(&repo, None)).await?;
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
    if !ralph_support::blocking(has_git).await? {
        return Ok(false);
    }
    let repo = Repo::discover(supervisor).await.map_err(refusal)?;
    Ok(repo.prefix.is_empty()
        || !repo.holds(repo.git(["check-ignore", "-q", &repo.prefix])).await?)
}
