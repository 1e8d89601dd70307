//! Commands that a test answers, and that start no process.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Exit, Output};

/// Answers commands in place of running them: see [`Supervisor::with_fake`](crate::Supervisor::with_fake).
pub trait Fake: Send + Sync {
    /// Whether [`answer`](Self::answer) would answer the command with this [line](crate::Command::line).
    fn answers(&self, line: &str) -> bool;

    /// What the command does. `None` if it is to run for real.
    fn answer(&self, line: &str) -> Option<FakeOutput>;
}

/// What a faked command does.
#[derive(Debug, Clone, Default)]
pub struct FakeOutput {
    /// What it prints to stdout.
    pub stdout: String,
    /// What it prints to stderr.
    pub stderr: String,
    /// Its exit code.
    pub code: u8,
    /// The time between printing and exiting.
    pub takes: Duration,
}
/// Prints its stdout and its stderr, and exits when its time has passed.
#[derive(Debug)]
pub(super) struct FakeChild {
    answer: FakeOutput,
    ends: Instant,
    stdout_is_read: bool,
    stderr_is_read: bool,
}

impl FakeChild {
    pub fn new(mut answer: FakeOutput, merges_stderr: bool) -> Self {
        if merges_stderr {
            let stderr = std::mem::take(&mut answer.stderr);
            answer.stdout += &stderr;
        }
        Self {
            ends: Instant::now() + answer.takes.min(ralph_support::CENTURY),
            stdout_is_read: answer.stdout.is_empty(),
            stderr_is_read: answer.stderr.is_empty(),
            answer,
        }
    }

    pub async fn read(&mut self, stop: impl Future<Output = ()>) -> Output<'_> {
        if !self.stdout_is_read {
            self.stdout_is_read = true;
            return Output::Stdout(self.answer.stdout.as_bytes());
        }
        if !self.stderr_is_read {
            self.stderr_is_read = true;
            return Output::Stderr(self.answer.stderr.as_bytes());
        }
        tokio::select! {
            biased;
            () = sleep_until(self.ends) => Output::Exited(Exit::with_code(self.answer.code)),
            () = stop => Output::Exited(Exit::terminated()),
        }
    }
}
