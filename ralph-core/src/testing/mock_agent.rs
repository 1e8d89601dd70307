use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use crate::agent::{Agent, AgentError, AgentInfo, AgentRequest, ErrorKind, Preflight, Reply};

/// An agent whose calls the test answers one by one, when it likes.
///
/// ```
/// use ralph_core::prelude::*;
/// use ralph_core::testing::{MemoryWorkspace, MockAgent};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), BoxError> {
/// let (agent, mut calls) = MockAgent::new();
/// let run = Loop::builder(agent, Prompt::text("Go."), MemoryWorkspace::new())
///     .until(Promise::new("DONE"))
///     .start().await?;
/// let run = tokio::spawn(run.run());
///
/// let call = calls.next().await.ok_or("the loop has ended")?;
/// assert_eq!(call.request().prompt(), "Go.");
/// call.reply("<promise>DONE</promise>");
/// assert!(run.await??.is_completed());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct MockAgent(mpsc::UnboundedSender<MockCall>);

/// The calls that a [`MockAgent`] gets.
#[derive(Debug)]
pub struct MockCalls(mpsc::UnboundedReceiver<MockCall>);

/// A call that waits for its answer. Dropping it is a crash.
#[derive(Debug)]
pub struct MockCall {
    request: AgentRequest,
    answer: oneshot::Sender<Result<Reply, AgentError>>,
}

impl MockAgent {
    /// The agent, and its calls.
    pub fn new() -> (Self, MockCalls) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), MockCalls(receiver))
    }
}

impl MockCalls {
    /// The next call, or `None` once the agent has been dropped.
    pub async fn next(&mut self) -> Option<MockCall> {
        self.0.recv().await
    }
}

impl MockCall {
    /// The request, through which the test can edit files and report usage as an agent would.
    pub fn request(&self) -> &AgentRequest {
        &self.request
    }

    /// Ends the call with this final message.
    pub fn reply(self, message: impl Into<String>) {
        let _ = self.answer.send(Ok(Reply::new(message)));
    }

    /// Ends the call with an error.
    pub fn fail(self, error: AgentError) {
        let _ = self.answer.send(Err(error));
    }
}

#[async_trait]
impl Agent for MockAgent {
    fn name(&self) -> &str {
        "mock agent"
    }

    async fn preflight(&self, _: &Preflight) -> Result<AgentInfo, AgentError> {
        Ok(AgentInfo { is_mock: true, ..AgentInfo::new() })
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(MockCall { request: request.with_own_account(), answer });
        answered
            .await
            .unwrap_or_else(|_| Err(AgentError::new(ErrorKind::Crash, "the test gave no answer")))
    }
}
