//! A completion detector of your own: done when a translation has every key of the original.
//!
//! `cargo run --example custom_detector [AGENT]`

use std::collections::BTreeMap;

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

type Messages = BTreeMap<String, String>;

struct Translated;

#[async_trait]
impl CompletionDetector for Translated {
    fn name(&self) -> &str {
        "translated"
    }

    async fn detect(&self, tree: Inspection) -> Result<Finding, BoxError> {
        // An error stops the run, so it is for what the agent cannot put right.
        let english = tree.read("en.json").await?.ok_or("en.json is missing")?;
        let english: Messages = serde_json::from_str(&english)?;

        let Some(french) = tree.read("fr.json").await? else { return Ok(Finding::not_yet()) };
        Ok(match serde_json::from_str::<Messages>(&french) {
            Ok(french) => Finding::done_if(english.keys().all(|key| french.contains_key(key))),
            Err(error) => Finding::problem(format!("fr.json: {error}")),
        })
    }
}

const ENGLISH: &str = r#"{"yes": "Yes", "no": "No"}"#;

fn translator() -> ScriptedAgent {
    ScriptedAgent::new([
        Turn::new().edit("fr.json", r#"{"yes": "Oui"}"#).say("All done!"),
        Turn::new().edit("fr.json", r#"{"yes": "Oui" "no": "Non"}"#).say("Added one."),
        Turn::new().edit("fr.json", r#"{"yes": "Oui", "no": "Non"}"#).say("Added a comma."),
    ])
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("en.json", ENGLISH)])?;
    let prompt = Prompt::text("Translate one more message of en.json into fr.json.");

    let ralph = Loop::builder(agent(translator())?, prompt, scratch.project())
        .until(Translated)
        .gate(PinnedFiles::new().protect("en.json"))
        .observe(print);
    let outcome = ralph.start().await?.run().await?;

    assert!(outcome.is_completed(), "{outcome}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_broken_file_goes_back_to_the_agent() -> Result<(), BoxError> {
    let files = ralph_core::testing::MemoryWorkspace::new().with_file("en.json", ENGLISH);
    let agent = translator();
    let ralph = Loop::builder(agent.clone(), Prompt::text("Translate."), files);

    let outcome = ralph.until(Translated).start().await?.run().await?;

    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 3));
    assert!(agent.prompts()[2].contains("fr.json: expected"));
    Ok(())
}
