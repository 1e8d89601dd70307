//! The commands, and where each one is carried out.

use clap::Parser;
use ralph_core::run::{Message, RunId};
use ralph_runner::Result;
use ralph_runner::commands::{logs, report};
use ralph_runner::settings::Layer;

use crate::connect::connect;

use crate::{demo, inspect, job, steer, submit, worker};

const AFTER_HELP: &str = "\
Every command but `demo` reads RALPH_DATABASE_URL and TEMPORAL_ADDRESS.
Whoever can submit a run can run commands on the workers.";

/// Runs ralph loops on many repositories and machines, with Temporal and PostgreSQL.
#[derive(Parser)]
#[command(name = "ralph-fleet", bin_name = "ralph-fleet", version, after_help = AFTER_HELP)]
pub enum Command {
    /// Start both servers on loopback, and watch two workers finish scripted jobs
    Demo,
    /// Work on the fleet's runs until SIGTERM or Ctrl-C
    Worker(worker::Options),
    /// Queue one run for each repository, and print their names
    #[command(mut_args = job::hide_if_impossible)]
    Submit(Box<submit::Options>),
    /// Wait until runs have stopped, and exit as `ralph run` would for the first that is not done
    Wait {
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<RunId>,
        /// Print one summary object a line
        #[arg(long)]
        json: bool,
    },
    /// List all runs, with totals
    List {
        /// Print one summary object a line
        #[arg(long)]
        json: bool,
    },
    /// Show where a run stands
    Status {
        run: RunId,
        /// Print the summary object
        #[arg(long)]
        json: bool,
    },
    /// Print what the agent and the gates wrote
    Logs {
        run: RunId,
        #[command(flatten)]
        options: logs::Options,
    },
    /// Write a run up as one self-contained page, or as the description of a pull request
    Report {
        run: RunId,
        #[command(flatten)]
        files: report::Files,
    },
    /// Stop runs once their iteration has been judged
    Stop {
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<RunId>,
        /// End the iteration now
        #[arg(long)]
        now: bool,
    },
    /// Queue a run again. A flag given here replaces the earlier one
    #[command(mut_args = job::hide_if_impossible)]
    Resume {
        run: RunId,
        #[command(flatten)]
        flags: Layer,
    },
    /// Give a run an instruction, for every later prompt and for critics
    Tell {
        #[arg(long)]
        run: RunId,
        /// Up to 16 KiB
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Add an item to a run's plan
    Add {
        #[arg(long)]
        run: RunId,
        #[arg(allow_hyphen_values = true)]
        title: String,
    },
    /// Take the open item with exactly this title out of a run's plan
    Drop {
        #[arg(long)]
        run: RunId,
        #[arg(allow_hyphen_values = true)]
        title: String,
    },
    /// Answer a run's open questions. A run that waits for the answer goes on
    Answer {
        #[arg(long)]
        run: RunId,
        /// Up to 16 KiB
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Approve a draft, accept finished work despite the objections to it, or overrule the rejection of iteration N
    Accept {
        #[arg(long)]
        run: RunId,
        #[arg(value_name = "N")]
        iteration: Option<u32>,
    },
}

impl Command {
    pub async fn execute(self) -> Result {
        match self {
            Self::Demo => demo::demo().await,
            Self::Worker(options) => worker::work(options).await,
            Self::Submit(options) => submit::submit(*options).await,
            Self::Wait { runs, json } => inspect::wait(&runs, json).await,
            Self::List { json } => inspect::list(&connect().await?, json).await,
            Self::Status { run, json } => inspect::status(&run, json).await,
            Self::Logs { run, options } => inspect::logs(&run, &options).await,
            Self::Report { run, files } => inspect::report(&run, files).await,
            Self::Stop { runs, now } => steer::stop(&runs, now).await,
            Self::Resume { run, flags } => steer::resume(&run, flags).await,
            Self::Tell { run, text } => steer::send(&run, |_| Message::tell(&text)).await,
            Self::Add { run, title } => steer::send(&run, |_| Message::add(&title)).await,
            Self::Answer { run, text } => {
                steer::send(&run, |state| Message::answer(state, &text)).await
            }
            Self::Drop { run, title } => steer::send(&run, |_| Message::drop(&title)).await,
            Self::Accept { run, iteration } => {
                steer::send(&run, |state| {
                    iteration.map_or_else(
                        || Message::grant(state),
                        |number| Message::accept(state, number),
                    )
                })
                .await
            }
        }
    }
}
