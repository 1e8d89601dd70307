use std::time::Duration;

use tokio::time::sleep;

use crate::context::TreeContext;
use crate::process::{Command, shell};
use crate::run::Summary;

/// A shell command that runs after each iteration, or when the run stops.
///
/// It gets the run's [`Summary`] on stdin, as one line of JSON. If it fails, that is reported and changes nothing.
///
/// | With a sandbox | Runs |
/// |---|---|
/// | After an iteration | In the workspace and in the sandbox |
/// | At the stop, or with a [credential](Self::credential) | Outside the sandbox, in the user's checkout. If the agent works there, in an empty directory |
///
/// Without a sandbox, each runs in the workspace.
#[derive(Debug, Clone)]
pub struct Hook {
    line: String,
    timeout: Duration,
    credentials: Vec<String>,
    command: Command,
}

#[derive(Default)]
pub(super) struct Hooks {
    pub on_iteration: Vec<Hook>,
    pub on_stop: Vec<Hook>,
}

impl Hook {
    /// A command line for `sh -c`, with five minutes to finish.
    pub fn shell(line: impl Into<String>) -> Self {
        let line: String = line.into();
        Self {
            command: shell::owners_command(&line),
            line,
            timeout: Duration::from_mins(5),
            credentials: Vec::new(),
        }
    }

    /// Changes how long it may take.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lets a secret-looking variable through to this hook alone, such as `SSH_AUTH_SOCK` for a push.
    #[must_use]
    pub fn credential(mut self, name: impl Into<String>) -> Self {
        self.credentials.push(name.into());
        self
    }

    /// Changes its command, as to set a variable or to make a path readable in the sandbox.
    #[must_use]
    pub fn with_command(self, change: impl FnOnce(Command) -> Command) -> Self {
        Self { command: change(self.command), ..self }
    }

    /// `is_last` says that the run has stopped.
    pub(super) async fn run(&self, context: &TreeContext, summary: &Summary, is_last: bool) {
        let input = serde_json::to_string(summary).unwrap_or_default() + "\n";
        let command = self.command.clone().pass_env(&self.credentials).stdin(input).merge_stderr();
        // The hook of a cancelled run still gets ten seconds, in which it can report that.
        let patience = Duration::from_secs(if context.run.handle.is_cancelled() { 10 } else { 0 });
        let stop = async {
            tokio::select! {
                () = sleep(self.timeout) => {}
                () = async { context.run.handle.cancelled().await; sleep(patience).await } => {}
            }
        };
        let running = async {
            if context.supervisor.is_sandboxed() && !is_last && self.credentials.is_empty() {
                return context.supervisor.run(command, stop).await;
            }
            let elsewhere = tempfile::tempdir()?;
            context.tree.equip_hook(&context.supervisor, elsewhere.path()).run(command, stop).await
        };
        let failure = match running.await {
            Ok(ran) if ran.exit.success() => return,
            Ok(ran) => format!("{}\n{}", ran.exit, ran.stdout),
            Err(error) => error.to_string(),
        };
        context.run.observers.notice(format!(
            "The hook `{}` failed: {}",
            self.line,
            failure.trim_end()
        ));
    }
}
