//! Keeps an agent from being called while its subscription is in paid overage, if the run forbids that.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Agent, AgentError, AgentRequest, ErrorKind, Reply};
use crate::context::{OVERAGE, RunContext};

/// Agents of one name share a subscription, whether they do the work or review it.
fn data_name(agent: &str) -> String {
    format!("{OVERAGE}{agent}")
}

/// Journals that `agent` is in overage.
pub(super) fn remember(run: &RunContext, agent: &str, until: SystemTime) {
    let millis = until.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    run.remember_rate_limit(data_name(agent), millis.into());
}

/// The time before which `agent` may not be called, if there is one.
pub(super) fn barred_until(agent: &dyn Agent, request: &AgentRequest) -> Option<SystemTime> {
    if request.allowance().allows_overage() {
        return None;
    }
    // A value that cannot be read is learned again from the next call.
    let millis: u64 = request.state().data(&data_name(agent.name())).ok()??;
    UNIX_EPOCH.checked_add(Duration::from_millis(millis)).filter(|until| *until > request.now())
}

/// Calls `agent`, or if it is barred answers as a rate limit would, which costs nothing.
pub(super) async fn run_unless_barred(
    agent: &dyn Agent,
    request: AgentRequest,
) -> Result<Reply, AgentError> {
    let Some(until) = barred_until(agent, &request) else { return agent.run(request).await };
    let why = format!("the subscription of {} is in paid overage", agent.name());
    Err(AgentError::new(ErrorKind::RateLimit, why).until(until))
}
