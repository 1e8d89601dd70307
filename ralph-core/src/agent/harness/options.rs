use std::ffi::OsString;
use std::path::PathBuf;

use crate::agent::{Access, AgentRequest};
use crate::process::Supervisor;
use crate::run::Prices;

/// The options that every harness has. [`harness_agent!`](crate::harness_agent) adds their setters.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The model, in the CLI's own spelling.
    pub model: Option<String>,
    /// The reasoning effort, in the CLI's own spelling.
    pub effort: Option<String>,
    /// What the CLI may do. A harness reads it through [`access_for`](Self::access_for).
    pub access: Access,
    /// Prices for tokens whose cost the CLI does not report.
    pub prices: Option<Prices>,
    /// The program to run in place of the one on `PATH`.
    pub program: Option<PathBuf>,
    /// More arguments.
    pub args: Vec<OsString>,
    /// More variables, for the agent alone.
    pub env: Vec<(OsString, OsString)>,
}

impl Options {
    /// The access for this call. A review is always read-only.
    pub fn access_for(&self, request: &AgentRequest) -> Access {
        if request.is_review() { Access::ReadOnly } else { self.access }
    }

    /// The value of a variable, from these options or else the host.
    pub fn var(&self, supervisor: &Supervisor, name: &str) -> Option<String> {
        let own =
            self.env.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str());
        Some(own.or(supervisor.environment().get(name))?.to_string_lossy().into_owned())
    }

    /// The path that `variable` names, or else `default` in the home.
    pub fn dir(&self, supervisor: &Supervisor, variable: &str, default: &str) -> Option<PathBuf> {
        let path = |name: &str| self.var(supervisor, name).map(PathBuf::from);
        path(variable).or_else(|| Some(path("HOME")?.join(default)))
    }
}

/// Leaves out the arguments and variables, which may hold secrets.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options")
            .field("model", &self.model)
            .field("access", &self.access)
            .finish_non_exhaustive()
    }
}
