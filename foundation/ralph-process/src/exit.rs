use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// What a running command did next.
#[derive(Debug)]
pub enum Output<'a> {
    /// It wrote to stdout.
    Stdout(&'a [u8]),
    /// It wrote to stderr.
    Stderr(&'a [u8]),
    /// It ended, its descendants are gone, and all of its output has been read.
    Exited(Exit),
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Exit {
    pub(super) status: ExitStatus,
    pub(super) interrupted: bool,
}

impl Exit {
    pub(super) fn with_code(code: u8) -> Self {
        Self { status: ExitStatus::from_raw(i32::from(code) << 8), interrupted: false }
    }

    pub(super) fn terminated() -> Self {
        Self {
            status: ExitStatus::from_raw(rustix::process::Signal::TERM.as_raw()),
            interrupted: true,
        }
    }

    /// Whether it exited with 0, without having been told to stop.
    pub fn success(&self) -> bool {
        self.status.success() && !self.interrupted
    }

    /// The exit code, unless a signal killed it.
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// Whether it had been told to stop.
    pub fn interrupted(&self) -> bool {
        self.interrupted
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status.code(), self.status.signal()) {
            _ if self.interrupted => f.write_str("stopped before it ended"),
            (Some(code), _) => write!(f, "exit code {code}"),
            (None, signal) => write!(f, "killed by signal {}", signal.unwrap_or(0)),
        }
    }
}
