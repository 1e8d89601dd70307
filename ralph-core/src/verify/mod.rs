//! The final gates, which decide whether a run that is about to complete is verified.
//!
//! Checks pass in the agent's directory, with the agent's tests. That is less than the owner wants
//! to know, so these [`Role::Final`] gates look again once the work is done and committed:
//!
//! | Gate | Asks |
//! |---|---|
//! | [`PrintedFailures`] | Does the test runner agree with the exit code? |
//! | [`FreshCheckout`] | Do the checks pass in a new clone of the commit? |
//! | [`StartingTests`] | Does the code pass the tests that the owner started with? |
//! | [`ChangeReview`] | What should the owner look at before merging? |
//! | [`HiddenTests`] | Does it pass tests that the agent has not seen? |
//!
//! The [standard guards](crate::LoopBuilder::standard_guards) include the first four, the fresh checkout only
//! where the run has a branch. They add nothing to an ordinary iteration. Together they cost at most one setup and
//! three runs of the checks each time that the run is about to complete. Hidden tests take a fourth
//! if the starting tests no longer pass.
//!
//! A final gate of your own gets the same [`Checkout`](crate::gate::Checkout):
//!
//! ```
//! use ralph_core::gate::{self, Role, Verdict};
//! use ralph_core::workspace::{Capability, StoredFile};
//! use ralph_core::Phase;
//!
//! let on_old_node = gate::from_fn("passes on Node 20", |tree| async move {
//!     if tree.phase() != Phase::Completing {
//!         return Ok(Verdict::pass());
//!     }
//!     let checkout = tree.checkout().await?.ok_or("the workspace cannot make a checkout")?;
//!     checkout.write(".nvmrc", StoredFile::new("20")).await?;
//!     Ok(match checkout.run_checks().await.iter().find(|check| !check.passed()) {
//!         Some(check) => Verdict::unverified(format!("It fails on Node 20.\n{}", check.evidence)),
//!         None => Verdict::pass(),
//!     })
//! });
//! let on_old_node = on_old_node.with_role(Role::Final).needing(Capability::Checkout);
//! ```

mod change_review;
mod fresh_checkout;
mod hidden_tests;
mod owners_version;
mod printed_failures;
mod rerun;
mod starting_tests;

pub use change_review::ChangeReview;
pub use fresh_checkout::FreshCheckout;
pub use hidden_tests::HiddenTests;
pub use printed_failures::PrintedFailures;
pub use starting_tests::StartingTests;

use crate::Inspection;
use crate::gate::by_check::checks;
use crate::gate::{Gate, Role};
use crate::run::GateReport;

pub(crate) fn standard_gates(has_branch: bool) -> Vec<Box<dyn Gate>> {
    let mut gates: Vec<Box<dyn Gate>> = vec![Box::new(PrintedFailures::new())];
    if has_branch {
        gates.push(Box::new(FreshCheckout::new()));
    }
    gates.push(Box::new(StartingTests::new()));
    gates.push(Box::new(ChangeReview::new()));
    gates
}

/// How many tests the checks among `reports` executed.
fn executed(reports: &[GateReport]) -> Option<u64> {
    checks(reports).filter_map(|check| check.tests).reduce(u64::saturating_add)
}

/// Once one final gate has failed, another run of the checks would only repeat its evidence.
fn is_already_unverified(inspection: &Inspection) -> bool {
    inspection.reports().iter().any(|report| report.role == Role::Final && !report.passed())
}
