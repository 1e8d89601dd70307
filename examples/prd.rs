//! Working through the stories of a `prd.json`, on a branch in a worktree of its own.
//!
//! `cargo run --example prd [AGENT]`

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

const PROMPT: &str = "Do the first story of prd.json that does not pass, and no other.
When `sh check.sh` agrees, set its `passes` to true. Add what you learnt to progress.txt.";

const PRD: &str = r#"{"userStories": [
  {"id": "US-1", "title": "Add", "acceptanceCriteria": ["sh add.sh 2 3 prints 5"], "passes": false},
  {"id": "US-2", "title": "Double", "acceptanceCriteria": ["sh double.sh 4 prints 8"], "passes": false}
]}"#;

const CHECK: &str = r#"set -ex
[ ! -e add.sh ] || [ "$(sh add.sh 2 3)" = 5 ]
[ ! -e double.sh ] || [ "$(sh double.sh 4)" = 8 ]"#;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("PROMPT.md", PROMPT), ("prd.json", PRD), ("check.sh", CHECK)])?;
    let passing = |stories| PRD.replacen("false", "true", stories);
    let agent = agent(ScriptedAgent::new([
        Turn::new().edit("add.sh", "echo $(($1 + $2))").edit("prd.json", passing(1)).say("US-1"),
        // The plan now says done, but the check does not, so the run goes on.
        Turn::new().edit("double.sh", "echo $1$1").edit("prd.json", passing(2)).say("US-2"),
        Turn::new().edit("double.sh", "echo $(($1 * 2))").say("US-2, in numbers this time"),
    ]))?;

    let worktree = Git::private(scratch.project()).under(scratch.state());
    let ralph = Loop::builder(agent, Prompt::file("PROMPT.md"), worktree)
        .gate(CommandGate::shell("sh check.sh"))
        .until(Plan::file("prd.json"))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    assert!(outcome.verified, "{outcome}");
    assert!(!scratch.project().join("add.sh").exists(), "the checkout is untouched");
    println!("The work is on {}.", outcome.location.and_then(|at| at.branch).ok_or("no branch")?);
    Ok(())
}
