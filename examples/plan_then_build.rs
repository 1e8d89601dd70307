//! Plan first, then build: an initializer writes the plan and the check, which are then protected.
//!
//! `cargo run --example plan_then_build [AGENT]`

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

const SPEC: &str = "`sh greet.sh NAME` prints `Hello, NAME`. With no name it greets `world`.";

const PLANNER: &str = "Read SPEC.md. Write PLAN.md, a Markdown checklist of small steps, and
check.sh, which fails until the spec is met. Implement nothing.";

const BUILDER: &str = "Read SPEC.md. Do the first open item of PLAN.md, tick it, and stop.";

const PLAN: &str = "- [ ] Greet by name\n- [ ] Greet the world by default\n";

const CHECK: &str = r#"set -ex
[ "$(sh greet.sh Ralph)" = "Hello, Ralph" ]
[ "$(sh greet.sh)" = "Hello, world" ]"#;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("SPEC.md", SPEC)])?;
    let build = |items, code| {
        Turn::new().edit("greet.sh", code).edit("PLAN.md", PLAN.replacen("[ ]", "[x]", items))
    };
    let agent = agent(ScriptedAgent::new([
        Turn::new().edit("PLAN.md", PLAN).edit("check.sh", CHECK).say("Planned two steps."),
        build(1, "echo Hello, $1").say("It greets by name."),
        build(2, "echo Hello, ${1:-world}").say("It greets the world."),
    ]))?;

    let ralph = Loop::builder(agent, Prompt::text(BUILDER), scratch.project())
        .initializer(Prompt::text(PLANNER))
        .gate(PinnedFiles::new().protect("SPEC.md"))
        .gate(CommandGate::shell("sh check.sh"))
        .until(Plan::file("PLAN.md"))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    assert!(outcome.verified, "{outcome}");
    Ok(())
}
