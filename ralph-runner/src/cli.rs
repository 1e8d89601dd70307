//! The commands, and where each one is carried out.

use std::path::PathBuf;

use clap::{CommandFactory, Parser};
use ralph_core::MergeOptions;
use ralph_core::run::{Message, RunId};

use crate::Result;
use crate::commands::steer::{self, Addressee};
use crate::commands::{
    clean, demo, doctor, help, init, logs, merge, plan, pr, replay, report, run, status, stop,
    watch,
};
use crate::runs::{Place, Which};
use crate::settings::{Layer, Limits, PlanFormat};

/// Runs a coding agent again and again, with a fresh context each time, until checks pass.
#[derive(Parser)]
#[command(
    name = "ralph",
    bin_name = "ralph",
    version,
    after_help = "New here? Try `ralph demo`, then `ralph init`."
)]
pub enum Command {
    /// Watch a scripted agent finish a small project. It needs no agent CLI, key or network
    Demo {
        /// Keep the scratch project, to try the other commands on
        #[arg(long)]
        keep: bool,
        /// Print JSON Lines, with the summary last
        #[arg(long)]
        json: bool,
    },
    /// Write a prompt, a plan and ralph.toml into this project. Nothing is overwritten
    Init,
    /// Check that a run could start, and show its limits. Nothing is spent
    Doctor(Layer),
    /// Start a run. Every flag is also a key of ralph.toml, and flags win
    Run(Layer),
    /// Go on with a run. A flag given here replaces the journalled one
    Resume {
        /// The run [default: the latest]
        run: Option<RunId>,
        #[command(flatten)]
        flags: Layer,
    },
    /// Show where a run stands
    Status {
        #[command(flatten)]
        which: Which,
        /// Print the summary object
        #[arg(long)]
        json: bool,
    },
    /// List this project's runs
    List {
        #[command(flatten)]
        place: Place,
        /// Print one summary object a line
        #[arg(long)]
        json: bool,
    },
    /// Print what the agent and the gates wrote
    Logs {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        options: logs::Options,
    },
    /// Give a run an instruction, for every later prompt and for critics
    Tell {
        #[command(flatten)]
        to: Addressee,
        /// Up to 16 KiB
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Add an item to a run's plan
    Add {
        #[command(flatten)]
        to: Addressee,
        #[arg(allow_hyphen_values = true)]
        title: String,
    },
    /// Take an open item out of a run's plan
    Drop {
        #[command(flatten)]
        to: Addressee,
        /// Its title, or a part that no other open item has
        #[arg(allow_hyphen_values = true)]
        title: String,
    },
    /// Answer a run's open questions
    Answer {
        #[command(flatten)]
        to: Addressee,
        /// Up to 16 KiB
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Approve a draft, accept finished work despite the objections to it, or overrule the rejection of iteration N
    Accept {
        #[command(flatten)]
        to: Addressee,
        /// The rejected iteration whose work is to be taken after all
        #[arg(value_name = "N")]
        iteration: Option<u32>,
    },
    /// Stop a run once its iteration has been judged
    Stop {
        #[command(flatten)]
        which: Which,
        /// End the iteration now
        #[arg(long)]
        now: bool,
    },
    /// Merge a verified run with your current branch, if the result is verified too
    Merge {
        #[command(flatten)]
        which: Which,
        /// Make one commit of all the work
        #[arg(long)]
        squash: bool,
        /// Take a run that is not verified. The gates must still pass
        #[arg(long)]
        unverified: bool,
    },
    /// Push a verified run, and open or update its pull request
    Pr {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        options: pr::Options,
    },
    /// Work on each issue that has a label, and on what comes back from our pull requests
    Watch {
        /// The label that a maintainer gives an issue
        #[arg(long, value_name = "LABEL", display_order = 0)]
        label: String,
        /// Do what is due, and exit
        #[arg(long, display_order = 0)]
        once: bool,
        #[command(flatten)]
        flags: Layer,
    },
    /// Remove the worktrees and branches of finished runs whose work is merged
    Clean {
        /// The run [default: all that have finished]
        run: Option<RunId>,
        #[command(flatten)]
        place: Place,
        /// Remove unmerged and uncommitted work too
        #[arg(long)]
        force: bool,
    },
    /// Show a plan as the loop reads it
    Plan {
        /// A Markdown checklist, or JSON or YAML such as prd.json
        file: PathBuf,
        #[command(flatten)]
        format: PlanFormat,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Write a run up as one self-contained page, or as the description of a pull request
    Report {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        files: report::Files,
    },
    /// Show where other limits would have stopped a recorded run. No agent is called
    Replay {
        #[command(flatten)]
        which: Which,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        limits: Limits,
    },
    /// List every flag of a run. Each is also a key of ralph.toml
    Flags {
        /// Print the page of the docs
        #[arg(long, hide = true)]
        markdown: bool,
    },
    /// Print the completions for a shell, as in `source <(ralph completions bash)`
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub async fn execute(self) -> Result {
        match self {
            Self::Demo { keep, json } => demo::demo(keep, json).await,
            Self::Init => init::init(),
            Self::Doctor(flags) => doctor::doctor(flags).await,
            Self::Run(flags) => run::start(flags).await,
            Self::Resume { run, flags } => run::resume(run, flags).await,
            Self::Status { which, json } => status::status(&which, json).await,
            Self::List { place, json } => status::list(&place, json).await,
            Self::Logs { which, options } => logs::logs(&which, &options).await,
            Self::Tell { to, text } => steer::send(&to, |_| Message::tell(&text)).await,
            Self::Add { to, title } => steer::send(&to, |_| Message::add(&title)).await,
            Self::Drop { to, title } => steer::drop(&to, &title).await,
            Self::Answer { to, text } => steer::send(&to, |run| Message::answer(run, &text)).await,
            Self::Accept { to, iteration } => {
                steer::send(&to, |run| {
                    iteration
                        .map_or_else(|| Message::grant(run), |number| Message::accept(run, number))
                })
                .await
            }
            Self::Stop { which, now } => stop::stop(&which, now).await,
            Self::Clean { run, place, force } => clean::clean(run, &place, force).await,
            Self::Plan { file, format, json } => plan::plan(&file, &format, json),
            Self::Merge { which, squash, unverified } => {
                merge::merge(
                    &which,
                    MergeOptions::new().squash(squash).allow_unverified(unverified),
                )
                .await
            }
            Self::Pr { which, options } => pr::send(&which, options).await,
            Self::Watch { label, once, flags } => watch::watch(label, once, flags).await,
            Self::Flags { markdown } => help::flags(markdown),
            Self::Completions { shell } => help::completions(shell, Self::command()),
            Self::Report { which, files } => report::write(&which, files).await,
            Self::Replay { which, limits, json } => replay::replay(&which, &limits, json).await,
        }
    }
}
