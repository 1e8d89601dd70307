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

/// Makes an [`Agent`](crate::agent::Agent) of a [`Harness`](crate::agent::harness::Harness) that has
/// a field `options`, with a constructor and a setter for each of the
/// [`Options`](crate::agent::harness::Options). The type must implement `Default`.
#[macro_export]
macro_rules! harness_agent {
    ($Harness:ty) => {
        impl $Harness {
            /// The CLI on `PATH`, with workspace access.
            pub fn new() -> Self {
                Self::default()
            }

            /// Chooses the model, in the CLI's own spelling.
            #[must_use]
            pub fn model(mut self, model: impl Into<String>) -> Self {
                self.options.model = Some(model.into());
                self
            }

            /// Chooses the reasoning effort, in the CLI's own spelling.
            #[must_use]
            pub fn effort(mut self, effort: impl Into<String>) -> Self {
                self.options.effort = Some(effort.into());
                self
            }

            /// Chooses what the CLI's own permission system allows.
            #[must_use]
            pub fn access(mut self, access: $crate::agent::Access) -> Self {
                self.options.access = access;
                self
            }

            /// Gives the model's prices, for tokens whose cost the CLI does not report.
            #[must_use]
            pub fn prices(mut self, prices: $crate::run::Prices) -> Self {
                self.options.prices = Some(prices);
                self
            }

            /// Runs this program in place of the one on `PATH`.
            #[must_use]
            pub fn program(mut self, program: impl Into<std::path::PathBuf>) -> Self {
                self.options.program = Some(program.into());
                self
            }

            /// Adds arguments after the harness's own.
            #[must_use]
            pub fn args(
                mut self,
                args: impl IntoIterator<Item = impl Into<std::ffi::OsString>>,
            ) -> Self {
                self.options.args.extend(args.into_iter().map(Into::into));
                self
            }

            /// Sets a variable for the agent alone.
            #[must_use]
            pub fn env(
                mut self,
                name: impl Into<std::ffi::OsString>,
                value: impl Into<std::ffi::OsString>,
            ) -> Self {
                self.options.env.push((name.into(), value.into()));
                self
            }
        }

        #[$crate::async_trait]
        impl $crate::agent::Agent for $Harness {
            fn name(&self) -> &str {
                <Self as $crate::agent::harness::Harness>::NAME
            }

            async fn preflight(
                &self,
                preflight: &$crate::agent::Preflight,
            ) -> Result<$crate::agent::AgentInfo, $crate::agent::AgentError> {
                $crate::agent::harness::preflight(self, &self.options, preflight).await
            }

            async fn run(
                &self,
                request: $crate::agent::AgentRequest,
            ) -> Result<$crate::agent::Reply, $crate::agent::AgentError> {
                $crate::agent::harness::run(self, &self.options, request).await
            }
        }
    };
}
