//! Tests that the agent never sees.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use ralph_support::{blocking, lock};
use ralph_test_analysis::conventions::{self, FileRole};
use ralph_test_analysis::test_changes::{TestChange, is_named_in};

use crate::agent::Preflight;
use crate::gate::by_check::{checks, executed};
use crate::gate::{Checkout, Gate, Role, Verdict, retry_if_flaky};
use crate::process::Command;
use crate::results::TestResults;
use crate::run::GateReport;
use crate::sandbox::Mounts;
use crate::workspace::{Capability, Dependencies, StoredFile};
use crate::{BoxError, Inspection, Phase};

const MOST_FILES: usize = 20_000;
const PASSED: &str = "The hidden tests pass.";

/// A final gate that lays a directory of tests over a [checkout](Inspection::checkout) and runs the
/// checks, to catch code that special-cases the visible tests. They run beside the starting tests, and
/// beside the agent's only if that shows nothing.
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
            Err(format!("the agent's workspace has {dir}; move it out of the project"))?;
        }
        Ok(())
    }

    async fn run(&self, inspection: &Inspection) -> Result<Verdict, BoxError> {
        let checkout =
            inspection.checkout().await?.ok_or("the workspace cannot make a checkout")?;
        if let Dependencies::Failed(why) = checkout.dependencies() {
            return Ok(Verdict::fail(format!("The hidden tests could not be run, since {why}")));
        }

        // The agent's tests share a process with the hidden ones, and could patch the code for them.
        if inspection.can(Capability::History)
            && !checkout.restore_owners_checks().await?.is_empty()
        {
            let (laid, reruns) = self.run_beside(inspection, Tests::Owners).await?;
            let results = reruns.iter().filter_map(|check| check.results.as_deref());
            if results.flat_map(TestResults::failing).any(|name| laid.has_new_test(name)) {
                return Ok(failure(&reruns));
            }
            // Only the verification's report has a proof. It has counted the starting tests.
            let starting = inspection.reports().iter().find(|gate| !gate.proof.is_empty());
            let before = starting.and_then(|gate| gate.tests);
            if !reruns.iter().any(GateReport::is_failure)
                && before.is_some()
                && laid.has_run(before, &reruns)
            {
                return Ok(Verdict::pass().with_evidence(PASSED));
            }
        }

        // That showed nothing, as when the starting tests no longer load.
        let (laid, reruns) = self.run_beside(inspection, Tests::Agents).await?;
        if reruns.iter().any(GateReport::is_failure) {
            return Ok(failure(&reruns));
        }
        if !laid.has_run(executed(inspection.reports()), &reruns) {
            return Ok(Verdict::fail(
                "The hidden tests did not run: the checks execute no more tests with them than \
                 without. The test runner must find new test files by itself.",
            ));
        }
        Ok(Verdict::pass().with_evidence(PASSED))
    }

    /// Runs the checks with the hidden tests, beside those `tests`.
    async fn run_beside(
        &self,
        inspection: &Inspection,
        tests: Tests,
    ) -> Result<(Laid, Vec<GateReport>), BoxError> {
        let (dir, laid) = (&inspection.project().join(&self.dir), &Mutex::new(Laid::default()));
        let run = |is_retry: bool| async move {
            let checkout = inspection.checkout_again(is_retry).await?;
            if tests == Tests::Owners {
                checkout.restore_owners_checks().await?;
            }
            *lock(laid) = lay_over(&checkout, dir).await?;
            let mut reruns = checkout.run_checks().await;
            for (rerun, first) in reruns.iter_mut().zip(checks(inspection.reports())) {
                // A number such as coverage says nothing of the hidden tests.
                rerun.tolerated = rerun.metric.is_some() || rerun.fails_like(first);
            }
            Ok(reruns)
        };
        let reruns = retry_if_flaky(run).await?;
        Ok((std::mem::take(&mut lock(laid)), reruns))
    }
}

/// Whose version of the visible tests is in the checkout.
#[derive(Clone, Copy, PartialEq)]
enum Tests {
    Owners,
    Agents,
}

/// What laying the hidden files over a checkout did to its tests.
#[derive(Default)]
struct Laid {
    adds_test_file: bool,
    new_tests: Vec<String>,
    /// How many tests were in files that got replaced, and are no longer.
    lost_tests: u64,
}

impl Laid {
    fn has_new_test(&self, printed_name: &str) -> bool {
        self.new_tests.iter().any(|name| is_named_in(name, printed_name))
    }

    fn has_run(&self, before: Option<u64>, reruns: &[GateReport]) -> bool {
        let kept = before.map(|before| before.saturating_sub(self.lost_tests));
        !self.adds_test_file || kept.is_none() || executed(reruns) > kept
    }
}

async fn lay_over(checkout: &Checkout, dir: &Path) -> Result<Laid, BoxError> {
    let text = |file: &StoredFile| String::from_utf8_lossy(&file.content).into_owned();
    let mut laid = Laid::default();
    for path in &files_in(dir.into()).await? {
        let source = dir.join(path);
        let hidden = blocking(move || StoredFile::read(&source)).await??;
        let replaced = checkout.read(path).await.ok().flatten();
        laid.adds_test_file |= replaced.is_none() && conventions::role(path) == FileRole::Test;
        let change =
            TestChange::between(&replaced.as_ref().map(text).unwrap_or_default(), &text(&hidden));
        laid.lost_tests += change.removed.len() as u64;
        laid.new_tests.extend(change.added);
        checkout.write(path, hidden).await?;
    }
    Ok(laid)
}

/// The agent is told only how many failed.
fn failure(reruns: &[GateReport]) -> Verdict {
    let mut failed = reruns.iter().filter(|check| check.is_failure());
    let results = failed.clone().filter_map(|check| check.results.as_deref());
    let counts = results.flat_map(|results| [results.failed, results.errored]);
    let text = match counts.fold(0, u64::saturating_add) {
        0 => "The checks fail with the hidden tests.".into(),
        1 => "1 hidden test failed.".into(),
        count => format!("{count} hidden tests failed."),
    };
    let log = failed.next().and_then(|check| check.log.as_deref()).unwrap_or_default();
    Verdict::fail(text).note(format!("The output of the hidden tests is in the attempt's {log}"))
}

async fn files_in(root: PathBuf) -> Result<Vec<String>, BoxError> {
    let shown = root.display().to_string();
    let files = blocking(move || ralph_support::walk::files(&root, MOST_FILES)).await?;
    match files.map_err(|error| format!("cannot read the directory {shown}: {error}"))? {
        files if files.is_empty() => Err(format!("{shown} has no file").into()),
        files => Ok(files),
    }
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
            let warning = "Only a sandbox keeps the agent from reading the hidden tests.";
            return Ok(vec![warning.into()]);
        }
        preflight.hide(&dir);
        let supervisor = supervisor.clone().with_mounts(Mounts::new().hide(&dir));
        let read = Command::new("cat").arg(dir.join(&files[0]));
        Ok(match supervisor.probe(read).await?.exit.success() {
            true => vec!["The hidden tests can be read from within the sandbox.".into()],
            false => Vec::new(),
        })
    }

    fn needs(&self) -> Vec<Capability> {
        vec![Capability::Checkout]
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
