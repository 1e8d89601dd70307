//! One iteration, from asking the policies to journalling the verdict.

use std::pin::pin;
use std::sync::Arc;

use tracing::Instrument;

use super::{Halt, Loop};
use crate::agent::{self, Call, Reply, record_usage};
use crate::context::Log;
use crate::observer::Event;
use crate::policy::Decision;
use crate::run::{Entry, Reason, Role, Wait};
use crate::store::Artifact;
use crate::tags::without_echo;
use crate::workspace::Author;
use crate::{support, text};

/// How much of a final message the journal keeps.
const MESSAGE: usize = 8 << 10;

impl Loop {
    pub(super) async fn iterate(&mut self) -> Result<(), Halt> {
        // An attempt that a crash, a cancel or a reviewer's rate limit left open comes first:
        // nothing builds on work that has not been through the guards.
        let fresh = self.state().current().is_none();
        if fresh {
            if let Some(reopened) = self.reopened {
                Box::pin(self.take_in_edits(reopened)).await?;
            }
            self.end_if_concluded()?;
        }
        self.heed_handle(!fresh)?;
        self.consult_policies().await?;

        let iteration = self.state().iterations() + u32::from(fresh);
        let span = support::usage_span!("iteration", iteration);
        let message = if fresh {
            pin!(self.attempt()).instrument(span.clone()).await?
        } else {
            self.journalled_message()
        };
        pin!(self.judge(message)).instrument(span.clone()).await?;

        self.report_attempt(&span).await?;
        self.end_if_concluded()
    }

    /// Calls the agent once, and returns its final message unless it failed.
    async fn attempt(&mut self) -> Result<Option<Arc<str>>, Halt> {
        let initializer = self.awaits_initializer();
        let prompt = self.next_prompt(initializer).await?;
        let allowance = self.parts.policies.allowance(self.state());

        // On disk before any money is spent.
        self.writer.record(Entry::AttemptStarted { initializer }).await?;
        let (number, iteration) = (self.attempt_number(), self.state().iterations());
        self.writer.write(&self.artifact(Artifact::PROMPT), prompt.as_bytes()).await?;
        self.context.observers.emit(|| Event::AttemptStarted { number, iteration });

        let log = Log::new(self.artifact(Artifact::TRANSCRIPT));
        let (context, state) = (Arc::clone(&self.context), Arc::clone(&self.writer.state));
        let call = Call { context, state, number: 0, log: Arc::clone(&log) };
        let calling = pin!(agent::call(&*self.parts.agent, call, Arc::clone(&prompt), allowance));
        let (mut ended, _) = self.writer.drive(&log, calling).await?;
        if let Ok(Reply { message, .. }) = &mut ended.result {
            // The agent may also have printed the prompt's file, which lacks the feedback.
            *message = [&*prompt, self.state().prompt()]
                .into_iter()
                .fold(std::mem::take(message), without_echo);
        }

        let message = ended.result.as_ref().map_or("", |reply| &reply.message);
        let entry = Entry::AgentEnded {
            message: text::shorten(message, MESSAGE),
            shortened: message.len() > MESSAGE,
            error: ended.result.as_ref().err().cloned(),
            overage_until: ended.overage_until,
            usage: ended.usage,
            state: ended.state,
        };
        self.writer.record(entry).await?;
        Ok(ended.result.ok().map(|reply| reply.message.into()))
    }

    /// Judges the tree, however the attempt ended: the work may be good, or may need rejecting.
    async fn judge(&mut self, message: Option<Arc<str>>) -> Result<(), Halt> {
        self.heed_handle(true)?;
        let mut trial = self.begin_trial(message).await?;
        if trial.is_needless {
            return self.close_trial(trial).await;
        }

        // Guards come first, so that an edited check never runs.
        self.examine(&mut trial, Role::Guard).await?;
        self.restore_paths(&mut trial).await?;
        let touched = self.run_checks(&mut trial).await?;

        // A pass counts for this very tree. If the gates changed it, as a formatter does, look again.
        if !touched.is_empty() {
            self.examine(&mut trial, Role::Guard).await?;
            if trial.is_passing() {
                let touched_again = self.run_checks(&mut trial).await?;
                trial.require_settled(&touched, &touched_again);
            }
        }
        self.restore_paths(&mut trial).await?;

        self.detect(&mut trial).await?;
        if trial.is_passing() && self.looks_done(&trial) {
            self.review(&mut trial).await?;
        }
        self.close_trial(trial).await
    }

    async fn consult_policies(&mut self) -> Result<(), Halt> {
        self.writer.read_clock()?;
        let Some(wait) = self.policies_say(self.state().wait().cloned())? else { return Ok(()) };
        if self.state().wait() != Some(&wait) {
            self.writer.record(Entry::Waiting(wait.clone())).await?;
            // A limit may fall within the wait.
            self.policies_say(None)?;
        }
        if self.writer.is_news(&wait) {
            self.context.observers.emit(|| Event::Waiting(wait.clone()));
        }
        Err(Halt::Wait(wait))
    }

    /// An open attempt has been paid for, so only a wait that outlasts the time limit stops it from
    /// being judged.
    fn policies_say(&self, waiting: Option<Wait>) -> Result<Option<Wait>, Halt> {
        let open = self.state().current().is_some();
        if open && waiting.is_none() {
            return Ok(None);
        }
        match self.parts.policies.decide(self.state(), open.then_some(Reason::Time)) {
            Decision::Stop { reason, detail } => Err(self.stop(reason, detail)),
            _ if open => Ok(waiting),
            Decision::Wait(wait) => Ok(Some(wait)),
            Decision::Continue => Ok(None),
        }
    }

    fn end_if_concluded(&self) -> Result<(), Halt> {
        let Some(ending) = &self.state().ending else { return Ok(()) };
        let outcome = self.state().conclude(ending.reason, &ending.detail);
        Err(Halt::Stop(Box::new(crate::run::Outcome { verified: ending.verified, ..outcome })))
    }

    fn journalled_message(&self) -> Option<Arc<str>> {
        self.state()
            .open
            .as_ref()
            .filter(|open| open.claims)
            .map(|open| open.attempt.message.as_str().into())
    }

    async fn report_attempt(&mut self, span: &tracing::Span) -> Result<(), Halt> {
        let Some(attempt) = self.state().attempts().last() else { return Ok(()) };
        record_usage(span, attempt.usage);
        self.context.observers.emit(|| Event::AttemptFinished {
            attempt: Box::new(attempt.clone()),
            total: self.state().usage(),
        });
        if self.parts.on_iteration.is_empty()
            || (attempt.was_refused() && !attempt.judgement.progress)
        {
            return Ok(());
        }
        let (summary, log) = (self.state().summary(true), Log::new(self.artifact("hooks.log")));
        for hook in &self.parts.on_iteration {
            self.writer.drive(&log, hook.run(&self.context, &summary)).await?;
        }
        if self.state().ending.is_none() {
            Box::pin(self.adopt_tree(Author::Gates, false)).await?;
        }
        Ok(())
    }

    pub(super) fn awaits_initializer(&self) -> bool {
        let unfinished = |last: &crate::run::Attempt| {
            last.initializer && (last.error.is_some() || last.judgement.rejected)
        };
        self.state().initializer.is_some() && self.state().attempts().last().is_none_or(unfinished)
    }

    /// The open attempt's number, or else the last one's.
    pub(super) fn attempt_number(&self) -> u32 {
        self.state()
            .current()
            .or(self.state().attempts().last())
            .map_or(0, |attempt| attempt.number)
    }

    pub(super) fn artifact(&self, name: impl Into<std::borrow::Cow<'static, str>>) -> Artifact {
        Artifact::new(self.id(), self.attempt_number(), name)
    }
}
