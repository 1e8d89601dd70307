//! `ralph`: runs a coding agent again and again until checks outside the model pass.
//!
//! This is the complete example of a binary built on `ralph-core`. It parses ([`settings`]),
//! composes ([`compose`]) and displays ([`display`], [`report`]), and has no loop logic of its own.

mod advice;
mod agents;
mod awake;
mod cli;
mod commands;
mod compose;
mod display;
mod report;
mod runs;
mod settings;
mod signals;
mod term;

use std::process::ExitCode;

use clap::Parser;
use ralph_core::BoxError;

/// The exit code of a command that was refused before it did anything.
const REFUSED: u8 = 2;

type Result<T = ExitCode> = std::result::Result<T, BoxError>;

fn main() -> ExitCode {
    let command = cli::Command::parse();
    // This program starts processes from one thread only, so no other can be taken for a helper.
    ralph_core::process::track_detached_helpers();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let done = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(command.execute()));
    done.unwrap_or_else(|error| {
        term::complain("error", advice::with_flags(&error.to_string()));
        ExitCode::from(REFUSED)
    })
}
