use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;

use super::{Agent, AgentError, AgentEvent, AgentInfo, AgentRequest, ErrorKind, Preflight, Reply};

/// How long an agent rests when its service names no time.
const REST: Duration = Duration::from_mins(5);

/// Uses the first of several agents that is not held up by a rate limit, an outage, or
/// [paid overage](crate::policy::NoOverage) that the run forbids.
///
/// The attempt that hits a limit ends as usual, so that its work is judged and its cost counted.
/// The next one starts at once with the next agent, and the first comes back after its reset. Who
/// is resting is journalled, so a resume keeps it. Other errors are not a reason to move on.
pub struct Fallback {
    name: String,
    agents: Vec<Box<dyn Agent>>,
}
ralph_support::opaque_debug!(Fallback);

/// For each index in the list, the Unix time in milliseconds until which its agent rests.
type Resting = BTreeMap<usize, u64>;

impl Fallback {
    /// Starts the list with the agent that is preferred.
    pub fn new(first: impl Agent + 'static) -> Self {
        Self { name: first.name().to_owned(), agents: vec![Box::new(first)] }
    }

    /// Adds the agent to use when all before it are held up.
    #[must_use]
    pub fn or(mut self, next: impl Agent + 'static) -> Self {
        self.name = format!("{} or {}", self.name, next.name());
        self.agents.push(Box::new(next));
        self
    }

    /// The index of the first agent that is free, or else of the one that is free soonest, and when.
    fn next(&self, resting: &Resting, request: &AgentRequest, now: u64) -> (usize, u64) {
        let free_at = self.agents.iter().enumerate().map(|(index, agent)| {
            let rested = resting.get(&index).copied().unwrap_or(now);
            let allowed = request.barred_until(agent).map_or(now, millis);
            (index, now.max(rested).max(allowed))
        });
        free_at.min_by_key(|(_, at)| *at).unwrap_or((0, now))
    }
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

#[async_trait]
impl Agent for Fallback {
    fn name(&self) -> &str {
        &self.name
    }

    async fn preflight(&self, preflight: &Preflight) -> Result<AgentInfo, AgentError> {
        let mut info = AgentInfo::new();
        for agent in &self.agents {
            info.notes.extend(preflight.admit(agent).await?);
        }
        Ok(info)
    }

    async fn run(&self, request: AgentRequest) -> Result<Reply, AgentError> {
        let mut resting: Resting = request.rate_limits(&self.name).unwrap_or_default();
        let (index, _) = self.next(&resting, &request, millis(request.now()));
        let agent =
            self.agents.get(index).ok_or_else(|| AgentError::new(ErrorKind::Config, "no agent"))?;
        if let Some(first) = self.agents.first()
            && index > 0
            && request.barred_until(first).is_some()
        {
            let (from, to) = (first.name(), agent.name());
            request.emit(AgentEvent::Notice(format!("{from} is in paid overage. Using {to}.")));
        }
        if resting.remove(&index).is_some() {
            request.emit(AgentEvent::Notice(format!("Going back to {}.", agent.name())));
            request.remember_rate_limits(&self.name, &resting);
        }
        request.set_agent(agent.name());
        let error = match request.clone().pass_to(agent).await {
            Err(error) if error.kind.is_refusal() => error,
            result => return result,
        };
        let now = request.now();
        resting.insert(
            index,
            millis(error.resets_at.filter(|reset| *reset > now).unwrap_or(now + REST)),
        );
        request.remember_rate_limits(&self.name, &resting);
        let (next, free_at) = self.next(&resting, &request, millis(now));
        if let Some(next) = self.agents.get(next).filter(|_| free_at == millis(now)) {
            let (from, to) = (agent.name(), next.name());
            request.emit(AgentEvent::Notice(format!(
                "{from} is held up ({}). Moving to {to}.",
                error.kind
            )));
        }
        Err(error.until(UNIX_EPOCH + Duration::from_millis(free_at)))
    }
}
