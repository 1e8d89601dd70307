//! What is known of the owner's tree: its files, and how each check did on it.

use std::collections::BTreeSet;

use ralph_test_analysis::conventions::{self, FileRole};
use serde::{Deserialize, Serialize};

use super::owners_version::OwnersVersion;
use crate::gate::by_check::{ByCheck, checks};
use crate::run::{FormatError, GateReport, RunState};
use crate::workspace::Author;
use crate::{Inspection, Phase};

/// Of a check with more failures than this, the rest count as new.
const MOST_NAMES: usize = 5000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Start {
    #[serde(rename = "start")]
    pub(super) version: OwnersVersion,
    checks: ByCheck<AtStart>,
    /// The tests that failed before any work. One that an initializer or the owner has added since is a task.
    #[serde(default)]
    old_failures: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AtStart {
    pub passed: bool,
    pub failing: BTreeSet<String>,
    pub executed: Option<u64>,
}

impl AtStart {
    fn of(check: &GateReport) -> Self {
        let failing = check.failing().take(MOST_NAMES).map(str::to_owned).collect();
        Self { passed: !check.has_failed(), failing, executed: check.tests }
    }
}

impl Start {
    /// The name of its data in the journal.
    pub const KEY: &str = "gate:starting tests";

    /// A run that had begun without a verification has its baseline.
    pub fn of(run: &RunState) -> Result<Self, FormatError> {
        Ok(run.data(Self::KEY)?.unwrap_or_else(|| {
            let mut start = Self::default();
            for check in run.baseline().into_iter().flat_map(|baseline| checks(&baseline.gates)) {
                start.checks.get_or_insert_with(check, || AtStart::of(check));
            }
            start
        }))
    }

    /// As it is after a baseline.
    pub fn after(inspection: &Inspection) -> Result<Self, FormatError> {
        let (state, reports) = (inspection.state(), inspection.reports());
        let mut start = Self::of(state)?;
        if state.baseline().is_none() {
            start.old_failures =
                checks(reports).flat_map(Self::failures_of).take(MOST_NAMES).collect();
        }
        if inspection.phase() == Phase::Baseline {
            start.checks = ByCheck::default();
        }
        start.checks.follow_renames(reports);
        start.version.update(inspection);
        let changes = &inspection.diff().changes;
        let is_owners_edit = inspection.author() == Author::User && !changes.is_empty();
        let may_be_test =
            |path: &str| conventions::role(path) != FileRole::Source || path.ends_with(".rs");
        for check in checks(reports) {
            let at_start = start.checks.get_or_insert_with(check, || AtStart::of(check));
            // That run had the agent's versions of the other files, so it can show new failures and cannot clear old ones.
            if is_owners_edit && changes.iter().any(|change| may_be_test(&change.path)) {
                at_start.passed &= !check.has_failed();
                at_start.failing.extend(AtStart::of(check).failing);
            }
            // Tests that the owner took out are no longer owed.
            let before = state.last_kept_report(&check.name).and_then(|last| last.tests);
            let lost =
                before.zip(check.tests).map_or(0, |(before, now)| before.saturating_sub(now));
            if is_owners_edit && let Some(owed) = &mut at_start.executed {
                *owed = owed.saturating_sub(lost);
            }
        }
        Ok(start)
    }

    pub(super) fn of_check(&self, check: &GateReport) -> AtStart {
        self.checks.get(check).cloned().unwrap_or_default()
    }

    /// A name for each failing test of `check`. The same test may well pass in another check.
    pub fn failures_of(check: &GateReport) -> impl Iterator<Item = String> {
        check.failing().map(|test| format!("{test} in {}", check.name))
    }

    pub fn is_old_failure(&self, failure: &str) -> bool {
        self.old_failures.contains(failure)
    }

    /// Whether `check` ran to its end, and failed only in tests that failed before any work.
    pub fn fails_as_before(&self, check: &GateReport) -> bool {
        check.is_whole()
            && check.failing().next().is_some()
            && Self::failures_of(check).all(|failure| self.is_old_failure(&failure))
    }
}
