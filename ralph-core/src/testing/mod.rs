//! Testing loops, and your own parts of them, with no model. Needs the feature `testing`.
//!
//! With a [`MemoryWorkspace`] and tokio's paused clock, a loop uses no process, git or disk, and a
//! night of rate limits takes milliseconds:
//!
//! ```
//! use std::time::Duration;
//! use ralph_core::prelude::*;
//! use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), ralph_core::Error> {
//! // In a test: #[tokio::test(start_paused = true)]
//! let agent = ScriptedAgent::new([
//!     Turn::new().edit("draft.txt", "1").spend(0.40).take(Duration::from_mins(30)),
//!     Turn::new().rate_limited(Duration::from_hours(5)),
//!     Turn::new().edit("done.txt", "2").spend(0.40),
//! ]);
//! let outcome = Loop::builder(agent, Prompt::text("Finish it."), MemoryWorkspace::new())
//!     .gate(MockGate::needs_file("done.txt"))
//!     .start().await?
//!     .run().await?;
//! assert!(outcome.is_completed());
//! assert_eq!(outcome.iterations, 2);
//! # Ok(()) }
//! ```
//!
//! | To test | Use |
//! |---|---|
//! | a policy, with no engine | [`History`] |
//! | a gate, detector or whole loop | [`ScriptedAgent`], [`MockAgent`], [`MockGate`], [`misbehaving`] |
//! | a part that runs commands | [`FakeCommands`] |
//! | a part that reads the time | [`LoopBuilder::clock_at`](crate::LoopBuilder::clock_at), [`History::starting_at`] |
//! | an agent, a store or a workspace of your own | [`conformance`] |

pub mod conformance;
mod fake_commands;
mod history;

pub mod misbehaving;
mod mock_agent;
mod mock_gate;
mod recorded_cli;
mod scripted;

pub use history::History;
pub use mock_agent::{MockAgent, MockCall, MockCalls};
pub use mock_gate::MockGate;
pub use ralph_process::{FakeCommands, FakeRun};
pub use ralph_workspace::testing::MemoryWorkspace;
pub use recorded_cli::{Played, RecordedCli};
pub use scripted::{ScriptedAgent, Turn};
