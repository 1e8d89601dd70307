//! Makes a run's own working tree, or finds it again.

use std::time::Duration;

use ralph_support::fs::{ignored_dir, private_dir, remove_dir};
use ralph_support::{BoxError, blocking, paths};

use super::first_setup::run_setup;
use super::private::{self, InitialContent};
use super::publish::{self, Published};
use super::repo::Repo;
use super::run_repo::RunRepo;
use super::tree::GitTree;
use super::worktree::{Kind, RunWorktree};
use super::{Git, locks, reconnect, slots, start};
use crate::{Opening, Snapshot, refusal};

pub(super) async fn open(git: &Git, checkout: Repo, opening: Opening) -> Result<GitTree, BoxError> {
    let is_sandboxed = opening.supervisor().is_sandboxed();
    let Some((location, accepted)) = opening.earlier() else {
        let worktree = choose_names(git, checkout, &opening).await?;
        ensure_protectable(&worktree).await?;
        return create(git, worktree, opening).await;
    };
    let refs = git.mode.refs(opening.run());
    let worktree =
        RunWorktree::at(location, &checkout, opening.run(), &refs, git.mode.kind(), is_sandboxed)
            .await?;
    let worktree = worktree.filter(|worktree| worktree.top.join(&checkout.prefix) == location.dir);
    let worktree = worktree
        .ok_or_else(|| refusal("resume the run from the directory in which it was started"))?;
    ensure_protectable(&worktree).await?;
    if git.mode.fork().is_some() {
        worktree.top.parent().into_iter().try_for_each(ignored_dir)?;
        slots::keep(&worktree.top, opening.run())?;
    }
    reconnect::reconnect(&worktree, accepted).await?;

    // A half-made tree must not pass for one in which the agent deleted files.
    let half_made = opening.scratch().join("remaking");
    match worktree.repo().await? {
        Some(repo) if !half_made.exists() => {
            let tree = open_tree(git, repo, worktree, opening).await?;
            take_in_users_commits(&tree.run).await?;
            Ok(tree)
        }
        None if worktree.top.exists() && !half_made.exists() => Err(refusal(format!(
            "{} is no longer a worktree of this repository; move it away, then resume",
            worktree.top.display()
        ))),
        _ => {
            private_dir(opening.scratch())?;
            tokio::fs::write(&half_made, "").await?;
            let tree = remake(git, worktree, accepted.clone(), opening).await?;
            tokio::fs::remove_file(half_made).await?;
            Ok(tree)
        }
    }
}

pub(super) async fn open_tree(
    git: &Git,
    repo: Repo,
    worktree: RunWorktree,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    let (refs, setup) = (worktree.refs.clone(), git.setup.with_secret_inputs(opening.watched()));
    GitTree::open(RunRepo::new(repo, Some(worktree), refs, setup, opening)).await
}

async fn ensure_protectable(worktree: &RunWorktree) -> Result<(), BoxError> {
    let has_reftable =
        tokio::fs::try_exists(worktree.user_repo.common_dir.join("reftable")).await?;
    if !worktree.is_private() && worktree.is_sandboxed && has_reftable {
        return Err(refusal(
            "a sandbox cannot protect the other branches of a reftable repository",
        ));
    }
    Ok(())
}

pub(super) async fn choose_names(
    git: &Git,
    checkout: Repo,
    opening: &Opening,
) -> Result<RunWorktree, BoxError> {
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
    let worktrees = blocking(make_dir).await??;
    let slot = opening.supervisor().var("RALPH_LANE").unwrap_or_default().to_owned();
    let top = match git.mode.fork().map(|fork| (fork.parent.clone(), run.clone())) {
        Some((parent, lane)) => {
            blocking(move || slots::take(&worktrees, &parent, &lane, slot.as_encoded_bytes()))
                .await??
        }
        None => worktrees.join(run.as_str()),
    };
    let is_sandboxed = opening.supervisor().is_sandboxed();
    let (kind, refs) = (git.mode.kind(), git.mode.refs(&run));
    Ok(RunWorktree { user_repo: checkout, kind, run, top, branch, is_sandboxed, refs })
}

pub(super) async fn create(
    git: &Git,
    worktree: RunWorktree,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    let checkout = worktree.user_repo.clone();
    let found = Published::read(&worktree).await?;
    // A run that died before its first baseline may have made them itself.
    let may_be_ours =
        opening.is_resumed() && (git.branch.is_none() || found.tip == found.last_published);
    if !may_be_ours && (worktree.top.exists() || found.tip.is_some()) {
        let branch = &worktree.branch;
        return Err(refusal(format!(
            "the branch {branch} or its worktree exists; choose another name"
        )));
    }
    git.setup.ensure_harmless()?;
    let mut start = match &git.start_at {
        name if worktree.pusher().is_some() => start::on_remote(&checkout, name.as_deref()).await?,
        Some(name) => start::at_commit(&checkout, name).await?,
        None => start::from_checkout(&checkout, &opening, &git.setup).await?,
    };
    if let Some(fork) = git.mode.fork() {
        start.content.clone_from(&fork.content);
        super::index::inherit_generated(&opening, &fork.scratch).await?;
    }
    let make = async {
        let tree = check_out(git, worktree.clone(), &start.commit, &start.content, opening).await?;
        // An agent that branches off the user's branch must not lose their uncommitted files.
        if worktree.is_private()
            && let Some(branch) = &start.users_branch
        {
            tree.run.repo.set_ref(branch, Some(&start.commit)).await?;
        }
        run_setup(git, &tree, &checkout, git.mode.fork().is_none()).await?;
        Ok(tree)
    };
    let made: Result<GitTree, BoxError> = make.await;
    if made.is_err() {
        // The first error is the one that the user needs.
        let _ = publish::abandon(&worktree).await;
    }
    made
}

/// The working tree was deleted. The branch has every commit, and the journal the accepted content.
async fn remake(
    git: &Git,
    worktree: RunWorktree,
    accepted: Snapshot,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    let checkout = worktree.user_repo.clone();
    let surviving = worktree.private_repo();
    let tip = match &surviving {
        Some(repo) => repo.resolve(&worktree.branch_ref()).await?,
        None if worktree.is_private() => None,
        None => checkout.resolve(&worktree.sandbox_ref()).await?,
    };
    let published = Published::read(&worktree).await?;
    let tip = tip.or(published.latest).or(published.tip).or(accepted.commit().map(str::to_owned));
    let tip = tip.ok_or("the run's branch is gone")?;
    let content = if accepted.commit() == Some(&tip) { &*accepted.tree } else { &tip };
    opening.notice(format!("The worktree was gone, and is made again from {}.", worktree.branch));

    let tree = if surviving.is_some() {
        let top = worktree.top.clone();
        blocking(move || remove_dir(&top).and_then(|()| std::fs::create_dir_all(top))).await??;
        let repo = checkout.other_repository(worktree.top.clone(), worktree.private_dir());
        locks::unlock_refs(&repo, &worktree.refs, Some(&worktree)).await?;
        repo.run(repo.git(["symbolic-ref", "HEAD", &worktree.branch_ref()])).await?;
        let start = InitialContent {
            branch: None,
            commit: Some(&tip),
            content,
            is_sandboxed: worktree.is_sandboxed,
        };
        private::write_files(&checkout, &repo, start).await?;
        open_tree(git, repo, worktree, opening).await?
    } else {
        check_out(git, worktree, &tip, content, opening).await?
    };
    run_setup(git, &tree, &checkout, false).await?;
    Ok(tree)
}

async fn check_out(
    git: &Git,
    worktree: RunWorktree,
    commit: &str,
    content: &str,
    opening: Opening,
) -> Result<GitTree, BoxError> {
    worktree.remove_tree().await?;
    locks::unlock_refs(&worktree.user_repo, &worktree.refs, Some(&worktree)).await?;
    let repo = match worktree.kind {
        Kind::Linked => add_worktree(&worktree, commit, content).await?,
        Kind::Private | Kind::Lane | Kind::Remote(_) => {
            // The branch keeps the user's `git gc` from taking objects that the new repository borrows.
            publish::branch(&worktree, &worktree.user_repo, commit, &opening).await?;
            let (branch, is_sandboxed) = (worktree.branch_ref(), worktree.is_sandboxed);
            let start = InitialContent {
                branch: Some(&branch),
                commit: Some(commit),
                content,
                is_sandboxed,
            };
            // A lane is short-lived, and the clone of a remote is our own.
            let links = matches!(worktree.kind, Kind::Private).then(|| worktree.linked_objects());
            links.iter().try_for_each(|dir| private_dir(dir))?;
            let (objects, git_dir) =
                (worktree.user_repo.common_dir.join("objects"), worktree.private_dir());
            let link =
                move || links.iter().try_for_each(|dir| reconnect::link_objects(&objects, dir));
            let (linked, repo) = tokio::join!(
                blocking(link),
                private::create(&worktree.user_repo, &worktree.top, &git_dir, start)
            );
            linked??;
            repo?
        }
    };
    open_tree(git, repo, worktree, opening).await
}

async fn add_worktree(
    worktree: &RunWorktree,
    commit: &str,
    content: &str,
) -> Result<Repo, BoxError> {
    let checkout = &worktree.user_repo;
    checkout.set_ref(&worktree.agent_ref(), Some(commit)).await?;
    let add = checkout.administer(["worktree", "add", "-q", "--detach", "--no-checkout"]);
    let add = add.arg(&worktree.top).arg(commit);
    // Git fails if it comes upon another run's worktree while that is half registered.
    for _ in 0..4 {
        if checkout.run(add.clone()).await.is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if worktree.repo().await?.is_none() {
        checkout.run(add).await?;
    }
    let repo = worktree.repo().await?.ok_or("git did not make the worktree")?;
    if worktree.is_sandboxed {
        repo.disarm_filters().await?;
    }
    let (from, to) = (checkout.git_dir.clone(), repo.git_dir.clone());
    blocking(move || private::copy_keys(&from, &to)).await??;
    // It has to exist for a sandbox to make it read-only.
    let settings = repo.git_dir.join("config.worktree");
    tokio::fs::File::options().create(true).append(true).open(settings).await?;
    repo.run(repo.git(["symbolic-ref", "HEAD", &worktree.agent_ref()])).await?;
    repo.run(repo.git(["read-tree", "--reset", "-u", content])).await?;
    repo.run(repo.git(["reset", "-q"])).await?;
    tokio::fs::create_dir_all(repo.top.join(&repo.prefix)).await?;
    Ok(repo)
}

/// The user may have added commits to the run's branch while it was stopped. They are taken in if
/// they only go on from the run's own, and overwrite nothing in its tree.
pub(super) async fn take_in_users_commits(run: &RunRepo) -> Result<(), BoxError> {
    let (Some(worktree), repo) = (run.private(), &run.repo) else { return Ok(()) };
    let found = Published::read(worktree).await?;
    let Some(theirs) = found.tip.as_deref().filter(|_| found.tip != found.last_published) else {
        return Ok(());
    };
    super::repair::prepare(run).await?;
    let head = repo.head().await?;
    let Some(ours) = head.commit.as_deref() else { return Ok(()) };
    if ours == theirs
        || head.branch != Some(worktree.branch_ref())
        || !repo.descends(Some(theirs), Some(ours)).await?
    {
        return Ok(());
    }
    repo.answer(repo.git(["update-index", "--refresh"])).await?;
    if repo.run(repo.git(["read-tree", "-m", "-u", ours, theirs])).await.is_ok() {
        repo.set_ref(&worktree.branch_ref(), Some(theirs)).await?;
        run.opening.notice(format!("The run goes on from your commits on {}.", worktree.branch));
    }
    Ok(())
}
