//! The loop itself. `iteration` is the place to start reading.

mod baseline;
mod builder;
mod evidence;
mod hook;
mod inspect;
mod iteration;
mod opening;
mod trial;
mod writer;

use std::sync::Arc;

pub use builder::LoopBuilder;
pub use hook::Hook;
use tracing::Instrument;

use self::builder::Parts;
use self::writer::Writer;
use crate::agent::{Agent, record_usage};
use crate::context::Context;
use crate::inspection::Files;
use crate::observer::Event;
use crate::prompt::PromptSource;
use crate::run::{Entry, Outcome, Reason, RunId, RunState, Snapshot, Wait};
use crate::store::StoreError;
use crate::workspace::{Accept, Author, Capture, IntoWorkspace};
use crate::{BoxError, Error, Handle};

/// One run: an agent called again and again, until gates and detectors say done or a policy stops it.
///
/// It holds the run's journal and working tree until it is dropped. Dropping it, or a future of
/// its methods, kills the processes that it started; the run can then be resumed.
pub struct Loop {
    parts: Parts,
    writer: Writer,
    context: Arc<Context>,
    files: Arc<Files>,
    /// Set until what the user did while no runner was alive has been taken in.
    reopened: Option<Reopened>,
    /// Set while a step runs, so that one whose future was dropped is noticed.
    stepping: bool,
    span: tracing::Span,
    /// Where the agent can read the whole of a long failure.
    evidence: std::path::PathBuf,
    /// Holds the working files if the store names no place for them.
    _temporary: crate::support::LazyDir,
}
crate::support::opaque_debug!(Loop);

/// A loop can be started and run on any task.
const _: fn(LoopBuilder) -> Box<dyn Send> =
    |builder| Box::new(async move { builder.start().await?.run().await });

#[derive(Clone, Copy)]
struct Reopened {
    reload_prompt: bool,
}

/// What [`Loop::step`] did, and what is to follow.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[must_use]
pub enum Step {
    /// Call `step` again.
    Continue,
    /// Call `step` again when the wait has ended. Before that, it returns the same.
    Wait(Wait),
    /// The run has stopped.
    Finished(Outcome),
}

/// Why a step cannot go on to its next line.
enum Halt {
    Stop(Box<Outcome>),
    Wait(Wait),
    /// The journal says what the next step is to do.
    Again,
    Error(Error),
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Error(error.into())
    }
}

/// Only a workspace's errors are passed up as they are.
impl From<BoxError> for Halt {
    fn from(error: BoxError) -> Self {
        Self::Error(Error::of_workspace(error))
    }
}

impl Loop {
    /// Starts to describe a loop. `workspace` is a directory's path, or a [`Workspace`](crate::workspace::Workspace).
    pub fn builder(
        agent: impl Agent + 'static,
        prompt: impl PromptSource + 'static,
        workspace: impl IntoWorkspace,
    ) -> LoopBuilder {
        LoopBuilder::new(Box::new(agent), Box::new(prompt), workspace.into_workspace())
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
        self.context.handle.clone()
    }

    /// Runs to the end, sleeping through waits.
    ///
    /// # Errors
    ///
    /// When the journal or the working tree fails. Every other ending is an [`Outcome`].
    pub async fn run(mut self) -> Result<Outcome, Error> {
        loop {
            match self.advance(false).await? {
                Step::Finished(outcome) => return Ok(outcome),
                // An agent that answers at once must not starve the runtime's other tasks.
                Step::Continue => tokio::task::consume_budget().await,
                Step::Wait(wait) => self.writer.sleep(&wait, &self.context.handle).await,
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
        self.advance(true).await
    }

    async fn advance(&mut self, then_pause: bool) -> Result<Step, Error> {
        if let Some(outcome) = self.state().outcome() {
            return Ok(Step::Finished(outcome.clone()));
        }
        if std::mem::replace(&mut self.stepping, true) {
            return Err(Error::refused(
                "an earlier step of this loop did not finish; resume the run in a new one",
            ));
        }
        let span = self.span.clone();
        // Futures are pinned before they are wrapped, since moving one this large shows in a profile.
        let step = std::pin::pin!(self.iterate_and_follow(then_pause)).instrument(span).await;
        self.stepping = step.is_err();
        match step {
            Ok(step) => Ok(step),
            Err(error) => Err(Box::pin(self.fail(error)).await),
        }
    }

    async fn iterate_and_follow(&mut self, then_pause: bool) -> Result<Step, Error> {
        let step = match self.iterate().await {
            Ok(()) => Step::Continue,
            halted => Box::pin(self.follow(halted)).await?,
        };
        if then_pause && self.state().outcome().is_none() {
            self.writer.record(Entry::Paused).await?;
        }
        Ok(step)
    }

    async fn follow(&mut self, result: Result<(), Halt>) -> Result<Step, Error> {
        match result {
            Ok(()) | Err(Halt::Again) => Ok(Step::Continue),
            Err(Halt::Error(error)) => Err(error),
            Err(Halt::Wait(wait)) => Ok(Step::Wait(wait)),
            Err(Halt::Stop(mut outcome)) => {
                match self.secure_work().await {
                    Err(Halt::Error(error)) => return Err(error),
                    Ok(strays) if !strays.is_empty() => {
                        outcome.detail += "\nIn the worktree and not on the branch, being ignored, secret-looking or made by a gate: ";
                        outcome.detail += &crate::text::list(strays);
                    }
                    _ => {}
                }
                self.writer.record(Entry::Stopped(outcome.clone())).await?;
                self.announce_stop().await;
                Ok(Step::Finished(*outcome))
            }
        }
    }

    /// Leaves the tree fit for the user: accepted work committed, and unjudged work on record.
    /// Returns the files that the run's branch lacks.
    async fn secure_work(&mut self) -> Result<Vec<String>, Halt> {
        let Some(trees) = self.state().trees.clone() else { return Ok(Vec::new()) };
        if self.state().current().is_some() {
            let left_as = self.snapshot(Author::Agent, &trees.seen).await?;
            self.writer.record(Entry::Moved(left_as)).await?;
            return Ok(Vec::new());
        }
        let has_branch = self.state().location().is_some_and(|location| location.branch.is_some());
        let committed = trees.accepted.head.as_ref().and_then(|head| head.tree.as_deref());
        if has_branch && committed != Some(&trees.accepted.tree) {
            let now = self.snapshot(Author::User, &trees.seen).await?;
            if now.tree == trees.accepted.tree {
                let now =
                    self.accept(&now, Some("work that was accepted and not yet committed")).await?;
                self.writer.record(Entry::Moved(now)).await?;
            }
        }
        Ok(self.context.tree.close().await?)
    }

    async fn fail(&mut self, error: Error) -> Error {
        self.writer.fail(&error).await;
        self.announce_stop().await;
        error
    }

    async fn announce_stop(&mut self) {
        let summary = self.state().summary(true);
        record_usage(&self.span, self.state().usage());
        tracing::info!(parent: &self.span, outcome = %summary.outcome, reason = summary.reason, "the run stopped");
        for hook in &self.parts.on_stop {
            hook.run(&self.context, &summary).await;
        }
        self.context.observers.emit(|| Event::Stopped(Box::new(summary)));
    }

    fn stop(&self, reason: Reason, detail: impl Into<String>) -> Halt {
        Halt::Stop(Box::new(self.state().conclude(reason, detail)))
    }

    /// Stops if the handle has cancelled, or, unless `only_if_cancelled`, has asked for a stop.
    fn heed_handle(&self, only_if_cancelled: bool) -> Result<(), Halt> {
        let handle = &self.context.handle;
        match handle.stopping().filter(|_| !only_if_cancelled || handle.is_cancelled()) {
            Some(reason) if self.state().current().is_some() => {
                Err(self.stop(reason, "stopped on request; the last attempt's work is in the tree, and is judged on resume"))
            }
            Some(reason) => Err(self.stop(reason, "stopped on request")),
            None => Ok(()),
        }
    }

    async fn snapshot(&self, by: Author, previous: &Snapshot) -> Result<Snapshot, BoxError> {
        self.context.tree.snapshot(Capture { by, previous: Some(previous) }).await
    }

    async fn accept(
        &self,
        snapshot: &Snapshot,
        commit: Option<&str>,
    ) -> Result<Snapshot, BoxError> {
        let keep = self.state().trees.as_ref().map(|trees| [&trees.start, &trees.accepted]);
        self.context
            .tree
            .accept(Accept { snapshot, keep: keep.as_ref().map_or(&[], |keep| keep), commit })
            .await
    }
}
