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

impl AgentRequest {
    /// The time before which `agent` may not be called, since it is in [paid overage](crate::policy::NoOverage) that the
    /// run forbids.
    pub fn barred_until(&self, agent: &dyn Agent) -> Option<SystemTime> {
        if self.allowance().allows_overage() {
            return None;
        }
        // A value that cannot be read is learned again from the next call.
        let millis: u64 = self.state().data(&data_name(agent.name())).ok()??;
        UNIX_EPOCH.checked_add(Duration::from_millis(millis)).filter(|until| *until > self.now())
    }

    /// Calls `agent`, or if it is [barred](Self::barred_until) answers as a rate limit would, which costs nothing. For a
    /// wrapper that chooses among several agents.
    pub async fn pass_to(self, agent: &dyn Agent) -> Result<Reply, AgentError> {
        let Some(until) = self.barred_until(agent) else { return agent.run(self).await };
        let why = format!("the subscription of {} is in paid overage", agent.name());
        Err(AgentError::new(ErrorKind::RateLimit, why).until(until))
    }
}
