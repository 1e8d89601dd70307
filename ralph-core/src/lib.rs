//! Run a coding agent again and again, with the same prompt and a fresh context, until checks
//! outside the model pass.

pub mod agent;
pub mod completion;
pub mod gate;
pub mod observer;
pub mod plan;
pub mod policy;
pub mod process;
pub mod prompt;
pub mod run;
pub mod sandbox;
pub mod store;
#[cfg(feature = "testing")]
pub mod testing;
pub mod text;
pub mod workspace;

mod context;
mod engine;
mod error;
mod handle;
mod inspection;
mod paths;
mod support;

/// The attribute that the async traits need on their `impl` blocks.
pub use async_trait::async_trait;

pub use engine::{Hook, Loop, LoopBuilder, Step};
pub use error::{BoxError, Error};
pub use handle::Handle;
pub use inspection::{Inspection, Phase};
use support::{blocking, forward, lock};

/// What most programs that embed a loop need.
pub mod prelude {
    pub use crate::agent::{Access, Agent, CommandAgent};
    pub use crate::completion::{CompletionDetector, Finding, Promise};
    pub use crate::gate::{CommandGate, Critic, Gate, PinnedFiles, Role, Verdict};
    pub use crate::observer::Event;
    pub use crate::plan::Plan;
    pub use crate::policy::{Decision, MaxCost, MaxIterations, MaxTime, MaxTokens, StopPolicy};
    pub use crate::prompt::Prompt;
    pub use crate::run::{Money, Outcome, Reason, RunState, Status};
    pub use crate::store::{FileStore, StateStore};
    pub use crate::workspace::Git;
    pub use crate::{BoxError, Handle, Inspection, Loop, Step, async_trait};
}
