//! From a labelled issue to a verified pull request, here on a forge in memory.
//!
//! For a real one, take `Client::of_origin(dir, None).await?` in its place, and `run` in place of `once`.
//!
//! `cargo run --example issue [AGENT]`

use std::process::Command;
use std::sync::Arc;

use ralph_core::prelude::*;
use ralph_examples::{Scratch, agent, print};
use ralph_forge::testing::{MemoryForge, Person, Stage};
use ralph_forge::{Job, Project, Watcher};

const SCRIPT: &str = "echo 'Hello, world!' > greeting; echo '<promise>DONE</promise>'";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[("greeting", "Helo, world!\n")])?;
    let (dir, state) = (scratch.project(), scratch.state());
    let publish =
        "git branch -M main && git clone -q --bare . ../origin && git remote add origin ../origin";
    Command::new("sh").args(["-c", publish]).current_dir(&dir).status()?;
    let forge = MemoryForge::new(dir.with_file_name("origin"));
    let issue =
        forge.open_issue(Person::Stranger, "The greeting has a typo", "It says `Helo`.").await;
    forge.set_label(issue, "ralph", true).await;

    let (store, agent) = (FileStore::new(&state), Arc::new(agent(CommandAgent::shell(SCRIPT))?));
    let project = Project::new(forge.clone(), &dir, store.clone());
    let work = move |job: Job| {
        let run = job.task.as_ref().map(|task| {
            Loop::builder(Arc::clone(&agent), task.prompt(), task.git(&dir).under(&state))
                .gate(CommandGate::shell("grep world greeting"))
                .store(store.clone())
                .observe(print)
        });
        async move { job.work(run.ok_or("the job has no issue")?).await }
    };
    Watcher::new(project, "ralph", work).budget(Money::usd(5)).once().await?;

    let (title, pull_request) = forge.pull_requests().pop().ok_or("no pull request was opened")?;
    println!("\n# {title}\n\n{}", pull_request.body);
    Ok(())
}
