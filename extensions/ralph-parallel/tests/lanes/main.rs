//! Lanes with agents in this process, in memory and in virtual time.
#![allow(missing_docs, clippy::unwrap_used)]

mod batches;
mod best_of;
mod budgets;
mod items;
mod plan_edits;
mod rig;
mod sources;
mod steering;
