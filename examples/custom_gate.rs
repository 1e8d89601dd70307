//! A gate of your own: a ratchet that lets a file shrink, and never grow.
//!
//! `cargo run --example custom_gate [AGENT]`

use ralph_core::Phase;
use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

struct NeverGrows(&'static str);

#[async_trait]
impl Gate for NeverGrows {
    fn name(&self) -> &str {
        "never grows"
    }

    /// Passing says nothing about whether the work is done.
    fn role(&self) -> Role {
        Role::Guard
    }

    async fn judge(&self, tree: Inspection) -> Result<Verdict, BoxError> {
        let size = tree.read(self.0).await?.unwrap_or_default().len();
        // The mark is kept in the journal and not in `self`, so it survives a resume.
        Ok(match tree.remembered::<usize>() {
            Some(mark) if size > mark && tree.phase() == Phase::Iteration => {
                Verdict::reject(format!("{} grew from {mark} to {size} bytes", self.0))
            }
            _ => Verdict::pass().remember(size),
        })
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("motto.txt", "It is a good idea to try again, in general.")])?;
    let agent = agent(ScriptedAgent::new([
        Turn::new().edit("motto.txt", "It is good to try again.").say("Shorter."),
        Turn::new().edit("motto.txt", "It is very good to try again.").say("Stronger."),
        Turn::new().edit("motto.txt", "Try again.").say("Shortest."),
    ]))?;

    let prompt = Prompt::text("Say what motto.txt says in under 15 bytes.");
    let ralph = Loop::builder(agent, prompt, scratch.project())
        .gate(NeverGrows("motto.txt"))
        .gate(CommandGate::shell("test $(wc -c < motto.txt) -lt 15"))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    assert!(outcome.verified, "{outcome}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn growth_is_undone_even_when_it_stays_below_the_first_size() -> Result<(), BoxError> {
    let files = ralph_core::testing::MemoryWorkspace::new().with_file("a", "12345");
    let agent = ScriptedAgent::new([Turn::new().edit("a", "1"), Turn::new().edit("a", "123")]);
    let ralph = Loop::builder(agent, Prompt::text("Shrink it."), files.clone());

    let outcome = ralph.gate(NeverGrows("a")).start().await?.run().await?;

    assert_eq!(outcome.reason, Reason::NoProgress);
    assert_eq!(files.file("a").as_deref(), Some("1"));
    Ok(())
}
