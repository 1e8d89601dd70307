//! Three items at once, and a fourth that waits for them. Each is ticked when its merge has passed.
//!
//! `cargo run --example parallel [AGENT]`

use ralph_core::prelude::*;
use ralph_examples::{Scratch, agent};
use ralph_parallel::Parallel;

const PLAN: &str = "# Parts\n- [ ] red\n- [ ] green\n- [ ] blue\n# Last\n- [ ] white\n";
const PROMPT: &str = "For an item of PLAN.md, write a file with its name and the ending .txt.";
const SCRIPTED: &str = r#"touch "$RALPH_ITEM.txt"
    sed "s/\[ \] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md > ticked && mv ticked PLAN.md"#;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("PLAN.md", PLAN)])?;
    // This is called for the run, and again for each lane.
    let describe = || {
        let repository = Git::private(scratch.project()).under(scratch.state());
        let agent = agent(CommandAgent::shell(SCRIPTED))?;
        Ok(Loop::builder(agent, Prompt::text(PROMPT), repository)
            .gate(CommandGate::shell("ls red.txt green.txt blue.txt white.txt")))
    };
    let parallel =
        Parallel::items(Plan::file("PLAN.md"), 3, describe).observe_lanes(|lane, event| {
            if let (Some(item), Event::Stopped(summary)) = (&lane.item, event) {
                println!("lane {} on {item}: {}", lane.number(), summary.outcome);
            }
        });
    let outcome = parallel.start().await?.run().await?;

    println!("{outcome}");
    assert!(outcome.verified);
    Ok(())
}
