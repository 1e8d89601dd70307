//! A working tree of a repository, and how it is found.

mod commands;
mod comparison;
mod queries;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ralph_process::Supervisor;
use ralph_support::screen::Screen;
use ralph_support::{BoxError, Remedy, lock};

pub(super) use self::commands::{setting_variables, stock_filter};
use self::comparison::Comparison;
pub(super) use self::comparison::{ALL_SUBMODULES, Entry};
pub(super) use self::queries::resetting;
use super::OLDEST_GIT;
use crate::generated::parents;
use crate::{Head, Snapshot};

/// Since git 2.54, the configuration can define hooks, which `core.hooksPath` does not switch off.
const HOOKS: &str = r"^hook\..*\.command$";

/// For the host's own commands in a repository. A sandboxed agent that works in place must not be able
/// to put a `git` of its own on their `PATH`.
pub(super) fn outside_sandbox(supervisor: &Supervisor) -> Supervisor {
    let (outside, dir) = (supervisor.without_sandbox(), supervisor.dir());
    if !supervisor.is_sandboxed() {
        return outside;
    }
    let top = dir.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(dir);
    outside.with_environment(supervisor.environment().clone().without_programs_in(top))
}

/// Who commits.
pub(super) struct Identity {
    pub name: String,
    pub email: String,
}

impl Identity {
    /// The author of the commits that the engine makes.
    pub fn of_ralph() -> Self {
        Self { name: "ralph".into(), email: "ralph@localhost".into() }
    }

    /// The environment variables that make git use it.
    pub fn variables(&self) -> [(&'static str, &str); 4] {
        [
            ("GIT_AUTHOR_NAME", &self.name),
            ("GIT_AUTHOR_EMAIL", &self.email),
            ("GIT_COMMITTER_NAME", &self.name),
            ("GIT_COMMITTER_EMAIL", &self.email),
        ]
    }
}

/// Paths from the top of the repository, as git spells them.
pub(super) type Paths = Vec<Vec<u8>>;

/// One working tree of a repository.
#[derive(Debug, Clone)]
pub(super) struct Repo {
    supervisor: Supervisor,
    program: PathBuf,
    pub top: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
    /// From `top` to the workspace's directory. Empty, or ends in `/`.
    pub prefix: String,
    pub empty_tree: String,
    /// Whether only some of its files are checked out.
    pub is_sparse: bool,
    /// Settings that are fixed for this tree on top of those that every command gets.
    pinned: Arc<Mutex<Vec<(String, String)>>>,
    last_head: Arc<Mutex<Head>>,
    /// In an iteration, the screen, the gates and the commit all ask about the same two trees.
    last_comparison: Arc<Mutex<Arc<Comparison>>>,
}

impl Repo {
    /// The repository that the supervisor's directory is in.
    pub async fn discover(supervisor: &Supervisor) -> Result<Self, BoxError> {
        let supervisor = outside_sandbox(supervisor);
        let mut repo = Self {
            program: supervisor.find("git").map_err(|_| "git is not on PATH; install it")?,
            supervisor,
            top: PathBuf::new(),
            git_dir: PathBuf::new(),
            common_dir: PathBuf::new(),
            prefix: String::new(),
            empty_tree: String::new(),
            is_sparse: false,
            pinned: Arc::default(),
            last_head: Arc::default(),
            last_comparison: Arc::default(),
        };
        // Containers and CI give this one in variables, and git takes it from no repository's own settings.
        let trusted = repo
            .settings_in_variables()
            .into_iter()
            .filter(|(key, _)| key.eq_ignore_ascii_case("safe.directory"));
        repo.pinned = Arc::new(Mutex::new(trusted.collect()));
        let ask = "rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir --show-prefix";
        let answer = repo.bytes(repo.administer(ask.split(' '))).await.map_err(|error| {
            if !error.to_string().contains("not a git repository") {
                return error.to_string();
            }
            let dir = repo.supervisor.dir().display();
            format!(
                "{dir} is not in a git repository. Run `git init` there, or {}.",
                Remedy::WorkInPlace
            )
        })?;
        let lines: Vec<&Path> = answer.split(|byte| *byte == b'\n').map(path).collect();
        let [top, git_dir, common_dir, prefix, _] = lines[..] else {
            return Err(format!(
                "git {OLDEST_GIT} or later is needed, and a path without line breaks"
            )
            .into());
        };
        (repo.common_dir, repo.prefix) = (common_dir.into(), prefix.to_string_lossy().into());
        let mut repo = repo.worktree(top.into(), git_dir.into());
        repo.empty_tree = repo.text(repo.git(["hash-object", "-t", "tree", "--stdin"])).await?;
        let ask =
            repo.git(["config", "--bool", "--get-regexp", r"^core\.(filemode|sparsecheckout)$"]);
        let found = repo.answer(ask).await?.unwrap_or_default();
        for (key, default) in [("core.filemode", "true"), ("core.sparsecheckout", "false")] {
            let value = found
                .lines()
                .rev()
                .find_map(|line| line.strip_prefix(key))
                .map_or(default, str::trim);
            repo.is_sparse = key == "core.sparsecheckout" && value == "true";
            lock(&repo.pinned).push((key.into(), value.into()));
        }
        repo.disarm(HOOKS).await?;
        Ok(repo)
    }

    /// A variable of the host's that names a directory.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        self.supervisor.environment().get(name).map(PathBuf::from)
    }

    pub fn screen(&self) -> Screen {
        self.supervisor.screen()
    }

    pub fn object_format(&self) -> &'static str {
        if self.empty_tree.len() == 64 { "sha256" } else { "sha1" }
    }

    /// Another working tree of the same repository.
    pub fn worktree(&self, top: PathBuf, git_dir: PathBuf) -> Self {
        let pinned = Arc::new(Mutex::new(lock(&self.pinned).clone()));
        Self {
            supervisor: self.supervisor.in_dir(&top),
            top,
            git_dir,
            pinned,
            last_head: Arc::default(),
            ..self.clone()
        }
    }

    /// A repository that was made from this one.
    pub fn other_repository(&self, top: PathBuf, git_dir: PathBuf) -> Self {
        Self { common_dir: git_dir.clone(), ..self.worktree(top, git_dir) }
    }

    /// The repository that is checked out in the directory `dir` of this one, if there is one.
    pub async fn nested(&self, dir: &Path) -> Result<Option<Self>, BoxError> {
        let top = self.top.join(dir);
        if !tokio::fs::try_exists(top.join(".git")).await? {
            return Ok(None);
        }
        let nested = Self::discover(&self.supervisor.in_dir(&top)).await.ok();
        Ok(nested.filter(|nested| nested.top == top))
    }

    /// A path from the top of the repository, as seen from the workspace's directory.
    pub fn local(&self, path: &[u8]) -> String {
        let path = String::from_utf8_lossy(path);
        let shared =
            parents(&self.prefix).filter(|dir| path.starts_with(dir)).last().map_or(0, str::len);
        "../".repeat(self.prefix[shared..].matches('/').count()) + &path[shared..]
    }
}

pub(super) fn head_of(snapshot: &Snapshot) -> Head {
    snapshot.head.as_deref().cloned().unwrap_or_default()
}

pub(super) fn fields(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

pub(super) fn joined(paths: &[Vec<u8>]) -> Vec<u8> {
    paths.iter().flat_map(|path| path.iter().copied().chain([0])).collect()
}

pub(super) fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
