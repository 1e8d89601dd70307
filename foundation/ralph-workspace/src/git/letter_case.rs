//! Finds renames that change only letter case, which git passes over where the file system ignores it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use ralph_support::{BoxError, blocking};

use super::repo::{Paths, Repo, path};

/// Makes git tell names apart by their letter case.
pub(super) const EXACT: [&str; 2] = ["-c", "core.ignoreCase=false"];

/// The names in `index` that are now spelled differently, and the new spellings.
pub(super) async fn renamed(
    repo: &Repo,
    index: &Path,
) -> Result<(BTreeSet<Vec<u8>>, Paths), BoxError> {
    let list = async |flags: &[&str]| {
        let list = repo.git(EXACT).args(["ls-files", "-z"]).args(flags);
        repo.list(list.env("GIT_INDEX_FILE", index)).await
    };
    let untracked = list(&["--others", "--exclude-standard"]).await?;
    if untracked.is_empty() {
        return Ok((BTreeSet::new(), Paths::new()));
    }
    let (indexed, top) = (list(&["--cached"]).await?, repo.top.clone());
    let compare = move || {
        let lower = |file: &[u8]| String::from_utf8_lossy(file).to_lowercase();
        let indexed: BTreeMap<String, Vec<u8>> =
            indexed.into_iter().map(|file| (lower(&file), file)).collect();
        let (mut old_names, mut new_names) = (BTreeSet::new(), Paths::new());
        for new in untracked {
            let Some(old) = indexed.get(&lower(&new)) else { continue };
            if !exists_as_spelled(&top, path(old)) {
                old_names.insert(old.clone());
            }
            new_names.push(new);
        }
        (old_names, new_names)
    };
    Ok(blocking(compare).await?)
}

/// Only a directory's listing tells how a name is spelled.
fn exists_as_spelled(top: &Path, file: &Path) -> bool {
    file.ancestors().all(|part| {
        let (Some(parent), Some(name)) = (part.parent(), part.file_name()) else { return true };
        let mut entries = fs::read_dir(top.join(parent)).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() == name)
    })
}
