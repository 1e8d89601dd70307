//! What a gate remembers about each of the run's checks.

use std::collections::BTreeMap;

use ralph_support::prose::squeeze;
use serde::{Deserialize, Serialize};

use crate::run::{GateReport, Role};

/// A check's name is its command line, which the owner may type differently on a resume. What was
/// known about the check must not be forgotten for that.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ByCheck<T>(BTreeMap<String, T>);

impl<T> Default for ByCheck<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

pub(crate) fn checks(reports: &[GateReport]) -> impl Iterator<Item = &GateReport> {
    reports.iter().filter(|report| report.role == Role::Check)
}

/// How many tests the checks ran, if any of them says.
pub(crate) fn executed(reports: &[GateReport]) -> Option<u64> {
    checks(reports).filter_map(|check| check.tests).reduce(u64::saturating_add)
}

impl<T> ByCheck<T> {
    /// Files the values under the names that the checks have in `reports`. If one check has gone
    /// and one is new, they are taken for the same.
    pub fn follow_renames(&mut self, reports: &[GateReport]) {
        let old = std::mem::take(&mut self.0);
        self.0 = old.into_iter().map(|(name, value)| (squeeze(&name), value)).collect();
        let now: Vec<String> = checks(reports).map(|check| squeeze(&check.name)).collect();
        let gone: Vec<String> = self.0.keys().filter(|old| !now.contains(old)).cloned().collect();
        let new: Vec<&String> = now.iter().filter(|name| !self.0.contains_key(*name)).collect();
        if let ([gone], [new]) = (&gone[..], &new[..])
            && let Some(value) = self.0.remove(gone)
        {
            self.0.insert((*new).clone(), value);
        }
    }

    pub fn get(&self, check: &GateReport) -> Option<&T> {
        self.0.get(&squeeze(&check.name))
    }

    pub fn get_or_insert_with(&mut self, check: &GateReport, new: impl FnOnce() -> T) -> &mut T {
        self.0.entry(squeeze(&check.name)).or_insert_with(new)
    }
}
