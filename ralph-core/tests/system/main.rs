//! Tests that need bubblewrap and real test runners. A missing tool fails them.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod adversaries;
mod cheats;
mod default_sandbox;
mod filters;
mod full_disk;
mod proof_cheats;
mod sandbox;
mod subtle_cheats;
