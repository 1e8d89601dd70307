//! A run as plain data: its journal's records, the state that they fold into, and how it ended.
//!
//! Nothing here does I/O or reads a clock.

mod allowance;
mod attempt;
mod delta;
mod entry;
mod failure;
mod lanes;
mod ledger;
pub(crate) mod message;
mod money;
mod open_attempt;
mod outcome;
mod record;
pub(crate) mod review;
mod state;
mod summary;
mod usage;
mod version;
pub(crate) mod wire;

pub use allowance::Allowance;
pub use attempt::{Action, Attempt, Escalation, GateReport, Judgement, Role};
pub(crate) use entry::{CallState, Data, Entry, Remembered, Rollback, Session};
pub use failure::{AgentError, ErrorKind};
pub(crate) use lanes::LaneTotals;
pub use message::{Message, MessageError};
pub use money::{Cost, Money, Prices};
pub(crate) use open_attempt::{OpenAttempt, Stage};
pub use outcome::{Outcome, Reason, Status, Wait};
pub use ralph_plan::PlanProgress;
pub use ralph_support::ParseError;
pub use ralph_workspace::{Change, ChangeKind, Head, Location, RunId, Snapshot};
pub use record::{FormatError, Record};
pub use review::ReviewItem;
pub(crate) use state::Snapshots;
pub use state::{Question, RunState};
pub use summary::Summary;
pub use usage::{Tokens, Usage};
