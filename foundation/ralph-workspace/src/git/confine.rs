//! What a sandbox must let through for git to work, and what must stay out of the agent's reach.

use ralph_process::Supervisor;
use ralph_process::sandbox::Mounts;

use super::repo::{Repo, setting_variables};
use super::run_repo::RunRepo;

/// Configuration and hooks are read-only, since git that runs outside the sandbox would obey them.
pub(super) fn mounts(run: &RunRepo) -> Mounts {
    let Repo { top, git_dir, common_dir, .. } = &run.repo;
    let mut mounts = Mounts::new().writable(top).writable(git_dir);
    match &run.worktree {
        Some(worktree) if worktree.is_private() => {
            mounts.read.extend([worktree.user_repo.common_dir.clone(), top.join(".git")]);
            let fixed = ["config", "hooks", "objects/info/alternates"];
            mounts.read.extend(fixed.map(|name| git_dir.join(name)));
            return mounts;
        }
        Some(worktree) if worktree.is_sandboxed => {
            mounts.write.extend(worktree.ref_dirs());
            mounts.write.push(common_dir.join("objects"));
            mounts.read.extend([common_dir.clone(), top.join(".git")]);
            let fixed = ["commondir", "gitdir", "config.worktree"];
            mounts.read.extend(fixed.map(|name| git_dir.join(name)));
        }
        _ => {
            mounts.write.push(common_dir.clone());
            let fixed = ["config", "config.worktree", "hooks", "info", "modules"];
            mounts.read.extend(fixed.map(|name| common_dir.join(name)));
        }
    }
    mounts.read.extend(["objects/pack", "objects/info"].map(|dir| common_dir.join(dir)));
    mounts
}

/// The user's own settings may name hooks and filters in the tree, as husky's do, and a submodule's
/// settings are all in the tree. A hook's `git push` would run those outside the sandbox.
pub(super) fn for_hook(run: &RunRepo, mut supervisor: Supervisor) -> Supervisor {
    let hooks = run.repo.common_dir.join("hooks").to_string_lossy().into_owned();
    let fixed = [
        ("core.hooksPath", hooks.as_str()),
        ("core.fsmonitor", "false"),
        ("submodule.recurse", "false"),
        ("push.recurseSubmodules", "no"),
        ("fetch.recurseSubmodules", "no"),
        ("diff.ignoreSubmodules", "dirty"),
    ];
    let settings = fixed.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let given = supervisor.environment().get("GIT_CONFIG_COUNT");
    let given = given.and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
    for (name, value) in
        setting_variables(given, settings.into_iter().chain(run.repo.pinned_settings()))
    {
        supervisor = supervisor.with_env(name, value);
    }
    supervisor
}
