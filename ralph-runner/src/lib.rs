//! The parts of the `ralph` command, which `ralph-fleet` shares. They are no stable API: to build on
//! them, copy them.
//!
//! This is the complete example of a binary built on `ralph-core`. It parses (`settings`), composes
//! (`compose`) and displays (`display`, `report`), and has no loop logic of its own.

#![doc(hidden)]
#![allow(missing_debug_implementations)]

pub mod advice;
mod agents;
mod awake;
pub mod cli;
pub mod commands;
pub mod compose;
pub mod display;
pub mod report;
pub mod runs;
pub mod settings;
mod signals;
pub mod term;

/// The exit code of a command that was refused before it did anything.
pub const REFUSED: u8 = 2;

pub type Result<T = std::process::ExitCode> = std::result::Result<T, ralph_core::BoxError>;
