//! `ralph-fleet demo`: a real fleet on loopback, in which only the agent is pretend.

use std::process::ExitCode;

use futures::FutureExt;
use ralph_core::observer::{Event, Observer};
use ralph_core::process::{Command, Supervisor};
use ralph_core::run::{RunId, Status};
use ralph_runner::Result;
use ralph_runner::commands::demo::Stage;
use ralph_runner::settings::Layer;
use ralph_runner::term::say;
use ralph_servers::{Postgres, Temporal};
use ralph_store_postgres::PostgresStore;
use ralph_temporal::{Fleet, Job, Worker};

use crate::job::{Host, Request};
use crate::overview::Overview;
use crate::variables::Variables;
use crate::{inspect, submit, worker};

const REPOSITORIES: [&str; 3] = ["billing.git", "search.git", "website.git"];

const INTRODUCTION: &str = "\
This demo's agent is scripted: a shell script, with no model, key or network.
The rest is real: PostgreSQL and Temporal on loopback, two workers with a
directory each, and three repositories to which they push. Each step is queued
by itself, so watch the runs move between the workers.
";

pub async fn demo() -> Result {
    // Dropping the demo ends its processes and removes its directories.
    let signalled = worker::shutdown_signal()?;
    tokio::select! {
        result = show() => result,
        () = signalled => Ok(Status::Interrupted.exit_code().into()),
    }
}

async fn show() -> Result {
    say(INTRODUCTION);
    let stage = Stage::set().await?;
    let (mut postgres, mut temporal) = tokio::try_join!(Postgres::start(), Temporal::start())?;
    let store = PostgresStore::connect(&postgres.url()).await?;
    let connect = async || Fleet::connect_to(&temporal.address(), store.clone()).await;
    let fleet = connect().await?;
    let runs = submit_all(&stage, &fleet).await?;

    let all_stopped = async {
        for run in &runs {
            let _ = fleet.wait(run).await;
        }
    }
    .shared();
    let first = worker(1, &stage, connect().await?);
    let second = worker(2, &stage, connect().await?);
    tokio::try_join!(first.run(all_stopped.clone()), second.run(all_stopped.clone()))?;

    say("");
    inspect::list(&fleet, false).await?;
    let mut exit_code = ExitCode::SUCCESS;
    for run in &runs {
        let overview = Overview::of(&fleet, run).await?;
        if !overview.is_completed() {
            say(overview.verdict().join("\n"));
            exit_code = overview.exit_code();
        }
    }
    tokio::try_join!(postgres.stop(), temporal.stop())?;
    say("\nThe servers are stopped, and the scratch repositories are removed.");
    Ok(exit_code)
}

async fn submit_all(stage: &Stage, fleet: &Fleet) -> Result<Vec<RunId>> {
    let environment = Variables(stage.variables.clone()).for_remotes();
    let supervisor = Supervisor::new(stage.scratch.path(), environment);
    let mut runs: Vec<RunId> = Vec::new();
    for name in REPOSITORIES {
        let clone = Command::new("git").args(["clone", "--bare"]).arg(&stage.project).arg(name);
        let cloned = supervisor.probe(clone).await?;
        if !cloned.exit.success() {
            return Err(format!("cannot make {name}: {}", cloned.stderr).into());
        }
        let request = Request {
            pr: false,
            repo: stage.scratch.path().join(name).to_string_lossy().into_owned(),
            flags: Layer::default().with("agent-cmd", &format!("{} 0", stage.agent)),
            no_config: false,
        };
        let run = submit::submit_one(fleet, &request).await?;
        say(format!("Submitted {run} for {name}"));
        runs.push(run);
    }
    Ok(runs)
}

fn worker(number: u8, stage: &Stage, fleet: Fleet) -> Worker {
    let host = Host {
        variables: Variables(stage.variables.clone()),
        forces_sandbox: false,
        store: fleet.store().clone(),
    };
    let describe = move |job: Job| {
        let host = host.clone();
        async move { Ok(host.describe(&job).await?.observe(log(number, job.run().clone()))) }
    };
    let dir = stage.scratch.path().join(format!("worker-{number}"));
    Worker::new(fleet, dir, describe).max_steps(1).turn(std::time::Duration::ZERO)
}

fn log(worker: u8, run: RunId) -> impl Observer {
    move |event: &Event| {
        let what = match event {
            Event::AttemptStarted { iteration, .. } => format!("iteration {iteration}"),
            Event::Stopped(summary) => ralph_report::wording::headline(summary),
            _ => return,
        };
        say(format!("worker {worker} │ {run} │ {what}"));
    }
}
