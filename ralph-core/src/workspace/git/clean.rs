//! Removes what a stopped run left in the repository.

use super::locks;
use super::own::Own;
use super::repo::Repo;
use super::run_repo::refs_of;
use crate::run::{Outcome, RunState};
use crate::workspace::claim;
use crate::{BoxError, text};

pub(super) async fn clean(checkout: &Repo, run: &RunState, force: bool) -> Result<bool, BoxError> {
    let location = run.location().filter(|location| location.branch.is_some());
    let mut found = false;
    if let Some(own) =
        location.and_then(|location| Own::around(&location.dir, checkout, run.id(), true))
    {
        let _claim = if own.top.is_dir() { Some(claim(&own.top).await?) } else { None };
        found = own.top.exists() || checkout.resolve(&own.public()).await?.is_some();
        if !force {
            ensure_nothing_is_lost(&own).await?;
        }
        if checkout.head().await?.branch == Some(own.public()) {
            return Err(format!("{} is checked out here", own.branch).into());
        }
        locks::unlock_refs(checkout, run.id(), Some(&own)).await?;
        own.remove().await?;
    } else {
        locks::unlock_refs(checkout, run.id(), None).await?;
    }
    // A run that works in place needs its snapshots for as long as it may be resumed.
    let spent = location.is_some() || run.outcome().is_some_and(Outcome::is_completed);
    let refs = checkout.git(["for-each-ref", "--format=%(refname)", &refs_of(run.id())]);
    for name in checkout.text(refs).await?.lines() {
        if force || (spent && (name.ends_with("/start") || name.ends_with("/accepted"))) {
            checkout.set_ref(name, None).await?;
        }
    }
    Ok(found)
}

async fn ensure_nothing_is_lost(own: &Own) -> Result<(), BoxError> {
    let checkout = &own.checkout;
    let mut tips =
        vec![checkout.resolve(&own.public()).await?, checkout.resolve(&own.working).await?];
    match own.repo().await? {
        Some(repo) => {
            repo.disarm_filters().await?;
            let status = ["status", "-z", "--no-renames", "--ignore-submodules=dirty", "-uno"];
            let status = repo.list(repo.git(status)).await?;
            let mut files = own.strays(&repo).await?;
            files.extend(status.iter().map(|entry| repo.local(entry.get(3..).unwrap_or_default())));
            if !files.is_empty() {
                return Err(
                    format!("its worktree has uncommitted files: {}", text::list(files)).into()
                );
            }
            tips.push(repo.head().await?.commit);
        }
        None if own.top.exists() => return Err("git no longer knows its worktree".into()),
        None => {}
    }
    for tip in tips.iter().flatten() {
        let others = ["--not", "--exclude=ralph/*", "--exclude=ralph-sandbox/*", "--branches"];
        if !checkout.text(checkout.git(["rev-list", "-1", tip]).args(others)).await?.is_empty() {
            return Err(format!("{} has commits that are not merged", own.branch).into());
        }
    }
    Ok(())
}
