//! Driving a number to zero, with a stronger agent for when the usual one is stuck.
//!
//! `cargo run --example metric [STRONGER_AGENT]`

use ralph_core::agent::Escalate;
use ralph_core::gate::Metric;
use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("story.txt", "teh cat\nteh dog\n")])?;
    let usual = ScriptedAgent::new([
        Turn::new().edit("story.txt", "the cat\nteh dog\n").say("One is fixed."),
        Turn::new().edit("story.txt", "the cat\nteh dog\nteh end\n").say("I added an ending."),
        Turn::new().say("I see nothing wrong."),
    ]);
    let fix = Turn::new().edit("story.txt", "the cat\nthe dog\n").say("The other is fixed too.");
    let stronger = agent(ScriptedAgent::new([fix]))?;

    let prompt = Prompt::text("Correct the spelling in story.txt.");
    let ralph = Loop::builder(Escalate::new(usual, stronger), prompt, scratch.project())
        // `grep -c` prints a number even when that is zero.
        .metric(Metric::minimize("grep -c teh story.txt").target(0.0))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    assert!(outcome.verified, "{outcome}");
    Ok(())
}
