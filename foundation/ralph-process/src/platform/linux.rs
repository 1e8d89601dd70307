//! Finds processes through `/proc`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ralph_support::lock;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, {self as sys},
};

use super::{Listed, add_descendants, marks_limits};

/// Prints the ids of the processes whose environment holds `$1`, or whose limit starts with `$2`.
pub const LIST_MARKED: &str = r#"{ grep -lsF "$1" /proc/[0-9]*/environ
    grep -ls "^Max file locks  *$2" /proc/[0-9]*/limits; } | cut -d/ -f3"#;

/// Calls `spawn`, and gives the process that it starts a mark which no descendant sheds by accident.
///
/// The mark is a huge number in the limit on file locks, which Linux inherits and has long ceased to
/// enforce. It is set on this process for the moment of the spawn, since a child could otherwise
/// start a helper before it had the mark. With no `marker`, the child gets none.
pub fn spawn_marked<T>(marker: Option<&str>, spawn: impl FnOnce() -> T) -> T {
    static SPAWNING: Mutex<()> = Mutex::new(());
    if !marks_limits() {
        return spawn();
    }
    let _one_at_a_time = lock(&SPAWNING);
    let Some(mark) = marker.and_then(|marker| super::limit_mark(marker).parse().ok()) else {
        return spawn();
    };
    let before = sys::getrlimit(Resource::Locks);
    // Under a lower hard limit this fails, and the variable is the only mark.
    let _ = sys::setrlimit(Resource::Locks, Rlimit { current: Some(mark), ..before });
    let spawned = spawn();
    let _ = sys::setrlimit(Resource::Locks, before);
    spawned
}

pub(super) fn list() -> Vec<Listed> {
    let listed = |id: i32| {
        let [parent, started] = stat(id, [4, 22])?;
        Some(Listed { id, parent: parent.try_into().ok()?, started: started.to_string() })
    };
    all_ids().into_iter().filter_map(listed).collect()
}

/// Whether it is quick to prove that a command which ran for `age` left nothing behind.
///
/// Ids are handed out in order, and cannot wrap around within milliseconds, so any descendant
/// has an id between the command's and the newest.
pub fn surely_none_after(child: Pid, age: Duration, marker: &str) -> bool {
    let mut checked = child.as_raw_pid();
    // A process may fork and exit while we look, so look until no new id has appeared.
    for _ in 0..if age < Duration::from_millis(50) { 4 } else { 0 } {
        let Some(newest) = newest().filter(|id| (checked..checked + 128).contains(id)) else {
            return false;
        };
        if newest == checked {
            return true;
        }
        if (checked + 1..=newest).any(|id| carries(id, marker) != Some(false)) {
            return false;
        }
        checked = newest;
    }
    false
}

/// Signals each process that carries `marker`, and their descendants, except the group `spare`.
/// Returns whether there may be more to do.
pub fn signal_marked(marker: &str, signal: Signal, spare: Option<Pid>) -> bool {
    let before = newest().unwrap_or(0);
    let mut ours: HashSet<i32> =
        all_ids().into_iter().filter(|id| is_marked(*id, marker)).collect();
    // These were born during the scan, perhaps to a parent that exited before we got to it.
    ours.extend((before + 1..=newest().unwrap_or(0)).filter(|id| is_marked(*id, marker)));
    if ours.is_empty() {
        return false;
    }
    // One that cleared its environment is still ours if its parent is.
    add_descendants(&mut ours, &list());

    // Take a handle and check again, so that an id which was reused meanwhile is not hit.
    let targets = ours.iter().filter_map(|&id| {
        let pid = Pid::from_raw(id)?;
        let handle = sys::pidfd_open(pid, PidfdFlags::empty());
        let still = is_marked(id, marker) || parent(id).is_some_and(|id| ours.contains(&id));
        (still && (spare.is_none() || sys::getpgid(Some(pid)).ok() != spare))
            .then_some((pid, handle))
    });
    for (pid, handle) in targets.collect::<Vec<_>>() {
        let _ = match handle {
            Ok(handle) => sys::pidfd_send_signal(handle, signal),
            Err(_) => sys::kill_process(pid, signal),
        };
    }
    true
}

/// The arguments of each process named `program` that runs in or below one of `dirs`.
pub fn commands_running_in(dirs: &[PathBuf], program: &str) -> Vec<Vec<String>> {
    let arguments_of = |id: i32| {
        let name = fs::read_to_string(format!("/proc/{id}/comm")).ok()?;
        let cwd = fs::read_link(format!("/proc/{id}/cwd")).ok()?;
        if name.trim_end() != program || !dirs.iter().any(|dir| cwd.starts_with(dir)) {
            return None;
        }
        let line = fs::read(format!("/proc/{id}/cmdline")).ok()?;
        Some(String::from_utf8_lossy(&line).split('\0').map(str::to_owned).collect())
    };
    all_ids().into_iter().filter_map(arguments_of).collect()
}

fn all_ids() -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

/// Gives the disk back the first `length` bytes of a file that is still being written.
pub fn release(file: &File, length: u64) {
    use rustix::fs::{FallocateFlags as Flags, fallocate};
    let _ = fallocate(file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, 0, length);
}

fn newest() -> Option<i32> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
}

fn is_marked(id: i32, marker: &str) -> bool {
    let start = Instant::now();
    loop {
        match carries(id, marker) {
            None if start.elapsed() < Duration::from_secs(1) => std::thread::yield_now(),
            answer => return answer == Some(true),
        }
    }
}

/// `None` in the middle of an `exec`, when a process seems to have no environment.
fn carries(id: i32, marker: &str) -> Option<bool> {
    if has_limit_mark(id, marker) {
        return Some(true);
    }
    let Ok(environ) = fs::read(format!("/proc/{id}/environ")) else { return Some(false) };
    if !environ.is_empty() {
        return Some(memchr::memmem::find(&environ, marker.as_bytes()).is_some());
    }
    match stat(id, [23, 26, 50, 51]) {
        Some([size, code, start, end]) if size > 0 && (code == 0 || end > start) => None,
        _ => Some(false),
    }
}

fn has_limit_mark(id: i32, marker: &str) -> bool {
    let limits = fs::read_to_string(format!("/proc/{id}/limits")).unwrap_or_default();
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
    // A zombie keeps its limits, and has no memory.
    limit.is_some_and(|limit| limit.trim_start().starts_with(&super::limit_mark(marker)))
        && stat(id, [23]).is_some_and(|[size]| size > 0)
}

fn parent(id: i32) -> Option<i32> {
    stat(id, [4]).and_then(|[parent]| parent.try_into().ok())
}

/// Fields of `/proc/ID/stat`, numbered as in proc(5).
fn stat<const N: usize>(id: i32, numbers: [usize; N]) -> Option<[u64; N]> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    Some(numbers.map(|n| fields.get(n - 3).and_then(|field| field.parse().ok()).unwrap_or(0)))
}
