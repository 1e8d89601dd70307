//! Prepares a run's new tree.

use std::collections::BTreeSet;

use ralph_process::Supervisor;
use ralph_support::fs::break_hard_links;
use ralph_support::{BoxError, Remedy, beneath, blocking, text};

use super::carry_over::{self, Carried, Stamps};
use super::repo::{Paths, Repo, path};
use super::run_repo::RunRepo;
use super::tree::GitTree;
use super::{Git, confine};
use crate::{Author, Capture, Tree, tool_output};

/// Brings in what git does not: copied files, and whatever the setup command makes. `is_owners_code` says
/// that no agent has worked on the tree's content.
pub(super) async fn run_setup(
    git: &Git,
    tree: &GitTree,
    checkout: &Repo,
    is_owners_code: bool,
) -> Result<(), BoxError> {
    let RunRepo { setup, repo, opening, .. } = &tree.run;
    let before = tree.snapshot(Capture { by: Author::User, previous: None }).await?;
    let carried = match git.mode.fork() {
        Some(_) => {
            carry_over::from_last_lane(
                repo,
                &before.tree,
                setup.command.as_ref().is_some_and(|command| command.contains("RALPH_ITEM")),
            )
            .await?
        }
        None => Carried::default(),
    };
    let copied = setup.copy_files(checkout, repo, false).await?;
    if copied.is_empty() && !setup.copy.is_empty() {
        opening.notice(format!("No untracked file matches {}.", text::list(&setup.copy)));
    }
    if tree.run.private().is_some() {
        ignore(repo, &copied).await?;
    }
    let mut without_setup = Stamps::new();
    if git.mode.fork().is_some() {
        without_setup = carry_over::stamps(&repo.top, &carried.project_dirs).await?;
        without_setup.retain(|path, _| !carried.of_setup.contains(path));
    }
    if let Some(command) = setup.command.as_ref().filter(|_| !carried.is_set_up) {
        opening.notice(format!("Running the setup: {command}"));
    }
    let failure = match &setup.command {
        _ if carried.is_set_up => None,
        Some(_) if is_owners_code => run_on_owners_code(tree, checkout).await?,
        _ => run_command(&tree.run, &tree.equip_commands()).await?,
    };
    if setup.command.is_some() {
        ignore_tool_output(repo).await?;
    }
    match (failure, git.mode.fork()) {
        (None, Some(_)) => {
            carry_over::record_setup(&repo.top, &before.tree, &without_setup, &carried).await?
        }
        (None, None) => {}
        // The sandbox may lack the network or the registry's token, which is not the agent's fault.
        (Some(_), Some(fork)) if opening.supervisor().is_sandboxed() => {
            opening
                .notice("The setup failed in the sandbox, so the run's dependencies are borrowed.");
            fork.lend_dependencies(repo).await?;
        }
        // It worked at the start, so the agent may have broken it, and should get to repair it.
        (Some(failure), _) if tree.run.pusher().is_some() && opening.earlier().is_some() => {
            opening.notice(format!("The run goes on, although {failure}"));
        }
        (Some(failure), _) => return Err(failure.into()),
    }
    super::setup::relink_packages(checkout, repo).await?;
    tree.snapshot(Capture { by: Author::Gates, previous: Some(&before) }).await?;
    if git.mode.fork().is_some() {
        return Ok(());
    }

    tell_what_stays_behind(&tree.run, checkout).await?;
    if tree.redirects_python() {
        opening.notice(
            "Python has your checkout installed as editable, so PYTHONPATH puts the run's code first.",
        );
    }
    Ok(())
}

async fn tell_what_stays_behind(run: &RunRepo, checkout: &Repo) -> Result<(), BoxError> {
    let RunRepo { repo, opening, .. } = run;
    let untracked = || checkout.git(["ls-files", "-z", "--others", "--exclude-standard"]);
    let ignored = untracked().args(["--ignored", "--directory", "--no-empty-directory"]);
    let mut behind =
        <[Paths; 2]>::from(tokio::try_join!(checkout.list(untracked()), checkout.list(ignored))?)
            .concat();
    behind.retain(|file| {
        let theirs = checkout.top.join(path(file));
        let is_cache = || {
            theirs.ancestors().take(path(file).iter().count()).any(|made| {
                tool_output::is_disposable(made) && !tool_output::holds_dependencies(made)
            })
        };
        repo.top.join(path(file)).symlink_metadata().is_err() && !is_cache()
    });
    // The settings have been read from the user's checkout, so the run does not miss them.
    behind.retain(|file| !path(file).ends_with("ralph.toml"));
    if !behind.is_empty() {
        let behind = text::list(behind.iter().map(|file| checkout.local(file)));
        opening
            .notice(format!("Left behind: {behind}. If one is part of the project, `git add` it. If it is only needed, {}.", Remedy::CopyOrSetUp));
    }
    Ok(())
}

/// Keeps the agent's `git add -A` from taking the `copied` files.
async fn ignore(repo: &Repo, copied: &[Vec<u8>]) -> Result<(), BoxError> {
    if copied.is_empty() {
        return Ok(());
    }
    let copied: BTreeSet<&Vec<u8>> = copied.iter().collect();
    let visible = repo.list(repo.git(["ls-files", "-z", "--others", "--exclude-standard"])).await?;
    let mut rules = beneath::read(&repo.git_dir, "info/exclude".as_ref()).unwrap_or_default();
    for file in visible.iter().filter(|file| copied.contains(file)) {
        let escaped = file
            .iter()
            .flat_map(|byte| b"*?[\\ ".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
        rules.extend(b"\n/".iter().copied().chain(escaped).chain([b'\n']));
    }
    Ok(beneath::write(&repo.git_dir, "info/exclude".as_ref(), &rules)?)
}

/// Keeps the agent's `git add -A` from taking a directory such as `.venv`, which the project may not ignore. Newer tools
/// write this file themselves, and it changes nothing that a linked worktree shares with the user.
async fn ignore_tool_output(repo: &Repo) -> Result<(), BoxError> {
    let visible = repo.git(["ls-files", "-z", "--others", "--exclude-standard", "--directory"]);
    let (entries, top) = (repo.list(visible).await?, repo.top.clone());
    let ignore = move || {
        let dirs = entries.iter().filter(|entry| entry.ends_with(b"/")).map(|entry| path(entry));
        dirs.filter(|dir| tool_output::is_tool_output(&top.join(dir)))
            .try_for_each(|dir| beneath::write(&top, &dir.join(".gitignore"), b"*\n"))
    };
    Ok(blocking(ignore).await??)
}

/// Runs the setup command on the owner's code, and returns its output if it fails.
///
/// It runs in the sandbox first, since what it installs may name the caches that the checks will see. It may
/// need a registry's token or the network, though, and then runs again outside.
async fn run_on_owners_code(tree: &GitTree, checkout: &Repo) -> Result<Option<String>, BoxError> {
    let RunRepo { setup, repo, opening, .. } = &tree.run;
    let mut inside = tree.equip_commands();
    if !inside.is_sandboxed() {
        return run_command(&tree.run, &inside).await;
    }
    // It may install git hooks in a repository that is the run's own.
    if tree.run.private().is_some() {
        inside = inside.unprotected();
    }
    let mut failure = run_command(&tree.run, &inside).await?;
    if failure.is_some() {
        opening.notice("The setup failed in the sandbox, so it runs outside, on your own code.");
        tree.remove_untracked().await?;
        setup.copy_files(checkout, repo, false).await?;
        failure =
            run_command(&tree.run, &tree.equip(&opening.supervisor().without_sandbox())).await?;
        // pnpm, uv and Bun link to the user's own cache, which the agent could then edit.
        let top = repo.top.clone();
        blocking(move || break_hard_links(&top)).await??;
    }
    Ok(failure)
}

async fn run_command(run: &RunRepo, supervisor: &Supervisor) -> Result<Option<String>, BoxError> {
    let mut saved = supervisor.save(confine::shared_with_user(run).await?).await?;
    let failure = run.setup.run_command(supervisor).await?;
    for change in blocking(move || saved.put_back()).await?? {
        run.opening.notice(change);
    }
    Ok(failure)
}
