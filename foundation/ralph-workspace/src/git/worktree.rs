//! Makes a run's own working tree, or finds it again.

use std::time::Duration;

use ralph_process::Supervisor;
use ralph_support::fs::{if_found, ignored_dir, private_dir, remove_dir};
use ralph_support::{BoxError, Remedy, blocking, paths, text};

use super::own::{Kind, Own};
use super::private::{
    Start, {self},
};
use super::publish::{
    Published, {self},
};
use super::repo::{Repo, path};
use super::run_repo::RunRepo;
use super::tree::GitTree;
use super::{Git, locks, start};
use crate::{Author, Capture, Opening, Snapshot, Tree, left_out, refusal};

pub(super) async fn open(
    git: &Git,
    kind: Kind,
    checkout: Repo,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    let is_sandboxed = opening.supervisor().is_sandboxed();
    let Some((location, accepted)) = opening.earlier() else {
        let own = choose_names(git, kind, checkout, &opening).await?;
        ensure_protectable(&own).await?;
        return create(git, own, opening).await;
    };
    let own = Own::at(location, &checkout, opening.run(), kind, is_sandboxed).await?;
    let own = own.filter(|own| own.top.join(&checkout.prefix) == location.dir);
    let own =
        own.ok_or_else(|| refusal("resume the run from the directory in which it was started"))?;
    ensure_protectable(&own).await?;

    // A half-made tree must not pass for one in which the agent deleted files.
    let half_made = opening.scratch().join("remaking");
    match own.repo().await? {
        Some(repo) if !half_made.exists() => {
            let tree = open_tree(git, repo, own, opening).await?;
            take_in_users_commits(&tree.run).await?;
            Ok(tree)
        }
        None if own.top.exists() && !half_made.exists() => Err(refusal(format!(
            "{} is no longer a worktree of this repository; move it away, then resume",
            own.top.display()
        ))),
        _ => {
            private_dir(opening.scratch())?;
            tokio::fs::write(&half_made, "").await?;
            let tree = remake(git, own, accepted.clone(), opening).await?;
            tokio::fs::remove_file(half_made).await?;
            Ok(tree)
        }
    }
}

pub(super) async fn open_tree(
    git: &Git,
    repo: Repo,
    own: Own,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    GitTree::open(RunRepo { repo, own: Some(own), setup: git.setup.clone(), opening }).await
}

async fn ensure_protectable(own: &Own) -> Result<(), BoxError> {
    let has_reftable = tokio::fs::try_exists(own.checkout.common_dir.join("reftable")).await?;
    if own.kind == Kind::Linked && own.is_sandboxed && has_reftable {
        return Err(refusal(
            "a sandbox cannot protect the other branches of a reftable repository",
        ));
    }
    Ok(())
}

pub(super) async fn choose_names(
    git: &Git,
    kind: Kind,
    checkout: Repo,
    opening: &Opening,
) -> Result<Own, BoxError> {
    let run = opening.run().clone();
    let branch = match &git.branch {
        Some(name) => {
            let check = checkout.git(["check-ref-format", &format!("refs/heads/{name}")]);
            if name.starts_with('-') || name == "HEAD" || !checkout.holds(check).await? {
                return Err(refusal(format!("`{name}` is not a valid name for a branch")));
            }
            name.clone()
        }
        // Git cannot have both a branch `ralph` and a branch `ralph/RUN`.
        None if checkout.resolve("refs/heads/ralph").await?.is_some() => format!("ralph-{run}"),
        None => format!("ralph/{run}"),
    };
    let (under, project) = (git.under.clone(), opening.supervisor().dir().to_owned());
    let make_dir = move || {
        let under = under.map_or_else(|| paths::state_dir(&project), Ok)?.join("worktrees");
        ignored_dir(&under).and_then(|()| under.canonicalize())
    };
    let top = blocking(make_dir).await??.join(run.as_str());
    let is_sandboxed = opening.supervisor().is_sandboxed();
    Ok(Own { checkout, kind, run, top, branch, is_sandboxed, pusher: None })
}

pub(super) async fn create(git: &Git, own: Own, opening: Opening) -> Result<GitTree, BoxError> {
    let checkout = own.checkout.clone();
    let found = Published::read(&own).await?;
    // A run that died before its first baseline may have made them itself.
    let may_be_ours = opening.is_resumed() && (git.branch.is_none() || found.tip == found.marker);
    if !may_be_ours && (own.top.exists() || found.tip.is_some()) {
        let branch = &own.branch;
        return Err(refusal(format!(
            "the branch {branch} or its worktree exists; choose another name"
        )));
    }
    if checkout.is_on("core.sparseCheckout").await? {
        return Err(refusal("this is a sparse checkout; work in place, or in a full clone"));
    }
    git.setup.ensure_harmless()?;
    let mut start = match &git.start_at {
        name if git.remote.is_some() => start::on_remote(&checkout, name.as_deref()).await?,
        Some(name) => start::at_commit(&checkout, name).await?,
        None => start::from_checkout(&checkout, &opening).await?,
    };
    if let Some(fork) = &git.fork {
        start.content.clone_from(&fork.content);
    }
    let make = async {
        let tree = check_out(git, own.clone(), &start.commit, &start.content, opening).await?;
        // An agent that branches off the user's branch must not lose their uncommitted files.
        if let (Kind::Private, Some(branch)) = (own.kind, &start.users_branch) {
            tree.run.repo.set_ref(branch, Some(&start.commit)).await?;
        }
        // Unless it is a lane's, the tree holds only the user's code, so its setup needs no sandbox.
        let mut supervisor = tree.run.opening.supervisor().clone();
        if git.fork.is_none() {
            supervisor = supervisor.without_sandbox();
        }
        run_setup(git, &tree, &checkout, &tree.equip(&supervisor)).await?;
        Ok(tree)
    };
    let made: Result<GitTree, BoxError> = make.await;
    if made.is_err() {
        // The first error is the one that the user needs.
        let _ = own.abandon().await;
    }
    made
}

/// The working tree was deleted. The branch has every commit, and the journal the accepted content.
async fn remake(
    git: &Git,
    own: Own,
    accepted: Snapshot,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    let checkout = own.checkout.clone();
    let surviving = own.private_repo();
    let tip = match (&surviving, own.kind) {
        (Some(repo), _) => repo.resolve(&own.public()).await?,
        (None, Kind::Linked) => checkout.resolve(&own.sandbox_ref()).await?,
        (None, Kind::Private) => None,
    };
    let published = Published::read(&own).await?;
    let tip = tip.or(published.latest).or(published.tip).or(accepted.commit().map(str::to_owned));
    let tip = tip.ok_or("the run's branch is gone")?;
    let content = if accepted.commit() == Some(&tip) { &*accepted.tree } else { &tip };
    opening.notice(format!("The worktree was gone, and is made again from {}.", own.branch));

    let tree = if surviving.is_some() {
        let top = own.top.clone();
        blocking(move || remove_dir(&top).and_then(|()| std::fs::create_dir_all(top))).await??;
        let repo = checkout.other_repository(own.top.clone(), own.private_dir());
        locks::unlock_refs(&repo, &own.run, Some(&own)).await?;
        repo.run(repo.git(["symbolic-ref", "HEAD", &own.public()])).await?;
        let start =
            Start { branch: None, commit: Some(&tip), content, is_sandboxed: own.is_sandboxed };
        private::write_files(&checkout, &repo, start).await?;
        open_tree(git, repo, own, opening).await?
    } else {
        check_out(git, own, &tip, content, opening).await?
    };
    run_setup(git, &tree, &checkout, &tree.equip_commands()).await?;
    Ok(tree)
}

async fn check_out(
    git: &Git,
    own: Own,
    commit: &str,
    content: &str,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    own.remove_tree().await?;
    locks::unlock_refs(&own.checkout, &own.run, Some(&own)).await?;
    let repo = match own.kind {
        Kind::Linked => add_worktree(&own, commit, content).await?,
        Kind::Private => {
            // The branch keeps the user's `git gc` from taking objects that the new repository borrows.
            publish::branch(&own, &own.checkout, commit, &opening).await?;
            let (branch, is_sandboxed) = (own.public(), own.is_sandboxed);
            let start =
                Start { branch: Some(&branch), commit: Some(commit), content, is_sandboxed };
            private::create(&own.checkout, &own.top, &own.private_dir(), start).await?
        }
    };
    open_tree(git, repo, own, opening).await
}

async fn add_worktree(own: &Own, commit: &str, content: &str) -> Result<Repo, BoxError> {
    let checkout = &own.checkout;
    checkout.set_ref(&own.working(), Some(commit)).await?;
    let add = checkout.administer(["worktree", "add", "-q", "--detach", "--no-checkout"]);
    let add = add.arg(&own.top).arg(commit);
    // Git fails if it comes upon another run's worktree while that is half registered.
    for _ in 0..4 {
        if checkout.run(add.clone()).await.is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if own.repo().await?.is_none() {
        checkout.run(add).await?;
    }
    let repo = own.repo().await?.ok_or("git did not make the worktree")?;
    if own.is_sandboxed {
        repo.disarm_filters().await?;
    } else {
        let (from, to) = (checkout.git_dir.clone(), repo.git_dir.clone());
        blocking(move || private::copy_keys(&from, &to)).await??;
    }
    // It has to exist for a sandbox to make it read-only.
    let settings = repo.git_dir.join("config.worktree");
    tokio::fs::File::options().create(true).append(true).open(settings).await?;
    repo.run(repo.git(["symbolic-ref", "HEAD", &own.working()])).await?;
    repo.run(repo.git(["read-tree", "--reset", "-u", content])).await?;
    repo.run(repo.git(["reset", "-q"])).await?;
    tokio::fs::create_dir_all(repo.top.join(&repo.prefix)).await?;
    Ok(repo)
}

/// The user may have added commits to the run's branch while it was stopped. They are taken in if
/// they only go on from the run's own, and overwrite nothing in its tree.
pub(super) async fn take_in_users_commits(run: &RunRepo) -> Result<(), BoxError> {
    let (Some(own), repo) = (run.private(), &run.repo) else { return Ok(()) };
    let found = Published::read(own).await?;
    let Some(theirs) = found.tip.as_deref().filter(|_| found.tip != found.marker) else {
        return Ok(());
    };
    super::repair::prepare(run).await?;
    let head = repo.head().await?;
    let Some(ours) = head.commit.as_deref() else { return Ok(()) };
    if ours == theirs
        || head.branch != Some(own.public())
        || !repo.descends(Some(theirs), Some(ours)).await?
    {
        return Ok(());
    }
    repo.answer(repo.git(["update-index", "-q", "--refresh"])).await?;
    if repo.run(repo.git(["read-tree", "-m", "-u", ours, theirs])).await.is_ok() {
        repo.set_ref(&own.public(), Some(theirs)).await?;
        run.opening.notice(format!("The run goes on from your commits on {}.", own.branch));
    }
    Ok(())
}

/// Brings in what git does not: copied files, and whatever the setup command makes.
pub(super) async fn run_setup(
    git: &Git,
    tree: &GitTree,
    checkout: &Repo,
    supervisor: &Supervisor,
) -> Result<(), BoxError> {
    let RunRepo { setup, repo, opening, .. } = &tree.run;
    let before = tree.snapshot(Capture { by: Author::User, previous: None }).await?;
    if setup.copy_files(checkout, repo).await? == 0 && !setup.copy.is_empty() {
        opening.notice(format!("No untracked file matches {}.", text::list(&setup.copy)));
    }
    if let Some(command) = &setup.command {
        opening.notice(format!("Running the setup: {command}"));
    }
    match (setup.run_command(supervisor).await?, &git.fork) {
        (None, _) => {}
        // The sandbox may lack the network or the registry's token, which is not the agent's fault.
        (Some(_), Some(fork)) if supervisor.is_sandboxed() => {
            opening
                .notice("The setup failed in the sandbox, so the run's dependencies are borrowed.");
            fork.lend_dependencies(repo).await?;
        }
        // It worked at the start, so the agent may have broken it, and should get to repair it.
        (Some(failure), _) if git.remote.is_some() && opening.earlier().is_some() => {
            opening.notice(format!("The run goes on, although {failure}"));
        }
        (Some(failure), _) => return Err(failure.into()),
    }
    super::setup::relink_packages(checkout, repo).await?;
    tree.snapshot(Capture { by: Author::Gates, previous: Some(&before) }).await?;
    if git.fork.is_some() {
        return Ok(());
    }

    let untracked =
        checkout.git(["ls-files", "-z", "--others", "--directory", "--no-empty-directory"]);
    let mut behind = checkout.list(untracked).await?;
    behind.retain(|file| {
        let theirs = checkout.top.join(path(file));
        let is_cache = left_out::is_tool_output(&theirs) && !left_out::holds_dependencies(&theirs);
        !is_cache && repo.top.join(path(file)).symlink_metadata().is_err()
    });
    if !behind.is_empty() {
        let behind = text::list(behind.iter().map(|file| checkout.local(file)));
        opening
            .notice(format!("Left behind: {behind}. If one is needed, {}.", Remedy::CopyOrSetUp));
    }
    if tree.redirects_python() {
        opening.notice(
            "Python has your checkout installed as editable, so PYTHONPATH puts the run's code first.",
        );
    }
    Ok(())
}

/// Runs the setup command again if the dependencies differ between the trees `before` and `now`. Returns
/// its output if it fails outside a sandbox. Inside one it may lack the network, and is done without.
pub(super) async fn set_up_again(
    tree: &GitTree,
    before: &str,
    now: &str,
) -> Result<Option<String>, BoxError> {
    let RunRepo { repo, setup, opening, .. } = &tree.run;
    if setup.command.is_none() {
        return Ok(None);
    }
    // The last setup may have been for a merge that was then undone.
    let record = opening.scratch().join("set-up-for");
    let last = if_found(tokio::fs::read_to_string(&record).await)?;
    let is_manifest = |file: &Vec<u8>| {
        let file = String::from_utf8_lossy(file);
        paths::is_manifest(&file) || paths::is_lock_file(&file)
    };
    let changed = repo.changed(last.as_deref().unwrap_or(before), now).await;
    if changed.is_ok_and(|changed| !changed.iter().any(is_manifest)) {
        return Ok(None);
    }
    tokio::fs::write(&record, "unfinished").await?;
    let snapshot = tree.snapshot(Capture { by: Author::Agent, previous: None }).await?;
    let failure = setup.run_command(&tree.equip_commands()).await?;
    tree.snapshot(Capture { by: Author::Gates, previous: Some(&snapshot) }).await?;
    if failure.is_some() && !tree.run.is_sandboxed() {
        return Ok(failure);
    }
    tokio::fs::write(record, now).await?;
    Ok(None)
}
