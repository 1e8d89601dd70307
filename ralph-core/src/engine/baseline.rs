//! Taking the measure of a tree that no agent has to answer for.

use std::sync::Arc;

use super::trial::Trial;
use super::{Halt, Loop, Reopened};
use crate::observer::Event;
use crate::run::{Entry, Reason, Role, Snapshot};
use crate::workspace::{Author, Capture};
use crate::{Error, Phase, text};

impl Loop {
    /// Catches up with what the user did before this process held the run.
    pub(super) async fn take_in_edits(&mut self, reopened: Reopened) -> Result<(), Halt> {
        // Where rejected work could not be undone, an edited prompt may be part of it.
        let is_tainted =
            self.state().trees.as_ref().is_some_and(|trees| trees.accepted != trees.seen);
        if reopened.reload_prompt && !is_tainted {
            self.pin_prompt().await?;
        }
        if self.state().trees.is_none() {
            self.first_baseline().await?;
        } else {
            self.adopt_tree(Author::User, self.state().baseline_parts != self.parts.names())
                .await?;
        }
        self.reopened = None;
        if reopened.reload_prompt { self.stop_if_still_blocked().await } else { Ok(()) }
    }

    /// Nothing is spent on a plan that the user has not unblocked, or has in the wrong copy.
    async fn stop_if_still_blocked(&mut self) -> Result<(), Halt> {
        let has_blocked = self.state().plan().is_some_and(|plan| plan.blocked > 0);
        let Some(accepted) = self.state().accepted().filter(|_| has_blocked) else { return Ok(()) };
        let mut trial = Trial::new(Phase::Edited, accepted.clone(), self.awaits_initializer());
        self.detect(&mut trial).await?;
        let Some(why) = trial.blocked() else { return Ok(()) };
        let dir = self.context.supervisor.dir().display();
        Err(self.stop(
            Reason::PlanBlocked,
            format!("{why}\nThe run reads the plan in {dir}; edit it there."),
        ))
    }

    async fn pin_prompt(&mut self) -> Result<(), Halt> {
        let refused = |error| Halt::Error(Error::refused(error));
        let (text, initializer) =
            self.parts.load_prompts(&self.files.project).await.map_err(refused)?;
        if self.state().prompt.as_ref() == Some(&text) && self.state().initializer == initializer {
            return Ok(());
        }
        if self.state().prompt.is_some() {
            self.context.observers.notice(
                "The prompt has changed since the run was last open. The new one is pinned.",
            );
        }
        Ok(self.writer.record(Entry::Prompt { text, initializer }).await?)
    }

    async fn first_baseline(&mut self) -> Result<(), Halt> {
        let snapshot =
            self.context.tree.snapshot(Capture { by: Author::User, previous: None }).await?;
        let trial = self.measure(Phase::Baseline, snapshot).await?;
        let has_checks = self.parts.places_of(Role::Check).next().is_some();
        let passing = trial.reports().iter().all(|gate| gate.role != Role::Check || gate.passed());
        let can_tell =
            !self.parts.detectors.is_empty() || self.parts.places_of(Role::Review).next().is_some();

        let ending = if passing
            && (trial.detectors_say_done() || (has_checks && self.parts.ok_if_done))
        {
            let mut outcome = self.completion(Reason::AlreadyDone, &trial);
            if self.parts.places_of(Role::Review).next().is_some() {
                outcome.detail += "; with no work to look at, no review was run";
            }
            Some(outcome)
        } else if has_checks && passing && !can_tell {
            return Err(Halt::Error(Error::refused(
                "the checks already pass, so nothing could tell when the work is done. Add a failing test, a plan (--plan) or a promise (--promise), or accept this as done (--ok-if-done)",
            )));
        } else {
            trial.blocked().map(|why| self.state().conclude(Reason::PlanBlocked, why))
        };
        self.record_baseline(trial, "files as the checks left them").await?;
        Arc::make_mut(&mut self.writer.state).ending = ending;
        Ok(())
    }

    /// Makes the tree as it is now the accepted one, with a new baseline if its content has changed.
    pub(super) async fn adopt_tree(&mut self, by: Author, in_any_case: bool) -> Result<(), Halt> {
        let Some(trees) = self.state().trees.clone().filter(|trees| trees.accepted == trees.seen)
        else {
            return Ok(());
        };
        let now = self.snapshot(by, &trees.seen).await?;
        if let Some(fault) = &now.fault {
            return Err(Halt::Error(Error::Workspace(
                format!("{fault} Put that right, then resume.").into(),
            )));
        }
        if in_any_case || now.tree != trees.accepted.tree {
            let trial = self.measure(Phase::Edited, now).await?;
            self.record_baseline(trial, "edits made between iterations").await?;
        } else if now != trees.accepted {
            self.writer.record(Entry::Moved(now)).await?;
        }
        Ok(())
    }

    async fn measure(&mut self, phase: Phase, snapshot: Snapshot) -> Result<Trial, Halt> {
        let mut trial = Trial::new(phase, snapshot, self.awaits_initializer());
        self.examine(&mut trial, Role::Guard).await?;
        // Before the checks, which may take long, so that a mistyped plan is refused at once.
        self.detect(&mut trial).await?;
        let mut touched = self.run_checks(&mut trial).await?;
        touched.retain(|path| self.files.input_globs.matches(path));
        if !touched.is_empty() {
            self.context.observers.notice(format!(
                "The checks changed pinned files. If they always do, every iteration will be rejected; use --unprotect for: {}",
                text::list(touched)
            ));
        }
        Ok(trial)
    }

    async fn record_baseline(&mut self, trial: Trial, subject: &str) -> Result<(), Halt> {
        let snapshot = self.accept(&trial.scene.snapshot, Some(subject)).await?;
        let (judgement, data) = trial.into_judgement(false);
        self.context.observers.emit(|| Event::Baseline(judgement.clone()));
        Ok(self
            .writer
            .record(Entry::Baseline { snapshot, judgement, data, parts: self.parts.names() })
            .await?)
    }

    /// After an initializer, guards take their baselines again, so that what it made is protected.
    pub(super) async fn pin_again(&mut self, trial: &mut Trial) -> Result<(), Halt> {
        let mut again = Trial::new(Phase::Baseline, trial.scene.snapshot.clone(), true);
        again.scene.reports = Arc::clone(&trial.scene.reports);
        self.examine(&mut again, Role::Guard).await?;
        self.examine(&mut again, Role::Audit).await?;
        trial.data.extend(again.data);
        Ok(())
    }
}
