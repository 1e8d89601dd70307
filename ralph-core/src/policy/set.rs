use std::time::Duration;

use serde_json::Value;

use super::*;
use crate::run::Data;

/// A run's policies, asked as one.
#[derive(Default)]
pub(crate) struct Policies(pub Vec<Box<dyn StopPolicy>>);

/// The built-in policy that was journalled with these settings.
fn built_in(name: &str, settings: &Value) -> Option<Box<dyn StopPolicy>> {
    macro_rules! one_of {
        ($($Policy:ident)*) => {
            match name {
                $(stringify!($Policy) => Some(Box::new(<$Policy as serde::Deserialize>::deserialize(settings).ok()?)),)*
                _ => None,
            }
        };
    }
    one_of!(MaxIterations MaxTime MaxCost MaxTokens MaxContext MaxFailures Stall Oscillation Backoff NoOverage IterationTimeout IdleTimeout GateTimeout)
}

impl Policies {
    pub fn add(&mut self, policy: Box<dyn StopPolicy>) {
        if built_in(policy.name(), &policy.settings()).is_some() {
            self.0.retain(|earlier| earlier.name() != policy.name());
        }
        self.0.push(policy);
    }

    /// Adds the journalled policies and then the defaults, each unless one of its name is there.
    pub fn complete(&mut self, journalled: &Data) {
        let defaults: [Box<dyn StopPolicy>; 8] = [
            Box::new(MaxFailures::default()),
            Box::new(Oscillation::default()),
            Box::new(Stall::default()),
            Box::new(MaxIterations::default()),
            Box::new(Backoff::default()),
            Box::new(IterationTimeout::default()),
            Box::new(IdleTimeout::default()),
            Box::new(GateTimeout::default()),
        ];
        for policy in journalled
            .iter()
            .filter_map(|(name, settings)| built_in(name, settings))
            .chain(defaults)
        {
            if self.0.iter().all(|given| given.name() != policy.name()) {
                self.0.push(policy);
            }
        }
        // When several would stop, the one that explains the most is reported.
        let first = ["MaxFailures", "Oscillation", "Stall"];
        self.0.sort_by_key(|policy| {
            first.iter().position(|name| *name == policy.name()).unwrap_or(first.len())
        });
    }

    pub fn settings(&self) -> Data {
        self.0.iter().map(|policy| (policy.name().to_owned(), policy.settings())).collect()
    }

    /// With `only`, stops for any other reason are passed over.
    pub fn decide(&self, state: &RunState, only: Option<Reason>) -> Decision {
        let mut longest: Option<Wait> = None;
        for policy in &self.0 {
            match policy.decide(state) {
                Decision::Continue => {}
                Decision::Wait(wait)
                    if wait.until
                        > longest.as_ref().map_or(state.now(), |longest| longest.until) =>
                {
                    longest = Some(wait);
                }
                Decision::Wait(_) => {}
                Decision::Stop { reason, .. } if only.is_some_and(|only| only != reason) => {}
                Decision::Stop { reason: Reason::Policy, detail } => {
                    return Decision::stop(format!("{}: {detail}", policy.name()));
                }
                Decision::Stop { reason, detail } => return Decision::stop_for(reason, detail),
            }
        }
        longest.map_or(Decision::Continue, Decision::Wait)
    }

    /// The time for a gate whose `own` limit replaces [`GateTimeout`], and no other policy.
    pub fn gate_time(&self, state: &RunState, own: Duration) -> Option<Duration> {
        let others = self.0.iter().filter(|policy| policy.name() != GateTimeout::default().name());
        others
            .filter_map(|policy| policy.allow(state, Allowance::default()).gate_time())
            .chain([own])
            .min()
    }

    pub fn allowance(&self, state: &RunState) -> Allowance {
        self.0.iter().fold(Allowance::default(), |allowance, policy| {
            allowance.within(policy.allow(state, allowance))
        })
    }
}
