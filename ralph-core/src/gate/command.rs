use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use regex::Regex;

use super::counting::{self, Counter};
use super::{Gate, Verdict};
use crate::agent::Preflight;
use crate::process::{Command, Lines, Output, shell};
use crate::text::Excerpt;
use crate::{BoxError, Inspection, Phase, Remedy, paths};

/// A check that passes when a shell command exits with 0.
///
/// Its stdout and stderr, in order, are the evidence. It counts the executed tests in the output of
/// cargo test, nextest, pytest, unittest, Jest, Vitest, node's runner, `go test -v` and JUnit XML.
/// A script that the command runs for its verdict is an [input](Gate::inputs).
#[derive(Debug, Clone)]
pub struct CommandGate {
    line: String,
    name: Option<String>,
    timeout: Option<Duration>,
    pattern: Option<Result<Regex, regex::Error>>,
    junit: Option<PathBuf>,
}

impl CommandGate {
    /// A command line for `sh -c`, run in the workspace.
    pub fn shell(line: impl Into<String>) -> Self {
        Self { line: line.into(), name: None, timeout: None, pattern: None, junit: None }
    }

    /// Names the gate. The default is its command line.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Gives the gate its own time limit.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Counts tests with a regular expression. Each line that matches adds the numbers that its
    /// groups capture, or 1 if it has no group.
    #[must_use]
    pub fn count_tests(self, pattern: &str) -> Self {
        Self { pattern: Some(Regex::new(pattern)), ..self }
    }

    /// Counts tests in a JUnit XML file, if the command writes it.
    #[must_use]
    pub fn junit(self, file: impl Into<PathBuf>) -> Self {
        Self { junit: Some(file.into()), ..self }
    }

    async fn junit_written(&self, inspection: &Inspection) -> Option<SystemTime> {
        let file = inspection.supervisor().dir().join(inspection.locate(self.junit.as_ref()?));
        tokio::fs::metadata(file).await.ok()?.modified().ok()
    }

    /// A program that is not found must not pass for a failing test that the agent is to fix.
    async fn ensure_found(&self, inspection: &Inspection, all: bool) -> Result<(), BoxError> {
        if inspection.phase() == Phase::Iteration || inspection.awaits_initializer() {
            return Ok(());
        }
        match shell::missing(inspection.supervisor(), &self.line, all).await? {
            Some(program) => Err(format!(
                "`{program}` was not found; install it, correct the command, or {}",
                Remedy::CopyOrSetUp
            )
            .into()),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Gate for CommandGate {
    fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.line)
    }

    fn inputs(&self) -> Vec<String> {
        shell::scripts(&self.line).iter().map(|script| paths::literal(script)).collect()
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    async fn preflight(&self, _: &Preflight) -> Result<Vec<String>, BoxError> {
        match &self.pattern {
            _ if self.line.trim().is_empty() => {
                Err("its command is empty, and would pass anything".into())
            }
            Some(Err(error)) => {
                Err(format!("its pattern for counting tests is not valid: {error}").into())
            }
            _ => Ok(Vec::new()),
        }
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        self.ensure_found(&inspection, false).await?;
        let stale = self.junit_written(&inspection).await;
        let mut child =
            inspection.supervisor().spawn(Command::shell(&self.line).merge_stderr()).await?;
        let (mut excerpt, mut lines) = (Excerpt::new(4 << 10, 11 << 10), Lines::default());
        let mut counter =
            Counter::new(self.pattern.as_ref().and_then(|pattern| pattern.as_ref().ok()));
        let exit = loop {
            match child.read(inspection.cancelled()).await? {
                Output::Stdout(bytes) | Output::Stderr(bytes) => {
                    inspection.log(bytes).await;
                    excerpt.push(bytes);
                    lines.push(bytes, |line| counter.take(line));
                }
                Output::Exited(exit) => break exit,
            }
        };
        lines.finish(|line| counter.take(line));
        if exit.code() == Some(127) {
            self.ensure_found(&inspection, true).await?;
        }
        let mut tests = counter.total();
        if let Some(file) = &self.junit
            && self.junit_written(&inspection).await != stale
        {
            let xml = inspection.read(file).await.ok().flatten();
            tests = xml.as_deref().and_then(counting::junit).or(tests);
        }
        let output = excerpt.into_string();
        let verdict = if exit.success() {
            Verdict::pass().with_evidence(output)
        } else {
            let gap = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
            Verdict::fail(format!("{output}{gap}[{exit}]"))
        };
        Ok(verdict.with_tests(tests))
    }
}
