//! The loop itself. `iteration` is the place to start reading.

mod builder;
mod edits;
mod hook;
mod iteration;
mod merge;
mod messages;
mod opening;
mod parts;
mod preflight;
mod prompts;
mod stopping;
mod unread;
mod verification;

use std::sync::Arc;

pub use builder::LoopBuilder;
pub use hook::Hook;
pub use merge::{MergeOptions, Merged};
pub(crate) use parts::Inherited;
use ralph_support::BoxFuture;
use ralph_support::fs::LazyDir;
use tracing::Instrument;

pub(crate) use self::edits::CatchUp;
use self::hook::Hooks;
pub(crate) use self::prompts::Prompts;
use self::unread::Unread;
use crate::agent::Agent;
use crate::context::TreeContext;
use crate::halt::Halt;
use crate::judge::Judge;
use crate::prompt::PromptSource;
use crate::run::{Entry, Outcome, RunId, RunState, Wait};
use crate::workspace::IntoWorkspace;
use crate::writer::Writer;
use crate::{Error, Handle};

/// One run: an agent called again and again, until gates and detectors say done or a policy stops it.
///
/// It holds the run's journal and working tree until it is dropped. Dropping it, or a future of
/// its methods, kills the processes that it started; the run can then be resumed.
pub struct Loop {
    agent: Arc<dyn Agent>,
    pub(crate) prompts: Prompts,
    pub(crate) judge: Judge,
    hooks: Hooks,
    pub(crate) writer: Writer,
    pub(crate) context: Arc<TreeContext>,
    /// Set until the loop has caught up with what the user did while no process held the run.
    pub(crate) catch_up: Option<CatchUp>,
    /// The files of the user's checkout that were not read after the run was opened.
    unread: Unread,
    /// The wait that observers were last told of, so that each is announced once.
    announced_wait: Option<Wait>,
    outlives_process: bool,
    /// Set while a step runs, so that one whose future was dropped is noticed.
    is_stepping: bool,
    span: tracing::Span,
    /// Holds the working files if the store names no place for them.
    temporary_dir: LazyDir,
}
ralph_support::opaque_debug!(Loop);

/// A loop can be started and run on any task.
const _: fn(LoopBuilder) -> Box<dyn Send> =
    |builder| Box::new(async move { builder.start().await?.run().await });

/// What [`Loop::step`] did, and what is to follow.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[must_use]
#[expect(clippy::large_enum_variant, reason = "there is one for each iteration")]
pub enum Step {
    /// Call `step` again.
    Continue,
    /// Call `step` again when the wait has ended. Before that, it returns the same.
    Wait(Wait),
    /// The run has stopped.
    Finished(Outcome),
}

impl Loop {
    /// Starts to describe a loop. `workspace` is a directory's path, or a [`Workspace`](crate::workspace::Workspace).
    pub fn builder(
        agent: impl Agent + 'static,
        prompt: impl PromptSource + 'static,
        workspace: impl IntoWorkspace,
    ) -> LoopBuilder {
        LoopBuilder::new(Arc::new(agent), Box::new(prompt), workspace.into_workspace())
    }

    /// The run's name.
    pub fn id(&self) -> &RunId {
        self.state().id()
    }

    /// The run so far.
    pub fn state(&self) -> &RunState {
        &self.writer.state
    }

    /// A handle that stops or cancels this loop.
    pub fn handle(&self) -> Handle {
        self.context.run.handle.clone()
    }

    /// Runs to the end, sleeping through waits.
    ///
    /// # Errors
    ///
    /// When the journal or the working tree fails. Every other ending is an [`Outcome`].
    pub async fn run(mut self) -> Result<Outcome, Error> {
        loop {
            match self.advance().await? {
                Step::Finished(outcome) => return Ok(outcome),
                // An agent that answers at once must not starve the runtime's other tasks.
                Step::Continue => tokio::task::consume_budget().await,
                Step::Wait(wait) => self.sleep_through(&wait).await?,
            }
        }
    }

    /// Makes at most one attempt, and returns a wait instead of sleeping.
    ///
    /// The next step may come from another process that has [opened](LoopBuilder::open) the same store.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run), and if the future of an earlier step was dropped.
    pub async fn step(&mut self) -> Result<Step, Error> {
        let step = self.advance().await?;
        if self.state().outcome().is_none() {
            // This tells a reader that the run has not crashed, although no process may hold it.
            self.is_stepping = true;
            let paused = self.writer.record(Entry::Paused).await;
            self.finish_step(paused.map_err(Error::from)).await?;
        }
        Ok(step)
    }

    pub(crate) fn advance(&mut self) -> BoxFuture<'_, Result<Step, Error>> {
        Box::pin(async move {
            if let Some(outcome) = self.state().outcome() {
                return Ok(Step::Finished(outcome.clone()));
            }
            self.begin_step()?;
            let span = self.span.clone();
            let step = async {
                let result = self.iterate().await;
                self.end_step(result).await
            };
            step.instrument(span).await
        })
    }

    pub(crate) fn begin_step(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.is_stepping, true) {
            return Err(Error::refused(
                "an earlier step of this loop did not finish; resume the run in a new one",
            ));
        }
        Ok(())
    }

    /// Stops the run if `result` says so.
    pub(crate) async fn end_step(&mut self, result: Result<(), Halt>) -> Result<Step, Error> {
        let step = self.stop_if_due(result).await;
        self.finish_step(step).await
    }

    /// An error stops the run, and leaves the loop unfit for another step.
    pub(crate) async fn finish_step<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        let value = self.or_fail(result).await?;
        self.is_stepping = false;
        Ok(value)
    }

    /// Awaits `work`, and meanwhile journals the time that passes, so that a crash loses little of it.
    pub(crate) async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let done = self.writer.drive(work).await;
        self.or_fail(done).await
    }
    /// Sleeps until `wait` is over, by the run's clock. It ends early if the handle asks for a stop.
    pub async fn sleep_through(&mut self, wait: &Wait) -> Result<(), Error> {
        let run = Arc::clone(&self.context.run);
        let sleep = async {
            tokio::select! {
                biased;
                () = run.handle.stop_requested() => {}
                _ = run.outbox.journal_failed() => {}
                () = run.clock.sleep_until(wait.until) => {}
            }
        };
        self.wait_for(sleep).await
    }
}
