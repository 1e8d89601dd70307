//! One iteration, from asking the policies to journalling the judgement.

use std::sync::Arc;

use ralph_support::text;
use tracing::Instrument;

use super::{Halt, Loop};
use crate::agent::{
    Call, record_usage, {self},
};
use crate::context::Log;
use crate::observer::Event;
use crate::policy::Decision;
use crate::run::{Entry, Remembered, Role, RunId, Wait};
use crate::span::usage_span;
use crate::store::Artifact;

/// How much of a final message an attempt shows.
const LONGEST_MESSAGE: usize = 8 << 10;
/// How much of it the journal keeps for the detectors.
const LONGEST_WHOLE_MESSAGE: usize = 2 << 20;

impl Loop {
    pub(super) async fn iterate(&mut self) -> Result<(), Halt> {
        // An attempt that a crash, a cancel or a reviewer's rate limit left open is judged first, so
        // that nothing builds on work that the guards have not seen.
        let needs_attempt = self.state().current().is_none();
        if needs_attempt {
            self.catch_up_with_user().await?;
            self.take_messages().await?;
            self.halt_if_ended()?;
            self.halt_if_asked()?;
        }
        self.halt_if_cancelled()?;
        self.ask_policies().await?;
        if needs_attempt && self.judge.step_allowance.iterations() == Some(0) {
            return Ok(());
        }

        let iteration = self.state().iterations() + u32::from(needs_attempt);
        let span = usage_span!("iteration", iteration);
        if needs_attempt {
            self.call_agent().instrument(span.clone()).await?;
            self.halt_if_cancelled()?;
        }
        self.finish_attempt(span).await?;
        // A message that came during the last iteration keeps the run from ending. Otherwise it is
        // taken before the next.
        if self.halt_if_ended().is_err() {
            self.take_messages().await?;
        }
        self.halt_if_ended()
    }

    pub(super) async fn finish_attempt(&mut self, span: tracing::Span) -> Result<(), Halt> {
        self.judge_attempt().instrument(span.clone()).await?;
        self.announce_attempt(&span);
        self.run_iteration_hooks().await?;
        self.notice_unread_edits().await;
        Ok(())
    }

    pub(super) async fn start_attempt(&mut self, lane: Option<RunId>) -> Result<(), Halt> {
        let initializer = lane.is_none() && self.state().awaits_initializer();
        self.writer.record(Entry::AttemptStarted { initializer, lane: lane.clone() }).await?;
        let (number, iteration) = (self.state().attempt_number(), self.state().iterations());
        self.context.supervisor.set_iteration(iteration);
        self.context.run.observers.emit(Event::AttemptStarted { number, iteration, lane });
        Ok(())
    }

    async fn call_agent(&mut self) -> Result<(), Halt> {
        let run = Arc::clone(&self.context.run);
        self.hear_of_limits().await?;
        let checks = self.judge.roster.gates_of(Role::Check).map(|check| check.name.as_str());
        let checks: Vec<&str> = checks.filter(|_| !self.judge.checks_may_fail).collect();
        let prompt = self.prompts.for_next_attempt(self.state(), &*run.store, &checks).await?;
        let allowance = self.judge.allowance(self.state());

        // This record is on disk before any money is spent.
        self.start_attempt(None).await?;
        self.writer.write_artifact(Artifact::PROMPT, &prompt).await?;

        let log = Log::new(self.writer.artifact(Artifact::TRANSCRIPT), &run.outbox);
        let call = Call {
            context: Arc::clone(&self.context),
            state: Arc::clone(&self.writer.state),
            number: 0,
            log: Arc::clone(&log),
        };
        let calling = async {
            let ended = agent::call(&*self.agent, call, prompt, allowance).await;
            log.close();
            ended
        };
        let ended = self.writer.drive(calling).await?;

        let message = ended.result.as_ref().map_or("", |reply| &reply.message);
        let shortened = message.len() > LONGEST_MESSAGE;
        let entry = Entry::AgentEnded {
            message: text::shorten(message, LONGEST_MESSAGE),
            shortened,
            whole_message: shortened.then(|| text::shorten(message, LONGEST_WHOLE_MESSAGE).into()),
            error: ended.result.err(),
            overage_until: ended.overage_until,
            usage: ended.usage,
            state: ended.state,
            agent: ended.agent,
            model: ended.model,
            escalation: ended.escalation,
        };
        Ok(self.writer.record(entry).await?)
    }

    async fn judge_attempt(&mut self) -> Result<(), Halt> {
        let ruling = match self.judge.judge_attempt(&self.context, &mut self.writer).await {
            Ok(ruling) => ruling,
            Err(interruption) => return Err(self.halt_for(interruption).await),
        };
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.needs_baseline |= ruling.has_users_edits;
        }
        let entry = Entry::Judged {
            judgement: Box::new(ruling.judgement),
            snapshot: ruling.snapshot,
            accepted: ruling.accepted,
            remembered: Remembered::changes(&self.state().data, ruling.data),
            ending: ruling.ending.map(|ending| Box::new(ending.into_outcome(self.state()))),
        };
        Ok(self.writer.record(entry).await?)
    }

    fn announce_attempt(&self, span: &tracing::Span) {
        if let Some(attempt) = self.state().attempts().last() {
            record_usage(span, attempt.usage);
            self.context.run.observers.emit(Event::AttemptFinished {
                attempt: Box::new(attempt.clone()),
                total: self.state().usage(),
            });
        }
    }

    async fn run_iteration_hooks(&mut self) -> Result<(), Halt> {
        let last = self.state().attempts().last();
        let did_nothing = last.is_none_or(|last| last.was_refused() && !last.judgement.progress);
        if self.hooks.on_iteration.is_empty() || did_nothing {
            return Ok(());
        }
        let summary = self.state().summary(true);
        for hook in &self.hooks.on_iteration {
            self.writer.drive(hook.run(&self.context, &summary)).await?;
        }
        self.adopt_edits_of_hooks().await
    }

    /// Halts if a policy wants the run to stop or to wait.
    pub(super) async fn ask_policies(&mut self) -> Result<(), Halt> {
        self.writer.update_time();
        let Some(wait) = self.wait_before_going_on()? else { return Ok(()) };
        if self.state().wait() != Some(&wait) {
            self.writer.record(Entry::Waiting(wait.clone())).await?;
            // Now that the policies can see the wait, one may find that its limit falls within it.
            self.wait_before_going_on()?;
        }
        if self.announced_wait.as_ref() != Some(&wait) {
            self.announced_wait = Some(wait.clone());
            self.context.run.observers.emit(Event::Waiting(wait.clone()));
        }
        Err(Halt::Wait(wait))
    }

    fn wait_before_going_on(&self) -> Result<Option<Wait>, Halt> {
        let (state, policies) = (self.state(), &self.judge.policies);
        if state.current().is_none() {
            return match policies.decide(state) {
                Decision::Stop { reason, detail } => Err(self.halt(reason, detail)),
                Decision::Wait(wait) => Ok(Some(wait)),
                Decision::Continue => Ok(None),
            };
        }
        // An open attempt has been paid for, so it is judged whatever the policies say. The exception
        // is a gate that has put its verdict off until after the time limit.
        let Some(wait) = state.wait() else { return Ok(None) };
        match policies.time_limit_reached(state) {
            Some(detail) => Err(self.halt(crate::run::Reason::Time, detail)),
            None => Ok(Some(wait.clone())),
        }
    }
}
