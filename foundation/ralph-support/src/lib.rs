//! What all of ralph's crates need, and what has nothing to do with loops: text, paths, files, JSON and money.
//!
//! Depend on `ralph-core`, which re-exports the parts that a program meets.

pub mod beneath;
pub mod failure;
mod file_kinds;
pub mod fs;
pub mod json;
pub mod line_file;
mod macros;
pub mod money;
mod parse_error;
pub mod paths;
pub mod prose;
mod remedy;
pub mod screen;
pub mod secrets;
pub mod spending;
pub mod tags;
pub mod text;
pub mod tokens;
pub mod walk;
pub mod wire;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use file_kinds::{FileKinds, NOTES_FILES};
pub use parse_error::ParseError;
pub use remedy::Remedy;
pub use spending::Usage;

/// Any error. Gates, detectors, workspaces and prompt sources return it, so `?` and
/// `"a message".into()` both work in them.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Stands for "no limit" where a duration is added to a time, which `Duration::MAX` would overflow.
pub const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

/// Runs `work` off the runtime's own threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)
}

/// A future whose code is compiled once, in the crate that makes it. That of an `async fn` is compiled again in each
/// crate that awaits it, with all that it awaits in turn, and may nest deeper than the compiler's default limit.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Locks `mutex` even if it is poisoned. None of ours guards an invariant that a panic elsewhere could break.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A random number. The host may have seeded `fastrand`; the standard hasher's keys come from the system.
pub fn unguessable() -> u64 {
    RandomState::new().hash_one(0)
}

/// For leaving a field out of JSON.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
