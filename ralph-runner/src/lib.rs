//! The `ralph` command. It parses (`settings`), composes (`compose`) and displays (`display`), and has
//! no loop logic of its own.
//!
//! `ralph-fleet` takes the same flags and prints the same lines, so it uses what is public here. That
//! changes with the command: build a program of your own on `ralph-core`.

#![allow(missing_debug_implementations)]

pub mod advice;
mod agents;
mod awake;
mod cli;
pub mod commands;
pub mod compose;
pub mod display;
mod forge;
pub mod journalled;
mod runs;
pub mod settings;
mod signals;
pub mod term;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

/// The exit code of a command that was refused before it did anything.
pub const REFUSED: u8 = 2;

/// What a command ends with.
pub type Result<T = ExitCode> = std::result::Result<T, ralph_core::BoxError>;

/// Carries out the command that this process was given.
pub fn main() -> ExitCode {
    let matches = commands::help::shorten(cli::Command::command()).get_matches();
    let command = cli::Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // This program starts processes from one thread only, so no other can be taken for a helper.
    ralph_core::process::track_detached_helpers();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let done = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(command.execute()));
    done.unwrap_or_else(|error| {
        term::complain("error", advice::with_flags(&error.to_string()));
        ExitCode::from(REFUSED)
    })
}
