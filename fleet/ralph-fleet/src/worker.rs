//! `ralph-fleet worker`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use clap::Args;
use ralph_core::observer::{Event, Observer};
use ralph_core::run::RunId;
use ralph_runner::display::lines::Lines;
use ralph_runner::{Result, term};
use ralph_temporal::{Job, Worker};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

use crate::advice;
use crate::connect::connect;
use crate::job::Host;
use crate::variables::Variables;

#[derive(Args)]
pub struct Options {
    /// A directory for this worker alone. It holds clones, and may be lost at any time
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// The most runs to work on at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    max_steps: u16,
    /// Run every agent and gate in the built-in sandbox, even if its job turns that off
    #[arg(long)]
    sandbox: bool,
    /// Whose runs to take
    #[arg(long, value_name = "NAME", default_value = "ralph")]
    task_queue: String,
    /// After this time, a run goes back into the queue at the end of its step
    #[arg(long, value_name = "D", default_value = "1h", value_parser = humantime::parse_duration)]
    turn: Duration,
    /// At shutdown, how long steps may go on before their work is pushed as it is
    #[arg(long, value_name = "D", default_value = "15s", value_parser = humantime::parse_duration)]
    grace: Duration,
}

pub async fn work(options: Options) -> Result {
    hide_own_variables()?;
    tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(std::io::stderr).init();
    let signalled = shutdown_signal()?;
    let fleet = connect().await?.task_queue(&options.task_queue);
    let variables = Variables(std::env::vars_os().collect());
    let host = Host { variables, forces_sandbox: options.sandbox, store: fleet.store().clone() };
    let for_delivery = host.clone();
    let deliver = move |job: Job| {
        let host = for_delivery.clone();
        async move { host.deliver(&job).await }
    };
    let describe = move |job: Job| {
        let host = host.clone();
        async move { Ok(host.describe(&job).await?.observe(log(job.run().clone()))) }
    };
    let worker = Worker::new(fleet, options.state_dir, describe)
        .on_completed(deliver)
        .max_steps(options.max_steps.into())
        .turn(options.turn)
        .grace(options.grace);
    let runs = term::count(options.max_steps, "run");
    term::say(format!("Working on up to {runs} of the task queue {}.", options.task_queue));
    let shutdown = async {
        signalled.await;
        term::say("Shutting down. The runs go to other workers.");
    };
    worker.run(shutdown).await?;
    Ok(ExitCode::SUCCESS)
}

/// From now on, these signals resolve the future and no longer end the process.
pub fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// An agent runs as the worker's user, and could otherwise read them in `/proc`.
fn hide_own_variables() -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// Prints what `ralph run` would, with the run's name before each line.
fn log(run: RunId) -> impl Observer {
    let lines = Mutex::new(Lines::new(false));
    move |event: &Event| {
        let mut event = event.clone();
        ralph_runner::advice::add_flags(&mut event, advice::with_flags);
        let text = lines.lock().unwrap_or_else(PoisonError::into_inner).of(&event).join("\n");
        for line in text.lines().filter(|line| !line.is_empty()) {
            term::say(format!("{run} │ {line}"));
        }
    }
}
