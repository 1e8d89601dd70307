//! One iteration, from asking the policies to journalling the judgement.

use std::sync::Arc;

use tracing::Instrument;

use super::Loop;
use crate::agent::{self, Call, record_usage};
use crate::context::Log;
use crate::halt::Halt;
use crate::judge::{Scope, Source};
use crate::observer::Event;
use crate::policy::Decision;
use crate::run::{Entry, Remembered, Role, Wait};
use crate::span::usage_span;
use crate::store::{Artifact, StoreError};

impl Loop {
    pub(super) async fn iterate(&mut self) -> Result<(), Halt> {
        self.prepare().await?;
        // An attempt that a crash, a cancel or a reviewer's rate limit left open is judged first, so
        // that nothing builds on work that the guards have not seen.
        let needs_attempt = self.state().current().is_none();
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

    /// Does all that comes before an attempt: takes the owner's edits and messages, and asks the policies.
    pub(crate) async fn prepare(&mut self) -> Result<(), Halt> {
        if self.state().current().is_none() {
            self.catch_up_with_user().await?;
            self.take_messages().await?;
            self.halt_if_ended()?;
            self.halt_if_asked()?;
        }
        self.halt_if_cancelled()?;
        self.ask_policies().await
    }

    pub(crate) async fn finish_attempt(&mut self, span: tracing::Span) -> Result<(), Halt> {
        self.judge_attempt().instrument(span.clone()).await?;
        self.context.run.group.largest_call(self.state().ledger.largest_call());
        self.announce_attempt(&span);
        self.run_iteration_hooks().await?;
        self.notice_unread_edits().await;
        Ok(())
    }

    /// Journals `started`, which opens an attempt, and tells the observers.
    pub(crate) async fn start_attempt(&mut self, started: Entry) -> Result<(), Halt> {
        self.writer.record(started).await?;
        self.context.supervisor.set_iteration(self.state().iterations());
        if let Some(event) = Event::for_open_attempt(self.state()) {
            self.context.run.observers.emit(event);
        }
        Ok(())
    }

    /// Journals what the other runs of the group have learned about rate limits, overage and what a call costs.
    pub(crate) async fn sync_with_group(&mut self) -> Result<(), StoreError> {
        let own = self.state().ledger.largest_call();
        let largest = self.context.run.group.largest_call(own);
        if largest != own {
            self.writer.record(Entry::LargestCall(largest)).await?;
        }
        for (name, value) in self.context.run.group.rate_limits_missing_from(&self.state().data) {
            self.writer.record(Entry::Data { name, value }).await?;
        }
        Ok(())
    }
    async fn call_agent(&mut self) -> Result<(), Halt> {
        let run = Arc::clone(&self.context.run);
        self.sync_with_group().await?;
        let checks =
            self.judge.roster.gates_of(Role::Check).filter(|_| self.judge.scope == Scope::Whole);
        let checks: Vec<(&str, Option<&str>)> =
            checks.map(|check| (&*check.name, check.part.command())).collect();
        let prompt = self.prompts.for_next_attempt(self.state(), &*run.store, &checks).await?;
        let services = self.context.supervisor.start_services(run.handle.cancelled()).await;
        self.halt_if_cancelled()?;
        let allowance = self.judge.allowance(self.state());

        let following = run.clock.follow_system();
        // This record is on disk before any money is spent.
        self.start_attempt(Entry::agent_started(self.state().awaits_initializer())).await?;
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

        self.writer.record(ended.into_entry()).await?;
        drop(following);
        self.writer
            .stop_services(services)
            .await?
            .into_iter()
            .for_each(|fault| run.observers.notice(fault));
        Ok(())
    }

    async fn judge_attempt(&mut self) -> Result<(), Halt> {
        let source = if self.state().is_merging() { Source::OtherRun } else { Source::Agent };
        let ruling = self.judge.judge_attempt(&self.context, &mut self.writer, source).await?;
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
            self.writer.drive(hook.run(&self.context, &summary, false)).await?;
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
                Decision::Stop { reason, detail } => Err(Halt::Stop(reason, detail)),
                Decision::Wait(wait) => Ok(Some(wait)),
                Decision::Continue => Ok(None),
            };
        }
        // An open attempt has been paid for, so it is judged whatever the policies say. The exception
        // is a gate that has put its verdict off until after the time limit.
        let Some(wait) = state.wait() else { return Ok(None) };
        match policies.time_limit_reached(state) {
            Some(detail) => Err(Halt::Stop(crate::run::Reason::Time, detail)),
            None => Ok(Some(wait.clone())),
        }
    }
}
