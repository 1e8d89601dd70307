//! Commands that a test answers, and that start no process.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Exit, Output};
use crate::run::wire;

pub(crate) type Faker = Arc<dyn Fake>;

pub(crate) trait Fake: Send + Sync {
    fn answers(&self, line: &str) -> bool;

    /// `None` if the command is to run for real.
    fn answer(&self, line: &str) -> Option<Answer>;
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Answer {
    pub stdout: String,
    pub stderr: String,
    pub code: u8,
    pub takes: Duration,
}

/// Prints its stdout and its stderr, and exits when its time has passed.
#[derive(Debug)]
pub(super) struct FakeChild {
    answer: Answer,
    ends: Instant,
    stdout_is_read: bool,
    stderr_is_read: bool,
}

impl FakeChild {
    pub fn new(mut answer: Answer, merges_stderr: bool) -> Self {
        if merges_stderr {
            let stderr = std::mem::take(&mut answer.stderr);
            answer.stdout += &stderr;
        }
        Self {
            ends: Instant::now() + answer.takes.min(wire::CENTURY),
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
