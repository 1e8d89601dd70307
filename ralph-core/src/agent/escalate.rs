use async_trait::async_trait;

use super::{Agent, AgentError, AgentEvent, AgentInfo, AgentRequest, Preflight, Reply};
use crate::run::Escalation;

/// How many iterations without progress the usual agent gets.
const TRIES: usize = 2;

/// Turns to a stronger agent after two iterations without progress, and back after one with progress.
///
/// Only the stronger agent's iterations count toward a [`Stall`](crate::policy::Stall), so it gets
/// the whole allowance.
pub struct Escalate {
    name: String,
    usual: Box<dyn Agent>,
    stronger: Box<dyn Agent>,
}
ralph_support::opaque_debug!(Escalate);

impl Escalate {
    /// Works with `usual`, and turns to `stronger` when that is stuck.
    pub fn new(usual: impl Agent + 'static, stronger: impl Agent + 'static) -> Self {
        let name = format!("{}, then {}", usual.name(), stronger.name());
        Self { name, usual: Box::new(usual), stronger: Box::new(stronger) }
    }
}

#[async_trait]
impl Agent for Escalate {
    fn name(&self) -> &str {
        &self.name
    }

    async fn preflight(&self, preflight: &Preflight) -> Result<AgentInfo, AgentError> {
        let mut info = AgentInfo::new();
        for agent in [&self.usual, &self.stronger] {
            info.notes.extend(preflight.admit(agent).await?);
        }
        Ok(info)
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        let recent = request.state().recent();
        let fruitless = recent.iter().rev().take_while(|attempt| !attempt.judgement.progress);
        let is_stuck =
            fruitless.filter(|attempt| attempt.had_its_turn()).take(TRIES).count() == TRIES;
        let (agent, escalation) = match is_stuck {
            true => (&self.stronger, Escalation::Used),
            false => (&self.usual, Escalation::Available),
        };
        let was_stuck = recent.last().is_some_and(|last| last.escalation == Some(Escalation::Used));
        if is_stuck != was_stuck {
            let why = if is_stuck {
                "Two iterations made no progress"
            } else {
                "There is progress again"
            };
            request.emit(AgentEvent::Notice(format!("{why}, so {} takes over.", agent.name())));
        }
        request.set_agent(agent.name());
        request.set_escalation(escalation);
        request.pass_to(agent).await
    }
}
