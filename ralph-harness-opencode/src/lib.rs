//! [OpenCode](https://opencode.ai) as an agent for ralph loops.
//!
//! It needs a model, as `PROVIDER/MODEL`:
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_harness_opencode::OpenCode;
//!
//! # async fn example() -> Result<(), ralph_core::Error> {
//! let agent = OpenCode::new().model("ollama/qwen3:8b");
//! let outcome = Loop::builder(agent, Prompt::file("PROMPT.md"), ".")
//!     .gate(CommandGate::shell("cargo test"))
//!     .start().await?
//!     .run().await?;
//! # Ok(()) }
//! ```

mod config;
mod errors;
mod providers;
mod stream;
mod subagents;

use std::path::{Path, PathBuf};

use ralph_core::agent::harness::{Harness, Options, Parser};
use ralph_core::agent::{Access, AgentError, AgentInfo, AgentRequest, ErrorKind};
use ralph_core::process::{Command, Supervisor};

/// A title saves a request that no event shows. Only the log tells of retries and of subagents.
const FIXED: &str = "run --format json --thinking --title ralph --print-logs --log-level INFO";

/// The `opencode` CLI. It reports tokens, cost and context size after each step, and what its
/// subagents spend a few seconds after each of theirs.
///
/// `ollama/NAME` and `lmstudio/NAME` need no configuration. The effort is OpenCode's "variant".
///
/// | [`Access`] | What OpenCode may do |
/// |---|---|
/// | `ReadOnly` | Read and search, with no shell and no plugins |
/// | `Workspace` | What its settings allow. Whatever it would ask about is refused, and it goes on |
/// | `Full` | All that its settings do not deny |
#[derive(Debug, Clone, Default)]
pub struct OpenCode {
    options: Options,
}

ralph_core::harness_agent!(OpenCode);

impl OpenCode {
    fn provider_and_model(&self) -> Option<(&str, &str)> {
        let names = self.options.model.as_deref()?.split_once('/')?;
        (!names.0.is_empty() && !names.1.is_empty()).then_some(names)
    }

    /// OpenCode's part of an XDG directory.
    fn dir(&self, host: &Supervisor, variable: &str, default: &str) -> Option<PathBuf> {
        Some(self.options.dir(host, variable, default)?.join("opencode"))
    }

    /// Lets a sandbox show the login, which the CLI refreshes, and the settings.
    fn with_login(&self, command: Command, host: &Supervisor) -> Command {
        let login =
            self.dir(host, "XDG_DATA_HOME", ".local/share").map(|dir| dir.join("auth.json"));
        let dir = self.dir(host, "XDG_CONFIG_HOME", ".config");
        let files = ["opencode.json", "opencode.jsonc", "AGENTS.md"];
        let settings = dir.iter().flat_map(|dir| files.map(|file| dir.join(file)));
        let named = self.options.var(host, "OPENCODE_CONFIG").map(PathBuf::from);
        let (provider, _) = self.provider_and_model().unwrap_or_default();
        let cloud = providers::paths(provider, |name| self.options.var(host, name));
        // The CLI rewrites its login in place, so a mount of that one file works.
        let command = login.into_iter().fold(command, Command::writes);
        settings.chain(named).chain(cloud).fold(command, Command::reads)
    }

    fn config(&self, host: &Supervisor) -> Result<String, AgentError> {
        let Some((provider, model)) = self.provider_and_model() else {
            let why = "OpenCode needs a model, as PROVIDER/MODEL (`opencode models` lists them); \
                       without one it may send the project to a hosted model of its own choice";
            return Err(AgentError::new(ErrorKind::Config, why));
        };
        config::inline(provider, model, |name| self.options.var(host, name))
    }

    fn call(&self, command: Command, host: &Supervisor, access: Access) -> Command {
        let (provider, _) = self.provider_and_model().unwrap_or_default();
        let permissions: &[&str] = match access {
            Access::Full => &["--auto"],
            Access::Workspace => &[],
            // The built-in agent `plan` can write through its shell.
            _ => &["--pure", "--agent", config::REVIEWER],
        };
        let command = command
            .args(FIXED.split(' '))
            .option("--dir", Some(host.dir()))
            .option("-m", self.options.model.as_ref())
            .option("--variant", self.options.effort.as_ref())
            .args(permissions)
            .env(config::VARIABLE, self.config(host).unwrap_or_default())
            .pass_env(providers::variables(provider))
            // The CLI exits without flushing what does not fit in a pipe.
            .stdout_through_file();
        self.with_login(command, host)
    }
}

impl Harness for OpenCode {
    const NAME: &'static str = "opencode";
    const INSTALL: &'static str = "npm install -g opencode-ai";

    fn check(&self, host: &Supervisor) -> Result<AgentInfo, AgentError> {
        self.config(host)?;
        // Such a value would replace the harness's, and the CLI takes an unknown agent for its
        // default one, which can write.
        if self.options.env.iter().any(|(name, _)| name == config::VARIABLE) {
            let why = format!(
                "{} cannot be set for the agent alone; set it in the loop's environment, or name a \
                 file in OPENCODE_CONFIG",
                config::VARIABLE
            );
            return Err(AgentError::new(ErrorKind::Config, why));
        }
        let (provider, _) = self.provider_and_model().unwrap_or_default();
        let mut keys =
            providers::variables(provider).into_iter().map(|name| name.replace('*', "API_KEY"));
        let credential = match keys.find(|name| self.options.var(host, name).is_some()) {
            _ if config::is_local(provider) => format!("a local model through {provider}"),
            Some(key) => format!("{key}, unless it has a login for {provider}"),
            None => format!("its own login or settings for {provider}"),
        };
        let info = AgentInfo::new().with_credentials(config::OWN_VARIABLES);
        Ok(info
            .with_credentials(providers::variables(provider))
            .note(format!("opencode: using {credential}.")))
    }

    fn command(&self, command: Command, request: &AgentRequest) -> Command {
        let command = config::with_database(command, database(request));
        self.call(command, request.supervisor(), self.options.access_for(request))
    }

    fn trial(
        &self,
        command: Command,
        host: &Supervisor,
        access: Access,
    ) -> Option<(Command, &'static str)> {
        Some((
            self.call(config::with_database(command, None), host, access),
            "You must provide a message",
        ))
    }

    fn parser(&self, request: &AgentRequest) -> impl Parser {
        stream::Stream::new(database(request).map(Path::to_owned))
    }
}

/// In the sandbox each command has a home of its own, so a query would not find the call's sessions there.
fn database(request: &AgentRequest) -> Option<&Path> {
    request.supervisor().has_built_in_sandbox().then(|| request.scratch_dir().ok())?
}
