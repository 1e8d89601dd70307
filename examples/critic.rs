//! A builder and a critic, for quality that no test can check.
//!
//! `cargo run --example critic [AGENT]`

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

const PROMPT: &str = "Write error.txt: the message that a user sees when the disk is full.";
const RUBRIC: &str = "It says what happened and what to do next, in at most two sentences.";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[])?;
    let builder = agent(ScriptedAgent::new([
        Turn::new().edit("error.txt", "Error 28.").say("Short and exact."),
        Turn::new().edit("error.txt", "The disk is full. Free some space.").say("Rewritten."),
    ]))?;
    // Any agent will do, another vendor's too. It sees the diff, never the builder's own account.
    let critic = agent(ScriptedAgent::new([
        Turn::new().say("It does not say what to do.\n<verdict>REJECT</verdict>"),
        Turn::new().say("<verdict>APPROVE</verdict>"),
    ]))?;

    let ralph = Loop::builder(builder, Prompt::text(PROMPT), scratch.project())
        .gate(CommandGate::shell("test -s error.txt"))
        .gate(Critic::new(critic).rubric(Prompt::text(RUBRIC)))
        .stop_when(MaxIterations::new(5))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    assert!(outcome.verified, "{outcome}");
    Ok(())
}
