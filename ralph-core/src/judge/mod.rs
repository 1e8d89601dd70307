//! Judging a tree: asking the gates and detectors, and undoing what they reject.
//!
//! The [`Judge`] is given a tree and returns a [`Ruling`]. It knows nothing of agents, hooks or
//! stopping. `attempt` is the place to start reading.

mod ask;
mod assessment;
mod attempt;
mod baseline;
mod checks;
mod ending;
mod examination;
mod failing_checks;
mod final_stage;
mod merge;
mod outside;
mod proof;
mod reviews;
mod rollback;
mod roster;
mod rules;

use std::path::PathBuf;
use std::sync::Arc;

use ralph_support::FileKinds;

#[cfg(feature = "testing")]
pub(crate) use self::assessment::Assessment;
pub(crate) use self::ending::{Conclusion, waiting_for_answer};
use self::examination::Examination;
pub(crate) use self::roster::Roster;
pub use self::rules::Scope;
pub(crate) use self::rules::Source;
use crate::context::TreeContext;
use crate::gate::Phase;
use crate::halt::Halt;
use crate::policy::Policies;
use crate::run::{Allowance, Data, Judgement, ReviewItem, Role, RunState, Snapshot};
use crate::workspace::{Author, Capability};
use crate::writer::Writer;

/// Owns a run's gates and detectors.
#[derive(Clone)]
pub(crate) struct Judge {
    pub roster: Arc<Roster>,
    pub files: Arc<FileKinds>,
    /// They bound each gate's time, and what a review may spend.
    pub policies: Arc<Policies>,
    /// Whether checks that pass at the start complete the run.
    pub ok_if_done: bool,
    /// Whether the run may complete only if it is verified. `None` leaves it to the default.
    pub require_verified: Option<bool>,
    pub scope: Scope,
    /// What the run may have used by the end of the present step, besides what the policies say.
    pub step_allowance: Allowance,
    /// Where final gates get their checkout.
    pub temporary_dir: PathBuf,
}

/// What the judge decided about a tree. The engine journals it.
pub(crate) struct Ruling {
    pub judgement: Judgement,
    /// The tree as the judge has left it.
    pub snapshot: Snapshot,
    /// False if the tree holds work that should have been undone, and could not be.
    pub accepted: bool,
    /// What gates and detectors want remembered.
    pub data: Data,
    /// Set if the run is to stop.
    pub ending: Option<Conclusion>,
    /// Whether the tree also holds edits that the user made while the attempt was waiting to be judged.
    pub has_users_edits: bool,
}

impl Judge {
    /// By default, a run with a check has to be verified, if its workspace allows that.
    pub fn requires_verified(&self, context: &TreeContext, data: &[&Data]) -> bool {
        self.require_verified
            .unwrap_or_else(|| self.has_checks(data) && context.can(Capability::Checkout))
    }

    /// Whether the run or an item of its plan has a check, by what its gates remember in `data`.
    pub fn has_checks(&self, data: &[&Data]) -> bool {
        let plans = || crate::run::item_checks_in(&self.roster.gate_names(), data);
        self.roster.has(Role::Check)
            || plans().map_or(true, |plans| plans.iter().any(|plan| plan.all().next().is_some()))
    }

    /// What an agent or a review may use now.
    pub fn allowance(&self, state: &RunState) -> Allowance {
        self.policies.allowance(state).within(self.step_allowance.after(state.usage()))
    }

    /// Judges the work of the open attempt.
    pub async fn judge_attempt(
        &self,
        context: &Arc<TreeContext>,
        writer: &mut Writer,
        source: Source,
    ) -> Result<Ruling, Halt> {
        attempt::judge(self, context, writer, source).await
    }

    /// Runs the gates before the first iteration, to get a baseline.
    pub async fn first_baseline(
        &self,
        context: &Arc<TreeContext>,
        writer: &mut Writer,
    ) -> Result<Ruling, Halt> {
        baseline::first(self, context, writer).await
    }

    /// Runs the gates on a tree that the user or a hook has edited, to get a new baseline.
    pub async fn baseline_after_edits(
        &self,
        context: &Arc<TreeContext>,
        writer: &mut Writer,
        edited: Snapshot,
        author: Author,
    ) -> Result<Ruling, Halt> {
        baseline::after_edits(self, context, writer, edited, author).await
    }

    /// Asks the final gates what the owner should look at in a run that has not completed.
    pub async fn review(
        &self,
        context: &Arc<TreeContext>,
        writer: &mut Writer,
        accepted: Snapshot,
    ) -> Result<Vec<ReviewItem>, Halt> {
        let mut exam = Examination::new(self, context, writer, Phase::Stopping, accepted);
        final_stage::review(&mut exam).await
    }

    /// Asks only the detectors whether the work on `snapshot` is blocked, and returns why if it is.
    pub async fn blocked_reason(
        &self,
        context: &Arc<TreeContext>,
        writer: &mut Writer,
        snapshot: Snapshot,
    ) -> Result<Option<String>, Halt> {
        let mut exam = Examination::new(self, context, writer, Phase::Edited, snapshot);
        match exam.run_detectors().await {
            // The agent may be able to fix what a detector cannot read, so the run goes on.
            Ok(()) | Err(Halt::CouldNotJudge { .. }) => {}
            Err(halt) => return Err(halt),
        }
        Ok(exam.assessment.blocked_reason().map(str::to_owned))
    }
}
