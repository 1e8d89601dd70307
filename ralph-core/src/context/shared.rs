//! What a run has in common with its lanes.

use std::sync::Mutex;

use ralph_support::lock;
use serde_json::Value;

use crate::run::Data;

/// The names of journalled data that say until when an agent is held up.
const ABOUT_AGENTS: [&str; 2] = ["fallback:", "overage:"];

#[derive(Default)]
pub(crate) struct Shared {
    /// Set if only one tree's checks may run at a time.
    pub turn_for_checks: Option<tokio::sync::Mutex<()>>,
    /// The latest news of agents' limits, from whichever lane had it.
    limits: Mutex<Data>,
}

fn about_agents(data: &Data) -> impl Iterator<Item = (&String, &Value)> {
    let starting_with = |prefix: &'static str| {
        data.range(prefix.to_owned()..).take_while(move |(name, _)| name.starts_with(prefix))
    };
    ABOUT_AGENTS.into_iter().flat_map(starting_with)
}

impl Shared {
    pub fn with_serial_checks(is_serial: bool) -> Self {
        Self { turn_for_checks: is_serial.then(tokio::sync::Mutex::default), ..Self::default() }
    }

    /// What a journal with `data` has yet to hear of.
    pub fn news_for(&self, data: &Data) -> Data {
        let mut limits = lock(&self.limits);
        for (name, value) in about_agents(data) {
            limits.entry(name.clone()).or_insert_with(|| value.clone());
        }
        let mut news = limits.clone();
        news.retain(|name, value| data.get(name) != Some(value));
        news
    }

    /// Passes on what a call has journalled.
    pub fn tell(&self, name: &str, value: &Value) {
        if ABOUT_AGENTS.iter().any(|prefix| name.starts_with(prefix)) {
            lock(&self.limits).insert(name.to_owned(), value.clone());
        }
    }
}
