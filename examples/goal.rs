//! From one sentence to a finished project: a planner drafts, the owner approves, and each item has its own check.
//!
//! `cargo run --example goal [AGENT]`

use std::sync::Arc;

use ralph_core::prelude::*;
use ralph_core::run::Message;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};
use ralph_goal::{Goal, WithGoal};

const GOAL: &str = "A shell script greet.sh that greets a person by name, or else the world";

const PLAN: &str = "- [ ] Greet by name
  Check: `sh tests/name.sh`
- [ ] Greet the world by default
  Check: `sh tests/world.sh`
";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (scratch, store) = (Scratch::with(&[("README.md", "# Greeter")])?, MemoryStore::new());
    let agent = Arc::new(agent(script())?);
    let describe = || {
        Loop::builder(agent.clone(), Prompt::text(GOAL), scratch.project())
            .goal(Goal::new())
            .store(store.clone())
            .observe(print)
    };

    let planning = describe().start().await?;
    let id = planning.id().clone();
    assert_eq!(planning.run().await?.reason, Reason::Question);

    // A real program would show this to its user, who may also have it revised with `Message::answer`.
    let state = store.state(&id).await?;
    state.open_questions().for_each(|draft| println!("{}", draft.text));
    store.post(&id, &Message::grant(&state)?).await?;

    let outcome = describe().resume(&id).await?.run().await?;
    for item in store.state(&id).await?.finished_items() {
        println!("{}: {}", item.title, item.evidence);
    }
    assert!(outcome.verified, "{outcome}");
    Ok(())
}

/// What a model would do as the planner, as the builder, and then as the critic.
fn script() -> ScriptedAgent {
    let draft = Turn::new()
        .edit(
            "specs/greet.md",
            "`sh greet.sh NAME` prints `Hello, NAME`. NAME is `world` by default.",
        )
        .edit("tests/name.sh", r#"[ "$(sh greet.sh Ralph)" = "Hello, Ralph" ]"#)
        .edit("tests/world.sh", r#"[ "$(sh greet.sh)" = "Hello, world" ]"#)
        .edit("check.sh", "sh tests/name.sh && sh tests/world.sh")
        .edit("PLAN.md", PLAN);
    let build = |code: &str| Turn::new().edit("greet.sh", code).tick(Plan::file("PLAN.md"));
    ScriptedAgent::new([
        draft.say("Planned two items."),
        build("echo Hello, $1").say("It greets by name."),
        build("echo Hello, ${1:-world}").say("It greets the world."),
        Turn::new().say("<verdict>APPROVE</verdict>"),
    ])
}
