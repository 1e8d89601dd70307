//! Where a run's work stands in the user's repository.

use std::collections::BTreeSet;

use ralph_process::Lines;
use ralph_support::BoxError;

use super::refs::RunRefs;
use super::repo::{Repo, fields};
use crate::RunWork;

/// The commit with which a merge put the work on a branch, which after a squash
/// nothing else may show. Its parents do not matter, and its message is not read.
pub(super) const MERGED: &str = "merged";
/// The run's commit that was merged by that.
pub(super) const MERGED_FROM: &str = "merged-from";

/// Where a run's work stands, as seen from the current branch of the user's checkout.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MergeStatus {
    /// The commit that the run's branch is at, if it exists. It is the outcome's
    /// commit that was verified, and the branch may have moved since.
    pub tip: Option<String>,
    /// Whether the run has done work, and the current branch has it: merged, rebased or squashed.
    pub is_merged: bool,
    /// How many commits the current branch has that the run's work was not built on.
    pub behind: u64,
}

/// How much a run has changed one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileStat {
    /// The file.
    pub path: String,
    /// The lines added and the lines removed. `None` if the file is not text.
    pub lines: Option<(u64, u64)>,
}

pub(super) async fn merge_status(checkout: &Repo, run: &RunWork) -> Result<MergeStatus, BoxError> {
    let Some(branch) = run.branch() else {
        return Ok(MergeStatus::default());
    };
    let tip = checkout.resolve(&format!("refs/heads/{branch}")).await?;
    let mut status = MergeStatus { tip, ..MergeStatus::default() };
    let (Some(work), Some(head)) = (work_of(checkout, run).await?, checkout.head().await?.commit)
    else {
        return Ok(status);
    };
    let has_worked = run.start.as_ref().and_then(|start| start.commit()) != Some(&work);
    status.is_merged = has_worked && holds_work(checkout, &RunRefs::of(run), &head, &work).await?;
    if !status.is_merged {
        let count = checkout.git(["rev-list", "--count", &head, "--not", &work]);
        status.behind = checkout.text(count).await?.parse()?;
    }
    Ok(status)
}

/// The newest commit of the run's work: its accepted one, or the branch's if someone has added to it.
pub(super) async fn work_of(checkout: &Repo, run: &RunWork) -> Result<Option<String>, BoxError> {
    let Some(branch) = run.branch() else {
        return Ok(None);
    };
    let tip = checkout.resolve(&format!("refs/heads/{branch}")).await?;
    let accepted = match run.accepted.as_ref().and_then(crate::Snapshot::commit) {
        Some(commit) => checkout.resolve(&format!("{commit}^{{commit}}")).await?,
        None => None,
    };
    let is_branch_behind = checkout.descends(accepted.as_deref(), tip.as_deref()).await?;
    Ok(if is_branch_behind { accepted.or(tip) } else { tip })
}

/// Whether the history of `target` has the changes of `work`, in whichever commits.
pub(super) async fn holds_work(
    repo: &Repo,
    refs: &RunRefs,
    target: &str,
    work: &str,
) -> Result<bool, BoxError> {
    let Some(base) = repo.answer(repo.git(["merge-base", target, work])).await? else {
        return Ok(false);
    };
    if base == work {
        return Ok(true);
    }
    let recorded = async |name: &str| repo.resolve(&refs.get(name)).await;
    if let (Some(merged), Some(from)) = (recorded(MERGED).await?, recorded(MERGED_FROM).await?)
        && from == work
        && repo.descends(Some(target), Some(&merged)).await?
    {
        return Ok(true);
    }
    let differing: BTreeSet<Vec<u8>> = repo.changed(target, work).await?.into_iter().collect();
    if !repo.changed(&base, work).await?.iter().any(|file| differing.contains(file)) {
        return Ok(true);
    }
    // `git cherry` marks each commit whose patch the target has. After a rebase it has them all, and
    // after a squash it has their sum.
    let squashed = repo.git(["commit-tree", "--no-gpg-sign", "-m", "squashed", "-p", &base]);
    let squashed =
        squashed.env("GIT_AUTHOR_DATE", "@0 +0000").env("GIT_COMMITTER_DATE", "@0 +0000");
    let squashed = repo.text(squashed.arg(format!("{work}^{{tree}}"))).await?;
    let has_merges = !repo
        .text(repo.git(["rev-list", "-1", "--merges", work, "--not", &base]))
        .await?
        .is_empty();
    for candidate in [Some(&*squashed), (!has_merges).then_some(work)].into_iter().flatten() {
        let marks = repo.text(repo.git(["cherry", target, candidate])).await?;
        if marks.lines().all(|line| line.starts_with('-'))
            && has_same_lines(repo, &base, target, candidate).await?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the commits of `target` since `base` add and remove each line that those of `work` do. `git cherry`
/// ignores white space, which has a meaning in Python, YAML and makefiles.
async fn has_same_lines(
    repo: &Repo,
    base: &str,
    target: &str,
    work: &str,
) -> Result<bool, BoxError> {
    let patches = |tip: &str| {
        let log =
            "log --patch --unified=0 --format= --no-color --no-renames --no-ext-diff --no-textconv";
        repo.git(log.split(' ')).args([tip, "--not", base, "--"])
    };
    let ours = String::from_utf8_lossy(&repo.bytes(patches(work)).await?).into_owned();
    let mut missing: BTreeSet<&str> =
        ours.lines().filter(|line| line.starts_with(['+', '-'])).collect();
    let mut lines = Lines::default();
    let mut tick_off = |bytes: &[u8]| lines.push(bytes, |line| _ = missing.remove(line));
    repo.stream(patches(target), &[], &mut tick_off).await?;
    Ok(missing.is_empty())
}

pub(super) async fn diffstat(checkout: &Repo, run: &RunWork) -> Result<Vec<FileStat>, BoxError> {
    let (Some(start), Some(accepted)) = (run.start.as_ref(), run.accepted.as_ref()) else {
        return Ok(Vec::new());
    };
    let flags = ["--numstat", "--no-renames", "--no-textconv"];
    let listing =
        checkout.bytes(checkout.diff_tree(flags).args([&*start.tree, &*accepted.tree])).await?;
    let stat = |line: &[u8]| {
        let [added, removed, file] = line.splitn(3, |byte| *byte == b'\t').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        Some(FileStat { path: checkout.local(file), lines: number(added).zip(number(removed)) })
    };
    Ok(fields(&listing).filter_map(stat).collect())
}
