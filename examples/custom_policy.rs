//! A stop policy of your own, and its test, which needs no engine.
//!
//! `cargo run --example custom_policy [AGENT]`

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

/// Stops once the work has spread over more files than anyone would review.
struct MaxFiles(usize);

impl StopPolicy for MaxFiles {
    fn decide(&self, run: &RunState) -> Decision {
        let kept = run.attempts().iter().filter(|attempt| !attempt.judgement.rejected);
        let changes = kept.flat_map(|attempt| &attempt.judgement.changes);
        let files: std::collections::HashSet<_> = changes.map(|change| &change.path).collect();
        Decision::stop_if(files.len() > self.0, format!("{} files have changed", files.len()))
    }
}

#[test]
fn only_a_new_file_counts_toward_the_limit() {
    let run = ralph_core::testing::History::new().turn(Turn::new().edit("a", "1"));
    let again = run.clone().turn(Turn::new().edit("a", "2"));
    let another = run.turn(Turn::new().edit("b", "1"));

    assert_eq!(MaxFiles(1).decide(&again.state()), Decision::Continue);
    assert_eq!(MaxFiles(1).decide(&another.state()), Decision::stop("2 files have changed"));
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[])?;
    let agent = agent(ScriptedAgent::by_iteration(|n| {
        Turn::new().edit(format!("proverb-{n}.txt"), "Try again.").say("One more.")
    }))?;

    let prompt = Prompt::text("Write one proverb into a new file, and stop.");
    let ralph = Loop::builder(agent, prompt, scratch.project()).stop_when(MaxFiles(2));
    let outcome = ralph.observe(print).start().await?.run().await?;

    assert_eq!(outcome.reason, Reason::Policy, "{outcome}");
    Ok(())
}
