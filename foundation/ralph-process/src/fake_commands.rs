//! Canned answers to commands, for tests.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ralph_support::{lock, opaque_debug};

use crate::fake::{Fake, FakeOutput};

/// Answers commands in place of running them, so that a gate, hook or agent that starts processes
/// can be tested in virtual time. Clones share their record of commands, so a test can keep one.
///
/// A command is matched by how its line starts: the line of a shell command, and otherwise the
/// program and its arguments with spaces between. One that nothing matches runs for real.
#[derive(Clone, Default)]
#[must_use]
pub struct FakeCommands {
    rules: Vec<(String, Arc<Rule>)>,
    lines: Arc<Mutex<Vec<String>>>,
}
opaque_debug!(FakeCommands);

type Rule = dyn Fn(&str) -> FakeRun + Send + Sync;

impl FakeCommands {
    /// Answers no command yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives commands that start with `start` one of `runs` each, and then repeats the last.
    pub fn on(self, start: impl Into<String>, runs: impl IntoIterator<Item = FakeRun>) -> Self {
        let runs: Vec<FakeRun> = runs.into_iter().collect();
        let calls = AtomicUsize::new(0);
        self.on_fn(start, move |_| {
            let index = calls.fetch_add(1, Ordering::Relaxed);
            runs.get(index).or(runs.last()).cloned().unwrap_or_default()
        })
    }

    /// Gives commands that start with `start` what `answer` returns for their line. It may look at a
    /// `MemoryWorkspace` to decide.
    pub fn on_fn(
        mut self,
        start: impl Into<String>,
        answer: impl Fn(&str) -> FakeRun + Send + Sync + 'static,
    ) -> Self {
        self.rules.push((start.into(), Arc::new(answer)));
        self
    }

    /// The line of each command that has been answered.
    pub fn lines(&self) -> Vec<String> {
        lock(&self.lines).clone()
    }

    fn rule_for(&self, line: &str) -> Option<&Arc<Rule>> {
        self.rules.iter().find(|(start, _)| line.starts_with(start)).map(|(_, rule)| rule)
    }
}

impl Fake for FakeCommands {
    fn answers(&self, line: &str) -> bool {
        self.rule_for(line).is_some()
    }

    fn answer(&self, line: &str) -> Option<FakeOutput> {
        let rule = self.rule_for(line)?;
        lock(&self.lines).push(line.to_owned());
        Some(rule(line).0)
    }
}

/// What a faked command does. The default exits with 0 at once, and prints nothing.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct FakeRun(FakeOutput);

impl FakeRun {
    /// Exits with `code`.
    pub fn exit(code: u8) -> Self {
        Self(FakeOutput { code, ..FakeOutput::default() })
    }

    /// Prints this to stdout first.
    pub fn stdout(self, text: impl Into<String>) -> Self {
        Self(FakeOutput { stdout: text.into(), ..self.0 })
    }

    /// Prints this to stderr first.
    pub fn stderr(self, text: impl Into<String>) -> Self {
        Self(FakeOutput { stderr: text.into(), ..self.0 })
    }

    /// Takes this long between printing and exiting, unless it is stopped.
    pub fn take(self, time: Duration) -> Self {
        Self(FakeOutput { takes: time, ..self.0 })
    }
}
