//! `ralph-fleet`: runs loops on many repositories and machines.
//!
//! Settings, composition and display are those of `ralph`, and scheduling is `ralph-temporal`.

mod advice;
mod cli;
mod connect;
mod demo;
mod inspect;
mod job;
mod overview;
mod steer;
mod submit;
mod variables;
mod worker;

use std::process::ExitCode;

use clap::Parser;
use ralph_runner::{REFUSED, term};

fn main() -> ExitCode {
    let command = cli::Command::parse();
    // This program starts all its processes through supervisors.
    ralph_core::process::track_detached_helpers();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let done = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(command.execute()));
    done.unwrap_or_else(|error| {
        term::complain("error", advice::with_flags(&error.to_string()));
        ExitCode::from(REFUSED)
    })
}
