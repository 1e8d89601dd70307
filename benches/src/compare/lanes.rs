//! Runs with lanes: real ones for their speed-up, and mock ones for the cost of scheduling.

use std::time::{Duration, Instant};

use ralph_core::LoopBuilder;
use ralph_core::agent::{self, AgentRequest, Reply};
use ralph_core::prelude::*;
use ralph_core::sandbox::BuiltIn;
use ralph_core::testing::MemoryWorkspace;
use ralph_parallel::Parallel;

use crate::subject::{STATE, completed};

/// With `$breaks`, the first try at every eighth item leaves a file that passes in its lane, and fails the merged result.
const SLOW_AGENT: &str = r#"cat > /dev/null; sleep 6
    item=${RALPH_ITEM:-$(grep -m1 '\[ ]' PLAN.md | cut -c7-)}; echo done > "$item"
    if [ -e "breaks-$item" ]; then rm "breaks-$item"; elif $breaks && [ $((${item#item-} % 8)) = 3 ]; then touch "breaks-$item"; fi
    sed -i "s/\[ \] $item$/[x] $item/" PLAN.md"#;
const SLOW_CHECK: &str =
    r#"echo check >> "$counts"; sleep 2; [ -n "$RALPH_LANE" ] || ! ls breaks-* > /dev/null 2>&1"#;

/// Gets a line for each run of the check and of the setup.
pub const COUNTS: &str = "../counts";

pub fn plan(items: u32) -> String {
    (1..=items).map(|number| format!("- [ ] item-{number}\n")).collect()
}

/// One lane is a plain loop, which needs no merges.
pub async fn real(lanes: u32, breaks: bool) -> Result<(), BoxError> {
    std::fs::write(COUNTS, "")?;
    let counts = std::fs::canonicalize(COUNTS)?;
    let describe = || -> Result<LoopBuilder, BoxError> {
        let (agent, prompt) = (CommandAgent::shell(SLOW_AGENT), Prompt::file("PROMPT.md"));
        let workspace = Git::private(".").under(STATE).setup(r#"echo setup >> "$counts""#);
        Ok(Loop::builder(agent, prompt, workspace)
            .gate(CommandGate::shell(SLOW_CHECK))
            .sandbox(BuiltIn::new().write(&counts))
            .env("counts", counts.to_string_lossy())
            .env("breaks", breaks.to_string())
            .stop_when(MaxIterations::unlimited())
            .store(FileStore::new(STATE)))
    };
    let plan = Plan::file("PLAN.md");
    completed(match lanes {
        1 => describe()?.until(plan).start().await?.run().await?,
        _ => Parallel::items(plan, lanes, describe).start().await?.run().await?,
    })
}

async fn tick(request: AgentRequest) -> Result<Reply, agent::AgentError> {
    let item = request.item().unwrap_or_default();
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
