//! Signals, turned into requests to the loop.

use std::convert::Infallible;
use std::{fs, io};

use ralph_core::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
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

/// Whether the run was started to outlive its terminal. Without one, a hangup is sent on purpose.
fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 == 1) && fs::File::open("/dev/tty").is_ok()
}
