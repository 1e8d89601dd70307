//! What a sandbox must let through for git to work, and what must stay out of the agent's reach.

use std::fs;
use std::path::{Path, PathBuf};

use ralph_process::Supervisor;
use ralph_process::sandbox::Mounts;
use ralph_support::BoxError;

use super::private::SHARED_SETTINGS;
use super::repo::{Repo, outside_sandbox, path, setting_variables};
use super::run_repo::RunRepo;
use super::settings::UsersSettings;

/// The entries of a git directory that decide what git runs, or where it looks for such settings.
const OBEYED: [&str; 7] = [
    "config",
    "config.worktree",
    "hooks",
    "commondir",
    "git-crypt",
    "objects/info/alternates",
    SHARED_SETTINGS,
];

/// Configuration and hooks are protected, since git that runs outside the sandbox would obey them.
pub(super) fn mounts(run: &RunRepo) -> Mounts {
    let Repo { top, git_dir, common_dir, .. } = &run.repo;
    let mut mounts = match &run.worktree {
        Some(worktree) if worktree.is_private() => {
            borrowing_from(&worktree.user_repo).readable(worktree.linked_objects())
        }
        Some(worktree) if worktree.is_sandboxed => {
            let shared = Mounts::new().hide(&worktree.user_repo.top).readable(common_dir);
            let objects =
                shared.writable(common_dir.join("objects")).protect(git_dir.join("gitdir"));
            worktree.ref_dirs().into_iter().fold(objects, Mounts::writable)
        }
        _ => Mounts::new().writable(common_dir).protect(common_dir.join("info")),
    };
    let mut git_dirs: Vec<PathBuf> = vec![git_dir.clone()];
    if run.private().is_none() {
        mounts.read.extend(["objects/pack", "objects/info"].map(|dir| common_dir.join(dir)));
    }
    if run.worktree.is_none() {
        git_dirs.extend([common_dir.clone()].into_iter().chain(git_dirs_within(common_dir)));
    }
    if top.join(".git") != *git_dir {
        mounts = mounts.protect(top.join(".git"));
    }
    git_dirs.dedup();
    let obeyed = git_dirs.iter().flat_map(|dir| OBEYED.map(|name| dir.join(name)));
    obeyed.fold(mounts, Mounts::protect).writable(top).writable(git_dir)
}

/// A repository that was made from `source` needs its objects and nothing else. The user's ignored files
/// and their configuration may hold secrets.
pub(super) fn borrowing_from(source: &Repo) -> Mounts {
    let mut mounts = Mounts::new().hide(&source.top).hide(&source.common_dir);
    for dir in git_dirs_within(&source.common_dir).into_iter().chain([source.common_dir.clone()]) {
        let objects = dir.join("objects");
        let alternates = fs::read(objects.join("info/alternates")).unwrap_or_default();
        let lenders = alternates
            .split(|byte| *byte == b'\n')
            .filter_map(|line| objects.join(path(line)).canonicalize().ok());
        mounts.read.extend(lenders.chain([dir.join("lfs/objects")]));
    }
    mounts
}

/// The git directories of the submodules and the linked worktrees of a repository.
fn git_dirs_within(common_dir: &Path) -> Vec<PathBuf> {
    let mut pending: Vec<PathBuf> = vec![common_dir.join("modules"), common_dir.join("worktrees")];
    let mut found: Vec<PathBuf> = Vec::new();
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let dir = entry.path();
            if dir.is_symlink() {
                continue;
            }
            if dir.join("HEAD").is_file() {
                pending.push(dir.join("modules"));
                found.push(dir);
            } else {
                // The name of a submodule may have slashes.
                pending.push(dir);
            }
        }
    }
    found
}

/// The user's own configuration and hooks, if a setup in the run's tree would write to those.
pub(super) async fn shared_with_user(run: &RunRepo) -> Result<Vec<PathBuf>, BoxError> {
    if run.private().is_some() || run.setup.command.is_none() {
        return Ok(Vec::new());
    }
    let users = run.user_repo();
    let hooks = UsersSettings::read(users).await?.path(users, "core.hookspath");
    Ok(["config", "hooks"]
        .map(|name| users.common_dir.join(name))
        .into_iter()
        .chain(hooks)
        .collect())
}

/// Sets up for a hook that runs outside the sandbox, where it must run nothing that the agent can edit.
/// So it runs in the user's checkout. If the agent works there, it runs in the empty directory `elsewhere`,
/// and its git works on the checkout with no hooks or filters.
pub(super) fn for_hook(run: &RunRepo, elsewhere: &Path) -> Supervisor {
    let in_checkout = run.opening.supervisor();
    if run.worktree.is_some() {
        return in_checkout.without_sandbox();
    }
    let fixed = [
        ("core.hooksPath", "/dev/null"),
        ("core.fsmonitor", "false"),
        ("submodule.recurse", "false"),
        ("push.recurseSubmodules", "no"),
        ("fetch.recurseSubmodules", "no"),
        ("diff.ignoreSubmodules", "dirty"),
    ];
    let settings = fixed.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let supervisor = outside_sandbox(in_checkout).in_dir(elsewhere);
    let given = supervisor.environment().passed("GIT_CONFIG_COUNT", false);
    let given = given.and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
    let variables =
        setting_variables(given, settings.into_iter().chain(run.repo.pinned_settings()));
    let supervisor =
        supervisor.with_env("GIT_DIR", &run.repo.git_dir).with_env("GIT_WORK_TREE", &run.repo.top);
    variables
        .into_iter()
        .fold(supervisor, |supervisor, (name, value)| supervisor.with_env(name, value))
}
