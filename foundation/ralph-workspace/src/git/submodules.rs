//! Finds the submodules of a tree, and those that have moved between two trees.

use std::path::PathBuf;

use ralph_support::BoxError;

use super::repo::{Entry, Repo, path};

/// A submodule's directory, and the commit that a tree names for it.
pub(super) type Submodule = (PathBuf, String);

pub(super) async fn all(repo: &Repo, tree: &str) -> Result<Vec<Submodule>, BoxError> {
    moved(repo, &repo.empty_tree, tree).await
}

/// The submodules that `to` has at another commit than `from`.
pub(super) async fn moved(repo: &Repo, from: &str, to: &str) -> Result<Vec<Submodule>, BoxError> {
    // This spares most repositories a process, and a large one a long listing.
    if !tokio::fs::try_exists(repo.top.join(".gitmodules")).await? {
        return Ok(Vec::new());
    }
    let entries = repo.entries_changed(from, to).await?.into_iter();
    let submodules = entries.filter(|entry| entry.mode == Entry::SUBMODULE);
    Ok(submodules.map(|entry| (path(&entry.file).to_owned(), entry.id)).collect())
}

/// Why the tree `to` cannot go to a remote, if it names a commit of a submodule that `clone` lacks.
pub(super) async fn unpushable(
    repo: &Repo,
    clone: &Repo,
    [from, to]: [&str; 2],
) -> Result<Option<String>, BoxError> {
    for (dir, commit) in moved(repo, from, to).await? {
        if let Some(theirs) = clone.nested(&dir).await?
            && !theirs.has(&commit).await?
        {
            let dir = dir.display();
            return Ok(Some(format!("New commits in the submodule {dir} cannot be delivered.")));
        }
    }
    Ok(None)
}
