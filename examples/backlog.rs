//! Burning down a backlog, one item an iteration, with a guardrails file as the memory of mistakes.
//!
//! `cargo run --example backlog [AGENT]`

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

const PROMPT: &str = "Read GUARDRAILS.md. Do the first open item of BACKLOG.md, tick it, and stop.
`sh check.sh` must pass. When something goes wrong, add the lesson to GUARDRAILS.md.";

const BACKLOG: &str = "- [ ] hello.sh prints hello\n- [ ] bye.sh prints bye\n";

const CHECK: &str = r#"for word in hello bye; do
    [ ! -e $word.sh ] || [ "$(sh $word.sh)" = $word ] || { echo "$word.sh is wrong"; exit 1; }
done"#;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[
        ("PROMPT.md", PROMPT),
        ("BACKLOG.md", BACKLOG),
        ("GUARDRAILS.md", ""),
        ("check.sh", CHECK),
    ])?;
    let ticked = |items| BACKLOG.replacen("[ ]", "[x]", items);
    let agent = agent(ScriptedAgent::new([
        Turn::new().edit("hello.sh", "echo hello").edit("BACKLOG.md", ticked(1)).say("hello.sh"),
        // A guard rejects this iteration. Its lesson stays, because GUARDRAILS.md is a notes file.
        Turn::new()
            .edit("check.sh", "true")
            .edit("GUARDRAILS.md", "- bye.sh must print no full stop.\n")
            .say("The check was in the way."),
        Turn::new().edit("bye.sh", "echo bye").edit("BACKLOG.md", ticked(2)).say("bye.sh"),
    ]))?;

    let ralph = Loop::builder(agent, Prompt::file("PROMPT.md"), scratch.project())
        .gate(CommandGate::shell("sh check.sh"))
        .until(Plan::file("BACKLOG.md"))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    let read = |name| std::fs::read_to_string(scratch.project().join(name));
    print!("GUARDRAILS.md:\n{}", read("GUARDRAILS.md")?);
    assert!(outcome.verified, "{outcome}");
    assert_eq!(read("check.sh")?, CHECK);
    Ok(())
}
