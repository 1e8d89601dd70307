//! [Amp](https://ampcode.com) as an agent for ralph loops.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_harness_amp::Amp;
//!
//! # async fn example() -> Result<(), ralph_core::Error> {
//! let outcome = Loop::builder(Amp::new(), Prompt::file("PROMPT.md"), ".")
//!     .gate(CommandGate::shell("cargo test"))
//!     .start().await?
//!     .run().await?;
//! # Ok(()) }
//! ```

mod errors;
mod stream;

use std::path::PathBuf;

use ralph_core::agent::harness::{Harness, Options, Parser};
use ralph_core::agent::{Access, AgentError, AgentInfo, AgentRequest, ErrorKind};
use ralph_core::process::{Command, Supervisor};

/// Amp keeps each thread on its service, where a workspace's default would show it to others. An editor's open file
/// would be added to the prompt, and the terminal could be driven from the web.
const FIXED: &str = "--stream-json-thinking --executor local --visibility private --no-ide \
                     --no-remote-control-terminal --no-notifications --no-color";

const VARIABLES: [&str; 3] = ["AMP_*", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];

/// The `amp` CLI. It reports tokens and its context size after each response, and no cost. What its subagents use
/// is in no event, so the tokens are a lower bound.
///
/// The model is Amp's "mode", such as `low` or `high`, which also sets the effort.
///
/// Amp runs its tools without asking, unless the user's own rules say otherwise. So [`Access::Workspace`] and
/// [`Access::Full`] are the same, and only the built-in sandbox makes it read-only.
#[derive(Debug, Clone, Default)]
pub struct Amp {
    options: Options,
}

ralph_core::harness_agent!(Amp);

impl Amp {
    /// Amp's directory under the one that `variable` names, or else under `default` in the home.
    fn dir(&self, host: &Supervisor, variable: &str, default: &str) -> Option<PathBuf> {
        Some(self.options.dir(host, variable, default)?.join("amp"))
    }

    fn login(&self, host: &Supervisor) -> Option<PathBuf> {
        Some(self.dir(host, "XDG_DATA_HOME", ".local/share")?.join("secrets.json"))
    }

    fn call(&self, command: Command, host: &Supervisor) -> Command {
        let command = command
            .args(FIXED.split_whitespace())
            .option("--mode", self.options.model.as_ref())
            // It would take a word after this flag for the prompt.
            .args(["--execute", "--title", "ralph"])
            .env("AMP_SKIP_UPDATE_CHECK", "1")
            .pass_env(VARIABLES);
        let dir = self.dir(host, "XDG_CONFIG_HOME", ".config");
        let files = ["settings.json", "settings.jsonc", "AGENTS.md"];
        let settings = dir.iter().flat_map(|dir| files.map(|file| dir.join(file)));
        let named = self.options.var(host, "AMP_SETTINGS_FILE").map(PathBuf::from);
        let command = self.login(host).into_iter().fold(command, Command::login_file);
        settings.chain(named).fold(command, Command::reads)
    }
}

impl Harness for Amp {
    const NAME: &'static str = "amp";
    const INSTALL: &'static str = "npm install -g @ampcode/cli";

    fn check(&self, host: &Supervisor) -> Result<AgentInfo, AgentError> {
        let refuse = |why: &str| Err(AgentError::new(ErrorKind::Config, why));
        if self.options.effort.is_some() {
            return refuse(
                "Amp has no choice of effort; give its mode as the model, such as `high`",
            );
        }
        if self.options.access == Access::ReadOnly && !host.has_built_in_sandbox() {
            return refuse("only the built-in sandbox can keep Amp from writing; turn it on");
        }
        let credential = match self.options.var(host, "AMP_API_KEY") {
            Some(_) => "AMP_API_KEY",
            None if self.login(host).is_some_and(|file| file.exists()) => "its own login",
            // It would open a browser, and wait for ten minutes.
            None => return Err(errors::explain(ErrorKind::Auth, "Amp has no key.")),
        };
        let info = AgentInfo::new().without_cost().with_credentials(VARIABLES);
        Ok(info
            .note(format!("amp: using {credential}. It does not report what its subagents use.")))
    }

    fn command(&self, command: Command, request: &AgentRequest) -> Command {
        self.call(command, request.supervisor())
    }

    fn trial(
        &self,
        command: Command,
        host: &Supervisor,
        _: Access,
    ) -> Option<(Command, &'static str)> {
        Some((self.call(command, host), errors::NO_PROMPT))
    }

    fn parser(&self, _: &AgentRequest) -> impl Parser {
        stream::Stream::default()
    }
}
