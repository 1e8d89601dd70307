use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ralph_support::lock;

use super::{Agent, AgentError, ErrorKind};
use crate::process::Supervisor;
use crate::prompt::{Pins, PromptSource};
use crate::run::Allowance;
use crate::sandbox::Mounts;
use crate::{BoxError, Remedy};

/// What an agent or a gate is told before a run starts.
#[derive(Debug, Clone)]
pub struct Preflight {
    supervisor: Supervisor,
    allowance: Allowance,
    pins: Arc<Pins>,
    is_thorough: bool,
    is_for_review: bool,
    /// The patterns of the variables that the admitted agents let through.
    credentials: Arc<Mutex<Vec<String>>>,
    hidden: Arc<Mutex<Vec<PathBuf>>>,
}

impl Preflight {
    /// A preflight for a run with this supervisor, under these bounds.
    pub fn new(supervisor: Supervisor, allowance: Allowance) -> Self {
        Self {
            supervisor,
            allowance,
            pins: Arc::default(),
            is_thorough: false,
            is_for_review: false,
            credentials: Arc::default(),
            hidden: Arc::default(),
        }
    }

    /// The same, with time for [thorough](Self::is_thorough) checks.
    #[must_use]
    pub fn thorough(self) -> Self {
        Self { is_thorough: true, ..self }
    }

    /// Whether checks that take seconds are wanted, such as starting a CLI to see that it accepts its
    /// flags. They are in a [dry run](crate::LoopBuilder::dry_run), and still spend nothing.
    pub fn is_thorough(&self) -> bool {
        self.is_thorough
    }

    /// The same, for an agent that a gate will [ask](crate::Inspection::ask).
    #[must_use]
    pub fn for_review(&self) -> Self {
        Self { is_for_review: true, ..self.clone() }
    }

    /// Whether the agent's calls will be reviews.
    pub fn is_for_review(&self) -> bool {
        self.is_for_review
    }

    /// The bounds that the agent's first call will have.
    pub fn allowance(&self) -> Allowance {
        self.allowance
    }

    /// The variables that look secret, and that no agent which was admitted gets.
    pub(crate) fn withheld_from_all(&self) -> Vec<String> {
        self.supervisor.environment().withheld_despite(&lock(&self.credentials))
    }

    /// Has the run's sandbox keep every later command from reading `dir`.
    pub fn hide(&self, dir: impl Into<PathBuf>) {
        lock(&self.hidden).push(dir.into());
    }

    pub(crate) fn hidden(&self) -> Mounts {
        lock(&self.hidden).iter().fold(Mounts::new(), Mounts::hide)
    }

    pub(crate) fn with_pins(self, pins: Arc<Pins>) -> Self {
        Self { pins, ..self }
    }

    /// Runs commands in the project's directory, in the run's sandbox if it has one.
    pub fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    /// Loads a text that the agent must have no say in, such as a rubric, and journals it if it comes
    /// from a file. `what` names it in messages. A blank text is an error.
    ///
    /// A resume reads the file again, unless the agent may have edited it. Then, and when a run is
    /// [opened](crate::LoopBuilder::open), this returns the journalled text.
    pub async fn load_pinned(
        &self,
        source: &dyn PromptSource,
        what: &str,
    ) -> Result<String, BoxError> {
        self.pins.load(source, self.supervisor.dir(), what).await
    }

    /// Preflights `agent`, and refuses one on which the run's limits cannot be enforced. Returns what
    /// the user should be told.
    pub async fn admit(&self, agent: &dyn Agent) -> Result<Vec<String>, AgentError> {
        let found = agent.preflight(self).await;
        // If the sandbox does not work, that is the cause of whatever else has failed.
        if !found.as_ref().is_ok_and(|info| info.is_mock) {
            let proved = self.supervisor.prove_sandbox().await;
            proved.map_err(|error| AgentError::new(ErrorKind::Config, error.to_string()))?;
        }
        let (name, mut info) = (agent.name(), found?);
        let refuse = |why: String| {
            Err(AgentError::new(ErrorKind::Config, why + "limit iterations or time instead"))
        };
        if self.allowance.cost().is_some() && !info.cost {
            let mut why =
                format!("`{name}` reports no cost, so the cost limit cannot be enforced; ");
            if info.tokens {
                why += &format!("{}, or ", Remedy::GivePrices);
            }
            return refuse(why);
        }
        if self.allowance.tokens().is_some() && !info.tokens {
            return refuse(format!(
                "`{name}` reports no tokens, so the token limit cannot be enforced; "
            ));
        }
        if self.allowance.billed().is_some() && !info.cost {
            info.notes.push(match info.tokens {
                true => format!("`{name:.60}` reports no cost, so its default cap is on tokens."),
                false => format!("`{name:.60}` reports no usage, so only iterations and time bound what it spends."),
            });
        }
        if self.allowance.context().is_some() && !info.context {
            info.notes.push(format!(
                "`{name}` cannot tell how full its context is, so you may as well {}.",
                Remedy::DropContextLimit
            ));
        }
        lock(&self.credentials).append(&mut info.credentials);
        Ok(info.notes)
    }
}

/// What a preflight found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentInfo {
    /// Whether the agent may report a cost.
    pub cost: bool,
    /// Whether it may report tokens.
    pub tokens: bool,
    /// Whether it may report how full its context is.
    pub context: bool,
    /// What the user should know, such as the version and the credential in use.
    pub notes: Vec<String>,
    /// The variables that it [lets through](crate::process::Command::pass_env) to itself.
    pub credentials: Vec<String>,
    /// Whether it is one of the test kit's agents, which need no sandbox until a command is run.
    pub(crate) is_mock: bool,
}

impl AgentInfo {
    /// An agent that may report everything. If it then gives no figure that a cap needs, the run
    /// stops after that attempt.
    pub fn new() -> Self {
        Self {
            cost: true,
            tokens: true,
            context: true,
            notes: Vec::new(),
            credentials: Vec::new(),
            is_mock: false,
        }
    }

    /// It reports no cost.
    #[must_use]
    pub fn without_cost(self) -> Self {
        Self { cost: false, ..self }
    }

    /// It reports no tokens.
    #[must_use]
    pub fn without_tokens(self) -> Self {
        Self { tokens: false, ..self }
    }

    /// It cannot tell how full its context is.
    #[must_use]
    pub fn without_context(self) -> Self {
        Self { context: false, ..self }
    }

    /// It gets the variables of these names, so the user is not told that they are withheld.
    #[must_use]
    pub fn with_credentials(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.credentials.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds something for the user to know.
    #[must_use]
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

impl Default for AgentInfo {
    fn default() -> Self {
        Self::new()
    }
}
