use std::sync::LazyLock;

use async_trait::async_trait;
use ralph_support::text::{self, Excerpt};
use regex::Regex;

use super::{
    Agent, AgentError, AgentEvent, AgentInfo, AgentRequest, ErrorKind, Preflight, Reply,
    file_activity,
};
use crate::process::{Exit, Output, shell};

/// `EX_TEMPFAIL` of `sysexits.h`.
const TRY_AGAIN_LATER: i32 = 75;

/// A bare 429 or `rate_limit` is not enough, since a traceback has line numbers and file names.
static RATE_LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(
        r"(?ix) \brate[\ -]limit(ed|s)?\b | rate_?limit_?(error|exceeded) | too\ many\ requests
        | usage\ limit | hit\ your\ [\w\ -]{0,20}limit | resource_exhausted | \boverloaded(_error)?\W*$
        | (status|error|code|http)\W{0,3}429\b",
    )
});

/// Any program as an agent: the prompt goes to its stdin, and its stdout is the final message.
///
/// Exit code 75, or a failure whose stderr tells of a [rate limit](Self::rate_limit_pattern), is waited
/// out. Any other exit code but 0 is a crash. Output and changed files are signs of life. It finds the
/// run and the iteration in `RALPH_RUN` and `RALPH_ITERATION`.
///
/// It reports no usage, so a cost or token cap is refused. Of a message over 1 MiB, the head and tail
/// are kept.
#[derive(Debug, Clone)]
pub struct CommandAgent {
    line: String,
    credentials: Vec<String>,
    rate_limit: Option<Result<Regex, regex::Error>>,
}

impl CommandAgent {
    /// A command line for `sh -c`, run in the workspace.
    pub fn shell(line: impl Into<String>) -> Self {
        Self { line: line.into(), credentials: Vec::new(), rate_limit: None }
    }

    /// Lets a secret-looking variable through, to this agent alone.
    #[must_use]
    pub fn credential(mut self, name: impl Into<String>) -> Self {
        self.credentials.push(name.into());
        self
    }

    /// The regular expression that marks a failure as a rate limit, if a line near the start or the
    /// end of stderr matches it. The default knows the usual words, such as "rate limit", "usage
    /// limit" and "too many requests". An empty one matches nothing.
    #[must_use]
    pub fn rate_limit_pattern(self, pattern: &str) -> Self {
        let pattern = if pattern.is_empty() { r"[^\s\S]" } else { pattern };
        Self { rate_limit: Some(Regex::new(pattern)), ..self }
    }

    fn failure(&self, exit: Exit, stderr: &str, prompt: &str) -> AgentError {
        let pattern = match &self.rate_limit {
            Some(Ok(pattern)) => pattern,
            _ => &*RATE_LIMIT,
        };
        // Some programs echo their prompt, which may well be about rate limits.
        let tells_of_limit = |line: &str| pattern.is_match(line) && !prompt.contains(line.trim());
        let is_limit = !exit.interrupted()
            && (exit.code() == Some(TRY_AGAIN_LATER)
                || text::without_colours(stderr).lines().any(tells_of_limit));
        let kind = if is_limit { ErrorKind::RateLimit } else { ErrorKind::Crash };
        AgentError::new(kind, format!("{exit}\n{stderr}"))
    }

    async fn call(&self, request: &AgentRequest) -> Result<Reply, AgentError> {
        let command =
            shell::owners_command(&self.line).pass_env(&self.credentials).stdin(request.prompt());
        let mut child = request.supervisor().spawn(command).await?;
        let (mut stdout, mut stderr) =
            (Excerpt::new(256 << 10, 768 << 10), Excerpt::new(8 << 10, 24 << 10));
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
        Err(self.failure(exit, &stderr.into_string(), request.prompt()))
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
        if let Some(Err(error)) = &self.rate_limit {
            let why = format!("the pattern for rate limits is not valid: {error}");
            return Err(AgentError::new(ErrorKind::Config, why));
        }
        if let Some(program) = shell::missing(preflight.supervisor(), &self.line, false).await? {
            let remedy = "install it, or correct the agent's command";
            let why = shell::explain_missing(preflight.supervisor(), &program, remedy).await;
            return Err(AgentError::new(ErrorKind::NotInstalled, why));
        }
        let info = AgentInfo::new().without_cost().without_tokens().without_context();
        Ok(info.with_credentials(&self.credentials))
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        tokio::select! {
            result = self.call(&request) => result,
            never = file_activity::report(&request) => match never {},
        }
    }
}
