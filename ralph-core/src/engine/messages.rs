//! Takes the owner's messages from the inbox, between attempts.
//!
//! A message first changes the files, in a way that can be repeated, and is then journalled. A crash
//! in between has it carried out again, so it is neither lost nor doubled. The changed files then get
//! a baseline like any edit of the owner's, and the agent is never blamed for them.

use ralph_plan::folder;
use ralph_support::{paths, text};

use super::Loop;
use crate::completion::Amendment;
use crate::halt::Halt;
use crate::run::message::Kind;
use crate::run::{Entry, Message};
use crate::workspace::{Author, Restore, WriteError};
use crate::{BoxError, Error};

impl Loop {
    pub(crate) async fn take_messages(&mut self) -> Result<(), Halt> {
        let state = self.state();
        // Edits cannot be told from rejected work that is still in the tree, so they have to wait.
        if state.accepted().is_none() || state.holds_rejected_work() {
            return Ok(());
        }
        let messages = self.context.run.store.inbox(state.id(), state.messages_taken()).await?;
        if messages.is_empty() {
            return Ok(());
        }
        for message in messages {
            let shown = text::shorten(&message.to_string(), 400);
            let taken = self.carry_out(message).await.map_err(Error::from_workspace)?;
            if taken.is_some() {
                self.context.run.observers.notice(format!("Took your {shown}"));
            }
            self.writer.record(Entry::Taken(taken)).await?;
        }
        self.adopt_tree(Author::User, false).await
    }

    /// Returns the message as it has taken effect, or `None` if it has not.
    async fn carry_out(&self, message: Message) -> Result<Option<Message>, BoxError> {
        let notice = |text: String| self.context.run.observers.notice(text);
        match &message.0 {
            Kind::Tell(_) | Kind::Grant(_) => {}
            Kind::Add(title) => {
                if let Err(why) = self.amend_plan(Amendment::Add(title)).await? {
                    notice(format!("The new item becomes an instruction, since {why}."));
                    return Ok(Some(Message(Kind::Tell(format!("Also do this: {title}")))));
                }
            }
            Kind::Drop(title) => {
                if let Err(why) = self.amend_plan(Amendment::Remove(title)).await? {
                    notice(format!("The item could not be dropped, since {why}."));
                    return Ok(None);
                }
            }
            Kind::Answer { asked, .. } => {
                let questions: Vec<_> = self.state().steering.answered_by(*asked).collect();
                let is_withdrawn = *asked > 0
                    && self
                        .state()
                        .questions()
                        .iter()
                        .all(|question| question.number + 1 != *asked);
                if questions.is_empty() && is_withdrawn {
                    notice(
                        "Your answer was not used, since the work has changed after the question."
                            .into(),
                    );
                    return Ok(None);
                }
                let titles: Vec<String> =
                    questions.iter().flat_map(|question| question.blocked.clone()).collect();
                let amendment = if questions.is_empty() {
                    Amendment::ReopenAll
                } else {
                    Amendment::Reopen(&titles)
                };
                let has_blocked = self.state().plan().is_some_and(|plan| plan.blocked > 0);
                if has_blocked && let Err(why) = self.amend_plan(amendment).await? {
                    notice(format!("The blocked items could not be opened again, since {why}."));
                }
            }
            Kind::Accept { attempt, iteration } => {
                if let Err(why) = self.bring_back(*attempt).await? {
                    notice(format!("Iteration {iteration} cannot be accepted, since {why}."));
                    return Ok(None);
                }
            }
        }
        Ok(Some(message))
    }

    /// The inner error says why the plan is not changed.
    async fn amend_plan(&self, amendment: Amendment<'_>) -> Result<Result<(), String>, BoxError> {
        for detector in &self.judge.roster.detectors {
            let files = detector.part.files();
            let files: Vec<String> = files
                .iter()
                .map(|file| paths::within(&self.judge.files.project, file).to_string_lossy().into())
                .collect();
            let (Some(file), Some(accepted)) = (files.first(), self.state().accepted()) else {
                continue;
            };
            let (now, mut contents) =
                (self.context.snapshot(Author::User, accepted).await?, Vec::<String>::new());
            for file in &files {
                contents.push(self.context.read_plan(&now, file, true).await?.unwrap_or_default());
            }
            match detector.part.amend(&contents, amendment) {
                Ok(None) => {}
                Ok(Some(new)) => {
                    // This is no error, since a crash has a message carried out twice.
                    if let (Amendment::Remove(title), true) = (amendment, new == contents[0]) {
                        self.context
                            .run
                            .observers
                            .notice(format!("{file} has no open item {title:?} to drop."));
                    }
                    let old = folder::split(file, &contents[0]);
                    for (file, content) in
                        folder::split(file, &new).into_iter().filter(|new| !old.contains(new))
                    {
                        match self.context.tree.write(file.as_ref(), Some(content.as_bytes())).await
                        {
                            Err(error) if error.downcast_ref().is_some_and(WriteError::is_link) => {
                                return Ok(Err(format!("{file} is a symbolic link")));
                            }
                            written => written?,
                        }
                    }
                    return Ok(Ok(()));
                }
                Err(error) => return Ok(Err(format!("in {file} {error}"))),
            }
        }
        Ok(Err("the run has no plan".into()))
    }

    /// Makes the files that a rejection undid what the agent had made them. The inner error says why not.
    async fn bring_back(&self, attempt: u32) -> Result<Result<(), String>, BoxError> {
        let (state, context) = (self.state(), &self.context);
        let (Some(rollback), Some(accepted)) =
            (state.steering.rejections.get(&attempt), state.accepted())
        else {
            return Ok(Err("it has been accepted already".into()));
        };
        let now = context.snapshot(Author::User, accepted).await?;
        let Ok(mut paths) = context.changed_paths(&rollback.to, &rollback.from).await else {
            return Ok(Err("its work is no longer kept".into()));
        };
        let still_missing = context.changed_paths(&now, &rollback.from).await?;
        paths.retain(|path| still_missing.contains(path) && !rollback.paths.contains(path));

        let changed_since = context.changed_paths(&rollback.to, &now).await?;
        let (clashing, paths): (Vec<String>, Vec<String>) =
            paths.into_iter().partition(|path| changed_since.contains(path));
        // A plan that has moved on is kept as it is now.
        let clashing: Vec<&String> =
            clashing.iter().filter(|path| self.judge.files.is_work(path)).collect();
        if !clashing.is_empty() {
            return Ok(Err(format!("later work has changed {}", text::list(clashing))));
        }
        let mut to = now.clone();
        to.tree = rollback.from.tree.clone();
        let request = Restore::only(&now, &to, &paths, attempt);
        if !paths.is_empty() && context.tree.restore(request).await?.is_none() {
            return Ok(Err("the workspace cannot restore files".into()));
        }
        let iteration = state
            .attempts()
            .iter()
            .find(|rejected| rejected.number == attempt)
            .map_or(0, |rejected| rejected.iteration);
        for note in rollback.paths.iter().filter(|path| self.judge.files.is_note(path)) {
            ralph_workspace::undone_notes::unmark(&*context.tree, note, iteration).await?;
        }
        Ok(Ok(()))
    }
}
