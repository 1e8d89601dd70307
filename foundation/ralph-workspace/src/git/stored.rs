//! Reads files out of git trees.

use std::path::Path;

use ralph_support::{BoxError, paths};

use super::repo::Repo;
use crate::StoredFile;

const LARGEST_FILE: u64 = 256 << 20;

pub(super) async fn files(repo: &Repo, tree: &str) -> Result<Vec<String>, BoxError> {
    let files = repo.list(repo.git(["ls-tree", "-r", "-z", "--name-only", tree])).await?;
    Ok(files.iter().map(|file| repo.local(file)).collect())
}

pub(super) async fn read(
    repo: &Repo,
    tree: &str,
    path: &str,
) -> Result<Option<StoredFile>, BoxError> {
    let from_top = paths::normalize(&Path::new(&repo.prefix).join(path));
    let list = repo.git(["--literal-pathspecs", "ls-tree", "-z", "--long", tree, "--"]);
    let entry = repo.text(list.arg(&from_top)).await?;
    let words: Vec<&str> = entry.split_whitespace().take(4).collect();
    let [mode, "blob", id, size] = words[..] else { return Ok(None) };
    if size.parse::<u64>()? > LARGEST_FILE {
        return Err(format!("{path} is over 256 MiB").into());
    }
    let is_link = mode == "120000";
    let mut read = repo.git(["cat-file", "blob", id]);
    if !is_link {
        // This gives the file as a checkout would: with its line ends, and out of Git LFS.
        read = repo.git(["cat-file", "--filters", "--path"]).arg(&from_top).arg(id);
    }
    let content = repo.bytes(read).await?;
    Ok(Some(StoredFile { content, is_executable: mode == "100755", is_link }))
}
