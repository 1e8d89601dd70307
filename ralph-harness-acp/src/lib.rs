//! Any agent that speaks the [Agent Client Protocol](https://agentclientprotocol.com), such as Gemini
//! CLI, as an agent for ralph loops.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_harness_acp::Acp;
//!
//! # async fn example() -> Result<(), ralph_core::Error> {
//! let agent = Acp::shell("qwen --acp").credential("DASHSCOPE_API_KEY");
//! let outcome = Loop::builder(agent, Prompt::file("PROMPT.md"), ".")
//!     .gate(CommandGate::shell("cargo test"))
//!     .gate(Critic::new(Acp::gemini()))
//!     .start().await?
//!     .run().await?;
//! # Ok(()) }
//! ```

mod connection;
mod gemini;
mod options;
mod permissions;
mod session;
mod turn;
mod usage;

use std::ffi::OsString;
use std::path::PathBuf;

use ralph_core::agent::harness::Options;
use ralph_core::agent::{
    Access, Agent, AgentError, AgentInfo, AgentRequest, CommandAgent, ErrorKind, Preflight, Reply,
};
use ralph_core::async_trait;
use ralph_core::process::{Command, Supervisor, shell};
use ralph_core::run::Prices;

use self::connection::Connection;
use self::session::SessionOptions;

/// An agent that speaks version 1 of the protocol on its stdin and stdout.
///
/// Each call is a new process and a new session. The agent uses its own files and shell.
///
/// | [`Access`] | Which requests for permission are granted |
/// |---|---|
/// | `ReadOnly` | To read, search and think. It is put in its read-only or plan mode, if it has one. An agent need not ask, so only the sandbox enforces this |
/// | `Workspace` | All, except to change a file outside the workspace |
/// | `Full` | All |
///
/// The protocol does not settle what reported usage covers, and it mostly comes at the end. So tokens
/// and cost are lower bounds, and a cap can be passed by a whole call.
#[derive(Debug, Clone)]
pub struct Acp {
    /// `None` for Gemini CLI.
    line: Option<String>,
    options: Options,
    credentials: Vec<String>,
    login_file: Option<PathBuf>,
}

impl Acp {
    /// The agent that this command line for `sh -c` starts, such as `opencode acp`.
    pub fn shell(line: impl Into<String>) -> Self {
        Self { line: Some(line.into()), credentials: Vec::new(), ..Self::gemini() }
    }

    /// Gemini CLI, with its own login or key. It reports no cost, so a cost cap needs [prices](Self::prices).
    pub fn gemini() -> Self {
        let credentials = gemini::VARIABLES.map(str::to_owned).into();
        Self { line: None, options: Options::default(), credentials, login_file: None }
    }

    /// Chooses the model, in the agent's own spelling. It is an error if the agent offers no such choice.
    #[must_use]
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.options.model = Some(model.into());
        self
    }

    /// Chooses the reasoning effort, likewise.
    #[must_use]
    pub fn effort(mut self, effort: impl Into<String>) -> Self {
        self.options.effort = Some(effort.into());
        self
    }

    /// Chooses which requests for permission are granted.
    #[must_use]
    pub fn access(mut self, access: Access) -> Self {
        self.options.access = access;
        self
    }

    /// Gives the model's prices, for tokens whose cost the agent does not report.
    #[must_use]
    pub fn prices(mut self, prices: Prices) -> Self {
        self.options.prices = Some(prices);
        self
    }

    /// Runs this program in place of the `gemini` on `PATH`. A command line names its own.
    #[must_use]
    pub fn program(mut self, program: impl Into<PathBuf>) -> Self {
        self.options.program = Some(program.into());
        self
    }

    /// Adds arguments at the end of the command.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.options.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable for the agent alone.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.options.env.push((name.into(), value.into()));
        self
    }

    /// Lets a secret-looking variable through, to this agent alone. A final `*` stands for any ending.
    #[must_use]
    pub fn credential(mut self, name: impl Into<String>) -> Self {
        self.credentials.push(name.into());
        self
    }

    /// Names the agent's [login file](Command::login_file), so that it can be refreshed in a sandbox.
    #[must_use]
    pub fn login_file(self, path: impl Into<PathBuf>) -> Self {
        Self { login_file: Some(path.into()), ..self }
    }

    fn command(&self, host: &Supervisor) -> Command {
        let mut command = match &self.line {
            None => gemini::command(&self.options, host),
            Some(line) if self.options.args.is_empty() => shell::owners_command(line),
            Some(line) => shell::owners_command(&format!("{} \"$@\"", line.trim_end())).arg("sh"),
        };
        for (name, value) in &self.options.env {
            command = command.env(name, value);
        }
        if let Some(file) = &self.login_file {
            command = command.login_file(file);
        }
        command.args(&self.options.args).pass_env(&self.credentials).keep_stdin_open()
    }

    fn session_options(&self, host: &Supervisor, access: Access) -> SessionOptions<'_> {
        let environment = host.environment();
        let is_let_through = |name: &str| {
            let is_named = |pattern: &String| {
                pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
            };
            environment.passed(name, host.is_sandboxed()).is_some()
                || self.credentials.iter().any(is_named)
        };
        let own = self.options.env.iter().filter_map(|(name, _)| name.to_str());
        let mut variables = environment.names().filter(|name| is_let_through(name)).chain(own);
        SessionOptions {
            // Gemini CLI takes its model as a flag.
            model: self.options.model.as_deref().filter(|_| self.line.is_some()),
            effort: self.options.effort.as_deref(),
            is_read_only: access == Access::ReadOnly,
            // Gemini CLI needs no telling, and would delete the user's login if it were told.
            has_key: self.line.is_some() && variables.any(|name| name.ends_with("_KEY")),
        }
    }

    /// Opens a session and sends no prompt. In the project, the agent would write its own files.
    async fn try_session(&self, supervisor: &Supervisor) -> Result<String, AgentError> {
        let (command, dir) = (self.command(supervisor), tempfile::tempdir()?);
        let command = command.writes(dir.path());
        let mut connection = Connection::start(supervisor, command, None).await?;
        let session = session::open(
            &mut connection,
            dir.path(),
            &self.session_options(supervisor, self.options.access),
        )
        .await;
        connection.close().await;
        Ok(session?.agent)
    }
}

#[async_trait]
impl Agent for Acp {
    fn name(&self) -> &str {
        self.line.as_deref().unwrap_or(gemini::NAME)
    }

    async fn preflight(&self, preflight: &Preflight) -> Result<AgentInfo, AgentError> {
        let (name, supervisor) = (self.name(), preflight.supervisor());
        let mut info = AgentInfo::new().with_credentials(&self.credentials);
        match &self.line {
            Some(line) => drop(CommandAgent::shell(line).preflight(preflight).await?),
            None => {
                info = info.note(gemini::check(&self.options, supervisor)?);
                info.cost = self.options.prices.is_some();
            }
        }
        if preflight.is_thorough() {
            info = info.note(format!(
                "{name}: opened a session of {}.",
                self.try_session(supervisor).await?
            ));
        }
        let allowance = preflight.allowance();
        if allowance.cost().is_some() || allowance.tokens().is_some() {
            info = info.note(format!(
                "`{name}` reports only a lower bound of its usage, and only after an iteration, so \
                 the run may pass its cap. Limit iterations or time too."
            ));
        }
        if self.options.access == Access::Full && !supervisor.is_sandboxed() {
            info = info.note(format!(
                "Warning: {name} has full access and no sandbox. It can do anything that you can."
            ));
        } else if (self.options.access == Access::ReadOnly || preflight.is_for_review())
            && !supervisor.has_built_in_sandbox()
        {
            info = info.note(format!(
                "`{name}` is refused any change that it asks to make, but it need not ask."
            ));
        }
        Ok(info)
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        // A clone has a running total of its own, so this replaces no other agent's report.
        let mut request = request.clone();
        if let Some(prices) = self.options.prices {
            request = request.with_prices(prices);
        }
        let left = request.allowance();
        if left.is_spent() {
            return Err(AgentError::new(ErrorKind::Budget, "the run's cap was reached"));
        }
        let host = request.supervisor();
        let (mut command, access) = (self.command(host), self.options.access_for(&request));
        if access == Access::ReadOnly {
            command = command.read_only();
        }
        if self.line.is_none() {
            command = gemini::without_memory(command, &self.options, &request)?;
        }
        let mut connection = Connection::start(host, command, Some(&request)).await?;
        let result =
            match session::open(&mut connection, host.dir(), &self.session_options(host, access))
                .await
            {
                Ok(session) => turn::run(&mut connection, &session, &request, access).await,
                Err(error) => Err(error),
            };
        connection.close().await;
        result
    }
}
