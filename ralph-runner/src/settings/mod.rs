//! Every setting of a run, declared once for the command line, `ralph.toml` and the journal.

// Clap prints a doc comment in `--help`, so only the flags have one.
#![allow(missing_docs)]

mod file;
mod layer;
mod values;
mod warnings;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, Args, Parser};
pub use file::FILE;
pub use layer::Layer;
use ralph_core::agent::Access;
use ralph_core::plan::ItemStatus;
use ralph_core::run::{Money, Prices};
pub use values::{Harness, Limit, Named, PlanKey, Reviewer};

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, mut_args = reversible)]
#[command(mut_args = common_first)]
pub struct Settings {
    #[command(flatten)]
    pub agent: AgentSettings,
    #[command(flatten)]
    pub task: Task,
    #[command(flatten)]
    pub guards: Guards,
    #[command(flatten)]
    pub verification: Verification,
    #[command(flatten)]
    pub lanes: Lanes,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub bounds: Bounds,
    #[command(flatten)]
    pub workspace: WorkspaceSettings,
    #[command(flatten)]
    pub hooks: Hooks,
    #[command(flatten)]
    pub forge: ForgeSettings,
    #[command(flatten)]
    pub output: Output,
    /// The text of `--issue`, once it has been read from the forge or the journal.
    #[arg(skip)]
    pub issue_task: Option<ralph_forge::Task>,
}

/// The flags that most people need, which are those that `--help` shows.
const COMMON: [&str; 12] = [
    "agent",
    "model",
    "goal",
    "issue",
    "prompt",
    "plan",
    "gate",
    "setup",
    "max-cost",
    "max-time",
    "max-iterations",
    "sandbox",
];

fn common_first(arg: Arg) -> Arg {
    match COMMON.iter().position(|name| arg.get_long() == Some(name)) {
        // Clap lists the flags that have no heading before all others.
        Some(position) => arg.help_heading(None).display_order(position + 1),
        None => arg,
    }
}

/// Lets `--flag=false` switch off what the file or the journal has switched on.
fn reversible(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).required(false);
    let arg = arg.default_missing_value("true").default_value("false");
    arg.value_name("BOOL").hide_default_value(true).hide_possible_values(true)
}

#[derive(Args, Default)]
#[command(next_help_heading = "More about the agent")]
pub struct AgentSettings {
    /// The agent's CLI. For any other, there is --agent-cmd
    #[arg(long, conflicts_with_all = ["agent_cmd", "agent_acp"])]
    pub agent: Option<Harness>,
    /// Any command as the agent: the prompt on stdin, the final message on stdout. It reports no usage, and gets its key only through --env
    #[arg(long, value_name = "CMD", conflicts_with = "agent_acp")]
    pub agent_cmd: Option<String>,
    /// Any agent that speaks the Agent Client Protocol, such as 'opencode acp'
    #[arg(long, value_name = "CMD")]
    pub agent_acp: Option<String>,
    /// Wait when a command as agent or critic fails with this on stderr [default: the usual words]
    #[arg(long, value_name = "REGEX")]
    pub rate_limit_pattern: Option<String>,
    /// The model, in the CLI's own spelling. OpenCode needs one
    #[arg(long)]
    pub model: Option<String>,
    /// The reasoning effort, in the CLI's own spelling
    #[arg(long)]
    pub effort: Option<String>,
    /// What the CLI may do: read-only, workspace or full. It is the sandbox that enforces this [default: workspace]
    #[arg(long, value_parser = values::access)]
    pub access: Option<Access>,
    /// The most turns in one iteration (Claude Code only)
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_turns: Option<u32>,
    /// One more argument for the agent's CLI. It is journalled, so keep secrets out of it; may repeat
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub agent_arg: Vec<String>,
    /// The agent to use during a rate limit or an outage; may repeat
    #[arg(long, value_name = "AGENT[:MODEL]")]
    pub fallback: Vec<Named>,
    /// A stronger agent, which takes over after two iterations without progress
    #[arg(long, value_name = "AGENT[:MODEL]", conflicts_with = "escalate_cmd")]
    pub escalate: Option<Named>,
    /// Any command as that stronger agent
    #[arg(long, value_name = "CMD")]
    pub escalate_cmd: Option<String>,
    /// Dollars per million tokens, for each agent, fallback and critic that reports no cost
    #[arg(long, value_name = "IN,OUT[,CACHED]")]
    pub price: Option<Prices>,
}

#[derive(Args)]
#[command(next_help_heading = "The task, and when it is done")]
pub struct Task {
    /// The prompt of every iteration. A resume reads it again
    #[arg(long, value_name = "FILE", default_value = "PROMPT.md")]
    pub prompt: PathBuf,
    /// Plan and build this, with no prompt file. @FILE reads it from a file
    #[arg(long, value_name = "TEXT")]
    pub goal: Option<String>,
    /// Approve the plan for the goal in advance
    #[arg(long)]
    pub yes: bool,
    /// Another prompt for the first iteration, which may create the plan and the gates' scripts
    #[arg(long, value_name = "FILE")]
    pub init_prompt: Option<PathBuf>,
    /// Append neither the loop's rules nor the last failures to the prompt, so that each is the same but for your messages
    #[arg(long)]
    pub no_feedback: bool,
    /// A command that must pass; may repeat
    #[arg(long, value_name = "CMD")]
    pub gate: Vec<String>,
    /// Done only when the agent's final message says `<promise>TEXT</promise>`
    #[arg(long, value_name = "TEXT")]
    pub promise: Option<String>,
    /// Done only when every item of this Markdown, JSON or YAML list is
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    #[command(flatten)]
    pub plan_format: PlanFormat,
    /// Drive down the last number that this command prints. A worse iteration is undone
    #[arg(long, value_name = "CMD", conflicts_with = "maximize")]
    pub minimize: Option<String>,
    /// Drive it up instead
    #[arg(long, value_name = "CMD")]
    pub maximize: Option<String>,
    /// Done only when the number has reached this
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    pub target: Option<f64>,
    /// Take the number from what this regular expression captures
    #[arg(long, value_name = "REGEX")]
    pub metric_pattern: Option<String>,
    /// Complete at once if the gates already pass. Otherwise a run that has nothing else to wait for is refused
    #[arg(long)]
    pub ok_if_done: bool,
    /// An agent that must approve the finished work: `self` for the run's own, or `none`; may repeat [default: self for a goal]
    #[arg(long, value_name = "AGENT[:MODEL]")]
    pub critic: Vec<Reviewer>,
    /// Any command as a critic. It ends with a line `<verdict>APPROVE</verdict>` or `<verdict>REJECT</verdict>`; may repeat
    #[arg(long, value_name = "CMD")]
    pub critic_cmd: Vec<String>,
    /// The standard that critics judge by
    #[arg(long, value_name = "FILE")]
    pub rubric: Option<PathBuf>,
}

#[derive(Args)]
pub struct PlanFormat {
    /// Names a key of a plan, or chooses among its lists; may repeat
    #[arg(long, value_name = "list|title|done=KEY")]
    pub plan_key: Vec<PlanKey>,
    /// Says that a checkbox's mark or a JSON status means open, done, blocked or skipped; may repeat
    #[arg(long, value_name = "MARK=STATUS", value_parser = values::mark, allow_hyphen_values = true)]
    pub plan_mark: Vec<(String, ItemStatus)>,
}

#[derive(Args)]
#[command(next_help_heading = "Guards")]
pub struct Guards {
    /// Work that the agent did not commit is no progress
    #[arg(long)]
    pub require_commit: bool,
    /// Reject an iteration that breaks a gate which passed, after one rerun
    #[arg(long)]
    pub revert_regressions: bool,
    /// More files that the agent may not change; may repeat
    #[arg(long, value_name = "GLOB")]
    pub protect: Vec<String>,
    /// Files that the agent may change after all; may repeat
    #[arg(long, value_name = "GLOB")]
    pub unprotect: Vec<String>,
    /// More notes files, which are no progress and survive a rejection; may repeat
    #[arg(long, value_name = "GLOB")]
    pub notes: Vec<String>,
    /// Let the agent remove and skip tests
    #[arg(long)]
    pub allow_fewer_tests: bool,
    /// Count tests by this regular expression in the gates' output. A matching line adds the numbers that it captures, or 1
    #[arg(long, value_name = "REGEX")]
    pub test_pattern: Option<String>,
    /// Read results from these JUnit XML files, which a gate writes
    #[arg(long, value_name = "GLOB")]
    pub junit: Option<PathBuf>,
    /// Let the agent rewrite and prune the plan
    #[arg(long)]
    pub living_plan: bool,
    /// Reject added lines with todo!(), TODO and the like
    #[arg(long)]
    pub no_placeholders: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Verification")]
pub struct Verification {
    /// Do not complete unless the work is verified [default: true, if there is a gate]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub require_verified: Option<bool>,
    /// Let the tests that fail at the start go on failing, in `ralph merge` too
    #[arg(long)]
    pub known_failures: bool,
    /// Do not run the gates again in a fresh checkout of the commit
    #[arg(long)]
    pub no_fresh_checkout: bool,
    /// More files that are tests, besides those with the usual names; may repeat
    #[arg(long, value_name = "GLOB")]
    pub tests: Vec<String>,
    /// Tests whose new version decides, and not the starting one; may repeat
    #[arg(long, value_name = "GLOB")]
    pub may_change_tests: Vec<String>,
    /// Tests to lay over the finished work. Only a sandbox keeps the agent from reading them
    #[arg(long, value_name = "DIR")]
    pub hidden_tests: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Lanes")]
pub struct Lanes {
    /// Work on up to N ready items of the plan at once, and merge only what passes
    #[arg(long, value_name = "N", value_parser = lane_count(), conflicts_with = "best_of")]
    pub parallel: Option<u32>,
    /// Have N lanes do the whole task, and deliver the best that passes
    #[arg(long, value_name = "N", value_parser = lane_count())]
    pub best_of: Option<u32>,
    /// Run one lane's gates at a time, for a project with one port or database
    #[arg(long)]
    pub serial_gates: bool,
}

fn lane_count() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(ralph_parallel::MOST_LANES))
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Limits on the run")]
pub struct Limits {
    /// The most iterations, or `unlimited` [default for a run: 20]
    #[arg(long, value_name = "N", value_parser = values::iterations)]
    pub max_iterations: Option<Limit<u32>>,
    /// The most time, such as 90s, 10m or 2h, with waits and over all resumes
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub max_time: Option<Duration>,
    /// The most dollars, or `unlimited` [default for a run: 25, or 50 million tokens if no cost is reported]
    #[arg(long, value_name = "USD", value_parser = values::dollars)]
    pub max_cost: Option<Limit<Money>>,
    /// The most tokens, cached ones included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_tokens: Option<u64>,
    /// Stop after N iterations in a row without progress; 0 is off [default for a run: 3]
    #[arg(long, value_name = "N")]
    pub stall: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Limits on one iteration")]
pub struct Bounds {
    /// End an iteration when its context holds more tokens than this
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_context: Option<u64>,
    /// The agent's time [default: 60m]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub iteration_timeout: Option<Duration>,
    /// The agent's time without a sign of life [default: 15m]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub idle_timeout: Option<Duration>,
    /// Each gate's time [default: 30m]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub gate_timeout: Option<Duration>,
    /// Wait for a subscription's allowance to return, instead of paying for overage. A fallback works meanwhile [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub no_overage: Option<bool>,
}

#[derive(Args)]
#[command(next_help_heading = "Workspace")]
pub struct WorkspaceSettings {
    /// Work in this directory, in or outside git, and not in a private clone. The loop then makes no commit
    #[arg(long)]
    pub in_place: bool,
    /// Work in a git worktree, which shares your stashes, branches and configuration
    #[arg(long)]
    pub linked_worktree: bool,
    /// The run's branch, which must not exist yet [default: ralph/RUN, or ralph-RUN if you have a branch ralph]
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    /// Start from this commit, branch or tag, and not from your checkout's files
    #[arg(long, value_name = "COMMIT")]
    pub start_at: Option<String>,
    /// Untracked files to copy into the run's directory, beside those in .worktreeinclude. They are never committed; may repeat
    #[arg(long, value_name = "GLOB")]
    pub copy: Vec<String>,
    /// A command that prepares the run's directory and the clean checkout, such as 'npm ci'
    #[arg(long, value_name = "CMD")]
    pub setup: Option<String>,
    /// A server or database to run beside the agent and the gates, on $RALPH_PORT; may repeat
    #[arg(long, value_name = "CMD")]
    pub service: Vec<String>,
    /// A command that passes once the services are ready [default: their ports take connections]
    #[arg(long, value_name = "CMD")]
    pub service_ready: Option<String>,
    /// Confine the agent, gates and critics [default: true, unless RALPH_SANDBOX=off]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub sandbox: Option<bool>,
    /// Run the agent, gates and critics behind this command, and not in the built-in sandbox
    #[arg(long, value_name = "PREFIX")]
    pub sandbox_cmd: Option<String>,
    /// A path to make readable in the sandbox; may repeat
    #[arg(long, value_name = "PATH")]
    pub sandbox_read: Vec<PathBuf>,
    /// A path to make writable in the sandbox; may repeat
    #[arg(long, value_name = "PATH")]
    pub sandbox_write: Vec<PathBuf>,
    /// Switch the network off in the sandbox, for the agent too
    #[arg(long)]
    pub sandbox_offline: bool,
    /// A variable to pass into the sandbox, or to pass on although it looks secret. A final * stands for any ending; may repeat
    #[arg(long, value_name = "NAME", value_parser = values::variable)]
    pub env: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Hooks")]
pub struct Hooks {
    /// A command to run in the sandbox after each iteration, with the summary on stdin
    #[arg(long, value_name = "CMD")]
    pub on_iteration: Option<String>,
    /// A command to run in your checkout when the run stops, with the summary on stdin
    #[arg(long, value_name = "CMD")]
    pub on_stop: Option<String>,
    /// Each hook's time [default: 5m, 30m for --setup, and 2m for a service to get ready]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub hook_timeout: Option<Duration>,
    /// A secret-looking variable for those two hooks alone, which then both run in your checkout; may repeat
    #[arg(long, value_name = "NAME", value_parser = values::variable)]
    pub hook_env: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Forge")]
pub struct ForgeSettings {
    /// Take the task from this issue of the origin's forge, with no prompt file
    #[arg(long, value_name = "N", value_parser = values::issue)]
    pub issue: Option<u64>,
    /// The kind of forge that origin is on. Only github.com needs none
    #[arg(long, value_name = "github|gitea")]
    pub forge: Option<ralph_forge::Kind>,
    /// The branch that a pull request is for [default: your current one, and for an issue the default one]
    #[arg(long, value_name = "BRANCH")]
    pub base: Option<String>,
    /// A bot that may start and steer runs, as a maintainer can; may repeat
    #[arg(long, value_name = "NAME")]
    pub allow_bot: Vec<String>,
    /// The most runs that `ralph watch` works on at once [default: 1]
    #[arg(long, value_name = "N", value_parser = lane_count())]
    pub jobs: Option<u32>,
    /// The most dollars that all runs of `ralph watch` spend together, or `unlimited` [default: 100]
    #[arg(long, value_name = "USD", value_parser = values::dollars)]
    pub budget: Option<Limit<Money>>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// The file of settings, in place of ralph.toml. It is pinned too
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where runs are kept [default: the project's place in $XDG_STATE_HOME/ralph or ~/.local/state/ralph]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Print JSON Lines, with the summary last
    #[arg(long)]
    pub json: bool,
    /// Stream the agent's text and tool calls. Also -v
    #[arg(short, long)]
    pub verbose: bool,
}
