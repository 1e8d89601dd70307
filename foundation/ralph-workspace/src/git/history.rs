//! Deals with an agent that has rewritten history, or left the run's branch.

use std::collections::BTreeSet;

use ralph_support::{BoxError, text};

use super::repair::unfinished;
use super::repo::Repo;
use super::run_repo::RunRepo;
use crate::{Head, Snapshot};

/// Brings the work back onto the run's branch, or says why it has to be rejected.
///
/// Another branch, an amended commit or a squash is harmless if the files hold what was accepted.
pub(super) async fn bring_back(
    run: &RunRepo,
    head: &mut Head,
    content: &str,
    previous: Option<&Snapshot>,
) -> Result<Option<String>, BoxError> {
    let repo = &run.repo;
    if let Some(operation) = unfinished(repo).await? {
        return Ok(Some(format!("A git {operation} was left half done.")));
    }
    let earlier = previous.and_then(Snapshot::commit);
    let rewritten = !repo.descends(head.commit.as_deref(), earlier).await?;
    if rewritten && let Some(earlier) = earlier {
        let lost = lost_files(repo, earlier, head.commit.as_deref(), content).await?;
        if !lost.is_empty() {
            return Ok(Some(format!(
                "Git history was changed, and that lost accepted work in: {}",
                text::list(lost)
            )));
        }
        // The run's own branch goes back to the accepted line. The user's stays as it is.
        let dropped = if run.worktree.is_some() { head.commit.as_deref() } else { Some(earlier) };
        if let Some(dropped) = dropped {
            let saved = run.save("rewritten", dropped).await?;
            run.opening
                .notice(format!("The agent rewrote history. The other line of it is {saved}"));
        }
    }
    let Some(worktree) = &run.worktree else { return Ok(None) };
    let strayed = head.branch.as_ref() != Some(&worktree.agent_ref());
    if !rewritten && !strayed {
        return Ok(None);
    }
    let tip = repo.resolve(&worktree.agent_ref()).await?;
    let kept = if rewritten { earlier } else { head.commit.as_deref().or(earlier) };
    let target = kept.or(tip.as_deref());
    if let Some(tip) = tip.as_deref().filter(|tip| head.commit.as_deref() != Some(tip))
        && !repo.descends(target, Some(tip)).await?
    {
        run.save("rewritten", tip).await?;
    }
    let mut is_new_to_user = strayed && previous.is_some();
    if is_new_to_user
        && worktree.is_private()
        && let Some(branch) = &head.branch
    {
        is_new_to_user = run.add_follower(branch).await?;
    }
    if is_new_to_user {
        run.opening.notice(format!(
            "The agent left the branch {}. Its work is back on it.",
            worktree.branch
        ));
    }
    repo.set_ref(&worktree.agent_ref(), target).await?;
    repo.run(repo.git(["symbolic-ref", "HEAD", &worktree.agent_ref()])).await?;
    if rewritten {
        repo.run(repo.git(["reset", "-q"])).await?;
    }
    *head = repo.head().await?;
    Ok(None)
}

/// The files that the dropped commits changed, and that are now as if they never had. None unless
/// they are most of them, since an amend may well take a stray file out.
async fn lost_files(
    repo: &Repo,
    earlier: &str,
    now: Option<&str>,
    content: &str,
) -> Result<Vec<String>, BoxError> {
    let base = match now {
        Some(now) => repo.answer(repo.git(["merge-base", earlier, now])).await?,
        None => None,
    };
    let base = base.as_deref().unwrap_or(&repo.empty_tree);
    let kept: BTreeSet<Vec<u8>> = repo.changed(base, content).await?.into_iter().collect();
    let changed = repo.changed(base, earlier).await?;
    let lost: Vec<String> =
        changed.iter().filter(|file| !kept.contains(*file)).map(|file| repo.local(file)).collect();
    Ok(if lost.len() * 2 > changed.len() { lost } else { Vec::new() })
}
