//! A `TaskSource` of your own: lanes take their work from a table in SQLite, which hears what becomes of each row.
//!
//! `cargo run --example sqlite_tasks [AGENT]`

use std::path::PathBuf;

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent};
use ralph_parallel::source::{Progress, Task};
use ralph_parallel::{Parallel, TaskSource};
use rusqlite::Connection;

const TICKETS: &str = "
    CREATE TABLE tickets (id TEXT PRIMARY KEY, title TEXT, after TEXT, state TEXT DEFAULT 'open', remark TEXT);
    INSERT INTO tickets (id, title, after) VALUES ('T-1', 'red', NULL), ('T-2', 'green', NULL), ('T-3', 'yellow', 'T-1');";

const PROMPT: &str = "For your task, write a file with its title and the ending .txt.";

#[derive(Clone)]
struct Tickets(PathBuf);

impl Tickets {
    /// SQLite blocks, so it runs off the runtime.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, BoxError> {
        let file = self.0.clone();
        Ok(tokio::task::spawn_blocking(move || work(&Connection::open(file)?)).await??)
    }
}

#[async_trait]
impl TaskSource for Tickets {
    async fn tasks(&self) -> Result<Vec<Task>, BoxError> {
        let query = "SELECT id, title, EXISTS (SELECT 1 FROM tickets first WHERE first.id = this.after AND first.state != 'merged')
                     FROM tickets this WHERE state IN ('open', 'started') ORDER BY id";
        let task = |row: &rusqlite::Row<'_>| {
            Ok(Task::new(row.get::<_, String>(0)?, row.get::<_, String>(1)?).waiting(row.get(2)?))
        };
        self.with(move |db| db.prepare(query)?.query_map([], task)?.collect()).await
    }

    async fn report(&self, run: &RunId, id: &str, progress: &Progress) -> Result<(), BoxError> {
        let (state, remark) = match progress {
            Progress::Merged => ("merged", format!("by run {run}")),
            Progress::Blocked(why) => ("blocked", why.clone()),
            _ => ("started", format!("by run {run}")),
        };
        let values = (state, remark, id.to_owned());
        self.with(move |db| {
            db.execute("UPDATE tickets SET state = ?, remark = ? WHERE id = ?", values)
        })
        .await
        .map(drop)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (scratch, dir) = (Scratch::with(&[("README.md", "# Colours")])?, tempfile::tempdir()?);
    let tickets = Tickets(dir.path().join("tickets.sqlite"));
    tickets.with(|db| db.execute_batch(TICKETS)).await?;

    let describe = || {
        let scripted = ScriptedAgent::by_item(|title| {
            Turn::new().edit(format!("{title}.txt"), title).promise("DONE")
        });
        let repository = Git::private(scratch.project()).under(scratch.state());
        Ok(Loop::builder(agent(scripted)?, Prompt::text(PROMPT), repository)
            .gate(CommandGate::shell("ls red.txt green.txt yellow.txt")))
    };
    let outcome = Parallel::tasks(tickets.clone(), 2, describe).start().await?.run().await?;

    println!("{outcome}");
    assert!(outcome.verified && tickets.tasks().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn it_passes_the_conformance_suite() -> Result<(), BoxError> {
    let dir = tempfile::tempdir()?;
    let open = async || Ok(Tickets(dir.path().join("tickets.sqlite")));
    let tickets: Tickets = open().await?;
    tickets.with(|db| db.execute_batch(TICKETS)).await?;
    ralph_parallel::source::check(tickets, open).await
}
