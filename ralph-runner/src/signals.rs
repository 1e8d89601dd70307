//! Signals, turned into requests to the loop.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::process::{Command, Stdio};

use ralph_core::{Handle, process};
use rustix::process as sys;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
    suspend: Signal,
    heeds_hangup: bool,
}

impl Signals {
    /// From now on, signals wait for [`relay`](Self::relay) and no longer end the process.
    pub fn install() -> io::Result<Self> {
        Ok(Self {
            heeds_hangup: !is_under_nohup(),
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
            suspend: signal(SignalKind::from_raw(sys::Signal::TSTP.as_raw()))?,
        })
    }

    /// The first Ctrl-C stops after the iteration. Anything more ends it now.
    pub async fn relay(mut self, handle: Handle, tell: impl Fn(&str)) -> Infallible {
        let mut is_first = true;
        loop {
            let is_gentle = tokio::select! {
                _ = self.interrupt.recv() => is_first,
                _ = self.terminate.recv() => false,
                _ = self.hangup.recv(), if self.heeds_hangup => false,
                _ = self.suspend.recv() => {
                    suspend();
                    continue;
                }
            };
            is_first = false;
            if is_gentle {
                handle.stop();
                tell("Stopping after this iteration. Press Ctrl-C again to end it now.");
            } else {
                handle.cancel();
                tell("Stopping now.");
            }
        }
    }
}

/// Ctrl-Z reaches this process alone. The agent would go on, with nothing to enforce its limits.
fn suspend() {
    let _paused = process::pause_all();
    // This returns when the shell continues the job.
    let _ = sys::kill_process(sys::getpid(), sys::Signal::STOP);
}

/// Whether the run was started to outlive its terminal. Without one, a hangup is sent on purpose.
fn is_under_nohup() -> bool {
    // A child inherits an ignored signal, which is a way to ask that works on every system.
    let survives_hangup = || {
        let mut sh = Command::new("/bin/sh");
        let ran =
            sh.args(["-c", "kill -HUP $$"]).stdin(Stdio::null()).stderr(Stdio::null()).status();
        ran.is_ok_and(|status| status.success())
    };
    File::open("/dev/tty").is_ok() && survives_hangup()
}
