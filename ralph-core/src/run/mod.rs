//! A run as plain data: its journal's records, the state that they fold into, and how it ended.
//!
//! Nothing here does I/O or reads a clock.

mod attempt;
mod entry;
mod lanes;
pub(crate) mod message;
mod open_attempt;
mod outcome;
pub(crate) mod proof;
mod record;
pub(crate) mod review;
mod state;
mod summary;

pub use attempt::{
    Action, Attempt, Escalation, GateReport, Judgement, MergeFailure, MergedLane, Role,
};
pub(crate) use entry::{Data, Entry, Parent, Remembered, Rollback, Session};
pub(crate) use lanes::LaneTotals;
pub use message::{Message, MessageError};
pub(crate) use open_attempt::{OpenAttempt, Stage};
pub use outcome::{Outcome, Reason, Status, Wait};
pub use proof::{Claim, ClaimState};
pub(crate) use proof::{ITEM_CHECKS, item_checks_in};
pub use ralph_plan::{Evidence, EvidenceCounts, FinishedItem, PlanProgress};
pub use ralph_support::failure::{AgentError, ErrorKind};
pub use ralph_support::money::{Cost, Money};
pub use ralph_support::spending::Allowance;
pub(crate) use ralph_support::spending::CallState;
pub use ralph_support::tokens::{Prices, Tokens};
pub(crate) use ralph_support::wire;
pub use ralph_support::{ParseError, Usage};
pub use ralph_workspace::{Change, ChangeKind, Head, Location, RunId, Snapshot};
pub use record::{FormatError, Record};
pub use review::ReviewItem;
pub(crate) use state::Snapshots;
pub use state::{Question, RunState};
pub use summary::Summary;
