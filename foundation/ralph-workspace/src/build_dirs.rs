//! Keeps two trees from sharing build output or a task cache. One would pass on the other's results.

use std::path::Path;

use ralph_process::Supervisor;

/// Each variable that moves such a directory out of a tree, and its place within one.
const MOVED: [(&str, &str); 5] = [
    ("CARGO_TARGET_DIR", "target"),
    ("CARGO_BUILD_TARGET_DIR", "target"),
    ("CARGO_BUILD_BUILD_DIR", "target"),
    ("NX_CACHE_DIRECTORY", ".nx/cache"),
    ("TURBO_CACHE_DIR", ".turbo/cache"),
];

/// Gives the commands of `supervisor` directories of their own, where they run. Reads one small file.
pub(crate) fn within_tree(supervisor: Supervisor) -> Supervisor {
    let (environment, dir) = (supervisor.environment().clone(), supervisor.dir().to_owned());
    let in_home = environment.get("HOME").map(|home| Path::new(home).join(".cargo"));
    let cargo_home = environment.get("CARGO_HOME").map(Into::into).or(in_home).unwrap_or_default();
    let cargo = std::fs::read_to_string(cargo_home.join("config.toml")).unwrap_or_default();
    let is_moved = |name: &str| match name {
        "CARGO_TARGET_DIR" if cargo.contains("target-dir") => true,
        "CARGO_BUILD_BUILD_DIR" if cargo.contains("build-dir") => true,
        // Turbo shares its cache between the worktrees of a repository.
        _ => name == "TURBO_CACHE_DIR" || environment.get(name).is_some(),
    };
    let moved = MOVED.into_iter().filter(|(name, _)| is_moved(name));
    moved.fold(supervisor, |supervisor, (name, place)| supervisor.with_env(name, dir.join(place)))
}

/// The same for a clean checkout, which takes no result from a remote cache either, and no package that the agent
/// could have edited.
pub(crate) fn without_caches(supervisor: Supervisor) -> Supervisor {
    within_tree(supervisor)
        .with_clean_caches()
        .with_env("TURBO_FORCE", "true")
        .with_env("NX_SKIP_NX_CACHE", "true")
}
