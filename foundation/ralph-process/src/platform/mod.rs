//! All that differs between systems: how to find processes, clocks, and Landlock.

#[cfg(not(unix))]
compile_error!(
    "ralph runs on Linux and macOS. It cannot end a process tree on Windows; use WSL 2 there."
);

#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod no_landlock;
#[cfg(any(test, not(target_os = "linux")))]
mod ps;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::time::{ClockId, clock_gettime};

#[cfg(target_os = "linux")]
pub use self::linux::commands_running_in;
#[cfg(target_os = "linux")]
pub(crate) use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub use self::ps::commands_running_in;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::ps::*;

#[cfg(target_os = "linux")]
pub(crate) use self::landlock::{AWAIT_SPAWNER, Restriction};
#[cfg(not(target_os = "linux"))]
pub(crate) use self::no_landlock::{AWAIT_SPAWNER, Restriction};

/// What Landlock is to let a command do. Each path covers all that is below it.
#[derive(Debug)]
pub(crate) struct Grants {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

/// A clock that cannot be set. Unlike `Instant`, it goes on while the machine sleeps.
pub(crate) fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

static MARKS_LIMITS: AtomicBool = AtomicBool::new(false);

/// Has supervisors also end a helper that has cleared its environment, left its session and lost its
/// parent. It does something on Linux only, and the built-in sandbox needs none of it.
///
/// Call it only in a program that starts all its processes through supervisors. The mark that finds
/// such a helper is a resource limit, which is set on the whole program for the moment of each spawn.
/// A process that another thread started by other means in that moment would be ended too.
pub fn track_detached_helpers() {
    MARKS_LIMITS.store(true, Ordering::Relaxed);
}

#[cfg(target_os = "linux")]
fn marks_limits() -> bool {
    MARKS_LIMITS.load(Ordering::Relaxed)
}

/// A marker such as `NAME=7.` as 18 digits. Those of `NAME=` are the first 12 of them.
pub(super) fn limit_mark(marker: &str) -> String {
    let (name, command) = marker.split_once('=').unwrap_or((marker, ""));
    let random = u64::from_str_radix(name.rsplit('_').next().unwrap_or_default(), 16);
    let tracker = format!("1{:011}", random.unwrap_or_default() % 100_000_000_000);
    match command.trim_end_matches('.').parse::<u64>() {
        Ok(command) => format!("{tracker}{:06}", command % 1_000_000),
        Err(_) => tracker,
    }
}

/// A process as it was listed.
#[derive(Debug, Clone)]
struct Listed {
    id: i32,
    parent: i32,
    /// Tells it from a later process with the same id.
    started: String,
}

fn add_descendants(ids: &mut HashSet<i32>, all: &[Listed]) {
    while all.iter().any(|process| ids.contains(&process.parent) && ids.insert(process.id)) {}
}

/// A process and its descendants at one moment. They can be found again when their parents are gone.
#[derive(Debug, Clone, Default)]
pub(super) struct ProcessTree(Vec<Listed>);

impl ProcessTree {
    /// Blocks.
    pub fn of(root: Pid) -> Self {
        let (mut all, mut ids) = (list(), HashSet::from([root.as_raw_pid()]));
        add_descendants(&mut ids, &all);
        all.retain(|process| ids.contains(&process.id));
        Self(all)
    }

    /// Signals those that are left, and what they have started since. Blocks.
    pub fn signal(&self, signal: Signal) {
        if self.0.is_empty() {
            return;
        }
        let all = list();
        let is_known = |now: &&Listed| {
            self.0.iter().any(|then| then.id == now.id && then.started == now.started)
        };
        let mut ids: HashSet<i32> = all.iter().filter(is_known).map(|process| process.id).collect();
        add_descendants(&mut ids, &all);
        for pid in ids.into_iter().filter_map(Pid::from_raw) {
            let _ = kill_process(pid, signal);
        }
    }
}
