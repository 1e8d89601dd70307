//! Removes what a stopped run left in the repository, and never the only copy of anything.

use std::collections::BTreeSet;

use ralph_support::fs::{if_found, replace_file};
use ralph_support::{BoxError, text};

use super::merge_status::{self, MERGED, MERGED_FROM};
use super::private::quoted;
use super::publish::Published;
use super::refs::RunRefs;
use super::repo::{Entry, Repo, head_of, path};
use super::setup::learn_secrets;
use super::worktree::{Kind, RunWorktree};
use super::{lanes, leftovers, locks, objects, screening, submodules};
use crate::{RunId, RunWork, claim};

/// How many of the user's branches, the latest first, are searched for a squashed copy of the work.
const MOST_BRANCHES: usize = 20;

pub(super) async fn clean(checkout: &Repo, run: &RunWork, force: bool) -> Result<bool, BoxError> {
    let refs = RunRefs::of(run);
    let mut worktree: Option<RunWorktree> = None;
    if let Some(location) = run.location.as_ref() {
        worktree = RunWorktree::at(location, checkout, &run.id, &refs, Kind::Private, true).await?;
    }
    locks::unlock_refs(checkout, &refs, worktree.as_ref()).await?;
    let mut found = false;
    match &worktree {
        Some(worktree) => found = remove_worktree(worktree, &run.lanes, force).await?,
        // A run that works in place needs its snapshots for as long as it may be resumed.
        None if !force && !run.is_completed => return Ok(false),
        None if !force => ensure_start_is_kept(checkout, run).await?,
        None => {}
    }
    let list = checkout.git(["for-each-ref", "--format=%(refname)", refs.prefix()]);
    for name in checkout.text(list).await?.lines() {
        let short_name = name.rsplit('/').next().unwrap_or_default();
        let mut may_go = force || ["start", "accepted", MERGED, MERGED_FROM].contains(&short_name);
        // A lane that was done again leaves a ref, although its commits are in the merged history.
        if !may_go && short_name == "work" {
            let unmerged = checkout.git(["rev-list", "-1", name, "--not", "--branches"]);
            may_go = checkout.text(unmerged).await?.is_empty();
        }
        if may_go {
            checkout.set_ref(name, None).await?;
        }
    }
    Ok(found)
}

async fn remove_worktree(
    worktree: &RunWorktree,
    lanes: &[RunId],
    force: bool,
) -> Result<bool, BoxError> {
    let _claim = if worktree.top.is_dir() { Some(claim(&worktree.top).await?) } else { None };
    let published = Published::read(worktree).await?;
    let found = worktree.top.exists() || published.tip.is_some();
    if let Some(dir) = other_checkout_of_branch(worktree).await? {
        return Err(format!("{} is checked out in {dir}", worktree.branch).into());
    }

    let mut unsettled: Vec<RunWorktree> = Vec::new();
    for lane in lanes {
        unsettled.extend(worktree.of_lane(lane).await?);
    }
    if !force {
        ensure_nothing_is_lost(worktree, &published).await?;
        for lane in &unsettled {
            ensure_lane_is_published(lane).await?;
        }
        keep_side_work(worktree, &published).await?;
    }
    for lane in &unsettled {
        lanes::remove(worktree, &lane.run).await?;
    }
    if let Some(complaint) = lanes::remove_unused(worktree).await?.pop() {
        return Err(complaint.into());
    }
    worktree.remove().await?;
    Ok(found)
}

async fn other_checkout_of_branch(worktree: &RunWorktree) -> Result<Option<String>, BoxError> {
    let listing = worktree
        .user_repo
        .text(worktree.user_repo.administer(["worktree", "list", "--porcelain"]))
        .await?;
    let (ours, on_branch) =
        (worktree.top.to_string_lossy(), format!("branch {}", worktree.branch_ref()));
    for worktree in listing.split("\n\n") {
        let dir =
            worktree.lines().find_map(|line| line.strip_prefix("worktree ")).unwrap_or_default();
        if dir != ours && worktree.lines().any(|line| line == on_branch) {
            return Ok(Some(dir.to_owned()));
        }
    }
    Ok(None)
}

async fn ensure_nothing_is_lost(
    worktree: &RunWorktree,
    published: &Published,
) -> Result<(), BoxError> {
    let checkout = &worktree.user_repo;
    let mut tips: BTreeSet<String> =
        published.tip.iter().chain(&published.latest).cloned().collect();
    tips.extend(checkout.resolve(&worktree.sandbox_ref()).await?);
    if let Some(private) = worktree.private_repo() {
        tips.extend(private.resolve(&worktree.branch_ref()).await?);
    }
    match worktree.repo().await? {
        Some(repo) => {
            ensure_all_is_committed(&repo, checkout, "its worktree").await?;
            tips.extend(repo.head().await?.commit);
        }
        None if worktree.top.exists() => return Err("git no longer knows its worktree".into()),
        None => {}
    }
    for tip in &tips {
        if !checkout.has(tip).await? {
            let dir = worktree.top.display();
            return Err(format!(
                "{dir} has commits that are not merged, and not on {}",
                worktree.branch
            )
            .into());
        }
        if !is_merged(worktree, tip).await? {
            return Err(format!("{} has commits that are not merged", worktree.branch).into());
        }
    }
    Ok(())
}

/// What a lane has published stays under its ref, so only the rest would be lost.
async fn ensure_lane_is_published(lane: &RunWorktree) -> Result<(), BoxError> {
    let Some(repo) = lane.repo().await? else { return Ok(()) };
    let name = format!("its lane in {}", lane.top.display());
    ensure_all_is_committed(&repo, &lane.user_repo, &name).await?;
    if repo.head().await?.commit != Published::read(lane).await?.tip {
        return Err(format!("{name} has commits that have not been judged; resume the run").into());
    }
    Ok(())
}

async fn is_merged(worktree: &RunWorktree, tip: &str) -> Result<bool, BoxError> {
    let checkout = &worktree.user_repo;
    let others = [
        "--exclude=ralph/*",
        "--exclude=ralph-sandbox/*",
        &format!("--exclude={}", worktree.branch),
    ];
    let unmerged = checkout.git(["rev-list", "-1", tip, "--not"]).args(others).arg("--branches");
    if checkout.text(unmerged).await?.is_empty() {
        return Ok(true);
    }
    let list = checkout.git([
        "for-each-ref",
        "--sort=-committerdate",
        "--format=%(refname)",
        "refs/heads",
    ]);
    let branches = checkout.text(list).await?;
    let is_users =
        |name: &&str| *name != worktree.branch_ref() && !name.starts_with("refs/heads/ralph");
    for branch in branches.lines().filter(is_users).take(MOST_BRANCHES) {
        if merge_status::holds_work(checkout, &worktree.refs, branch, tip).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Fails if `repo` or one of its submodules has files or commits that `theirs` lacks.
async fn ensure_all_is_committed(repo: &Repo, theirs: &Repo, name: &str) -> Result<(), BoxError> {
    repo.disarm_filters().await?;
    let status = ["status", "-z", "--no-renames", "--ignore-submodules=dirty", "-uno"];
    let status = repo.list(repo.git(status)).await?;
    let mut files = leftovers::possible_work(repo, theirs).await?;
    files.extend(status.iter().map(|entry| repo.local(entry.get(3..).unwrap_or_default())));
    if !files.is_empty() {
        return Err(format!("{name} has uncommitted files: {}", text::list(files)).into());
    }
    for (dir, _) in submodules::all(repo, &repo.tree_of(&repo.head().await?)).await? {
        let Some(ours) = repo.nested(&dir).await? else { continue };
        let (theirs, name) =
            (theirs.nested(&dir).await?, format!("its submodule {}", dir.display()));
        let unpushed = ours.git(["rev-list", "--max-count=100", "--all", "--not", "--remotes"]);
        for commit in ours.text(unpushed).await?.lines() {
            if !matches!(&theirs, Some(theirs) if theirs.has(commit).await?) {
                return Err(format!("{name} has commits that exist nowhere else; push them").into());
            }
        }
        // Without a submodule of the user's, no file is a copy of theirs.
        let elsewhere = ours.worktree(ours.git_dir.clone(), ours.git_dir.clone());
        Box::pin(ensure_all_is_committed(&ours, theirs.as_ref().unwrap_or(&elsewhere), &name))
            .await?;
    }
    Ok(())
}

/// The agent's own branches, tags and stashes end with its repository, so they get refs in the user's.
async fn keep_side_work(worktree: &RunWorktree, published: &Published) -> Result<(), BoxError> {
    let Some(private) = worktree.private_repo() else { return Ok(()) };
    let list = private.git(["for-each-ref", "--format=%(objectname)", "refs/heads", "refs/tags"]);
    let mut objects = private.text(list).await? + "\n";
    if private.resolve("refs/stash").await?.is_some() {
        objects += &private.text(private.git(["rev-list", "--walk-reflogs", "refs/stash"])).await?;
    }
    let objects: BTreeSet<&str> = objects.split_whitespace().collect();
    let input: String = objects.iter().map(|object| format!("{object}\n")).collect();
    // The copy of a branch that the user has since deleted is among the linked objects, and is not the agent's.
    let look_up = worktree.user_repo.git(["cat-file", "--batch-check"]).stdin(input);
    let known = worktree
        .user_repo
        .text(look_up.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted(&worktree.linked_objects())))
        .await?;
    // After a kill, the user's repository may have an object and no ref for it, so the list is kept.
    let list = private.git_dir.join("ralph-side-work");
    let mut wanted = if_found(tokio::fs::read_to_string(&list).await)?.unwrap_or_default();
    wanted.extend(
        known
            .lines()
            .filter_map(|line| line.strip_suffix(" missing"))
            .map(|object| format!("{object}\n")),
    );
    replace_file(&list, wanted.as_bytes())?;
    // The copied files, whose secrets the run knew, are among these.
    if let Some(repo) = worktree.repo().await?.filter(|_| !wanted.is_empty()) {
        let untracked = repo.list(repo.git(["ls-files", "-z", "--others"])).await?;
        learn_secrets(&repo, untracked.iter().map(|file| path(file).to_owned()).collect()).await?;
    }
    let (users, have) = (&worktree.user_repo, published.last_published.as_deref());
    for object in objects.into_iter().filter(|object| wanted.contains(object)) {
        if !private.has(object).await? {
            continue;
        }
        let findings = screening::find(&private, object, have.as_slice(), have.as_slice()).await?;
        if !findings.is_empty() {
            return Err(format!(
                "a branch or stash of the agent's has {}, which stays out of your repository",
                text::list(findings)
            )
            .into());
        }
        objects::transfer(&private, users, object, have.as_slice()).await?;
        users.set_ref(&worktree.refs.get(&format!("side-{object:.12}")), Some(object)).await?;
    }
    Ok(())
}

/// In place, the run's first snapshot may be all that is left of what the user had not committed.
async fn ensure_start_is_kept(checkout: &Repo, run: &RunWork) -> Result<(), BoxError> {
    let name = RunRefs::of(run).get("start");
    let (Some(start), Some(tree)) = (run.start.as_ref(), checkout.resolve(&name).await?) else {
        return Ok(());
    };
    let committed = checkout.tree_of(&head_of(start));
    let mut lost: Vec<String> = Vec::new();
    for Entry { file, mode, id: blob, .. } in checkout.entries_changed(&committed, &tree).await? {
        if mode == Entry::ABSENT {
            continue;
        }
        let full = checkout.top.join(path(&file));
        let is_on_disk = match &*mode {
            Entry::LINK | Entry::SUBMODULE => full.symlink_metadata().is_ok(),
            _ => {
                full.is_file()
                    && checkout.text(checkout.git(["hash-object", "--"]).arg(&full)).await? == blob
            }
        };
        let in_history = checkout.git([
            "log",
            "-1",
            "--format=%h",
            "--branches",
            &format!("--find-object={blob}"),
        ]);
        let in_history = in_history.option("--not", start.commit());
        if !is_on_disk && checkout.text(in_history).await?.is_empty() {
            lost.push(checkout.local(&file));
        }
    }
    if lost.is_empty() {
        return Ok(());
    }
    Err(format!("{name} has the only copy of your uncommitted version of {}", text::list(lost))
        .into())
}
