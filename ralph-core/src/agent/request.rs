use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use ralph_support::spending::Account;
use ralph_support::{lock, opaque_debug};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::meter::Meter;
use super::{AgentError, AgentEvent, ErrorKind};
use crate::BoxError;
use crate::context::{FALLBACK, TreeContext};
use crate::process::Supervisor;
use crate::run::{Allowance, Entry, Escalation, Money, Prices, RunState, Usage};

/// One call of an agent: what to do, within which bounds, and where to report.
///
/// Clones report to the same call. A wrapper gives each agent that it calls a clone of its own: each
/// clone keeps its own running total of usage, and their sum counts against the run's caps.
pub struct AgentRequest {
    prompt: Arc<str>,
    /// The bounds on the whole call, from its start.
    allowance: Allowance,
    prices: Option<Prices>,
    meter: Arc<Meter>,
    account: Account,
}
opaque_debug!(AgentRequest);

impl Clone for AgentRequest {
    fn clone(&self) -> Self {
        Self {
            prompt: Arc::clone(&self.prompt),
            allowance: self.allowance,
            prices: self.prices,
            meter: Arc::clone(&self.meter),
            account: lock(&self.meter.readings).accounts.open(),
        }
    }
}

impl AgentRequest {
    pub(super) fn new(prompt: Arc<str>, allowance: Allowance, meter: Arc<Meter>) -> Self {
        Self { prompt, allowance, prices: None, meter, account: Account::default() }
    }

    /// The same request with a new account, which an agent takes when it starts. What it reports then
    /// replaces nothing, even if a wrapper has handed it the request that it cloned for other agents.
    pub(crate) fn with_own_account(self) -> Self {
        self.clone()
    }

    /// For an agent that reports tokens and no cost: unless it has prices, the bound on such tokens holds within the call.
    #[must_use]
    pub fn without_cost(self) -> Self {
        let most = self.allowance.unpriced_tokens().filter(|_| self.prices.is_none());
        Self { allowance: most.into_iter().fold(self.allowance, Allowance::limit_tokens), ..self }
    }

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

    /// The title of the plan item to work on: see [`RunState::item`].
    pub fn item(&self) -> Option<&str> {
        self.state().item()
    }

    /// The bounds of this call, less what other agents have used in it. The engine enforces them
    /// from the events that it gets; pass them on to a CLI that can do better.
    pub fn allowance(&self) -> Allowance {
        self.allowance.after(self.used_by_others())
    }

    /// Whether this is a review, in which the agent must change nothing, whatever its own access.
    pub fn is_review(&self) -> bool {
        self.meter.call.number > 0
    }

    /// Runs commands in the workspace.
    pub fn supervisor(&self) -> &Supervisor {
        &self.context().supervisor
    }

    /// The run's time, which is virtual in a test that pauses tokio's clock.
    pub fn now(&self) -> SystemTime {
        self.context().run.clock.now()
    }

    /// An empty directory outside the workspace, which is removed after the call. A command in a sandbox
    /// has to name it in [`writes`](crate::process::Command::writes).
    pub fn scratch_dir(&self) -> Result<&Path, AgentError> {
        let made = self.meter.scratch.get_or_init(tempfile::tempdir).as_ref();
        let failed =
            |error| AgentError::new(ErrorKind::Config, format!("no temporary directory: {error}"));
        made.map(tempfile::TempDir::path).map_err(failed)
    }

    /// Reports an event. Usage is journalled, and the call is cut off if it passes its allowance.
    pub fn emit(&self, event: AgentEvent) {
        let event = match event {
            AgentEvent::Usage(usage) => AgentEvent::Usage(usage.priced(self.prices)),
            event => event,
        };
        self.meter.observe(event, self.account, self.allowance);
    }

    /// What this call has used, by the reports of all its agents.
    pub fn usage(&self) -> Usage {
        lock(&self.meter.readings).accounts.total().unwrap_or_default()
    }

    /// Adds raw output to the call's transcript.
    pub async fn log(&self, bytes: &[u8]) {
        self.meter.call.log.write(bytes, &self.meter.cutoff).await;
    }

    /// Resolves when the call is to end: the loop was cancelled, or a bound was passed.
    pub async fn cancelled(&self) {
        self.meter.cutoff.reached().await;
    }

    /// Journals `value` under `name`, for later calls to find with [`RunState::data`].
    pub fn remember(&self, name: &str, value: impl Serialize) {
        if let Some(value) = self.to_json(name, value) {
            self.context().run.outbox.record(Entry::Data { name: name.into(), value });
        }
    }

    /// For a wrapper: journals what it has learned of its agents' rate limits. Unlike [`remember`](Self::remember), this
    /// reaches every lane of the run, since they all use the same agents.
    pub fn remember_rate_limits(&self, name: &str, value: impl Serialize) {
        if let Some(value) = self.to_json(name, value) {
            self.context().run.remember_rate_limit(format!("{FALLBACK}{name}"), value);
        }
    }

    /// What was [remembered](Self::remember_rate_limits) under `name` before this call. A value that cannot be read counts
    /// as none, since it is learned again from the next rate limit.
    pub fn rate_limits<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.state().data(&format!("{FALLBACK}{name}")).ok().flatten()
    }

    fn to_json(&self, name: &str, value: impl Serialize) -> Option<serde_json::Value> {
        let observers = &self.context().run.observers;
        serde_json::to_value(value)
            .map_err(|error| observers.notice(format!("`{name}` cannot be journalled: {error}")))
            .ok()
    }

    /// For a wrapper: says which agent makes this attempt, for [`Attempt::agent`](crate::run::Attempt::agent).
    pub fn set_agent(&self, name: &str) {
        lock(&self.meter.readings).agent = Some(name.to_owned());
    }

    /// For a wrapper that has a stronger agent to turn to: says whether it does so in this attempt.
    pub fn set_escalation(&self, escalation: Escalation) {
        lock(&self.meter.readings).escalation = Some(escalation);
    }

    /// The same call with another prompt, for a [wrapper](super::wrap) to pass on.
    #[must_use]
    pub fn with_prompt(self, prompt: impl Into<String>) -> Self {
        let prompt: Arc<str> = prompt.into().into();
        lock(&self.meter.readings).changed_prompts.push(Arc::clone(&prompt));
        Self { prompt, ..self }
    }

    /// The same call with less money to spend, as for a budget that several loops share.
    #[must_use]
    pub fn limit_cost(self, most: Money) -> Self {
        let spent = self.used_by_others().cost.amount().unwrap_or_default();
        Self { allowance: self.allowance.limit_cost(spent + most), ..self }
    }

    /// The same call, with these prices filling in for a cost that the agent does not report.
    #[must_use]
    pub fn with_prices(self, prices: Prices) -> Self {
        Self { prices: Some(prices), ..self }
    }

    /// A file of the workspace as text, or `None` if there is no such file.
    pub async fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>, AgentError> {
        let bytes = self.context().tree.read(path.as_ref()).await.map_err(crashed)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Writes a file of the workspace.
    pub async fn write(
        &self,
        path: impl AsRef<Path>,
        content: impl AsRef<[u8]>,
    ) -> Result<(), AgentError> {
        self.context().tree.write(path.as_ref(), Some(content.as_ref())).await.map_err(crashed)
    }

    /// Removes a file of the workspace.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<(), AgentError> {
        self.context().tree.write(path.as_ref(), None).await.map_err(crashed)
    }

    pub(super) fn context(&self) -> &TreeContext {
        &self.meter.call.context
    }

    fn used_by_others(&self) -> Usage {
        lock(&self.meter.readings).accounts.total_of_others(self.account)
    }
}

fn crashed(error: BoxError) -> AgentError {
    AgentError::new(ErrorKind::Crash, error.to_string())
}
