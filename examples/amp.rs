//! Any CLI as an agent, here Amp through `CommandAgent`.
//!
//! **Untested against the real service.** The command comes from Amp's documentation.
//!
//! `cargo run --example amp [amp]`

use std::time::Duration;

use ralph_core::policy::{IdleTimeout, IterationTimeout};
use ralph_core::prelude::*;
use ralph_examples::{Scratch, print};

/// Reads its prompt on stdin and prints only its last message, as `amp -x` is said to.
const STAND_IN: &str = "cat > /dev/null; echo hello > hello.txt; echo 'I wrote hello.txt.'";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[])?;
    let amp = match std::env::args().nth(1).as_deref() {
        // Amp runs its tools without asking, so only the loop's sandbox confines it.
        Some("amp") => CommandAgent::shell("amp -x").credential("AMP_API_KEY"),
        Some(other) => Err(format!("`{other}` is not amp, the one agent that this example takes"))?,
        None => CommandAgent::shell(STAND_IN),
    };

    // It is silent until it ends, so silence is no sign of a hang. It reports no cost either, which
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
