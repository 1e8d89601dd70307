//! What follows when a step halts, and what is done when the run stops.

use std::time::Duration;

use super::{Loop, Step};
use crate::agent::record_usage;
use crate::halt::Halt;
use crate::observer::Event;
use crate::run::{Entry, Outcome, Reason, Wait, wire};
use crate::workspace::{Accept, Author};
use crate::{BoxError, Error};

/// How often a gate may put off its verdict on one attempt.
const MOST_DEFERRALS: u32 = 6;
const LONGEST_DEFERRAL: Duration = Duration::from_hours(6);

const NOT_CLEANED_UP: &str = "The run's snapshots could not be removed";

impl Loop {
    /// Halts if the last judgement has ended the run.
    pub(super) fn halt_if_ended(&self) -> Result<(), Halt> {
        if let Some(outcome) = self.completion_after_last_chance() {
            return Err(Halt::Ended(Box::new(outcome)));
        }
        let Some(ending) = &self.state().ending else { return Ok(()) };
        // The usage and the location are today's, which after a resume may differ.
        let now = self.state().outcome_for(ending.reason, "");
        let outcome = Outcome { usage: now.usage, location: now.location, ..ending.clone() };
        Err(Halt::Ended(Box::new(outcome)))
    }

    pub(super) fn halt_if_asked(&self) -> Result<(), Halt> {
        match self.context.run.handle.stop_reason() {
            Some(_) => Err(Halt::Requested),
            None => Ok(()),
        }
    }

    pub(crate) fn halt_if_cancelled(&self) -> Result<(), Halt> {
        let handle = &self.context.run.handle;
        // A stop waits for the judgement of an open attempt, unless a gate has put that off.
        let is_waiting = handle.stop_reason().is_some() && self.state().wait().is_some();
        if handle.is_cancelled() || is_waiting { Err(Halt::Requested) } else { Ok(()) }
    }

    /// What is to follow `result`. A stop is only returned here, and not yet made.
    pub(crate) async fn next_step(&mut self, result: Result<(), Halt>) -> Result<Step, Error> {
        let (reason, detail) = match result {
            Ok(()) => return Ok(Step::Continue),
            Err(Halt::Wait(wait)) => return Ok(Step::Wait(wait)),
            Err(Halt::Ended(outcome)) => return Ok(Step::Finished(*outcome)),
            Err(Halt::Error(error)) => return Err(error),
            Err(Halt::Deferred(wait)) if self.may_defer(&wait) => {
                // The next step finds the wait in the journal, and announces it.
                self.writer.record(Entry::Waiting(wait)).await?;
                return Ok(Step::Continue);
            }
            Err(Halt::Deferred(wait)) => {
                (Reason::RateLimit, format!("gave up waiting for a verdict from {}", wait.why))
            }
            Err(Halt::Stop(reason, detail)) => (reason, detail),
            Err(Halt::CouldNotJudge { name, error }) => {
                (Reason::GateFailed, format!("`{name}` could not judge: {error}"))
            }
            Err(Halt::Requested) => {
                let mut detail = String::from("stopped on request");
                if self.state().current().is_some() {
                    detail += "; the last attempt's work is in the tree, and is judged on resume";
                }
                (self.context.run.handle.stop_reason().unwrap_or(Reason::Requested), detail)
            }
        };
        Ok(Step::Finished(self.state().outcome_for(reason, detail)))
    }

    fn may_defer(&mut self, wait: &Wait) -> bool {
        self.writer.update_time();
        let deferrals = self.state().open.as_ref().map_or(0, |open| open.deferrals);
        deferrals < MOST_DEFERRALS
            && wait.until <= wire::later(self.state().now(), LONGEST_DEFERRAL)
    }

    pub(super) async fn stop_if_due(&mut self, result: Result<(), Halt>) -> Result<Step, Error> {
        match self.next_step(result).await? {
            Step::Finished(outcome) => self.stop(outcome).await.map(Step::Finished),
            step => Ok(step),
        }
    }

    /// Stops the run if `result` is an error.
    pub(crate) async fn or_fail<T>(
        &mut self,
        result: Result<T, impl Into<Error>>,
    ) -> Result<T, Error> {
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.fail(error.into()).await),
        }
    }
    pub(crate) async fn stop(&mut self, outcome: Outcome) -> Result<Outcome, Error> {
        if self.outlives_process && outcome.reason == Reason::Signal {
            return Err(self.leave_to_next_process().await);
        }
        let mut outcome = self.completion_instead_of(outcome);
        let is_closed = self.state().current().is_none() && self.state().accepted().is_some();
        if self.state().current().is_some() {
            self.record_unjudged_work().await?;
        } else if is_closed {
            self.commit_accepted_work().await?;
            self.context.tree.close().await.map_err(Error::from_workspace)?;
        }
        outcome.commit = self.state().commit().map(str::to_owned);
        let Outcome { proof, flaky, .. } = self.state().outcome_for(outcome.reason, "");
        (outcome.proof, outcome.flaky) = (proof, flaky);
        self.add_review(&mut outcome).await?;
        self.unverify_if_branch_moved(&mut outcome).await;
        // This comes before the record, so that a crash or an outage in between has it done again.
        self.clean_up_if_completed(&outcome).await?;
        self.writer.record(Entry::Stopped(Box::new(outcome.clone()))).await?;

        self.run_stop_hooks().await;
        if !self.hooks.on_stop.is_empty() && is_closed {
            // This delivers what the hooks have committed. They may have removed the tree instead.
            if let Err(error) = self.context.tree.close().await
                && self.context.supervisor.dir().exists()
            {
                self.context
                    .run
                    .observers
                    .notice(format!("What the hooks committed was not delivered: {error}"));
            }
            if self.unverify_if_branch_moved(&mut outcome).await {
                self.writer.record(Entry::Stopped(Box::new(outcome.clone()))).await?;
            }
            if let Err(error) = self.clean_up_if_completed(&outcome).await {
                self.context.run.observers.notice(format!("{NOT_CLEANED_UP}: {error}"));
            }
        }
        self.announce_stop();
        // The journal's is masked.
        Ok(self.state().outcome().cloned().unwrap_or(outcome))
    }

    /// The work has been delivered, so this fails only if a later process can try again.
    async fn clean_up_if_completed(&self, outcome: &Outcome) -> Result<(), Error> {
        if !outcome.is_completed() {
            return Ok(());
        }
        let cleaned = self.context.tree.clean_up(&self.state().snapshots_in_use()).await;
        match cleaned.map_err(Error::from_workspace) {
            Err(error) if self.outlives_process && error.is_transient() => return Err(error),
            Err(error) => self.context.run.observers.notice(format!("{NOT_CLEANED_UP}: {error}")),
            Ok(()) => {}
        }
        Ok(())
    }

    async fn leave_to_next_process(&mut self) -> Error {
        if self.state().current().is_some()
            && let Err(error) = self.record_unjudged_work().await
        {
            return error;
        }
        match self.writer.record(Entry::Paused).await {
            Ok(()) => Error::Cancelled,
            Err(error) => error.into(),
        }
    }

    /// Journals the tree as the run leaves it, so that a resume can tell the user's edits from the
    /// agent's.
    async fn record_unjudged_work(&mut self) -> Result<(), Error> {
        let Some(snapshots) = &self.state().snapshots else { return Ok(()) };
        let now = self.context.snapshot(Author::Agent, &snapshots.latest).await;
        Ok(self.writer.record(Entry::Moved(now.map_err(Error::from_workspace)?)).await?)
    }

    /// A gate may have left the commit to the agent. The run's branch gets that work all the same.
    pub(crate) async fn commit_accepted_work(&mut self) -> Result<(), Error> {
        let state = self.state();
        let Some(snapshots) = &state.snapshots else { return Ok(()) };
        let has_branch = state.location().is_some_and(|location| location.branch.is_some());
        if !has_branch || snapshots.accepted.is_committed() {
            return Ok(());
        }
        let commit = async {
            let now = self.context.snapshot(Author::User, &snapshots.latest).await?;
            if now.tree != snapshots.accepted.tree {
                return Ok::<_, BoxError>(None);
            }
            let subject = "The agent left this work uncommitted.";
            let keep = state.snapshots_in_use();
            let accept = Accept::new(&now, &keep, Some(subject));
            Ok(Some(self.context.tree.accept(accept).await?))
        };
        if let Some(mut committed) = commit.await.map_err(Error::from_workspace)? {
            if let Some(refusal) = committed.refusal.take() {
                self.context
                    .run
                    .observers
                    .notice(format!("Some work is not on the branch. {refusal}"));
            }
            self.writer.record(Entry::Moved(committed)).await?;
        }
        Ok(())
    }

    /// Stops the run because of `error`, unless another process is to go on with it. Returns the error.
    pub(super) async fn fail(&mut self, error: Error) -> Error {
        let is_signal = matches!(error, Error::Cancelled)
            && self.context.run.handle.stop_reason() == Some(Reason::Signal);
        if self.outlives_process && (error.is_transient() || is_signal) {
            return error;
        }
        self.record_failure(&error).await;
        self.run_stop_hooks().await;
        self.announce_stop();
        error
    }

    pub(super) async fn record_failure(&mut self, error: &Error) {
        let reason = match error {
            Error::Store(_) => Reason::StoreFailed,
            Error::Refused(_) => Reason::GateFailed,
            Error::Workspace(_) | Error::Unavailable(_) => Reason::WorkspaceFailed,
            Error::Cancelled => self.context.run.handle.stop_reason().unwrap_or(Reason::Requested),
        };
        let outcome = self.state().outcome_for(reason, error.to_string());
        self.writer.record_failure(outcome).await;
    }

    async fn run_stop_hooks(&mut self) {
        let summary = self.state().summary(true);
        for hook in &self.hooks.on_stop {
            hook.run(&self.context, &summary, true).await;
        }
    }

    fn announce_stop(&self) {
        let summary = self.state().summary(true);
        record_usage(&self.span, self.state().usage());
        tracing::info!(parent: &self.span, outcome = %summary.outcome, reason = summary.reason, "the run stopped");
        self.context.run.observers.emit(Event::Stopped(Box::new(summary)));
    }
}
