//! What a run shares with the runs that work for it.

use std::sync::Mutex;

use ralph_support::lock;
use serde_json::Value;

use crate::run::Data;

/// The journalled data that says until when an agent is held up has names that start with these.
pub(crate) const FALLBACK: &str = "fallback:";
pub(crate) const OVERAGE: &str = "overage:";

#[derive(Default)]
pub(crate) struct RunGroup {
    /// Set if only one tree's checks may run at a time.
    pub checks_lock: Option<tokio::sync::Mutex<()>>,
    /// All runs of the group use the same agents, so a rate limit that one has met holds for all.
    rate_limits: Mutex<Data>,
}

impl RunGroup {
    pub fn with_serial_checks(is_serial: bool) -> Self {
        Self { checks_lock: is_serial.then(tokio::sync::Mutex::default), ..Self::default() }
    }

    pub fn set_rate_limit(&self, name: String, value: Value) {
        lock(&self.rate_limits).insert(name, value);
    }

    /// The rate limits that a journal with `data` lacks. After a resume, the group first learns those
    /// that the journal has.
    pub fn rate_limits_missing_from(&self, data: &Data) -> Data {
        let mut limits = lock(&self.rate_limits);
        for prefix in [FALLBACK, OVERAGE] {
            let journalled =
                data.range(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix));
            for (name, value) in journalled {
                limits.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        let mut missing = limits.clone();
        missing.retain(|name, value| data.get(name) != Some(value));
        missing
    }
}
