//! Makes a repository of its own that borrows the objects and the configuration of another.
//!
//! It copies no history, and nothing that is done in it changes the other repository.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::repo::Repo;
use crate::support::if_found;
use crate::{BoxError, blocking};

/// What a new repository is to start with.
pub(super) struct Start<'a> {
    /// The full name of its current branch.
    pub branch: &'a str,
    /// `None` for a branch that has no commit yet.
    pub commit: Option<&'a str>,
    /// The tree that its files are to hold.
    pub content: &'a str,
}

/// Makes a repository in the new directory `top`.
pub(super) async fn create(source: &Repo, top: &Path, start: Start<'_>) -> Result<Repo, BoxError> {
    let format = if source.empty_tree.len() == 64 { "sha256" } else { "sha1" };
    let init = source.administer(["init", "-q", "--template=", "--object-format", format]);
    source.run(init.arg(top).env("GIT_DEFAULT_REF_FORMAT", "files")).await?;
    let repo = source.other_repository(top.to_owned());

    let list = ["for-each-ref", "--format=%(objectname) %(refname)"];
    let list = source.git(list).args(["refs/heads", "refs/remotes", "refs/tags"]);
    let refs = source.bytes(list).await?;
    let (from, to) = (source.common_dir.clone(), repo.git_dir.clone());
    let head = format!("ref: {}\n", start.branch);
    blocking(move || borrow(&from, &to, &refs, &head)).await??;
    if start.commit.is_some() {
        repo.set_ref(start.branch, start.commit).await?;
    }

    // The source's git writes the files, since filters such as git-crypt keep their keys there.
    let write_files = source.git(["read-tree", "--reset", "-u", start.content]);
    let write_files = write_files.env("GIT_WORK_TREE", top);
    source.run_in(top, write_files.env("GIT_INDEX_FILE", repo.git_dir.join("index"))).await?;
    let committed = start.commit.unwrap_or(&repo.empty_tree);
    repo.run(repo.git(["read-tree", "--reset", committed])).await?;
    tokio::fs::create_dir_all(top.join(&repo.prefix)).await?;
    Ok(repo)
}

fn borrow(from: &Path, to: &Path, refs: &[u8], head: &str) -> io::Result<()> {
    for dir in ["objects/info", "info"] {
        fs::create_dir_all(to.join(dir))?;
    }
    let objects: PathBuf = from.join("objects");
    let alternates = [objects.as_os_str().as_encoded_bytes(), b"\n"].concat();
    fs::write(to.join("objects/info/alternates"), alternates)?;
    fs::write(to.join("packed-refs"), refs)?;
    fs::write(to.join("HEAD"), head)?;
    for file in ["shallow", "info/exclude", "info/attributes"] {
        if_found(fs::copy(from.join(file), to.join(file)))?;
    }
    // The new repository's own settings come last, so that they win.
    let include = format!("[include]\n\tpath = {}\n", quoted(&from.join("config")));
    let own_settings = fs::read_to_string(to.join("config"))?;
    fs::write(to.join("config"), include + &own_settings)
}

/// `path` as a value in a git configuration file.
fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}
