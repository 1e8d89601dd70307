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

mod credential;
mod errors;
mod settings;
mod stream;

use ralph_core::agent::harness::{Harness, Options, Parser};
use ralph_core::agent::{Access, AgentError, AgentInfo, AgentRequest, ErrorKind};
use ralph_core::process::{Command, Signal, Supervisor};
use ralph_core::run::Money;

use self::credential::Credential;
use self::settings::Settings;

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

/// The variables that the CLI gets although they look secret, or there is a sandbox.
const OWN_VARIABLES: [&str; 7] = [
    "ANTHROPIC_*",
    "CLAUDE_*",
    "DISABLE_*",
    "BASH_DEFAULT_TIMEOUT_MS",
    "BASH_MAX_TIMEOUT_MS",
    "API_TIMEOUT_MS",
    "IS_SANDBOX",
];

/// The `claude` CLI. It reports tokens, context size and compaction as it runs, and cost at the end.
///
/// | [`Access`] | What Claude may do |
/// |---|---|
/// | `ReadOnly` | Read, search, and run commands that change nothing. Of the user's settings, only credentials, the model and deny rules apply |
/// | `Workspace` | Edit the project, run any command, and use the web and the user's skills and MCP servers |
/// | `Full` | Anything. Outside the built-in sandbox, the CLI refuses this as root, unless you set `IS_SANDBOX=1` |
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

    /// The variables that the CLI gets with this credential.
    fn variables(credential: Option<&Credential>) -> Vec<&'static str> {
        let cloud = credential.and_then(|credential| credential.cloud);
        [&OWN_VARIABLES[..], cloud.map_or(&[], |cloud| cloud.variables)].concat()
    }

    fn with_flags(
        &self,
        mut command: Command,
        host: &Supervisor,
        settings: &Settings,
        access: Access,
    ) -> Command {
        command = command
            .args("-p --output-format stream-json --verbose --no-session-persistence".split(' '))
            .args(["--disallowedTools", "Monitor"]);
        // `--restricted` reads no settings at all, so those that it needs are handed to it.
        let mut given = serde_json::Map::new();
        if access == Access::ReadOnly || settings.has_unseen_file {
            given = settings.to_hand_over();
            command = settings.env.iter().fold(command, |all, (name, value)| all.env(name, value));
        }
        if access != Access::ReadOnly {
            command = with_own_sandbox(command, host, &mut given);
        }
        let given = (!given.is_empty()).then(|| serde_json::Value::Object(given).to_string());
        command = command.option("--settings", given);
        command = match access {
            Access::Full => command.arg("--dangerously-skip-permissions"),
            Access::Workspace => {
                let mut tools = vec!["Bash,Read,WebFetch,WebSearch".to_owned()];
                tools.extend(settings.extra_tools(host.project()));
                command.args([
                    "--permission-mode",
                    "acceptEdits",
                    "--allowedTools",
                    &tools.join(","),
                ])
            }
            // `dontAsk` alone would still obey the user's allow rules and run the project's hooks.
            _ => command.args(["--restricted", "--tools", "Read,Grep,Glob,Bash"]).args([
                "--permission-mode",
                "dontAsk",
                "--strict-mcp-config",
            ]),
        };
        command
            .option("--model", self.options.model.as_ref())
            .option("--effort", self.options.effort.as_ref())
            .option("--max-turns", self.max_turns.map(|turns| turns.to_string()))
    }

    fn with_variables(&self, mut command: Command, host: &Supervisor) -> Command {
        for (name, value) in DEFAULTS {
            if self.options.var(host, name).is_none() {
                command = command.env(name, value);
            }
        }
        for name in SWITCHED_OFF {
            command = command.env(name, "1");
        }
        REMOVED.into_iter().fold(command, Command::env_remove)
    }

    /// Lets a sandbox show the login, which the CLI refreshes, and the settings. They can name
    /// hooks that the user's next session would run, so they stay read-only.
    fn with_login(&self, mut command: Command, host: &Supervisor, settings: &Settings) -> Command {
        let credential = Credential::find(&self.options, host, settings);
        command = command.pass_env(Self::variables(credential.as_ref()));
        let mut paths = settings.named_files(&self.options.var(host, "HOME").unwrap_or_default());
        if let Some(cloud) = credential.and_then(|credential| credential.cloud) {
            paths.extend(cloud.paths(&self.options, host));
        }
        if let Some((dir, state)) = &settings.places {
            command = command.login_file(dir.join(".credentials.json"));
            paths.extend([dir.join("settings.json"), dir.join("CLAUDE.md"), state.clone()]);
        }
        paths.into_iter().fold(command, Command::reads)
    }

    fn call(
        &self,
        command: Command,
        host: &Supervisor,
        settings: &Settings,
        access: Access,
        budget: Option<Money>,
    ) -> Command {
        let command = self
            .with_flags(command, host, settings, access)
            .option("--max-budget-usd", budget.map(|left| left.as_usd().to_string()))
            // On any other signal the CLI exits without its cost.
            .stop_with(Signal::Interrupt);
        self.with_login(self.with_variables(command, host), host, settings)
    }

    fn may_have_subscription(&self, host: &Supervisor, settings: &Settings) -> bool {
        match Credential::find(&self.options, host, settings) {
            Some(credential) => credential.name == "CLAUDE_CODE_OAUTH_TOKEN",
            None => !settings.has_console_key(),
        }
    }

    fn settings_for(&self, request: &AgentRequest) -> Settings {
        Settings::load(&self.options, request.supervisor(), Some(request.state().started()))
    }
}

/// The user may have turned the CLI's own sandbox on. It cannot start within ours. Elsewhere, it has to let
/// git write to a directory that lies outside the workspace.
fn with_own_sandbox(
    command: Command,
    host: &Supervisor,
    settings: &mut serde_json::Map<String, serde_json::Value>,
) -> Command {
    if host.has_built_in_sandbox() {
        settings.insert("sandbox".into(), serde_json::json!({ "enabled": false }));
        // Without the variable, the CLI refuses full access as root.
        return command.env("IS_SANDBOX", "1");
    }
    let others = host.mounts().write.iter().filter(|dir| *dir != host.dir() && dir.is_dir());
    others.fold(command, |command, dir| command.option("--add-dir", Some(dir)))
}

impl Harness for Claude {
    const NAME: &'static str = "claude";
    const INSTALL: &'static str = "npm install -g @anthropic-ai/claude-code";

    fn check(&self, host: &Supervisor) -> Result<AgentInfo, AgentError> {
        if self.max_turns == Some(0) {
            return Err(AgentError::new(ErrorKind::Config, "the cap on turns must be at least 1"));
        }
        let settings = Settings::load(&self.options, host, None);
        let credential = Credential::find(&self.options, host, &settings);
        let info = AgentInfo::new().with_credentials(Self::variables(credential.as_ref()));
        Ok(info.note(match credential.map(|credential| credential.name) {
            Some("ANTHROPIC_API_KEY") => {
                "claude: using ANTHROPIC_API_KEY, which is billed by the token even if you have a \
                 subscription. Unset it to use the subscription."
                    .into()
            }
            Some(name) => format!("claude: using {name}."),
            None if cfg!(target_os = "macos") && host.has_built_in_sandbox() => {
                "claude: the sandbox hides the keychain. If the login is there, run `claude setup-token`, \
                 and set CLAUDE_CODE_OAUTH_TOKEN."
                    .into()
            }
            None => "claude: using its own login.".to_owned(),
        }))
    }

    fn command(&self, command: Command, request: &AgentRequest) -> Command {
        let (host, settings, left) =
            (request.supervisor(), self.settings_for(request), request.allowance());
        let billed = left.billed().filter(|_| !self.may_have_subscription(host, &settings));
        let budget = left.cost().into_iter().chain(billed).min();
        self.call(command, host, &settings, self.options.access_for(request), budget)
    }

    fn trial(
        &self,
        command: Command,
        host: &Supervisor,
        access: Access,
    ) -> Option<(Command, &'static str)> {
        let settings = Settings::load(&self.options, host, None);
        let command = self.call(command, host, &settings, access, Some(Money::usd(1)));
        Some((command, "Input must be provided"))
    }

    fn parser(&self, request: &AgentRequest) -> impl Parser {
        let settings = self.settings_for(request);
        let has_login = Credential::find(&self.options, request.supervisor(), &settings).is_none();
        stream::Stream::new(errors::Circumstances {
            is_read_only: self.options.access_for(request) == Access::ReadOnly,
            has_login,
            is_subscription: self.may_have_subscription(request.supervisor(), &settings),
            ..errors::Circumstances::default()
        })
    }
}
