//! The inputs that the benchmarks of parts and of whole processes share.

use ralph_core::LoopBuilder;
use ralph_core::prelude::*;
use ralph_core::run::Record;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn};

/// Without the defaults that a shell loop lacks, and without a cap for a long run to reach.
pub fn bare(builder: LoopBuilder) -> LoopBuilder {
    builder.without_sandbox().without_standard_guards().brief(false).stop_when(MaxCost::unlimited())
}

/// A loop in memory, whose agent edits a file and reports its usage in each iteration.
pub fn mock_loop(files: MemoryWorkspace) -> LoopBuilder {
    let turn = |n: u32| Turn::new().edit("work.txt", n.to_string()).spend(0.01);
    bare(Loop::builder(ScriptedAgent::by_iteration(turn), Prompt::text("Go on."), files))
}

/// Runs a loop for `iterations`. Any earlier ending is an error, since it would flatter the figures.
pub async fn run_for(iterations: u32, builder: LoopBuilder) -> Result<(), BoxError> {
    let outcome = builder.stop_when(MaxIterations::new(iterations)).start().await?.run().await?;
    if outcome.reason == Reason::Iterations { Ok(()) } else { Err(outcome.to_string().into()) }
}

/// A [`mock_loop`] with a check that fails, and prints 500 bytes.
pub fn failing_loop(files: MemoryWorkspace) -> LoopBuilder {
    mock_loop(files).gate(MockGate::failing("test parses ... FAILED !\n".repeat(20)))
}

/// The journal of a [`failing_loop`] named `recorded`.
pub async fn journal(iterations: u32, files: MemoryWorkspace) -> Result<Vec<Record>, BoxError> {
    let store = MemoryStore::new();
    run_for(iterations, failing_loop(files).id("recorded".parse()?).store(store.clone())).await?;
    Ok(store.load(&"recorded".parse()?).await?)
}

/// Two lines of Claude Code's stream, of about 2 KB together: a tool call and its result.
pub fn claude_exchange(number: u64) -> String {
    let output = r#"test reads_a_\"quoted\"_name_from_the_plan ... ok\n"#.repeat(25);
    include_str!("exchange.jsonl")
        .replace("NUMBER", &format!("{number:024}"))
        .replace("OUTPUT", &output)
}
