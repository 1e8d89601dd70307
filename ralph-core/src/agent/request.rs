use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use super::call::Meter;
use super::{AgentError, AgentEvent, ErrorKind};
use crate::process::Supervisor;
use crate::run::{Allowance, Entry, Money, Prices, RunState, Usage};

/// One call of an agent: what to do, within which bounds, and where to report.
///
/// Clones report to the same call, so a wrapper can keep one and pass another on.
#[derive(Clone)]
pub struct AgentRequest {
    pub(super) prompt: Arc<str>,
    pub(super) allowance: Allowance,
    pub(super) prices: Option<Prices>,
    pub(super) meter: Arc<Meter>,
}
crate::support::opaque_debug!(AgentRequest);

impl AgentRequest {
    /// The whole prompt.
    pub fn prompt(&self) -> &str {
        &self.prompt
    }

    /// The run as it stood when this call began.
    pub fn state(&self) -> &RunState {
        &self.meter.call.state
    }

    /// The iteration that this call belongs to, from 1.
    pub fn iteration(&self) -> u32 {
        self.state().iterations()
    }

    /// The bounds of this call. The engine enforces them from the events that it gets; pass them on
    /// to a CLI that can do better.
    pub fn allowance(&self) -> Allowance {
        self.allowance
    }

    /// Whether this is a review, in which the agent must change nothing, whatever its own access.
    pub fn is_review(&self) -> bool {
        self.meter.call.number > 0
    }

    /// Runs commands in the workspace.
    pub fn supervisor(&self) -> &Supervisor {
        &self.meter.call.context.supervisor
    }

    /// The run's time, which is virtual in a test that pauses tokio's clock.
    pub fn now(&self) -> SystemTime {
        self.meter.call.context.clock.now()
    }

    /// Reports an event. Usage is journalled, and the call is cut off if it passes its allowance.
    pub fn emit(&self, event: AgentEvent) {
        let event = match event {
            AgentEvent::Usage(usage) => AgentEvent::Usage(usage.priced(self.prices)),
            event => event,
        };
        self.meter.take(event, self.allowance);
    }

    /// The usage that this call last reported.
    pub fn usage(&self) -> Usage {
        self.meter.usage()
    }

    /// Adds raw output to the call's transcript.
    pub async fn log(&self, bytes: &[u8]) {
        self.meter.call.log.write(&self.meter.call.context.outbox, bytes).await;
    }

    /// Resolves when the call is to end: the loop was cancelled, or a bound was passed.
    pub async fn cancelled(&self) {
        self.meter.cutoff.reached().await;
    }

    /// Journals `value` under `name`, for later calls to find with [`RunState::data`].
    pub fn remember(&self, name: &str, value: impl Serialize) {
        if let Ok(value) = serde_json::to_value(value) {
            self.meter.call.context.outbox.record(Entry::Data { name: name.into(), value });
        }
    }

    /// The same call with less money to spend, as for a budget that several loops share.
    #[must_use]
    pub fn limit_cost(self, most: Money) -> Self {
        Self { allowance: self.allowance.limit_cost(most), ..self }
    }

    /// The same call, with these prices filling in for a cost that the agent does not report.
    #[must_use]
    pub fn with_prices(self, prices: Prices) -> Self {
        Self { prices: Some(prices), ..self }
    }

    /// A file of the workspace as text, or `None` if there is no such file.
    pub async fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>, AgentError> {
        let bytes = self.meter.call.context.tree.read(path.as_ref()).await.map_err(crashed)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Writes a file of the workspace.
    pub async fn write(
        &self,
        path: impl AsRef<Path>,
        content: impl AsRef<[u8]>,
    ) -> Result<(), AgentError> {
        self.meter
            .call
            .context
            .tree
            .write(path.as_ref(), Some(content.as_ref()))
            .await
            .map_err(crashed)
    }

    /// Removes a file of the workspace.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<(), AgentError> {
        self.meter.call.context.tree.write(path.as_ref(), None).await.map_err(crashed)
    }
}

fn crashed(error: crate::BoxError) -> AgentError {
    AgentError::new(ErrorKind::Crash, error.to_string())
}
