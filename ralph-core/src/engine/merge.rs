//! Merging the work of a run that has stopped into the user's current branch.

use std::sync::Arc;

use super::opening::{self, Mode};
use super::parts::{Parts, StartupParts};
use super::{Loop, LoopBuilder};
use crate::BoxError;
use crate::agent::Preflight;
use crate::context::{Clock, TreeContext};
use crate::halt::Halt;
use crate::observer::Event;
use crate::process::Supervisor;
use crate::run::{GateReport, Role, RunId, RunState};
use crate::store::StoreError;
use crate::workspace::{Author, Capture, Dependencies, MergeError, MergeStyle, PreparedMerge};
use crate::writer::Writer;

/// How [`LoopBuilder::merge_with`] is to merge.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct MergeOptions {
    squash: bool,
    allows_unverified: bool,
}

impl MergeOptions {
    /// Takes only verified work, and keeps the run's commits as they are.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes one new commit, whose message has the subjects of the agent's.
    pub fn squash(self, squash: bool) -> Self {
        Self { squash, ..self }
    }

    /// Also takes a run that has not completed, or is not verified. The checks must still pass.
    pub fn allow_unverified(self, allow: bool) -> Self {
        Self { allows_unverified: allow, ..self }
    }
}

/// A merge that has been made.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Merged {
    /// The short name of the user's branch.
    pub branch: String,
    /// The commit that it is at now.
    pub commit: String,
    /// What each check said of that commit.
    pub checks: Vec<GateReport>,
}

impl LoopBuilder {
    /// Merges the verified work of `run` into the user's current branch, if this loop's checks pass on
    /// the merged result in a fresh checkout. No agent is called. Observers hear of each check.
    ///
    /// ```no_run
    /// use ralph_core::prelude::*;
    ///
    /// # async fn example(describe: impl Fn() -> LoopBuilder) -> Result<(), BoxError> {
    /// let run = describe().start().await?;
    /// let id = run.id().clone();
    /// let _ = run.run().await?;
    /// match describe().merge(&id).await {
    ///     Ok(merged) => println!("{} is at {}", merged.branch, merged.commit),
    ///     Err(MergeError::Conflict(files)) => println!("Needs a person: {files:?}"),
    ///     Err(error) => return Err(error.into()),
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`MergeError`] says why the branch was not moved.
    pub async fn merge(self, run: &RunId) -> Result<Merged, MergeError> {
        self.merge_with(run, MergeOptions::new()).await
    }

    /// As [`merge`](Self::merge), with `options`.
    pub async fn merge_with(
        self,
        run: &RunId,
        options: MergeOptions,
    ) -> Result<Merged, MergeError> {
        let parts = self.into_parts().map_err(other)?;
        let writer = lock_journal(&parts, run).await?;
        let (run, startup) = opening::loop_without_tree(parts, writer, Mode::Open);
        Box::pin(merge(run, startup, options)).await
    }
}

/// The lock keeps anyone from resuming the run while it is merged.
async fn lock_journal(parts: &Parts, run: &RunId) -> Result<Writer, MergeError> {
    // Opening a journal makes it, so a run that does not exist is found out before.
    if parts.store.load(run).await.map_err(other)?.is_empty() {
        return Err(MergeError::NoSuchRun(run.clone()));
    }
    let journal = parts.store.open(run).await.map_err(|error| match error {
        StoreError::Locked(run) => MergeError::Running(run),
        error => other(error),
    })?;
    let state = parts.store.state(run).await.map_err(other)?;
    if let Some(parent) = state.parent() {
        return Err(MergeError::IsLane(parent.clone()));
    }
    let clock = Clock::continuing(&state, parts.start_time);
    let mut writer = Writer::new(journal, state, clock);
    writer.ticks = false;
    Ok(writer)
}

async fn merge(
    mut run: Loop,
    mut startup: StartupParts,
    options: MergeOptions,
) -> Result<Merged, MergeError> {
    refuse_missing_checks(&run, &startup)?;
    let (supervisor, _) = opening::assemble(&mut run, &mut startup, None).await.map_err(other)?;
    // The agent could write to the run's package caches, so the merge gets new ones.
    let supervisor = supervisor.with_scratch(run.temporary_dir.path().into());
    let style = match options.squash {
        true => MergeStyle::Squash(squash_message(run.state())),
        false => MergeStyle::Commits,
    };
    let merge = startup.workspace.prepare_merge(run.state().into(), style, &supervisor).await?;
    let merge: Arc<dyn PreparedMerge> = merge.into();
    if !options.allows_unverified {
        // Someone may have added commits to the run's branch, and those would be merged too.
        let summary = run.state().summary_at(false, merge.branch_tip().await?.as_deref());
        if !summary.verified {
            let why = summary.detail.lines().next().unwrap_or("it has not stopped");
            return Err(MergeError::NotVerified(format!("{} ({why})", summary.outcome)));
        }
    }
    let checks = run_checks(&mut run, &merge, supervisor).await;
    if run.handle().is_cancelled() {
        return Err(MergeError::Cancelled);
    }
    let checks = checks?;
    merge.finish().await?;
    Ok(Merged { branch: merge.branch().into(), commit: merge.commit_id().into(), checks })
}

fn refuse_missing_checks(run: &Loop, startup: &StartupParts) -> Result<(), MergeError> {
    let (state, present) = (run.state(), run.judge.roster.gate_names());
    let mut missing: Vec<String> = state.gates().to_vec();
    missing.retain(|name| {
        let is_check = state.last_kept_report(name).is_some_and(|last| last.role == Role::Check);
        is_check && !present.contains(name) && !startup.dropped_gates.contains(name)
    });
    if missing.is_empty() { Ok(()) } else { Err(MergeError::MissingChecks(missing)) }
}

/// Returns the reports of the checks if none stands against the merge.
async fn run_checks(
    run: &mut Loop,
    merge: &Arc<dyn PreparedMerge>,
    supervisor: Supervisor,
) -> Result<Vec<GateReport>, MergeError> {
    let observers = run.context.run.observers.clone();
    if !run.judge.roster.has(Role::Check) {
        observers.notice("The run has no check, so nothing tests the merge.");
        return Ok(Vec::new());
    }
    let preflight = Preflight::new(supervisor.clone(), run.judge.allowance(run.state()));
    for check in run.judge.roster.gates_of(Role::Check) {
        let found = check.part.preflight(&preflight).await;
        found.map_err(|error| other(format!("cannot use `{}`: {error}", check.name)))?;
    }
    observers.notice(format!("Testing the merge with {} in a fresh checkout.", merge.branch()));
    // The limits on time are the run's, which is over. A check that asks a model is still capped.
    run.judge.step_allowance = run.judge.allowance(run.state()).spending_alone();
    run.judge.policies = Arc::new(run.judge.policies.gate_timeout_alone());
    let merged = merge.snapshot(Capture::new(Author::User, None)).await?;
    let context =
        TreeContext { run: Arc::clone(&run.context.run), tree: merge.clone(), supervisor };
    let checked = run.judge.check_elsewhere(&Arc::new(context), &mut run.writer, merged).await;
    let (dependencies, reports) = checked.map_err(|halt| match halt {
        Halt::Error(error) => other(error),
        _ => MergeError::Cancelled,
    })?;
    if let Dependencies::Failed(why) = dependencies {
        return Err(MergeError::SetupFailed(why));
    }
    for report in &reports {
        observers.emit(Event::GateFinished(Box::new(report.clone())));
    }
    match reports.iter().find_map(|report| objection(report, run.state())) {
        Some(error) => Err(error),
        None => Ok(reports),
    }
}

fn objection(report: &GateReport, run: &RunState) -> Option<MergeError> {
    let last = run.last_kept_report(&report.name);
    let evidence = if report.has_failed() && !report.tolerated {
        report.evidence.clone()
    } else if report.tests == Some(0) && last.is_some_and(|last| last.tests > Some(0)) {
        format!("It ran tests in the run, and runs none here.\n{}", report.evidence)
    } else {
        return None;
    };
    Some(MergeError::CheckFailed { name: report.name.clone(), evidence })
}

/// The subjects of the agent's commits that were kept.
fn squash_message(state: &RunState) -> String {
    let kept = state.attempts().iter().filter(|attempt| !attempt.judgement.rejected);
    let commits = kept.flat_map(|attempt| &attempt.judgement.commits);
    let subjects: Vec<&str> =
        commits.filter_map(|commit| Some(commit.split_once(' ')?.1)).collect();
    match subjects[..] {
        [only] => only.to_owned(),
        _ => {
            let list: String = subjects.iter().map(|subject| format!("\n- {subject}")).collect();
            format!("The work of run {}\n{list}", state.id()).trim_end().to_owned()
        }
    }
}

fn other(error: impl Into<BoxError>) -> MergeError {
    MergeError::Other(error.into())
}
