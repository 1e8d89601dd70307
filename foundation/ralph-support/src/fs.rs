//! Files and directories. Every function here blocks.

use std::fs::{
    File, TryLockError, {self},
};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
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

/// Reads a regular file of up to 16 MiB. Opening a FIFO would block for ever.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    match fs::metadata(path)? {
        file if !file.is_file() => Err(io::Error::other("it is not a regular file")),
        file if file.len() > 16 << 20 => Err(io::Error::other("it is over 16 MiB")),
        _ => fs::read(path),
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
