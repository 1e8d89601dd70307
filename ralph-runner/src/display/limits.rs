//! The limits that are in force, the library's defaults among them.

use std::time::Duration;

use ralph_core::policy::{
    DefaultCap, GateTimeout, IdleTimeout, IterationTimeout, MaxIterations, Stall, StopPolicy,
};
use ralph_core::text::duration;

use crate::settings::{Limit, Limits, Settings};
use crate::term::count;

fn default_of<P: StopPolicy + Default>() -> u64 {
    P::default().settings().as_u64().unwrap_or_default()
}

pub fn iterations(limits: &Limits) -> Option<u64> {
    match limits.max_iterations {
        Some(Limit::AtMost(most)) => Some(most.into()),
        Some(Limit::Unlimited) => None,
        None => Some(default_of::<MaxIterations>()),
    }
}

/// The limits on the whole run in one line. A missing limit on cost is worth saying.
pub fn in_brief(Settings { limits, agent, .. }: &Settings, has_default_cap: bool) -> String {
    let mut parts: Vec<String> = Vec::new();
    parts.extend(iterations(limits).map(|most| count(most, "iteration")));
    parts.extend(limits.max_time.map(duration));
    parts.extend(limits.max_tokens.map(|most| count(most, "token")));
    let cost = cost(limits, has_default_cap);
    let is_unmetered = cost.is_some() && agent.agent_cmd.is_some();
    parts.push(cost.unwrap_or("no --max-cost".into()));
    parts.extend(is_unmetered.then(|| "which cannot bind --agent-cmd".into()));
    parts.join(", ")
}

fn cost(limits: &Limits, has_default_cap: bool) -> Option<String> {
    match limits.max_cost {
        Some(limit) => limit.most().map(|most| most.to_string()),
        None if has_default_cap && limits.max_tokens.is_none() => {
            let (cost, millions) = (DefaultCap::COST, DefaultCap::TOKENS / 1_000_000);
            Some(format!("{cost} by default, or {millions} million tokens if no cost is reported"))
        }
        None => None,
    }
}

/// Each limit under its flag's name.
pub fn all(Settings { limits, bounds, .. }: &Settings) -> [(&'static str, String); 9] {
    let or_none = |limit: Option<String>| limit.unwrap_or("none".into());
    let number = |limit: Option<u64>| or_none(limit.map(|limit| limit.to_string()));
    let time = |given: Option<_>, millis| duration(given.unwrap_or(Duration::from_millis(millis)));
    let stall = limits.stall.map_or(default_of::<Stall>(), u64::from);
    [
        ("max-iterations", number(iterations(limits))),
        ("max-time", or_none(limits.max_time.map(duration))),
        ("max-cost", or_none(cost(limits, true))),
        ("max-tokens", number(limits.max_tokens)),
        ("max-context", number(bounds.max_context)),
        ("stall", number((stall > 0).then_some(stall))),
        ("iteration-timeout", time(bounds.iteration_timeout, default_of::<IterationTimeout>())),
        ("idle-timeout", time(bounds.idle_timeout, default_of::<IdleTimeout>())),
        ("gate-timeout", time(bounds.gate_timeout, default_of::<GateTimeout>())),
    ]
}
