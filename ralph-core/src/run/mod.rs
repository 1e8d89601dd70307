//! A run as plain data: its journal's records, the state that they fold into, and how it ended.
//!
//! Nothing here does I/O or reads a clock.

mod allowance;
mod attempt;
mod change;
mod failure;
mod id;
mod ledger;
mod money;
mod outcome;
mod record;
mod state;
mod summary;
mod usage;
pub(crate) mod wire;

pub use allowance::Allowance;
pub use attempt::{Action, Attempt, GateReport, Judgement, PlanProgress, Role};
pub use change::{Change, ChangeKind, Head, Location, Snapshot};
pub use failure::{AgentError, ErrorKind};
pub use id::RunId;
pub use money::{Cost, Money, ParseError, Prices};
pub use outcome::{Outcome, Reason, Status};
pub(crate) use record::{CallState, Data, Entry, Session};
pub use record::{FormatError, Record};
pub use state::{RunState, Wait};
pub use summary::Summary;
pub use usage::{Tokens, Usage};
