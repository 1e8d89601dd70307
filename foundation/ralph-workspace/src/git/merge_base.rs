//! Finds what a run was started from that a merge must not simply bring along.

use std::collections::BTreeSet;

use ralph_support::BoxError;

use super::refs::RunRefs;
use super::repo::{Identity, Repo};
use super::start::UNCOMMITTED;
use crate::RunWork;

/// The commit that holds what the user had not committed when the run started.
pub(super) async fn uncommitted(
    checkout: &Repo,
    run: &RunWork,
) -> Result<Option<String>, BoxError> {
    let Some(start) = run.start.as_ref().and_then(|start| start.commit()) else { return Ok(None) };
    // The first run of the checks may have added a commit after it.
    let log =
        ["rev-list", "-2", "--first-parent", "--no-commit-header", "--format=%x00%H %B", start];
    let log = checkout.text(checkout.git(log)).await?;
    let commit = log.split('\0').find(|commit| commit.contains(UNCOMMITTED));
    Ok(commit.and_then(|commit| commit.split(' ').next()).map(str::to_owned))
}

/// The newest of the commits that the run was started from and that the user has since dropped, as by an amend, a
/// rebase or a reset. Their `branch`, which is at `tip`, once had it, or no ref but the run's has it now.
pub(super) async fn dropped(
    checkout: &Repo,
    run: &RunWork,
    branch: &str,
    tip: &str,
) -> Result<Option<String>, BoxError> {
    let Some(start) = run.start.as_ref().and_then(|start| start.commit()) else { return Ok(None) };
    let list = || {
        checkout.git(["rev-list", "--topo-order", "--no-commit-header", "--format=%H %ae", start])
    };
    let lacking = checkout.text(list().args(["--not", tip])).await?;
    if lacking.is_empty() {
        return Ok(None);
    }
    let earlier_tips = checkout.text(checkout.git(["rev-list", "--walk-reflogs", branch])).await?;
    let earlier_tips: String =
        earlier_tips.lines().chain([tip]).map(|commit| format!("^{commit}\n")).collect();
    let never_had = checkout.text(list().arg("--stdin").stdin(earlier_tips)).await?;
    let own = [
        format!("refs/heads/{}", run.branch().unwrap_or_default()),
        format!("refs/heads/ralph-sandbox/{}/*", run.id),
        RunRefs::of(run).get("*"),
    ];
    let others =
        list().arg("--not").args(own.map(|name| format!("--exclude={name}"))).arg("--glob=refs/*");
    let only_ours = checkout.text(others).await?;

    let [never_had, only_ours] =
        [&never_had, &only_ours].map(|commits| commits.lines().collect::<BTreeSet<_>>());
    let made_by_run = format!(" {}", Identity::of_ralph().email);
    let is_dropped = |commit: &&str| {
        !never_had.contains(commit)
            || (only_ours.contains(commit) && !commit.ends_with(&made_by_run))
    };
    Ok(lacking
        .lines()
        .find(is_dropped)
        .and_then(|commit| commit.split(' ').next())
        .map(str::to_owned))
}
