//! Files and directories. Every function here blocks.

use std::fs::{self, File, TryLockError};
use std::io;
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Takes the system's lock on `file`, which ends with the process. `false` if another holds it.
///
/// Blocks for up to half a second, since a lock is also held for a moment by whoever probes it, and
/// by any child between its `fork` and its `exec`.
pub fn lock_file(file: &File) -> io::Result<bool> {
    for _ in 0..50 {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(false)
}

/// Makes a directory that only its owner can enter.
pub fn private_dir(dir: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Makes a private directory that no snapshot takes in, should it lie within a workspace.
pub fn ignored_dir(dir: &Path) -> io::Result<()> {
    private_dir(dir)?;
    fs::write(dir.join(".gitignore"), "*\n")
}

/// A temporary directory that is not made until something is put in it, and is removed when dropped.
#[derive(Debug)]
pub struct LazyDir(PathBuf);

impl LazyDir {
    /// One at `path`. It removes what a killed process has left there.
    pub fn at(path: PathBuf) -> Self {
        let _ = remove_dir(&path);
        Self(path)
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Default for LazyDir {
    fn default() -> Self {
        Self(std::env::temp_dir().join(format!("ralph-{:016x}", crate::unguessable())))
    }
}

impl Drop for LazyDir {
    fn drop(&mut self) {
        let _ = remove_dir(&self.0);
    }
}

/// Reads a regular file of up to 16 MiB.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    // Without this flag, opening a FIFO would block for ever.
    let nonblocking = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    read_open_file(File::options().read(true).custom_flags(nonblocking).open(path)?)
}

pub(crate) fn read_open_file(mut file: File) -> io::Result<Vec<u8>> {
    match file.metadata()? {
        found if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        found if found.len() > 16 << 20 => Err(io::Error::other("it is over 16 MiB")),
        _ => {
            let mut content: Vec<u8> = Vec::new();
            file.read_to_end(&mut content).map(|_| content)
        }
    }
}

/// Removes a directory, if it exists. Tools such as go leave directories that are not writable.
pub fn remove_dir(dir: &Path) -> io::Result<()> {
    if if_found(fs::remove_dir_all(dir)).is_ok() {
        return Ok(());
    }
    let mut pending: Vec<PathBuf> = vec![dir.to_owned()];
    while let Some(dir) = pending.pop() {
        if fs::symlink_metadata(&dir)?.is_dir() {
            fs::set_permissions(&dir, fs::Permissions::from_mode(0o700))?;
            pending.extend(fs::read_dir(&dir)?.flatten().map(|entry| entry.path()));
        }
    }
    fs::remove_dir_all(dir)
}

/// Turns "not found" into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Writes a file so that a crash leaves the old content or the new, and perhaps `NAME.draft` beside it.
pub fn replace_file(file: &Path, content: &[u8]) -> io::Result<()> {
    // The whole name stays, since other entries may differ from it only in their extension, and have drafts of their own.
    let draft = file.with_added_extension("draft");
    private_dir(file.parent().unwrap_or(file))?;
    let mut written = fs::File::create(&draft)?;
    written.write_all(content)?;
    written.sync_data()?;
    fs::rename(draft, file)
}

/// Replaces each file below `dir` that has other hard links with a copy, so that a write to it reaches no other.
pub fn break_hard_links(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (path, found) = (entry.path(), entry.metadata()?);
        if found.is_dir() {
            break_hard_links(&path)?;
        } else if found.is_file() && std::os::unix::fs::MetadataExt::nlink(&found) > 1 {
            let copy = dir.join(format!("copy-{:x}", crate::unguessable()));
            fs::copy(&path, &copy)?;
            fs::rename(copy, path)?;
        }
    }
    Ok(())
}

/// Copies a file, a link or a directory, and overwrites nothing.
pub fn copy_all(from: &Path, to: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(from)?;
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    if kind.is_dir() {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy_all(&from.join(&name), &to.join(&name))?;
        }
    } else if to.symlink_metadata().is_ok() {
        return Ok(());
    } else if kind.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
    } else if kind.is_file() {
        fs::copy(from, to)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacing_a_file_does_not_use_the_draft_of_an_entry_with_the_same_stem() -> io::Result<()> {
        let dir = LazyDir::default();
        let [setup, repository_draft] =
            ["lane.setup", "lane.draft"].map(|name| dir.path().join(name));
        private_dir(&repository_draft)?;
        replace_file(&setup, b"new")?;
        assert_eq!(fs::read(setup)?, b"new");
        assert!(repository_draft.is_dir());
        Ok(())
    }
}
