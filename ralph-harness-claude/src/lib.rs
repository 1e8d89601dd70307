//! [Claude Code](https://code.claude.com) as an agent for ralph loops.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_harness_claude::Claude;
//!
//! # async fn example() -> Result<(), ralph_core::Error> {
//! let outcome = Loop::builder(Claude::new().model("sonnet"), Prompt::file("PROMPT.md"), ".")
//!     .gate(CommandGate::shell("cargo test"))
//!     .stop_when(MaxCost::usd(5))
//!     .start().await?
//!     .run().await?;
//! # Ok(()) }
//! ```

mod errors;
mod stream;

use std::path::PathBuf;

use ralph_core::agent::harness::{Harness, Options, Parser};
use ralph_core::agent::{Access, AgentError, AgentInfo, AgentRequest, ErrorKind};
use ralph_core::process::{Command, Signal, Supervisor};

/// Variables that the harness sets, unless the user has.
const DEFAULTS: [(&str, &str); 2] = [
    // The CLI's own ten retries take three minutes, and the loop backs off by itself.
    ("CLAUDE_CODE_MAX_RETRIES", "2"),
    ("DISABLE_AUTOUPDATER", "1"),
];

/// Memory would reach the next iteration, and the others keep the process alive after its result.
const SWITCHED_OFF: [&str; 3] = [
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "CLAUDE_CODE_DISABLE_CRON",
];

/// What a Claude Code that started the host leaves behind, and a switch that sleeps through limits.
const REMOVED: [&str; 8] = [
    "CLAUDECODE",
    "CLAUDE_PID",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CLAUDE_CODE_RETRY_WATCHDOG",
];

/// The variables that choose a credential, the strongest first, and what else each one needs.
const CREDENTIALS: [(&str, &[&str]); 6] = [
    ("CLAUDE_CODE_USE_BEDROCK", &["AWS_*"]),
    ("CLAUDE_CODE_USE_VERTEX", &["GOOGLE_*", "CLOUD_ML_REGION", "VERTEX_*"]),
    ("CLAUDE_CODE_USE_FOUNDRY", &["AZURE_*"]),
    ("ANTHROPIC_AUTH_TOKEN", &[]),
    ("ANTHROPIC_API_KEY", &[]),
    ("CLAUDE_CODE_OAUTH_TOKEN", &[]),
];

/// The `claude` CLI. It reports tokens, context size and compaction as it runs, and cost at the end.
///
/// | [`Access`] | What Claude may do |
/// |---|---|
/// | `ReadOnly` | Read, search, and run commands that change nothing. Settings and hooks are ignored |
/// | `Workspace` | Edit the project, run any command, and use the web |
/// | `Full` | Anything. The CLI refuses this as root, unless you set `IS_SANDBOX=1` |
#[derive(Debug, Clone, Default)]
pub struct Claude {
    options: Options,
    max_turns: Option<u32>,
}

ralph_core::harness_agent!(Claude);

impl Claude {
    /// Ends each call after this many requests to the model. The work so far is kept and judged.
    #[must_use]
    pub fn max_turns(self, turns: u32) -> Self {
        Self { max_turns: Some(turns), ..self }
    }

    fn credential(&self, host: &Supervisor) -> Option<(&'static str, &'static [&'static str])> {
        let is_set = |name| self.options.var(host, name).is_some_and(|value| value != "0");
        CREDENTIALS.into_iter().find(|(name, _)| is_set(name))
    }

    /// Lets a sandbox show the login, which the CLI refreshes, and the settings. They can name
    /// hooks that the user's next session would run, so they stay read-only.
    fn with_login(&self, command: Command, host: &Supervisor) -> Command {
        let path = |name| self.options.var(host, name).map(PathBuf::from);
        let (dir, state) = match (path("CLAUDE_CONFIG_DIR"), path("HOME")) {
            (Some(dir), _) => (dir.clone(), dir),
            (None, Some(home)) => (home.join(".claude"), home),
            (None, None) => return command,
        };
        command
            .writes(dir.join(".credentials.json"))
            .reads(dir.join("settings.json"))
            .reads(dir.join("CLAUDE.md"))
            .reads(state.join(".claude.json"))
    }
}

impl Harness for Claude {
    const NAME: &'static str = "claude";
    const INSTALL: &'static str = "npm install -g @anthropic-ai/claude-code";

    fn check(&self, host: &Supervisor) -> Result<AgentInfo, AgentError> {
        if self.max_turns == Some(0) {
            return Err(AgentError::new(ErrorKind::Config, "the cap on turns must be at least 1"));
        }
        Ok(AgentInfo::new().note(match self.credential(host) {
            Some(("ANTHROPIC_API_KEY", _)) => {
                "claude: using ANTHROPIC_API_KEY, which is billed by the token even if you have a \
                 subscription. Unset it to use the subscription."
                    .into()
            }
            Some((name, _)) => format!("claude: using {name}."),
            None => "claude: using its own login.".to_owned(),
        }))
    }

    fn command(&self, command: Command, request: &AgentRequest) -> Command {
        let host = request.supervisor();
        let permissions = match self.options.access_for(request) {
            Access::Full => "--dangerously-skip-permissions",
            Access::Workspace => {
                "--permission-mode acceptEdits --allowedTools Bash,Read,WebFetch,WebSearch"
            }
            // `dontAsk` alone would still obey the user's allow rules and run the project's hooks.
            _ => {
                "--restricted --tools Read,Grep,Glob,Bash --permission-mode dontAsk --strict-mcp-config"
            }
        };
        let budget = request.allowance().cost().map(|left| left.as_usd().to_string());
        let command = command
            .args("-p --output-format stream-json --verbose --no-session-persistence".split(' '))
            .args(["--disallowedTools", "Monitor"])
            .args(permissions.split(' '))
            .option("--model", self.options.model.as_ref())
            .option("--effort", self.options.effort.as_ref())
            .option("--max-turns", self.max_turns.map(|turns| turns.to_string()))
            .option("--max-budget-usd", budget)
            .pass_env(["ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "BASH_DEFAULT_TIMEOUT_MS"])
            .pass_env(["BASH_MAX_TIMEOUT_MS", "API_TIMEOUT_MS", "IS_SANDBOX"])
            .pass_env(self.credential(host).into_iter().flat_map(|(_, needs)| needs).copied())
            // On any other signal the CLI exits without its cost.
            .stop_with(Signal::Interrupt);
        let unset = DEFAULTS.into_iter().filter(|(name, _)| self.options.var(host, name).is_none());
        let vars = unset.chain(SWITCHED_OFF.map(|name| (name, "1")));
        let command = vars.fold(command, |command, (name, value)| command.env(name, value));
        self.with_login(REMOVED.into_iter().fold(command, Command::env_remove), host)
    }

    fn parser(&self, request: &AgentRequest) -> impl Parser {
        stream::Stream::new(self.options.access_for(request) == Access::ReadOnly)
    }
}
