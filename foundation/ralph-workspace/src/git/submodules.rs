//! Finds the submodules of a tree, and those that have moved between two trees.

use std::path::PathBuf;

use ralph_support::BoxError;

use super::repo::{Repo, path};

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
    let listing = repo.list(repo.git(["diff-tree", "-r", "-z", from, to])).await?;
    let submodule = |[about, dir]: &[Vec<u8>; 2]| {
        let about = String::from_utf8_lossy(about);
        let [_, "160000", _, commit, _] = about.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some((path(dir).to_owned(), commit.to_owned()))
    };
    Ok(listing.as_chunks().0.iter().filter_map(submodule).collect())
}

/// Why the tree `to` cannot go to a remote, if it names a commit of a submodule that `clone` lacks.
pub(super) async fn unpushable(
    repo: &Repo,
    clone: &Repo,
    [from, to]: [&str; 2],
) -> Result<Option<String>, BoxError> {
    for (dir, commit) in moved(repo, from, to).await? {
        if let Some(theirs) = clone.nested(&dir).await?
            && theirs.resolve(&format!("{commit}^{{commit}}")).await?.is_none()
        {
            let dir = dir.display();
            return Ok(Some(format!("New commits in the submodule {dir} cannot be delivered.")));
        }
    }
    Ok(None)
}
