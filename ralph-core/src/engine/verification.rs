//! What the outcome says about verification, when that is not simply the last judgement's word.

use super::Loop;
use crate::Error;
use crate::halt::Halt;
use crate::judge::Conclusion;
use crate::run::{Outcome, Reason, Status, review};

/// How many more iterations the agent gets when its work is done, and could not be verified.
const MORE_ITERATIONS: u32 = 2;

impl Loop {
    /// The outcome of completing now without verification, if the run may.
    fn unverified_completion(&self) -> Option<Outcome> {
        let state = self.state();
        if self.judge.requires_verified(&self.context, &[&state.data]) || state.current().is_some()
        {
            return None;
        }
        let reports = &state.unverified.as_ref()?.reports;
        Some(Conclusion::completed(Reason::Done, reports).into_outcome(state))
    }

    pub(super) fn completion_after_last_chance(&self) -> Option<Outcome> {
        let since = self.state().unverified.as_ref()?.since;
        if self.state().iterations() < since.saturating_add(MORE_ITERATIONS) {
            return None;
        }
        self.unverified_completion()
    }

    /// The work was done before the extra iterations began. If the agent gives up, fails or meets a
    /// limit in them, it is still done.
    pub(super) fn completion_instead_of(&self, outcome: Outcome) -> Outcome {
        let is_about_agent = matches!(outcome.status(), Status::Limit | Status::Stalled)
            || matches!(outcome.reason, Reason::AgentBlocked | Reason::AgentFailed);
        if is_about_agent && let Some(completed) = self.unverified_completion() {
            return completed;
        }
        outcome
    }

    /// The work of a run that stopped early may be merged too, so it gets the same list.
    pub(super) async fn add_review(&mut self, outcome: &mut Outcome) -> Result<(), Error> {
        let Some(accepted) = self.state().accepted().cloned() else { return Ok(()) };
        let is_tree_accepted =
            self.state().current().is_none() && !self.state().holds_rejected_work();
        if outcome.is_completed() || !is_tree_accepted || self.context.run.handle.is_cancelled() {
            return Ok(());
        }
        match self.judge.review(&self.context, &mut self.writer, accepted).await {
            Ok(items) => review::add_new(&mut outcome.review, &items),
            Err(Halt::Error(error)) => return Err(error),
            Err(Halt::CouldNotJudge { name, error }) => {
                let notice = format!("`{name}` could not list what to review: {error}");
                self.context.run.observers.notice(notice);
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// Returns whether it changed the outcome.
    pub(super) async fn unverify_if_branch_moved(&mut self, outcome: &mut Outcome) -> bool {
        if !outcome.verified {
            return false;
        }
        match self.context.tree.branch_tip().await {
            Ok(Some(tip)) => outcome.unverify_if_moved(&tip),
            // A hook may have merged the branch and removed it. The commit is verified still.
            Ok(None) => false,
            Err(error) => {
                outcome.detail =
                    format!("the branch may have moved since it was verified: {error}");
                outcome.verified = false;
                true
            }
        }
    }
}
