//! A bot: it takes jobs from a queue, runs two at a time, merges what is verified, and reports on each.
//! Every event goes to one log, as a line of JSON. A real agent spends up to $1 on a job.
//!
//! `cargo run --example service [AGENT]`

use std::path::PathBuf;
use std::sync::Arc;

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent};
use ralph_report::Report;
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::task::JoinSet;

const JOBS_AT_ONCE: usize = 2;

struct Job {
    name: RunId,
    task: String,
    /// The command that passes when the task is done.
    check: String,
    /// What stands in for a real agent.
    script: Turn,
}

#[derive(Debug, PartialEq)]
enum Fate {
    Merged,
    NeedsPerson(String),
}

struct Bot {
    repository: Git,
    store: FileStore,
    reports: PathBuf,
    log: mpsc::UnboundedSender<String>,
    /// Merges take turns, since each is tested against the branch as the one before has left it.
    merging: Mutex<()>,
}

impl Bot {
    /// The same description runs a job and merges it, so the merge is tested by the job's own check.
    fn describe(&self, job: &Job) -> Result<LoopBuilder, BoxError> {
        let (agent, log) = (agent(ScriptedAgent::new([job.script.clone()]))?, self.log.clone());
        Ok(Loop::builder(agent, Prompt::text(&job.task), self.repository.clone())
            .id(job.name.clone())
            .gate(CommandGate::shell(&job.check))
            .stop_when(MaxCost::usd(1))
            .store(self.store.clone())
            .observe_stamped(move |event| {
                if let Ok(line) = serde_json::to_string(event) {
                    let _ = log.send(line);
                }
            }))
    }

    async fn work_on(&self, job: &Job) -> Result<Fate, BoxError> {
        let outcome = self.describe(job)?.start().await?.run().await?;
        let fate = if outcome.verified {
            self.merge(job).await?
        } else {
            Fate::NeedsPerson(outcome.to_string())
        };

        let report = Report::read(&self.store, &job.name, &self.repository).await?;
        let file = self.reports.join(job.name.as_str());
        std::fs::write(file.with_extension("html"), report.html().await?)?;
        std::fs::write(file.with_extension("md"), report.pull_request())?;
        Ok(fate)
    }

    async fn merge(&self, job: &Job) -> Result<Fate, BoxError> {
        let _turn = self.merging.lock().await;
        loop {
            return match self.describe(job)?.merge(&job.name).await {
                Ok(_) | Err(MergeError::NothingToMerge) => Ok(Fate::Merged),
                // A person has committed while the checks ran, so they have to run again.
                Err(MergeError::BranchMoved) => continue,
                Err(MergeError::Other(error)) => Err(error),
                Err(error) => Ok(Fate::NeedsPerson(error.to_string())),
            };
        }
    }

    /// Works until the queue is closed and empty. One job's error does not end the others.
    async fn serve(self, mut queue: mpsc::Receiver<Job>) -> Result<Vec<(RunId, Fate)>, BoxError> {
        let (bot, slots) = (Arc::new(self), Arc::new(Semaphore::new(JOBS_AT_ONCE)));
        let mut tasks = JoinSet::new();
        while let Some(job) = queue.recv().await {
            let (bot, slot) = (Arc::clone(&bot), Arc::clone(&slots).acquire_owned().await?);
            tasks.spawn(async move {
                let fate = bot.work_on(&job).await;
                drop(slot);
                (job.name, fate.unwrap_or_else(|error| Fate::NeedsPerson(error.to_string())))
            });
        }
        Ok(tasks.join_all().await)
    }
}

/// A job to create `file`, whose scripted agent writes `written`.
fn job(name: &str, file: &str, written: &str) -> Result<Job, BoxError> {
    Ok(Job {
        name: name.parse()?,
        task: format!("Create {file}, with one line about it."),
        check: format!("test -s {file}"),
        script: Turn::new().edit(written, "One line.\n").spend(0.25),
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = Scratch::with(&[])?;
    let (log, mut lines) = mpsc::unbounded_channel::<String>();
    let bot = Bot {
        repository: Git::private(scratch.project()).under(scratch.state()),
        store: FileStore::new(scratch.state()),
        reports: scratch.state(),
        log,
        merging: Mutex::default(),
    };
    let (jobs, queue) = mpsc::channel(16);
    let serving = tokio::spawn(bot.serve(queue));
    for new in [
        job("readme", "README.md", "README.md")?,
        job("licence", "LICENSE", "LICENSE")?,
        job("changelog", "CHANGELOG.md", "CHANGES.txt")?,
    ] {
        jobs.send(new).await.map_err(|_| "the bot has stopped")?;
    }
    drop(jobs);

    // The reader could be another process. The log ends when the bot does.
    while let Some(line) = lines.recv().await {
        let StampedEvent { run, event, .. } = serde_json::from_str(&line)?;
        match event {
            Event::AttemptFinished { total, .. } => println!("{run}: {} so far", total.cost),
            Event::Stopped(summary) => println!("{run}: {}: {}", summary.outcome, summary.detail),
            _ => {}
        }
    }
    let fates = serving.await??;
    for (run, fate) in &fates {
        let text = std::fs::read_to_string(scratch.state().join(format!("{run}.md")))?;
        println!("\n# {run}: {fate:?}\n\n{text}");
    }
    assert!(fates.iter().filter(|(_, fate)| *fate == Fate::Merged).count() >= 2);
    assert!(["README.md", "LICENSE"].iter().all(|file| scratch.project().join(file).exists()));
    Ok(())
}
