//! Suites that any [`Agent`](crate::agent::Agent) or [`StateStore`](crate::store::StateStore) can
//! run, to show that it keeps its trait's contract. They panic as tests do.
#![expect(clippy::expect_used, reason = "these functions are tests")]

mod agent;
mod store;

pub use agent::{Scenario, Stage, agent};
pub use store::store;
