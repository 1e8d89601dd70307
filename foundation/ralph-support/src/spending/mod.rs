//! The arithmetic of what agents use, and of what they may use.

mod accounts;
mod allowance;
mod ledger;
mod usage;

pub use accounts::{Account, Accounts};
pub use allowance::Allowance;
pub use ledger::{CallState, LargestCall, Ledger, Tally};
pub use usage::Usage;
