use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

use super::conventions::{self, FileRole};
use super::has_failed;
use crate::agent::Preflight;
use crate::gate::by_check::checks;
use crate::gate::{Gate, Role, Verdict};
use crate::process::Command;
use crate::run::GateReport;
use crate::workspace::{Dependencies, StoredFile};
use crate::{BoxError, Inspection, Phase, blocking};

const MOST_FILES: usize = 20_000;

/// A final gate that lays a directory of tests over a [checkout](Inspection::checkout) and runs the
/// checks, to catch code that special-cases the visible tests.
///
/// The agent learns how many failed, and nothing else. While any fails, the run does not complete.
/// **Only a sandbox keeps the agent from reading the directory**, or the logs of these runs.
#[derive(Debug, Clone)]
pub struct HiddenTests {
    dir: PathBuf,
}

impl HiddenTests {
    /// The tests in `dir`, which is copied over the root of the workspace. A relative path starts at
    /// the project.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    /// The agent's workspace must not have the directory, as it would if it were committed.
    async fn ensure_hidden(&self, inspection: &Inspection) -> Result<(), BoxError> {
        let within = PathBuf::from(inspection.locate(&self.dir));
        let is_inside = within.is_relative() && !within.starts_with("..");
        if is_inside && tokio::fs::try_exists(inspection.supervisor().dir().join(within)).await? {
            let dir = self.dir.display();
            return Err(
                format!("the agent's workspace has {dir}; move it out of the project").into()
            );
        }
        Ok(())
    }

    async fn run(&self, inspection: &Inspection) -> Result<Verdict, BoxError> {
        let checkout =
            inspection.checkout().await?.ok_or("the workspace cannot make a checkout")?;
        if let Dependencies::Failed(why) = checkout.dependencies() {
            return Ok(Verdict::fail(format!("The hidden tests could not be run, since {why}")));
        }
        let dir = inspection.project().join(&self.dir);
        let mut adds_tests = false;
        for path in files_in(dir.clone()).await? {
            let is_new = !tokio::fs::try_exists(checkout.dir().join(&path)).await?;
            adds_tests |= is_new && conventions::role(&path) == FileRole::Test;
            let source = dir.join(&path);
            checkout.write(&path, blocking(move || StoredFile::read(&source)).await??).await?;
        }
        let reruns = checkout.run_checks().await;
        let failed: Vec<&GateReport> = reruns.iter().filter(|check| has_failed(check)).collect();
        if let Some(first) = failed.first() {
            let log = first.log.as_deref().unwrap_or_default();
            let note = format!("The output of the hidden tests is in the attempt's {log}");
            return Ok(Verdict::fail(count_failures(&failed)).note(note));
        }
        let executed =
            |reports| checks(reports).filter_map(|check| check.tests).reduce(u64::saturating_add);
        let before = executed(inspection.reports());
        if adds_tests && before.is_some() && executed(&reruns) <= before {
            return Ok(Verdict::fail(
                "The hidden tests did not run: the checks execute no more tests with them than \
                 without. The test runner must find new test files by itself.",
            ));
        }
        Ok(Verdict::pass().with_evidence("The hidden tests pass."))
    }
}

/// All that the agent is told.
fn count_failures(failed: &[&GateReport]) -> String {
    let results = failed.iter().filter_map(|check| check.results.as_deref());
    let counts = results.map(|results| results.failed.saturating_add(results.errored));
    match counts.fold(0, u64::saturating_add) {
        0 => "The checks fail with the hidden tests.".into(),
        1 => "1 hidden test failed.".into(),
        count => format!("{count} hidden tests failed."),
    }
}

async fn files_in(root: PathBuf) -> Result<Vec<String>, BoxError> {
    let shown = root.display().to_string();
    let files = blocking(move || walk(&root)).await?;
    match files.map_err(|error| format!("cannot read the directory {shown}: {error}"))? {
        files if files.is_empty() => Err(format!("{shown} has no file").into()),
        files => Ok(files),
    }
}

fn walk(root: &Path) -> Result<Vec<String>, BoxError> {
    let mut files: Vec<String> = Vec::new();
    let mut pending: Vec<String> = vec![String::new()];
    while let Some(prefix) = pending.pop() {
        for entry in fs::read_dir(root.join(&prefix))? {
            let entry = entry?;
            let name = entry.file_name().into_string().map_err(|_| "a name is not UTF-8")?;
            if !entry.file_type()?.is_dir() {
                files.push(format!("{prefix}{name}"));
            } else if name != ".git" && name != "__pycache__" {
                pending.push(format!("{prefix}{name}/"));
            }
            if files.len() > MOST_FILES {
                return Err("it has over 20,000 files".into());
            }
        }
    }
    Ok(files)
}

#[async_trait]
impl Gate for HiddenTests {
    fn name(&self) -> &str {
        "hidden tests"
    }

    fn role(&self) -> Role {
        Role::Final
    }

    /// Each check has a limit of its own.
    fn timeout(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }

    async fn preflight(&self, preflight: &Preflight) -> Result<Vec<String>, BoxError> {
        let supervisor = preflight.supervisor();
        let dir = supervisor.dir().join(&self.dir);
        let files = files_in(dir.clone()).await?;
        if !supervisor.is_sandboxed() {
            return Ok(vec![
                "Only a sandbox keeps the agent from reading the hidden tests.".into(),
            ]);
        }
        // The project is readable during a preflight only, so a directory in it cannot be tried.
        let is_in_project = dir.canonicalize()?.starts_with(supervisor.dir());
        let read = Command::new("test").arg("-r").arg(dir.join(&files[0]));
        if !is_in_project && supervisor.probe(read).await?.exit.success() {
            return Ok(vec!["The hidden tests can be read from within the sandbox.".into()]);
        }
        Ok(Vec::new())
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        match inspection.phase() {
            Phase::Completing => self.run(&inspection).await,
            Phase::Baseline if checks(inspection.reports()).next().is_none() => {
                Err("there is no check to run them with; add one".into())
            }
            Phase::Baseline => self.ensure_hidden(&inspection).await.map(|()| Verdict::pass()),
            _ => Ok(Verdict::pass()),
        }
    }
}
