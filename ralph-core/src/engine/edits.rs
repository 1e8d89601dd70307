//! Taking in changes that no agent is to blame for: the user's while the run was stopped, and hooks'.

use super::Loop;
use super::prompts::Loaded;
use crate::Error;
use crate::halt::Halt;
use crate::judge::Ruling;
use crate::observer::Event;
use crate::run::{Entry, Reason, Remembered};
use crate::workspace::Author;

/// What has to be done before a newly opened run makes an attempt.
#[derive(Clone, Copy)]
pub(crate) struct CatchUp {
    /// A person has resumed the run, and may have edited the prompt or the plan for it.
    pub is_resumed_by_user: bool,
    /// Set if a new baseline is needed although the tree is the accepted one.
    pub needs_baseline: bool,
}

impl Loop {
    pub(crate) async fn catch_up_with_user(&mut self) -> Result<(), Halt> {
        let Some(catch_up) = self.catch_up else { return Ok(()) };
        // Where rejected work could not be undone, an edited prompt may be part of that work.
        if catch_up.is_resumed_by_user && !self.state().holds_rejected_work() {
            self.pin_prompts_again().await?;
        }
        let result = if self.state().accepted().is_none() {
            self.take_first_baseline().await
        } else {
            let has_other_parts = !self.judge.roster.is_same_as(&self.state().baseline_parts);
            self.adopt_tree(Author::User, catch_up.needs_baseline || has_other_parts).await
        };
        match result {
            Ok(()) => self.catch_up = None,
            // This process has spent nothing on this tree, so the user is told what to correct.
            Err(Halt::CouldNotJudge { name, error }) => {
                return Err(Error::refused(format!("cannot use `{name}`: {error}")).into());
            }
            Err(halt) => return Err(halt),
        }
        if catch_up.is_resumed_by_user {
            self.take_messages().await?;
            self.halt_if_still_blocked().await?;
        }
        Ok(())
    }

    pub(super) async fn adopt_edits_of_hooks(&mut self) -> Result<(), Halt> {
        if self.state().ending.as_ref().is_some_and(|ending| !ending.is_completed()) {
            return Ok(());
        }
        self.adopt_tree(Author::Gates, false).await
    }

    pub(super) async fn load_prompts(&self) -> Result<Loaded, Error> {
        let loaded = self.prompts.load(&self.judge.files.project).await.map_err(Error::refused)?;
        self.writer.outbox.screen.mask_all(loaded).map_err(Error::refused)
    }

    async fn pin_prompts_again(&mut self) -> Result<(), Halt> {
        let loaded = self.load_prompts().await?;
        let state = self.state();
        if state.prompt.as_ref() == Some(&loaded.text) && state.initializer == loaded.initializer {
            return Ok(());
        }
        let notice = "The prompt has changed since the run was last open. The new one is pinned.";
        self.context.run.observers.notice(notice);
        let entry = Entry::Prompt { text: loaded.text, initializer: loaded.initializer };
        Ok(self.writer.record(entry).await?)
    }

    async fn take_first_baseline(&mut self) -> Result<(), Halt> {
        let ruling = self.judge.first_baseline(&self.context, &mut self.writer).await?;
        self.record_baseline(ruling).await
    }

    /// Makes the tree as it is now the accepted one, with a new baseline if its content has changed.
    pub(super) async fn adopt_tree(
        &mut self,
        by: Author,
        needs_baseline: bool,
    ) -> Result<(), Halt> {
        let Some(accepted) = self.state().accepted().cloned() else { return Ok(()) };
        if self.state().holds_rejected_work() {
            return Ok(());
        }
        let now = self.context.snapshot(by, &accepted).await?;
        if let Some(fault) = &now.fault {
            let (cure, dir) = (
                if now.is_withheld { "Take that out" } else { "Finish or abort it" },
                self.context.supervisor.dir(),
            );
            let error = format!("{fault} {cure} in {}, then resume.", dir.display());
            return Err(Halt::Error(Error::Workspace(error.into())));
        }
        let needs_baseline = needs_baseline || self.state().steering.to_rejudge.is_some();
        // It is a commit that is verified, so another with the same files is judged again too.
        let was_verified = self.state().ending.as_ref().is_some_and(|ending| ending.verified);
        if needs_baseline || now.tree != accepted.tree || (was_verified && now != accepted) {
            let ruling =
                self.judge.baseline_after_edits(&self.context, &mut self.writer, now, by).await?;
            self.record_baseline(ruling).await?;
        } else if now != accepted {
            self.writer.record(Entry::Moved(now)).await?;
        }
        Ok(())
    }

    async fn record_baseline(&mut self, ruling: Ruling) -> Result<(), Halt> {
        let judgement = Box::new(ruling.judgement);
        self.context.run.observers.emit(Event::Baseline(judgement.clone()));
        let entry = Entry::Baseline {
            snapshot: ruling.snapshot,
            judgement,
            remembered: Remembered::changes(&self.state().data, ruling.data),
            parts: self.judge.roster.data_keys(),
            ending: ruling.ending.map(|ending| Box::new(ending.into_outcome(self.state()))),
        };
        Ok(self.writer.record(entry).await?)
    }

    /// Nothing is spent if the user has not removed what blocked the run, or has in the wrong copy.
    async fn halt_if_still_blocked(&mut self) -> Result<(), Halt> {
        let Some(accepted) = self.state().accepted().cloned() else { return Ok(()) };
        if self.state().ending.is_some() {
            return Ok(());
        }
        if self.state().steering.awaits_owner {
            return Err(Halt::Stop(Reason::Question, crate::judge::waiting_for_answer()));
        }
        let Some(why) =
            self.judge.blocked_reason(&self.context, &mut self.writer, accepted).await?
        else {
            return Ok(());
        };
        let dir = self.context.supervisor.dir().display();
        Err(Halt::Stop(
            Reason::PlanBlocked,
            format!("{why}\nThe run reads its files in {dir}; edit it there."),
        ))
    }
}
