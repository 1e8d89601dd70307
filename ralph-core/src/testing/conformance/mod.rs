//! Suites that any [`Agent`](crate::agent::Agent), [`StateStore`](crate::store::StateStore) or
//! [`Workspace`](crate::workspace::Workspace) can run, to show that it keeps its trait's contract.
//! They panic as tests do.
#![expect(clippy::expect_used, reason = "these functions are tests")]

mod agent;
mod store;

pub use agent::{Scenario, Stage, agent};
pub use ralph_workspace::testing::workspace;
pub use store::store;
