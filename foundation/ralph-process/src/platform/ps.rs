//! Finds processes with `ps`, as on macOS. It shows no environment for the system's own programs.
#![cfg_attr(target_os = "linux", allow(dead_code, reason = "on Linux, only its tests use it"))]

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::process::{
    Pid, Signal, {self as sys},
};

use super::{Listed, add_descendants};

/// Prints the ids of the processes whose environment holds `$1`, and of their descendants. The marker
/// is followed by a digit there, and not in the arguments of the shell that looks for it.
pub const LIST_MARKED: &str = r#"ps -axEww -o pid= -o ppid= -o command= | awk -v marker="$1" '
    { parent[$1] = $2 }
    $0 ~ " " marker "[0-9]" { ours[$1] = 1 }
    END {
        do {
            more = 0
            for (id in parent) if (!(id in ours) && parent[id] in ours) { ours[id] = 1; more = 1 }
        } while (more)
        for (id in ours) print id
    }'"#;

pub fn spawn_marked<T>(_marker: Option<&str>, spawn: impl FnOnce() -> T) -> T {
    spawn()
}

pub fn surely_none_after(_: Pid, _: Duration, _: &str) -> bool {
    false
}

pub(super) fn list() -> Vec<Listed> {
    listing().lines().filter_map(parse).collect()
}

pub fn signal_marked(marker: &str, signal: Signal, spare: Option<Pid>) -> bool {
    let pids = marked(&listing(), marker).into_iter().filter_map(Pid::from_raw);
    let pids = pids.filter(|pid| spare.is_none() || sys::getpgid(Some(*pid)).ok() != spare);
    pids.filter(|pid| sys::kill_process(*pid, signal).is_ok()).count() > 0
}

/// Only Linux tells a process's directory without another tool.
pub fn commands_running_in(_: &[PathBuf], _: &str) -> Vec<Vec<String>> {
    Vec::new()
}

pub fn release(_: &File, _: u64) {}

fn listing() -> String {
    let mut ps = Command::new("/bin/ps");
    ps.args(["-axEww", "-o", "pid=", "-o", "ppid=", "-o", "lstart=", "-o", "command="]);
    let listing = ps.env("LC_ALL", "C").output().map(|ran| ran.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing).into_owned()
}

fn parse(line: &str) -> Option<Listed> {
    let mut words = line.split_whitespace();
    let (id, parent) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    Some(Listed { id, parent, started: words.take(5).collect() })
}

/// The processes that carry `marker`, and their descendants.
fn marked(listing: &str, marker: &str) -> HashSet<i32> {
    let has_marker = |line: &&str| {
        let mut rests = line.split(' ').filter_map(|word| word.strip_prefix(marker));
        rests.any(|rest| !marker.ends_with('=') || !rest.is_empty())
    };
    let mut ours: HashSet<i32> =
        listing.lines().filter(has_marker).filter_map(parse).map(|process| process.id).collect();
    let all: Vec<Listed> = listing.lines().filter_map(parse).collect();
    add_descendants(&mut ours, &all);
    ours
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "\
    1     0 Sat Dec 26 07:00:00 2026 /sbin/launchd
   10     1 Sat Dec 26 07:01:00 2026 /bin/sh -c script watchdog RALPH_OWNER_A=
   12    11 Sat Dec 26 07:01:02 2026 /bin/bash -c sleep 300
   11     9 Sat Dec 26 07:01:01 2026 opencode run HOME=/Users/a RALPH_OWNER_A=3.
   13    12 Sat Dec 26 07:01:02 2026 sleep 300
   20     1 Sat Dec 26 07:01:03 2026 node RALPH_OWNER_B=3.
";

    #[test]
    fn a_shell_that_shows_no_environment_is_found_through_its_parent() {
        for marker in ["RALPH_OWNER_A=", "RALPH_OWNER_A=3."] {
            assert_eq!(marked(LISTING, marker), HashSet::from([11, 12, 13]));
        }
    }

    #[test]
    fn the_watchdog_finds_the_same() {
        let script = format!("ps() {{ printf %s \"$LISTING\"; }}; {LIST_MARKED} | sort");
        let mut sh = Command::new("sh");
        let ran = sh.args(["-c", &script, "sh", "RALPH_OWNER_A="]).env("LISTING", LISTING).output();
        assert_eq!(String::from_utf8_lossy(&ran.unwrap().stdout), "11\n12\n13\n");
    }
}
