//! The files that Git LFS stores outside git's objects. A commit has only a pointer to each.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ralph_support::blocking;

use super::repo::Repo;

const OBJECTS: &str = "lfs/objects";

/// As the specification of Git LFS has it.
pub(super) const LARGEST_POINTER: u64 = 1024;

/// Where the content is that `blob` stands for, if it is a pointer.
pub(super) fn stored_file(repo: &Repo, blob: &[u8]) -> Option<PathBuf> {
    let pointer = str::from_utf8(blob.strip_prefix(b"version https://git-lfs.")?).ok()?;
    let hash = pointer.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    let is_hash = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then(|| repo.common_dir.join(OBJECTS).join(&hash[..2]).join(&hash[2..4]).join(hash))
}

/// Gives `to` the files that only `from` has.
pub(super) async fn copy_all(from: &Repo, to: &Repo) -> io::Result<()> {
    let (from, to) = (from.common_dir.join(OBJECTS), to.common_dir.join(OBJECTS));
    blocking(move || copy_dir(&from, &to, 2)).await?
}

/// Git LFS keeps its files two directories deep, each under its hash.
fn copy_dir(from: &Path, to: &Path, depth: u32) -> io::Result<()> {
    for entry in fs::read_dir(from).into_iter().flatten() {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() && depth > 0 {
            copy_dir(&entry.path(), &target, depth - 1)?;
        } else if kind.is_file() && !target.exists() {
            fs::create_dir_all(to)?;
            // Two lanes may bring the same file at once.
            let draft = target.with_extension(format!("{:x}.draft", ralph_support::unguessable()));
            fs::copy(entry.path(), &draft)?;
            fs::rename(draft, target)?;
        }
    }
    Ok(())
}
