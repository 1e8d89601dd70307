use std::time::{Duration, SystemTime};

use ralph_support::{text, wire};
use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::run::{Attempt, ErrorKind, Reason, RunState};

/// Waits out rate limits and outages.
///
/// A limit that names its reset is waited out until then. One that does not is tried again after 30
/// seconds, doubling up to 15 minutes; an outage after 5 seconds, doubling up to 5 minutes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    #[serde(rename = "rate_limit_ms", with = "wire::millis")]
    rate_limit: Duration,
    #[serde(rename = "outage_ms", with = "wire::millis")]
    outage: Duration,
}

impl Backoff {
    /// At most 6 hours for one rate limit, and 30 minutes for one outage.
    pub fn new() -> Self {
        Self { rate_limit: Duration::from_hours(6), outage: Duration::from_mins(30) }
    }

    /// The longest to wait for one rate limit. A reset that is further off stops the run at once.
    #[must_use]
    pub fn rate_limit(self, rate_limit: Duration) -> Self {
        Self { rate_limit, ..self }
    }

    /// The longest to keep trying in one outage.
    #[must_use]
    pub fn outage(self, outage: Duration) -> Self {
        Self { outage, ..self }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new()
    }
}

fn between(from: SystemTime, to: SystemTime) -> Duration {
    to.duration_since(from).unwrap_or_default()
}

/// The refusals since the agent last got anywhere, oldest first.
fn streak(attempts: &[Attempt]) -> &[Attempt] {
    let mut length = 0;
    for attempt in attempts.iter().rev().take_while(|attempt| attempt.was_refused()) {
        length += 1;
        if attempt.judgement.progress {
            break;
        }
    }
    &attempts[attempts.len() - length..]
}

impl StopPolicy for Backoff {
    fn decide(&self, state: &RunState) -> Decision {
        let streak = streak(state.recent());
        let Some((last, error)) = streak.last().and_then(|last| Some((last, last.error.as_ref()?)))
        else {
            return Decision::Continue;
        };
        // Planned time is added up, and not time on the clock, which a resume next week would inflate.
        let (mut total, mut in_outage, mut pause) =
            (Duration::ZERO, Duration::ZERO, Duration::ZERO);
        let mut at_once = 0;
        for (earlier, attempt) in streak.iter().enumerate() {
            let is_outage = attempt.error_kind() == Some(ErrorKind::Outage);
            let (first, most) = if is_outage { (5, 300) } else { (30, 900) };
            let named = attempt
                .error
                .as_ref()
                .and_then(|error| error.resets_at)
                .map(|reset| between(attempt.ended, reset));
            // "Try again now" is how a fallback hands over. From a service, it must not become a spin.
            at_once = if named.is_some_and(|named| named.as_secs() == 0) { at_once + 1 } else { 0 };
            pause = named
                .filter(|_| at_once <= 4)
                .unwrap_or(Duration::from_secs(most.min(first << earlier.min(8))));
            let spent = pause
                + if earlier > 0 {
                    between(attempt.started, attempt.ended)
                } else {
                    Duration::ZERO
                };
            total = total.saturating_add(spent);
            in_outage = if is_outage { in_outage.saturating_add(spent) } else { Duration::ZERO };
        }
        let until = wire::later(last.ended, pause);
        if in_outage.saturating_sub(pause) >= self.outage {
            return Decision::stop_for(
                Reason::AgentFailed,
                format!("gave up after {} of trying: {error}", text::duration(self.outage)),
            );
        }
        if until > state.now()
            && total.saturating_sub(pause).saturating_add(between(state.now(), until))
                > self.rate_limit
        {
            let (longest, until) = (text::duration(self.rate_limit), wire::timestamp(until));
            return Decision::stop_for(
                Reason::RateLimit,
                format!("waiting until {until:.0} would take over {longest}: {error}"),
            );
        }
        Decision::wait_until(until, error.to_string())
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }
}
