use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use ralph_support::text::{self, Excerpt};
use ralph_support::{paths, tags};
use regex::Regex;

use super::{Gate, Verdict};
use crate::agent::Preflight;
use crate::process::{Lines, Output, shell};
use crate::results::{JunitFiles, ResultsReader};
use crate::{BoxError, Inspection, Phase, Remedy};

const ANSWER: &str = "RALPH_ANSWER";

/// A check that passes when a shell command exits with 0. It has no terminal, and `CI=true` unless `CI` is set.
///
/// Its stdout and stderr, in order, are the evidence. It reads the tests' results from them with a
/// [`ResultsReader`]. A script that the command runs for its verdict is an [input](Gate::inputs).
///
/// A command that fails with `<ask>QUESTION</ask>` as its last line [asks](Verdict::ask) the owner. It
/// gets the answer in `RALPH_ANSWER`, for as long as the tree is the same.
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

    /// Reads the tests' results from the JUnit XML files that the command writes. `file` is a path,
    /// or a glob such as `**/surefire-reports/*.xml`.
    #[must_use]
    pub fn junit(self, file: impl Into<PathBuf>) -> Self {
        Self { junit: Some(file.into()), ..self }
    }

    /// How many tests the user's pattern finds in `line`.
    fn count_in(&self, line: &str) -> Option<u64> {
        let Some(Ok(pattern)) = &self.pattern else { return None };
        let line = text::without_colours(line);
        let found = pattern.captures(&line)?;
        if found.len() == 1 {
            return Some(1);
        }
        let groups = found.iter().skip(1).flatten();
        let numbers = groups.filter_map(|group| group.as_str().trim().parse::<u64>().ok());
        Some(numbers.fold(0, u64::saturating_add))
    }

    /// A command that goes to the user's checkout would test that, and not the agent's work.
    fn ensure_in_workspace(&self, inspection: &Inspection) -> Result<(), BoxError> {
        let (project, workspace) = (inspection.project(), inspection.supervisor().dir());
        if inspection.phase() != Phase::Baseline || project == workspace {
            return Ok(());
        }
        match shell::absolute_dirs(&self.line).iter().find(|dir| dir.starts_with(project)) {
            Some(dir) => Err(format!(
                "it changes to {}, which is your checkout and not the run's; use a relative path",
                dir.display()
            )
            .into()),
            None => Ok(()),
        }
    }

    /// A program that is not found must not pass for a failing test that the agent is to fix.
    async fn ensure_found(&self, inspection: &Inspection, all: bool) -> Result<(), BoxError> {
        let is_owners_tree = matches!(inspection.phase(), Phase::Baseline | Phase::Edited);
        if !is_owners_tree || inspection.awaits_initializer() {
            return Ok(());
        }
        match shell::missing(inspection.supervisor(), &self.line, all).await? {
            Some(program) => {
                let remedy = format!("install it, correct the command, or {}", Remedy::CopyOrSetUp);
                Err(shell::explain_missing(inspection.supervisor(), &program, &remedy).await.into())
            }
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Gate for CommandGate {
    fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.line)
    }

    fn command(&self) -> Option<&str> {
        Some(&self.line)
    }

    fn inputs(&self) -> Vec<String> {
        let scripts = shell::scripts(&self.line);
        let own = scripts.iter().filter(|script| !crate::workspace::is_installed(script));
        own.map(|script| paths::literal(script)).collect()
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
        self.ensure_in_workspace(&inspection)?;
        let junit = match &self.junit {
            Some(pattern) => Some(
                JunitFiles::before_run(
                    inspection.supervisor().dir().into(),
                    inspection.locate(pattern),
                )
                .await?,
            ),
            None => None,
        };
        let mut command = shell::owners_command(&self.line).merge_stderr().env_remove(ANSWER);
        if let Some(answer) = inspection.answer() {
            command = command.env(ANSWER, answer.replace('\0', ""));
        }
        let mut child = inspection.supervisor().clone().for_checks().spawn(command).await?;
        let (mut excerpt, mut lines) = (Excerpt::new(4 << 10, 11 << 10), Lines::default());
        let (mut reader, mut counted) = (ResultsReader::new(), None::<u64>);
        let mut read_line = |line: &str| {
            reader.push_line(line);
            if let Some(count) = self.count_in(line) {
                counted = Some(counted.unwrap_or(0).saturating_add(count));
            }
        };
        let exit = loop {
            match child.read(inspection.cancelled()).await? {
                Output::Stdout(bytes) | Output::Stderr(bytes) => {
                    inspection.log(bytes).await;
                    excerpt.push(bytes);
                    lines.push(bytes, &mut read_line);
                }
                Output::Exited(exit) => break exit,
            }
        };
        lines.finish(&mut read_line);
        if exit.code() == Some(127) {
            self.ensure_found(&inspection, true).await?;
        }
        let mut results = reader.finish();
        if let Some(junit) = junit
            && let Some(written) = junit.read_written().await?
        {
            (results, counted) = (Some(written), None);
        }
        let output = excerpt.into_string();
        let mut verdict = if exit.success() {
            Verdict::pass().with_evidence(output)
        } else if let Some(question) =
            tags::question(output.trim_end().lines().last().unwrap_or_default())
        {
            Verdict::ask(question)
        } else {
            let gap = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
            Verdict::fail(format!("{output}{gap}[{exit}]"))
        };
        if let Some(results) = results {
            verdict = verdict.with_results(results);
        }
        Ok(if counted.is_some() { verdict.with_tests(counted) } else { verdict })
    }
}
