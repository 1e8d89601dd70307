//! Amp as the agent, or in its place any command through `CommandAgent`.
//!
//! `cargo run --example amp [amp]`

use std::time::Duration;

use ralph_core::policy::{IdleTimeout, IterationTimeout};
use ralph_core::prelude::*;
use ralph_examples::{Scratch, print};
use ralph_harness_amp::Amp;

/// Reads its prompt on stdin, and prints only its last message.
const STAND_IN: &str = "cat > /dev/null; echo hello > hello.txt; echo 'I wrote hello.txt.'";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[])?;
    let amp: Box<dyn Agent> = match std::env::args().nth(1).as_deref() {
        // Amp runs its tools without asking, so only the loop's sandbox confines it.
        Some("amp") => Box::new(Amp::new()),
        Some(other) => Err(format!("`{other}` is not amp, the one agent that this example takes"))?,
        None => Box::new(CommandAgent::shell(STAND_IN)),
    };

    // A command may be silent until it ends, so its silence is no sign of a hang. It reports no usage either, which
    // leaves time and iterations as the bounds.
    let patience = Duration::from_mins(20);
    let ralph = Loop::builder(amp, Prompt::text("Write hello into hello.txt."), scratch.project())
        .gate(CommandGate::shell("grep hello hello.txt"))
        .stop_when(IdleTimeout::new(patience))
        .stop_when(IterationTimeout::new(patience))
        .stop_when(MaxIterations::new(3))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    assert!(outcome.verified, "{outcome}");
    Ok(())
}
