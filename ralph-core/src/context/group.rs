//! What a run shares with the runs that work for it.

use std::collections::VecDeque;
use std::sync::Mutex;

use ralph_support::lock;
use ralph_support::spending::LargestCall;
use serde_json::Value;

use crate::run::{Data, GateReport, Snapshot};

/// The journalled data that says until when an agent is held up has names that start with these.
pub(crate) const FALLBACK: &str = "fallback:";
pub(crate) const OVERAGE: &str = "overage:";

#[derive(Default)]
pub(crate) struct RunGroup {
    /// Set if only one tree's checks may run at a time.
    pub checks_lock: Option<tokio::sync::Mutex<()>>,
    /// All runs of the group use the same agents, so a rate limit that one has met holds for all.
    rate_limits: Mutex<Data>,
    largest_call: Mutex<LargestCall>,
    /// The latest trees that were tested, each with the checks' reports.
    tested: Mutex<VecDeque<(Snapshot, Vec<GateReport>)>>,
}

impl RunGroup {
    pub fn with_serial_checks(is_serial: bool) -> Self {
        Self { checks_lock: is_serial.then(tokio::sync::Mutex::default), ..Self::default() }
    }

    /// The largest call of any run of the group, now that one has had `own`.
    pub fn largest_call(&self, own: LargestCall) -> LargestCall {
        let mut largest = lock(&self.largest_call);
        *largest = largest.max(own);
        *largest
    }

    /// The results for the `accepted` tree stay, however many others are rejected.
    pub fn add_tested(
        &self,
        tree: &Snapshot,
        reports: Vec<GateReport>,
        accepted: Option<&Snapshot>,
    ) {
        let mut tested = lock(&self.tested);
        tested.push_front((tree.clone(), reports));
        let mut places = 0..;
        tested.retain(|(old, _)| {
            places.next() < Some(4) || accepted.is_some_and(|accepted| accepted.tree == old.tree)
        });
        tested.truncate(8);
    }

    /// The result of a check on the very same tree. Its log is another run's.
    pub fn tested(&self, tree: &Snapshot, name: &str, command: &str) -> Option<GateReport> {
        let tested = lock(&self.tested);
        let (_, reports) = tested.iter().find(|(old, _)| old.tree == tree.tree)?;
        let report =
            reports.iter().find(|report| report.name == name && report.command == command)?;
        Some(GateReport { log: None, shortened: false, flaky: Vec::new(), ..report.clone() })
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
