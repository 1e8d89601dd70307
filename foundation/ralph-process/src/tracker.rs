use std::io::{self, PipeWriter, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use ralph_support::lock;
use rustix::process::{Pid, Signal, kill_process_group};

use super::platform::{self, ProcessTree};

const PREFIX: &str = "RALPH_OWNER_";

/// The watchdog runs outside the sandbox, and the user's `PATH` may have a directory that the agent can write, such
/// as `.venv/bin`. The last entry is for NixOS.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";

/// Every tracker of this process. Job control stops a whole program, so a pause has to find them all.
static ALL: Mutex<Vec<Weak<ProcessTracker>>> = Mutex::new(Vec::new());

/// Marks a supervisor's children as its own, and has them killed if the host dies.
#[derive(Debug)]
pub(super) struct ProcessTracker {
    /// Unique in its name, not only its value, so that the children of a loop within a loop carry
    /// the markers of both.
    pub variable: String,
    commands: AtomicU64,
    watch: Mutex<Watch>,
}

#[derive(Debug, Default)]
struct Watch {
    groups: Vec<Pid>,
    /// Dropped in this order: the watchdog is killed before it could see the pipe close.
    watchdog: Option<(tokio::process::Child, PipeWriter)>,
}

impl ProcessTracker {
    pub fn new() -> Arc<Self> {
        let variable = format!("{PREFIX}{:016X}", ralph_support::unguessable());
        let tracker =
            Arc::new(Self { variable, commands: AtomicU64::new(0), watch: Mutex::default() });
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&tracker));
        tracker
    }

    pub fn all() -> Vec<Arc<Self>> {
        lock(&ALL).iter().filter_map(Weak::upgrade).collect()
    }

    /// Signals every process of the commands that are running. Blocks.
    pub fn signal_commands(&self, signal: Signal) {
        let groups = lock(&self.watch).groups.clone();
        for group in &groups {
            let _ = kill_process_group(*group, signal);
            ProcessTree::of(*group).signal(signal);
        }
        if !groups.is_empty() {
            platform::signal_marked(&format!("{}=", self.variable), signal, None);
        }
    }

    /// The marker's value for a new command. The watchdog is running when this returns.
    pub fn next_marker(&self) -> io::Result<String> {
        let mut watch = lock(&self.watch);
        if watch.watchdog.is_none() {
            watch.watchdog = Some(self.start_watchdog()?);
        }
        Ok(format!("{}.", self.commands.fetch_add(1, Ordering::Relaxed)))
    }

    /// Tells the watchdog that `group` has started or ended.
    pub fn set_running(&self, group: Pid, running: bool) {
        let mut watch = lock(&self.watch);
        watch.groups.retain(|other| *other != group);
        watch.groups.extend(running.then_some(group));
        let groups = watch.groups.iter().map(|group| format!("-{} ", group.as_raw_pid()));
        let line: String = groups.chain(["\n".to_owned()]).collect();
        let tell = |watchdog: &mut Option<(_, PipeWriter)>| {
            watchdog.as_mut().is_some_and(|(_, pipe)| pipe.write_all(line.as_bytes()).is_ok())
        };
        // Agents do kill shells that are not theirs.
        if !tell(&mut watch.watchdog) && running {
            watch.watchdog = self.start_watchdog().ok();
            tell(&mut watch.watchdog);
        }
    }

    /// A shell that waits for the pipe from the host to close, however the host ends. It looks for
    /// marked processes before it kills the groups, since on macOS some can be found only through their parents.
    fn start_watchdog(&self) -> io::Result<(tokio::process::Child, PipeWriter)> {
        let script = format!(
            r#"trap '' INT TERM HUP
            while read -r line; do groups=$line; done
            marked() {{ {}; }}
            for group in $groups; do kill -STOP "$group"; done
            found=$(marked "$@")
            for id in $groups $found; do kill -KILL "$id"; done
            quiet=0 rounds=0
            while [ $quiet -lt 3 ] && [ $((rounds += 1)) -le 100 ]; do
                found=$(marked "$@")
                if [ -n "$found" ]; then kill -KILL $found; quiet=0; else quiet=$((quiet + 1)); sleep 0.02; fi
            done"#,
            platform::LIST_MARKED
        );
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let marker = format!("{}=", self.variable);
        let mut watchdog = tokio::process::Command::new("/bin/sh");
        watchdog
            .args(["-c", &script, "watchdog", &marker, &platform::limit_mark(&marker)])
            .env_clear()
            .env("PATH", SYSTEM_PATH)
            .current_dir("/")
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .kill_on_drop(true);
        Ok((platform::spawn_marked(None, || watchdog.spawn())?, writer))
    }
}

/// Kills every process that carries `marker`, and returns once they are gone. Blocks.
pub(super) fn sweep(marker: &str) {
    let start = Instant::now();
    // A process in uninterruptible sleep dies when it wakes, and is not waited for.
    while platform::signal_marked(marker, Signal::KILL, None) && start.elapsed().as_secs() < 2 {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Whether `variable` is one that [`ProcessTracker::new`] could have made. A damaged journal must not be
/// able to name `PATH`.
pub(super) fn is_marker(variable: &str) -> bool {
    variable.strip_prefix(PREFIX).is_some_and(|random| random.len() == 16)
}
