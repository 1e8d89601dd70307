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
