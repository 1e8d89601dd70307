//! `ralph`: runs a coding agent again and again until checks outside the model pass.

use std::process::ExitCode;

use clap::Parser;
use ralph_runner::{REFUSED, advice, cli, term};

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
