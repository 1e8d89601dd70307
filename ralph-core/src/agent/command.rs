use async_trait::async_trait;

use super::{Agent, AgentError, AgentEvent, AgentInfo, AgentRequest, ErrorKind, Preflight, Reply};
use crate::process::{Command, Output, shell};
use crate::text::Excerpt;

/// Any program as an agent: the prompt goes to its stdin, and its stdout is the final message.
///
/// An exit code other than 0 is a crash. It reports no usage, so a cost or token cap is refused.
/// Any output is a sign of life, so a program that prints only at its end needs a longer
/// [`IdleTimeout`](crate::policy::IdleTimeout). Of a message over 1 MiB, the head and tail are kept.
#[derive(Debug, Clone)]
pub struct CommandAgent {
    line: String,
    credentials: Vec<String>,
}

impl CommandAgent {
    /// A command line for `sh -c`, run in the workspace.
    pub fn shell(line: impl Into<String>) -> Self {
        Self { line: line.into(), credentials: Vec::new() }
    }

    /// Lets a secret-looking variable through, to this agent alone.
    #[must_use]
    pub fn credential(mut self, name: impl Into<String>) -> Self {
        self.credentials.push(name.into());
        self
    }
}

#[async_trait]
impl Agent for CommandAgent {
    fn name(&self) -> &str {
        &self.line
    }

    async fn preflight(&self, preflight: &Preflight) -> Result<AgentInfo, AgentError> {
        if self.line.trim().is_empty() {
            return Err(AgentError::new(ErrorKind::Config, "the agent's command is empty"));
        }
        if let Some(program) = shell::missing(preflight.supervisor(), &self.line, false).await? {
            let why =
                format!("`{program}` was not found; install it, or correct the agent's command");
            return Err(AgentError::new(ErrorKind::NotInstalled, why));
        }
        Ok(AgentInfo::new().without_cost().without_tokens().without_context())
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        let command =
            Command::shell(&self.line).pass_env(&self.credentials).stdin(request.prompt());
        let mut child = request.supervisor().spawn(command).await?;
        let (mut stdout, mut stderr) =
            (Excerpt::new(256 << 10, 768 << 10), Excerpt::new(1024, 2048));
        let exit = loop {
            match child.read(request.cancelled()).await? {
                Output::Stdout(bytes) => {
                    stdout.push(bytes);
                    request.log(bytes).await;
                    request.emit(AgentEvent::Text(String::from_utf8_lossy(bytes).into_owned()));
                }
                Output::Stderr(bytes) => {
                    stderr.push(bytes);
                    request.log(bytes).await;
                    request.emit(AgentEvent::Activity);
                }
                Output::Exited(exit) => break exit,
            }
        };
        if exit.success() {
            return Ok(Reply::new(stdout.into_string()));
        }
        Err(AgentError::new(ErrorKind::Crash, format!("{exit}\n{}", stderr.into_string())))
    }
}
