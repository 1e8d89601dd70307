//! The program of the crates that `check-packages` builds outside the checkout.

use ralph_core::prelude::*;
use ralph_harness_claude::Claude;
use ralph_harness_codex::Codex;
use ralph_harness_opencode::OpenCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // This compiles only if each harness was built against this very ralph-core. None is run.
    let harnesses: [&dyn Agent; 3] = [&Claude::new(), &Codex::new(), &OpenCode::new()];
    println!("{:?}", harnesses.map(Agent::name));

    let project = std::env::args().nth(1).ok_or("name a directory to work in")?;
    let agent = CommandAgent::shell("echo again >> work.txt");
    let ralph = Loop::builder(agent, Prompt::text("Go on."), project)
        .gate(CommandGate::shell("test $(wc -l < work.txt) -eq 3"));
    let outcome = ralph.start().await?.run().await?;
    println!("{outcome}");
    assert!(outcome.verified && outcome.iterations == 3);
    Ok(())
}
