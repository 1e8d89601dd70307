//! What differs between two snapshots.

use ralph_support::BoxError;

use super::repo::{Entry, Repo};
use crate::{Change, Diff, Snapshot};

/// The changed files, the patch and the commits between two snapshots.
pub(super) async fn between(repo: &Repo, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
    let compared = repo.compare(&from.tree, &to.tree).await?;
    let content =
        |mode: &str, id: &str| (mode != Entry::ABSENT).then(|| format!("{mode}:{id:.16}"));
    let change = |entry: &Entry| {
        Change::new(
            repo.local(&entry.file),
            content(&entry.old_mode, &entry.old_id),
            content(&entry.mode, &entry.id),
        )
    };
    let mut diff = Diff::new(compared.entries.iter().map(change).collect());
    diff.patch = Some(compared.patch.clone());

    if let Some(commit) = to.commit()
        && Some(commit) != from.commit()
    {
        let flags = "rev-list --reverse --max-count=50 --no-commit-header --format=%h%x20%s";
        let log = repo.git(flags.split(' ')).arg(commit).option("--not", from.commit());
        diff.commits = repo.text(log).await?.lines().map(|line| format!("{line:.200}")).collect();
    }
    Ok(diff)
}
