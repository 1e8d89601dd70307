//! Runs with lanes: real ones for their speed-up, and mock ones for the cost of scheduling.

use std::time::{Duration, Instant};

use ralph_core::agent::{self, AgentRequest, Reply};
use ralph_core::prelude::*;
use ralph_core::testing::MemoryWorkspace;
use ralph_parallel::Parallel;

use crate::subject::{STATE, completed};

const SLOW_AGENT: &str = r#"cat > /dev/null; sleep 4; echo done > "$RALPH_ITEM"
    sed -i "s/\[ \] $RALPH_ITEM$/[x] $RALPH_ITEM/" PLAN.md"#;

pub fn plan(items: u32) -> String {
    (1..=items).map(|number| format!("- [ ] item-{number}\n")).collect()
}

pub async fn real(lanes: u32) -> Result<(), BoxError> {
    let describe = || {
        let (agent, prompt) = (CommandAgent::shell(SLOW_AGENT), Prompt::file("PROMPT.md"));
        let ralph = Loop::builder(agent, prompt, Git::private(".").under(STATE));
        Ok(ralph.gate(CommandGate::shell("true")).store(FileStore::new(STATE)))
    };
    completed(Parallel::items(Plan::file("PLAN.md"), lanes, describe).start().await?.run().await?)
}

async fn tick(request: AgentRequest) -> Result<Reply, agent::AgentError> {
    let item = request.prompt().lines().find(|line| line.starts_with("item-")).unwrap_or_default();
    let plan = request.read("PLAN.md").await?.unwrap_or_default();
    request
        .write("PLAN.md", plan.replacen(&format!("[ ] {item}\n"), &format!("[x] {item}\n"), 1))
        .await?;
    Ok(Reply::new("Done."))
}

pub async fn mock(open: u32, all: u32) -> Result<Duration, BoxError> {
    let plan = plan(all).replacen("[ ]", "[x]", all.saturating_sub(open) as usize);
    let files = MemoryWorkspace::new().with_file("PLAN.md", plan);
    let describe = || {
        let ralph = Loop::builder(agent::from_fn(tick), Prompt::text("Go on."), files.clone());
        Ok(ralph_benches::bare(ralph).stop_when(MaxIterations::unlimited()))
    };
    let started = Instant::now();
    completed(Parallel::items(Plan::file("PLAN.md"), 16, describe).start().await?.run().await?)?;
    Ok(started.elapsed())
}
