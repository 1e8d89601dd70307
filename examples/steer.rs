//! Directing a run from outside: an instruction, a new item, the agent's question, an overruled
//! rejection, and a person's approval. No process is needed while the run waits.
//!
//! `cargo run --example steer`

use ralph_core::gate::Approval;
use ralph_core::prelude::*;
use ralph_core::run::RunId;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, print};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("PLAN.md", "- [ ] Set the price\n"), ("terms.txt", "Dollars")])?;
    let agent = ScriptedAgent::new([
        Turn::new().say("<ask>In which currency?</ask>"),
        Turn::new()
            .edit("terms.txt", "Euros")
            .edit("price.txt", "5 EUR")
            .edit("PLAN.md", "- [x] Set the price\n- [x] Update the terms\n")
            .say("The price and the terms are in euros."),
    ]);
    let (store, run): (FileStore, RunId) = (FileStore::new(scratch.state()), "prices".parse()?);
    let ralph = || {
        Loop::builder(agent.clone(), Prompt::text("Work on PLAN.md."), scratch.project())
            .until(Plan::file("PLAN.md"))
            .gate(PinnedFiles::new().protect("terms.txt"))
            .gate(Approval::new("Is the price right?"))
            .brief(true)
            .add_to_prompt(|state| Some(format!("Iterations so far: {}.", state.iterations())))
            .stop_when(MaxIterations::new(2))
            .store(store.clone())
            .observe(print)
    };
    let outcome = ralph().id(run.clone()).start().await?.run().await?;
    assert_eq!(outcome.reason, Reason::Question);

    // Any task or process that has the store can post, while the run is live or stopped.
    store.post(&run, &Message::answer(&store.state(&run).await?, "Euros.")?).await?;
    store.post(&run, &Message::tell("Use whole numbers.")?).await?;
    store.post(&run, &Message::add("Update the terms")?).await?;
    let outcome = ralph().resume(&run).await?.run().await?;
    assert_eq!(outcome.reason, Reason::Iterations);

    // The terms are pinned, so that iteration was rejected. But the owner wanted the change.
    store.post(&run, &Message::accept(&store.state(&run).await?, 2)?).await?;
    let outcome = ralph().resume(&run).await?.run().await?;
    assert_eq!(outcome.reason, Reason::Question);

    store.post(&run, &Message::answer(&store.state(&run).await?, "Yes")?).await?;
    let outcome = ralph().resume(&run).await?.run().await?;
    assert!(outcome.verified && agent.calls() == 2, "{outcome}");
    Ok(())
}
