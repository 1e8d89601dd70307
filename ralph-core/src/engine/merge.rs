//! Merging the work of a run that has stopped into the user's current branch.

use std::sync::Arc;

use ralph_support::BoxFuture;
use ralph_support::fs::LazyDir;

use super::opening::{self, Mode};
use super::parts::{Parts, StartupParts};
use super::{Loop, LoopBuilder};
use crate::BoxError;
use crate::agent::Preflight;
use crate::context::{Clock, TreeContext};
use crate::plan::{ItemChecks, Plan};
use crate::process::{Supervisor, TEMPORARY};
use crate::run::{GateReport, ITEM_CHECKS, Role, RunId};
use crate::store::StoreError;
use crate::workspace::{Author, Capture, MergeError, MergeStyle, PreparedMerge};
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
    /// Merges the verified work of `run` into the user's current branch, if the merged result is
    /// [verified](crate::verify) too, by this loop's checks. No agent is called. Observers hear of each check.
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
        let mut parts = self.into_parts().map_err(other)?;
        let writer = lock_journal(&parts, run).await?;
        parts.apply_defaults(&writer.state);
        // A scheduler adds the plan to the loop that it is given, so this one may not know of the items' checks.
        for name in writer.state.gates() {
            let plan = name.strip_prefix(ITEM_CHECKS).and_then(|rest| rest.strip_prefix(" of "));
            if let Some(plan) = plan.filter(|_| !parts.roster.gate_names().contains(name)) {
                parts.roster.add_gate(Box::new(ItemChecks::new(Plan::file(plan))));
            }
        }
        let (run, startup) = opening::loop_without_tree(parts, writer, Mode::Open);
        merge(run, startup, options).await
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
    let clock = Clock::continuing(&state, parts.clock_start);
    let mut writer = Writer::new(journal, state, clock);
    writer.ticks = false;
    Ok(writer)
}

fn merge(
    mut run: Loop,
    mut startup: StartupParts,
    options: MergeOptions,
) -> BoxFuture<'static, Result<Merged, MergeError>> {
    Box::pin(async move {
        refuse_missing_checks(&run, &startup)?;
        let (supervisor, scratch) =
            opening::assemble(&mut run, &mut startup, None).await.map_err(other)?;
        // The agent could write to the run's package caches, so the merge gets new ones.
        let _checkouts = LazyDir::at(run.judge.temporary_dir.clone());
        let scratch = LazyDir::at(scratch.join(TEMPORARY).join("merge"));
        run.judge.temporary_dir.push("m");
        let supervisor = supervisor.with_scratch(scratch.path().into());
        let style = if options.squash { MergeStyle::Squash } else { MergeStyle::Commits };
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
        let checks = run_checks(&mut run, &merge, supervisor, &options).await;
        if run.handle().is_cancelled() {
            return Err(MergeError::Cancelled);
        }
        let checks = checks?;
        merge.finish().await?;
        Ok(Merged { branch: merge.branch().into(), commit: merge.commit_id().into(), checks })
    })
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
    options: &MergeOptions,
) -> Result<Vec<GateReport>, MergeError> {
    let observers = run.context.run.observers.clone();
    if !run.judge.has_checks(&[&run.state().data]) {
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
    run.judge.step_allowance =
        run.judge.allowance(run.state()).spending_alone().before(run.state().usage());
    run.judge.policies = Arc::new(run.judge.policies.gate_timeout_alone());
    let merged = merge.snapshot(Capture::new(Author::User, None)).await?;
    let context =
        TreeContext { run: Arc::clone(&run.context.run), tree: merge.clone(), supervisor };
    let base = (!options.allows_unverified).then(|| merge.base());
    run.judge.verify_merge(&Arc::new(context), &mut run.writer, merged, base).await
}

fn other(error: impl Into<BoxError>) -> MergeError {
    MergeError::Other(error.into())
}
