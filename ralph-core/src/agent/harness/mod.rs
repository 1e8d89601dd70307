//! Adapting an agent CLI: build a command, parse its lines, classify its ending.
//!
//! Implement [`Harness`] and [`Parser`], give the type a field `options` of type [`Options`], and
//! call [`harness_agent!`](crate::harness_agent). Processes, timeouts, cancellation, transcripts and
//! prices are taken care of. `examples/gemini.rs` is a whole harness.

mod agent_macro;
mod driver;
mod options;

use std::time::Duration;

pub use driver::{preflight, run};
pub use options::Options;
pub use ralph_support::failure::provider_error;
pub use ralph_support::json::Json;
use tokio::time::Instant;

use super::{Access, AgentError, AgentEvent, AgentInfo, AgentRequest, ErrorKind, Reply};
use crate::process::{Command, Exit, Supervisor};

/// What is particular to one CLI.
pub trait Harness: Send + Sync {
    /// The CLI's name, which is also its program unless the user names another.
    const NAME: &'static str;

    /// How to get it, such as `npm install -g @openai/codex`.
    const INSTALL: &'static str;

    /// Checks the options, and says what the CLI can report and which credential it will use.
    fn check(&self, supervisor: &Supervisor) -> Result<AgentInfo, AgentError>;

    /// Adds the CLI's arguments, variables and credentials to `command`. The user's extra arguments
    /// and variables are added after them, and the prompt goes to stdin.
    fn command(&self, command: Command, request: &AgentRequest) -> Command;

    /// For a [thorough](super::Preflight::is_thorough) preflight: adds to `command` the flags that a
    /// call with this access gets, and returns it with the words in which the CLI refuses an empty
    /// prompt. It is run with one, and any other complaint refuses the run. The default tries nothing.
    fn trial(
        &self,
        _command: Command,
        _supervisor: &Supervisor,
        _access: Access,
    ) -> Option<(Command, &'static str)> {
        None
    }

    /// For a CLI whose tools run in a sandbox of its own: makes `command` one that runs nothing of note in
    /// that sandbox, for free. If it fails and speaks of a sandbox, the run is refused.
    fn try_own_sandbox(
        &self,
        _command: Command,
        _supervisor: &Supervisor,
        _access: Access,
    ) -> Option<Command> {
        None
    }

    /// A parser for one call's output.
    fn parser(&self, request: &AgentRequest) -> impl Parser;
}

/// Reads one call's output. It should pass over lines, events and fields that it does not know.
pub trait Parser: Send {
    /// Takes a line of stdout. A line that leads to no event is no sign of life.
    fn stdout(&mut self, line: &str, events: &mut Events<'_>);

    /// Takes a line of stderr.
    fn stderr(&mut self, _line: &str, _events: &mut Events<'_>) {}

    /// Whether a line of stderr is routine logging, which [`Ending::stderr`] then leaves out.
    fn is_routine(&self, _line: &str) -> bool {
        false
    }

    /// For what the stream does not tell: adds to `program` the arguments of a call of the CLI that does. It is asked
    /// for after all output, unless one is running. That runs beside the CLI, and the last one after it.
    fn query(&mut self, _program: &Command) -> Option<Command> {
        None
    }

    /// Takes the stdout of a [query](Self::query) that has succeeded.
    fn answer(&mut self, _stdout: &str, _events: &mut Events<'_>) {}

    /// Reports the last of the usage, and says how the call ended.
    fn finish(self, ending: &Ending, events: &mut Events<'_>) -> Result<Reply, AgentError>;
}

/// Where a [`Parser`] reports.
#[derive(Debug)]
pub struct Events<'a> {
    request: &'a AgentRequest,
    give_up: Option<(Option<Instant>, AgentError)>,
}

impl Events<'_> {
    /// Reports an event.
    pub fn emit(&mut self, event: AgentEvent) {
        let recovered = !matches!(event, AgentEvent::Notice(_) | AgentEvent::Usage(_));
        self.give_up.take_if(|(at, _)| recovered && at.is_some());
        self.request.emit(event);
    }

    /// Reports a tool call, with the first line of its main argument.
    pub fn tool(&mut self, name: &str, argument: &str) {
        let argument = argument.trim().lines().next().unwrap_or_default();
        self.emit(AgentEvent::Tool(format!("{name} {argument:.200}").trim_end().to_owned()));
    }

    /// Ends the call now with `error`, as when the CLI would go on retrying a bad key.
    pub fn give_up(&mut self, error: AgentError) {
        if !matches!(self.give_up, Some((None, _))) {
            self.give_up = Some((None, error));
        }
    }

    /// Ends the call with `error` unless the model is heard from within `patience`, as when the CLI
    /// would wait out a limit in silence. Asking again does not extend the time.
    pub fn give_up_after(&mut self, patience: Duration, error: AgentError) {
        let at = Instant::now() + patience.min(Duration::from_hours(24));
        self.give_up.get_or_insert((Some(at), error));
    }
}

/// How the CLI's process ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Ending {
    /// Its exit.
    pub exit: Exit,
    /// The head and tail of its stderr, without colour codes.
    pub stderr: String,
}

impl Ending {
    /// The error for an ending that the stream does not explain. It carries the CLI's own words.
    pub fn unexplained(&self) -> AgentError {
        let kind = if self.exit.code().is_some() { ErrorKind::Unknown } else { ErrorKind::Crash };
        AgentError::new(kind, format!("no result, {}\n{}", self.exit, self.stderr))
    }
}
