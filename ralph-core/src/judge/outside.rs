//! Finds out, before anything is spent, whether a check fails only because of where it runs.
//!
//! At the start the code is still the owner's, so it is safe to run a failing check once more without
//! the sandbox. That one rule covers the toolchains which no list of ours knows.

use std::sync::Arc;

use ralph_support::{blocking, text};

use super::examination::Examination;
use crate::halt::Halt;
use crate::run::{GateReport, Role};
use crate::workspace::LeftBehind;
use crate::{Error, Remedy};

/// Refuses the run if a check does better without the sandbox, or with what the clone has left behind.
/// Returns whether one now does better than its report says.
pub(super) async fn compare(exam: &mut Examination<'_>) -> Result<bool, Halt> {
    // A run that works for another starts from an agent's code.
    if exam.writer.state.parent().is_some() || exam.assessment.subject.awaits_initializer {
        return Ok(false);
    }
    let (inside, mut has_improved) = (exam.context, false);
    let outside = Arc::new(inside.with(inside.supervisor.without_sandbox()));
    for check in exam.judge.roster.gates_of(Role::Check) {
        let first = exam.assessment.reports().iter().find(|report| report.name == check.name);
        let is_worth_a_run =
            |first: &GateReport| !first.passed() && first.question.is_none() && !first.timed_out();
        let Some(first) = first.cloned().filter(is_worth_a_run) else { continue };
        let (project, dir) = (exam.judge.files.project.clone(), inside.supervisor.dir().to_owned());
        let (output, screen) = (first.evidence.clone(), inside.supervisor.screen());
        let lend = async {
            match project == dir {
                true => Ok(LeftBehind::default()),
                false => {
                    blocking(move || LeftBehind::lend(&project, &dir, &output, &screen)).await?
                }
            }
        };
        let lent = lend.await.map_err(|error: std::io::Error| Error::Workspace(error.into()))?;
        let missing = lent.paths();
        if missing.is_empty() && !inside.supervisor.is_sandboxed() {
            continue;
        }
        let second = exam.try_gate(check, &outside).await?;
        drop(lent);
        let Some(second) = second.filter(|second| does_better(second, &first)) else { continue };
        // A flaky check, or one that the first run has warmed up, does better inside too by now.
        match exam.try_gate(check, inside).await?.filter(|third| does_better(&second, third)) {
            Some(third) => return Err(Error::refused(explain(&third, &second, &missing)).into()),
            None => has_improved = true,
        }
    }
    Ok(has_improved)
}

/// Whether `one` passed, or got further, where `other` failed.
fn does_better(one: &GateReport, other: &GateReport) -> bool {
    let passed = |report: &GateReport| report.results.as_ref().map_or(0, |results| results.passed);
    !other.passed()
        && !one.timed_out()
        && (one.passed()
            || passed(one) > passed(other)
            || one.tests.unwrap_or(0) > other.tests.unwrap_or(0)
            || (other.lacks_program() && !one.lacks_program()))
}

fn explain(inside: &GateReport, outside: &GateReport, missing: &[String]) -> String {
    let (name, paths) = (&inside.name, text::list(missing));
    let cause = if missing.is_empty() {
        format!(
            "does better outside the sandbox, which hides something that it needs. If that is a file, {}, or {}. \
             If it is a variable, {}. Or else {}.",
            Remedy::ShowInSandbox,
            Remedy::AllowWriting,
            Remedy::PassVariable,
            Remedy::TurnSandboxOff
        )
    } else if missing.iter().any(|path| path.starts_with("..")) {
        format!(
            "needs {paths}, which is beside your checkout and not beside the run's. To have it found, {}, and with a sandbox {}.",
            Remedy::WorkInPlace,
            Remedy::ShowInSandbox
        )
    } else {
        format!(
            "needs {paths}, which your checkout has and the run's lacks; {}.",
            Remedy::CopyOrSetUp
        )
    };
    let quote = |report: &GateReport| {
        let output = text::shorten(text::without_colours(&report.evidence).trim(), 1500);
        format!(
            "{}\n    {}",
            if report.passed() { "passes" } else { "fails" },
            output.replace('\n', "\n    ")
        )
    };
    format!(
        "`{name}` {cause}\n  In the run, it {}\n  Outside, it {}",
        quote(inside),
        quote(outside).trim_end()
    )
}
