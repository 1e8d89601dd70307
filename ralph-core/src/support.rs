//! Plumbing that has nothing to do with loops.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Any error. Gates, detectors, workspaces and prompt sources return it, so `?` and
/// `"a message".into()` both work in them.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Runs `work` off the runtime's own threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)
}

/// No mutex here guards an invariant that a panic elsewhere could break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes the system's lock on `file`, which ends with the process. `false` if another holds it.
///
/// Blocks for up to half a second, since a lock is also held for a moment by whoever probes it, and
/// by any child between its `fork` and its `exec`.
pub(crate) fn lock_file(file: &File) -> io::Result<bool> {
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
pub(crate) fn private_dir(dir: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Makes a private directory that no snapshot takes in, should it lie within a workspace.
pub(crate) fn ignored_dir(dir: &Path) -> io::Result<()> {
    private_dir(dir)?;
    fs::write(dir.join(".gitignore"), "*\n")
}

/// A temporary directory that is not made until something is put in it, and is removed when dropped.
#[derive(Debug)]
pub(crate) struct LazyDir(PathBuf);

impl LazyDir {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Default for LazyDir {
    fn default() -> Self {
        Self(std::env::temp_dir().join(format!("ralph-{:016x}", unguessable())))
    }
}

impl Drop for LazyDir {
    fn drop(&mut self) {
        let _ = remove_dir(&self.0);
    }
}

/// The host may have seeded `fastrand`; the standard hasher's keys come from the system.
pub(crate) fn unguessable() -> u64 {
    RandomState::new().hash_one(0)
}

/// Reads a regular file of up to 16 MiB. Opening a FIFO would block for ever.
pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    match fs::metadata(path)? {
        file if !file.is_file() => Err(io::Error::other("it is not a regular file")),
        file if file.len() > 16 << 20 => Err(io::Error::other("it is over 16 MiB")),
        _ => fs::read(path),
    }
}

/// For leaving a field out of JSON.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The directory among a run's working files that holds nothing of use once its process has ended.
pub(crate) const TEMPORARY: &str = "tmp";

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
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Implements a trait for `Box` and `Arc` of any type that has it.
macro_rules! forward {
    ($Trait:ident $methods:tt) => {
        $crate::forward!(@for Box<T>, $Trait $methods);
        $crate::forward!(@for std::sync::Arc<T>, $Trait $methods);
    };
    (@for $Pointer:ty, $Trait:ident {
        $(fn $name:ident(&self $(, $arg:ident: $Arg:ty)*) $(-> $Out:ty)?;)*
        $(async fn $a_name:ident(&self $(, $a_arg:ident: $AArg:ty)*) -> $AOut:ty;)*
    }) => {
        #[async_trait::async_trait]
        impl<T: $Trait + ?Sized> $Trait for $Pointer {
            $(fn $name(&self $(, $arg: $Arg)*) $(-> $Out)? {
                (**self).$name($($arg),*)
            })*
            $(async fn $a_name(&self $(, $a_arg: $AArg)*) -> $AOut {
                (**self).$a_name($($a_arg),*).await
            })*
        }
    };
}
pub(crate) use forward;

/// Implements `Debug` by name alone, for types that hold trait objects or closures.
macro_rules! opaque_debug {
    ($($Type:ident),*) => {$(
        impl std::fmt::Debug for $Type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($Type)).finish_non_exhaustive()
            }
        }
    )*};
}
pub(crate) use opaque_debug;

/// A span with room for what was used in it.
macro_rules! usage_span {
    ($name:literal, $($fields:tt)*) => {
        tracing::info_span!($name, $($fields)*, tokens = tracing::field::Empty, cost_usd = tracing::field::Empty)
    };
}
pub(crate) use usage_span;
