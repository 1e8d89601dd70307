//! What a workflow and its turns tell each other. Temporal stores these in the workflow's history.

use std::time::SystemTime;

use ralph_core::run::RunId;
use serde::{Deserialize, Serialize};

/// When a run is to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// Once the iteration in progress has been judged.
    AfterIteration,
    /// At once. The work so far is pushed, and judged on resume.
    Now,
}

/// The input of the workflow, and of each turn.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub run: RunId,
    pub lease_ms: u64,
    pub stop: Option<Stop>,
}

/// What is to follow a turn.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Next {
    Turn,
    /// By Temporal's clock.
    WaitUntil(SystemTime),
    Nothing,
}
