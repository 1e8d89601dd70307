//! The classic loop, `while :; do cat PROMPT.md | claude -p; done`, with a way to end.
//!
//! `cargo run --example classic [AGENT]`

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

const PROMPT: &str = "Add one line to the haiku in haiku.txt, and stop.
When it has three lines, end your message with <promise>DONE</promise>.";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("PROMPT.md", PROMPT)])?;
    let agent = agent(ScriptedAgent::new([
        Turn::new().shell("echo 'The same prompt again' >> haiku.txt").say("One line."),
        Turn::new().shell("echo 'and no memory of it' >> haiku.txt").say("Two lines."),
        Turn::new().shell("echo 'yet the file has grown' >> haiku.txt").promise("DONE"),
    ]))?;

    let ralph = Loop::builder(agent, Prompt::file("PROMPT.md"), scratch.project())
        .until(Promise::new("DONE"))
        .stop_when(MaxIterations::new(10))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    // With no gate there is only the agent's word for it.
    assert!(outcome.is_completed() && !outcome.verified, "{outcome}");
    Ok(())
}
