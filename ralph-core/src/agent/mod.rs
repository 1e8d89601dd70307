//! What does the work: the [`Agent`] trait, and the parts for writing one.

mod call;
mod command;
mod escalate;
mod fallback;
mod file_activity;
pub mod harness;
mod meter;
mod overage;
mod preflight;
mod request;

use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
#[cfg(feature = "testing")]
pub(crate) use call::EndedCall;
pub(crate) use call::{call, record_usage};
pub use command::CommandAgent;
pub use escalate::Escalate;
pub use fallback::Fallback;
pub(crate) use meter::Call;
pub use preflight::{AgentInfo, Preflight};
use ralph_support::ParseError;
pub use request::AgentRequest;

pub use crate::observer::AgentEvent;
pub use crate::run::{AgentError, ErrorKind};

/// Something that works on the project when given a prompt.
///
/// To adapt a CLI that prints events, implement [`harness::Harness`] instead.
///
/// # Contract
///
/// - One call of [`run`](Self::run) is one fresh context. Nothing of an earlier call reaches the
///   model, except through the workspace.
/// - It [reports](AgentRequest::emit) usage as soon as it knows any, when it fails too.
/// - When [`AgentRequest::cancelled`] resolves, it reports what it has used and returns an error. If
///   it has not returned after a few seconds, its future is dropped.
/// - It starts processes only through [`AgentRequest::supervisor`].
/// - It classifies errors from the service's own signals, never from what the model wrote or read.
/// - A wrapper gives each agent that it calls a clone of the request, so that all are counted.
///
/// `testing::conformance::agent` checks these.
#[async_trait]
pub trait Agent: Send + Sync {
    /// The agent's name, for messages and the journal.
    fn name(&self) -> &str {
        "agent"
    }

    /// Checks, without spending anything, that the agent can run, and says what it can report.
    async fn preflight(&self, _preflight: &Preflight) -> Result<AgentInfo, AgentError> {
        Ok(AgentInfo::new())
    }

    /// Works on the prompt in a fresh context.
    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError>;
}

ralph_support::forward! { Agent {
    fn name(&self) -> &str;
    async fn preflight(&self, preflight: &Preflight) -> Result<AgentInfo, AgentError>;
    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError>;
}}

/// An agent from an async closure. To change what another agent does, use [`wrap`].
///
/// ```
/// use ralph_core::agent::{self, Reply};
///
/// let agent = agent::from_fn(|request| async move {
///     request.write("hello.txt", "hello").await?;
///     Ok(Reply::new("I wrote the file."))
/// });
/// ```
pub fn from_fn<F, Fut>(run: F) -> impl Agent
where
    F: Fn(AgentRequest) -> Fut + Send + Sync,
    Fut: Future<Output = Result<Reply, AgentError>> + Send,
{
    struct FromFn<F>(F);

    #[async_trait]
    impl<F, Fut> Agent for FromFn<F>
    where
        F: Fn(AgentRequest) -> Fut + Send + Sync,
        Fut: Future<Output = Result<Reply, AgentError>> + Send,
    {
        async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
            self.0(request.with_own_account()).await
        }
    }
    FromFn(run)
}

/// An agent that has the name and the preflight of `inner`, and whose calls go to an async closure.
///
/// ```
/// use ralph_core::agent::{self, Agent, CommandAgent};
///
/// let terse = agent::wrap(CommandAgent::shell("my-agent"), |inner, request| async move {
///     let prompt = format!("{}\nKeep the diff small.", request.prompt());
///     inner.run(request.with_prompt(prompt)).await
/// });
/// ```
pub fn wrap<A, F, Fut>(inner: A, run: F) -> impl Agent
where
    A: Agent,
    F: Fn(Arc<A>, AgentRequest) -> Fut + Send + Sync,
    Fut: Future<Output = Result<Reply, AgentError>> + Send,
{
    struct Wrap<A, F>(Arc<A>, F);

    #[async_trait]
    impl<A, F, Fut> Agent for Wrap<A, F>
    where
        A: Agent,
        F: Fn(Arc<A>, AgentRequest) -> Fut + Send + Sync,
        Fut: Future<Output = Result<Reply, AgentError>> + Send,
    {
        fn name(&self) -> &str {
            self.0.name()
        }

        async fn preflight(&self, preflight: &Preflight) -> Result<AgentInfo, AgentError> {
            self.0.preflight(preflight).await
        }

        async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
            self.1(Arc::clone(&self.0), request.with_own_account()).await
        }
    }

    Wrap(Arc::new(inner), run)
}

/// What an agent said at the end of a call that did not fail.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// The final message alone: no tool output, reasoning or subagent's words. It may be empty.
    pub message: String,
}

impl Reply {
    /// A reply with this final message.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

/// How much an agent's own permission system lets it do. This is no security boundary; a
/// [sandbox](crate::sandbox) is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It can read the project, and change nothing.
    ReadOnly,
    /// The narrowest mode in which it can edit, fetch packages, run tests and commit.
    #[default]
    Workspace,
    /// The CLI's permission checks are bypassed.
    Full,
}

impl FromStr for Access {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "read-only" => Ok(Self::ReadOnly),
            "workspace" => Ok(Self::Workspace),
            "full" => Ok(Self::Full),
            _ => Err(ParseError::new(text, "read-only, workspace or full")),
        }
    }
}
