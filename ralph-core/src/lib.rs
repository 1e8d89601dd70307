//! Run a coding agent again and again, with the same prompt and a fresh context, until checks
//! outside the model pass.
//!
//! ```
//! use ralph_core::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), BoxError> {
//! # let project = tempfile::tempdir()?;
//! # let project = project.path();
//! // Any program can be the agent. The harness crates add Claude Code, Codex, OpenCode, Amp and ACP.
//! let agent = CommandAgent::shell("echo line >> poem.txt");
//! let outcome = Loop::builder(agent, Prompt::text("Add one line to poem.txt."), project)
//!     .gate(CommandGate::shell("test $(wc -l < poem.txt) -ge 3"))
//!     .start().await?
//!     .run().await?;
//! assert!(outcome.is_completed() && outcome.verified);
//! assert_eq!(outcome.iterations, 3);
//! # Ok(()) }
//! ```
//!
//! Reaching a limit is an [`Outcome`](run::Outcome) too, so look at it. An [`Error`] means that the
//! loop was refused before it spent anything, or that its journal or working tree failed.
//!
//! # The parts
//!
//! | Question | Trait | Add it with | Without one |
//! |---|---|---|---|
//! | Who does the work? | [`Agent`](agent::Agent) | [`Loop::builder`] | |
//! | Where? | [`Workspace`](workspace::Workspace) | [`Loop::builder`] | a path is worked on in place |
//! | Is it right? | [`Gate`](gate::Gate) | [`gate`](LoopBuilder::gate) | completion is unverified |
//! | Is the commit right, by the owner's tests? | the [verification](verify), and any final gate | [`verification`](LoopBuilder::verification) | every claim needs evidence |
//! | Is it all there? | [`CompletionDetector`](completion::CompletionDetector) | [`until`](LoopBuilder::until) | passing checks are enough |
//! | When to wait or give up? | [`StopPolicy`](policy::StopPolicy) | [`stop_when`](LoopBuilder::stop_when) | [the defaults](policy) |
//! | Where is it recorded? | [`StateStore`](store::StateStore) | [`store`](LoopBuilder::store) | in memory |
//! | What may it touch? | [`Sandbox`](sandbox::Sandbox) | [`sandbox`](LoopBuilder::sandbox) | the [built-in one](sandbox::BuiltIn) |
//! | Who is watching? | [`Observer`](observer::Observer) | [`observe`](LoopBuilder::observe) | only `tracing` |
//!
//! With nothing asked for, a loop is confined, guarded, verified, briefed and capped. To opt out, call
//! [`without_sandbox`](LoopBuilder::without_sandbox), [`without_standard_guards`](LoopBuilder::without_standard_guards)
//! or [`brief`](LoopBuilder::brief), or give it [`MaxCost::unlimited`](policy::MaxCost::unlimited).
//!
//! Agents, gates, detectors and policies can be closures: see `from_fn` in each module. The feature
//! `testing` adds scripted agents and a workspace in memory, for testing loops in virtual time.
//!
//! # A loop for the night
//!
//! A private clone keeps your checkout untouched, the guards undo cheating, and a file store lets the run
//! be resumed. A resume is built from the same parts; limits come from the journal unless given anew.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//!
//! # async fn night() -> Result<(), BoxError> {
//! let store = FileStore::for_project(".")?;
//! let describe = || {
//!     Loop::builder(CommandAgent::shell("my-agent"), Prompt::file("PROMPT.md"), Git::private("."))
//!         .gate(CommandGate::shell("cargo test"))
//!         .until(Plan::file("PLAN.md"))
//!         .store(store.clone())
//!         .observe(|event: &Event| println!("{event:?}"))
//! };
//! let run = describe().stop_when(MaxIterations::new(10)).start().await?;
//! let id = run.id().clone();
//! if run.run().await?.reason == Reason::Iterations {
//!     let more = describe().stop_when(MaxIterations::new(30)).resume(&id).await?;
//!     println!("{}", more.run().await?);
//! }
//! # Ok(()) }
//! ```
//!
//! # Embedding
//!
//! A [`Loop`] is `Send + 'static`, and many can share a tokio runtime that has I/O and time enabled.
//! [`Loop::step`] makes one attempt at a time, and a [`Handle`] stops a loop from outside. The library
//! never prints, exits or handles signals. The crate `ralph-parallel` works on several items of a plan at
//! once, and `ralph-temporal` spreads runs over many machines.

pub mod agent;
pub mod completion;
pub mod gate;
pub mod observer;
pub mod plan;
pub mod policy;
pub mod prompt;
pub mod run;
pub mod scheduler;
pub mod store;
#[cfg(feature = "testing")]
pub mod testing;
pub mod text;
pub mod verify;

mod context;
mod engine;
mod error;
mod halt;
mod handle;
mod judge;
mod span;
mod writer;

/// The attribute that the async traits need on their `impl` blocks.
pub use async_trait::async_trait;
pub use engine::{Hook, Loop, LoopBuilder, MergeOptions, Merged, Step};
pub use error::Error;
pub use gate::inspection::{Inspection, Phase};
pub use handle::Handle;
#[doc(inline)]
pub use ralph_process as process;
#[doc(inline)]
pub use ralph_process::sandbox;
pub use ralph_support::{BoxError, Remedy};
#[doc(inline)]
pub use ralph_test_analysis::results;
#[doc(inline)]
pub use ralph_workspace as workspace;
pub use ralph_workspace::MergeError;

/// What most programs that embed a loop need, and all that it takes to write an [`Agent`](agent::Agent), a
/// [`Gate`](gate::Gate), a [`StateStore`](store::StateStore) or a [`StopPolicy`](policy::StopPolicy).
pub mod prelude {
    pub use crate::agent::{
        Access, Agent, AgentError, AgentEvent, AgentInfo, AgentRequest, CommandAgent, ErrorKind,
        Preflight, Reply,
    };
    pub use crate::completion::{CompletionDetector, Finding, Promise};
    pub use crate::gate::{CommandGate, Critic, Gate, PinnedFiles, Role, Verdict};
    pub use crate::observer::{Event, StampedEvent};
    pub use crate::plan::Plan;
    pub use crate::policy::{Decision, MaxCost, MaxIterations, MaxTime, MaxTokens, StopPolicy};
    pub use crate::prompt::Prompt;
    pub use crate::run::{
        Allowance, Cost, Message, Money, Outcome, Reason, Record, RunId, RunState, Status, Tokens,
        Usage,
    };
    pub use crate::store::{Artifact, FileStore, Journal, StateStore, StoreError};
    pub use crate::workspace::{Capability, Git};
    pub use crate::{
        BoxError, Handle, Inspection, Loop, LoopBuilder, MergeError, Phase, Step, async_trait,
    };
}
