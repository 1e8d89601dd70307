//! A run's policies, asked as one.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Backoff, Decision, DefaultCap, GateTimeout, IdleTimeout, IterationTimeout, MaxContext, MaxCost,
    MaxFailures, MaxIterations, MaxTime, MaxTokens, NoOverage, Oscillation, Stall, StopPolicy,
};
use crate::run::{Allowance, Data, Reason, RunState, Wait};

/// When several policies would stop a run, these explain the most, so they are asked first.
const ASKED_FIRST: [&str; 3] = ["MaxFailures", "Oscillation", "Stall"];

#[derive(Default)]
pub(crate) struct Policies(Vec<Box<dyn StopPolicy>>);

impl FromIterator<Box<dyn StopPolicy>> for Policies {
    fn from_iter<I: IntoIterator<Item = Box<dyn StopPolicy>>>(policies: I) -> Self {
        Self(policies.into_iter().collect())
    }
}

impl Policies {
    pub fn add(&mut self, policy: Box<dyn StopPolicy>) {
        if matches!(built_in(policy.name(), &policy.settings()), Some(Ok(_))) {
            self.0.retain(|earlier| earlier.name() != policy.name());
        }
        self.0.push(policy);
    }

    /// Adds the journalled policies and then the defaults, each unless one of its name is there.
    ///
    /// A journalled limit that cannot be read is an error, since the run would go on without it.
    pub fn complete(&mut self, journalled: &Data) -> Result<(), String> {
        for (name, settings) in journalled {
            match built_in(name, settings) {
                _ if self.has(name) => {}
                Some(Ok(policy)) => self.0.push(policy),
                // No built-in policy has these settings, so it is a user's own of the same name.
                Some(Err(_)) if settings.is_null() => {}
                Some(Err(error)) => {
                    return Err(format!(
                        "the journalled policy `{name}` cannot be read ({error}); give it again"
                    ));
                }
                None => {}
            }
        }
        for policy in defaults() {
            if !self.has(policy.name()) {
                self.0.push(policy);
            }
        }
        if self.has("MaxCost") || self.has("MaxTokens") {
            self.0.retain(|policy| policy.name() != "DefaultCap");
        }
        self.0.sort_by_key(|policy| {
            ASKED_FIRST.iter().position(|name| *name == policy.name()).unwrap_or(ASKED_FIRST.len())
        });
        Ok(())
    }

    /// For a new run. Any other has them in its journal, unless it was started before they were defaults.
    pub fn add_default_caps(&mut self) {
        for policy in
            [Box::new(DefaultCap::default()) as Box<dyn StopPolicy>, Box::new(NoOverage::new())]
        {
            if !self.has(policy.name()) {
                self.0.push(policy);
            }
        }
    }

    /// Only the limit on each gate's time, for checks that run after the run has stopped.
    pub fn gate_timeout_alone(&self) -> Self {
        let timeout = self.0.iter().filter(|policy| policy.name() == GateTimeout::default().name());
        timeout.filter_map(|policy| built_in(policy.name(), &policy.settings())?.ok()).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|policy| policy.name() == name)
    }

    pub fn check(&self) -> Result<(), String> {
        self.0.iter().try_for_each(|policy| policy.check())
    }

    pub fn settings(&self) -> Data {
        self.0.iter().map(|policy| (policy.name().to_owned(), policy.settings())).collect()
    }

    /// The first stop, or else the longest wait.
    pub fn decide(&self, state: &RunState) -> Decision {
        let mut longest: Option<Wait> = None;
        for policy in &self.0 {
            match policy.decide(state) {
                Decision::Continue => {}
                Decision::Wait(wait) => {
                    if wait.until > longest.as_ref().map_or(state.now(), |longest| longest.until) {
                        longest = Some(wait);
                    }
                }
                Decision::Stop { reason: Reason::Policy, detail } => {
                    return Decision::stop(format!("{}: {detail}", policy.name()));
                }
                Decision::Stop { reason, detail } => return Decision::stop_for(reason, detail),
            }
        }
        longest.map_or(Decision::Continue, Decision::Wait)
    }

    /// The words of a policy that would stop the run for its time.
    pub fn time_limit_reached(&self, state: &RunState) -> Option<String> {
        self.0.iter().find_map(|policy| match policy.decide(state) {
            Decision::Stop { reason: Reason::Time, detail } => Some(detail),
            _ => None,
        })
    }

    /// A gate's own limit replaces [`GateTimeout`], and no other policy.
    pub fn gate_time(&self, state: &RunState, own_limit: Option<Duration>) -> Option<Duration> {
        let Some(own_limit) = own_limit else { return self.allowance(state).gate_time() };
        let others = self.0.iter().filter(|policy| policy.name() != GateTimeout::default().name());
        let limits =
            others.filter_map(|policy| policy.allow(state, Allowance::default()).gate_time());
        limits.chain([own_limit]).min()
    }

    pub fn allowance(&self, state: &RunState) -> Allowance {
        let mut allowance = Allowance::default();
        for policy in &self.0 {
            allowance = allowance.within(policy.allow(state, allowance));
        }
        allowance
    }
}

fn defaults() -> [Box<dyn StopPolicy>; 8] {
    [
        Box::new(MaxFailures::default()),
        Box::new(Oscillation::default()),
        Box::new(Stall::default()),
        Box::new(MaxIterations::default()),
        Box::new(Backoff::default()),
        Box::new(IterationTimeout::default()),
        Box::new(IdleTimeout::default()),
        Box::new(GateTimeout::default()),
    ]
}

/// The built-in policy of this name, with these settings. `None` if there is none of the name.
fn built_in(name: &str, settings: &Value) -> Option<serde_json::Result<Box<dyn StopPolicy>>> {
    fn read<P: StopPolicy + DeserializeOwned + 'static>(
        settings: &Value,
    ) -> serde_json::Result<Box<dyn StopPolicy>> {
        Ok(Box::new(P::deserialize(settings)?))
    }
    Some(match name {
        "Backoff" => read::<Backoff>(settings),
        "DefaultCap" => read::<DefaultCap>(settings),
        "GateTimeout" => read::<GateTimeout>(settings),
        "IdleTimeout" => read::<IdleTimeout>(settings),
        "IterationTimeout" => read::<IterationTimeout>(settings),
        "MaxContext" => read::<MaxContext>(settings),
        "MaxCost" => read::<MaxCost>(settings),
        "MaxFailures" => read::<MaxFailures>(settings),
        "MaxIterations" => read::<MaxIterations>(settings),
        "MaxTime" => read::<MaxTime>(settings),
        "MaxTokens" => read::<MaxTokens>(settings),
        "NoOverage" => read::<NoOverage>(settings),
        "Oscillation" => read::<Oscillation>(settings),
        "Stall" => read::<Stall>(settings),
        _ => return None,
    })
}
