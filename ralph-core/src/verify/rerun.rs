//! What it means when one check is run with the starting tests. Nothing here does I/O.

use ralph_support::text;
use ralph_test_analysis::test_changes::{Fate, TestChanges};
use serde::{Deserialize, Serialize};

use crate::gate::CheckResult;
use crate::results::{TestResults, TestStatus};
use crate::run::GateReport;

/// A run with more failures than this counts as one whose results are unknown.
const MOST_NAMES: usize = 5000;

/// How a check did on the owner's tree.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AtStart {
    #[serde(flatten)]
    pub result: CheckResult,
    /// Whether every test that is not in `failing` had passed.
    pub is_known: bool,
    pub load_failed: bool,
    pub executed: Option<u64>,
}

impl AtStart {
    pub fn of(check: &GateReport) -> Self {
        let results = check.results.as_deref();
        let mut result = CheckResult::of(check);
        result.passed = !check.has_failed();
        result.failing = result.failing.into_iter().take(MOST_NAMES).collect();
        Self {
            is_known: result.passed || (is_whole(check) && result.failing.len() < MOST_NAMES),
            load_failed: results.is_some_and(|results| results.load_failed),
            executed: check.tests,
            result,
        }
    }

    /// Takes in a run after the owner has edited tests. That run had the agent's versions of the
    /// other files, so it can show new failures, and cannot clear old ones.
    pub fn add_owners_edit(&mut self, check: &GateReport) {
        let now = Self::of(check);
        self.result.passed &= now.result.passed;
        self.is_known &= now.is_known;
        self.load_failed |= now.load_failed;
        self.result.failing.extend(now.result.failing);
        self.executed = None;
    }

    pub fn had_no_tests(&self) -> bool {
        self.executed == Some(0) && !self.load_failed
    }
}

/// Whether the run got to all of its tests, and named each one that failed.
fn is_whole(check: &GateReport) -> bool {
    let Some(results) = check.results.as_deref() else { return false };
    let failed = results.executed().map_or(1, |executed| executed.saturating_sub(results.passed));
    !results.incomplete && results.failing().count() as u64 >= failed
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    Verified,
    /// Verified, and the owner should look at this.
    ChangedOnPurpose(String),
    NotVerified(String),
}

pub(super) struct Rerun<'a> {
    pub at_start: &'a AtStart,
    /// The check with the agent's tests. It has passed.
    pub with_agents_tests: &'a GateReport,
    pub with_starting_tests: &'a GateReport,
    pub changes: &'a TestChanges,
    /// A new import that may change what a starting test calls.
    pub foreign_import: Option<&'a str>,
    /// Whether a file of the starting tests or their configuration was changed, and not only added to.
    pub has_edited_files: bool,
    pub may_remove: bool,
    /// Whether fewer tests may run than at the start.
    pub may_run_fewer: bool,
}

impl Rerun<'_> {
    pub fn meaning(&self) -> Meaning {
        let rerun = self.with_starting_tests;
        if self.at_start.had_no_tests() {
            return Meaning::Verified;
        }
        if !rerun.has_failed() {
            return self.unless_fewer_ran(Meaning::Verified);
        }
        let results = rerun.results.as_deref();
        let has_failed_tests = results.is_some_and(TestResults::has_failures);
        if !has_failed_tests && !self.has_edited_files && self.with_agents_tests.results.is_some() {
            // If all its tests ran, the check only wants the new ones, as a threshold for coverage does.
            if is_whole(rerun) {
                return self.unless_fewer_ran(Meaning::Verified);
            }
            let why = format!("`{}` does not run to its end with the starting tests.", rerun.name);
            return Meaning::NotVerified(why);
        }
        let failing: Vec<&str> = results.into_iter().flat_map(TestResults::failing).collect();
        if let Some(objection) = failing.iter().find_map(|name| self.objection_to(name)) {
            return Meaning::NotVerified(objection);
        }
        if is_whole(rerun) && !self.ran_fewer() {
            return self.meaning_of_whole_run(&failing);
        }
        self.meaning_of_partial_run()
    }

    fn ran_fewer(&self) -> bool {
        let ran = self.with_starting_tests.tests.unwrap_or(0);
        self.at_start.executed.is_some_and(|at_start| ran < at_start)
    }

    fn unless_fewer_ran(&self, meaning: Meaning) -> Meaning {
        if self.may_run_fewer || !self.ran_fewer() {
            return meaning;
        }
        let (now, before) = (self.with_starting_tests.tests, self.at_start.executed);
        let (now, before) = (now.unwrap_or(0), before.unwrap_or(0));
        Meaning::NotVerified(format!("Only {now} of the {before} starting tests run."))
    }

    /// Why the failure of the starting test `name` cannot be taken for a change on purpose.
    fn objection_to(&self, name: &str) -> Option<String> {
        let is_gone = self.changes.of(name).any(|change| change.is_gone())
            || status(self.with_agents_tests, name) == Some(TestStatus::Skipped);
        if is_gone {
            let why = format!("The starting test `{name}` fails, and was removed or skipped.");
            return (!self.may_remove).then_some(why);
        }
        if self.at_start.result.failing.contains(name) {
            return Some(format!(
                "The starting test `{name}` failed at the start, and still fails."
            ));
        }
        if !self.at_start.is_known {
            return Some(format!(
                "The starting test `{name}` fails, and is not known to have passed."
            ));
        }
        None
    }

    /// Every test has run, and each of the `failing` ones had passed at the start or may be removed.
    fn meaning_of_whole_run(&self, failing: &[&str]) -> Meaning {
        let name = &self.with_starting_tests.name;
        if failing.is_empty() {
            // Some other part of the command fails. If only that failed at the start, it is the task.
            if !self.at_start.result.passed && self.at_start.result.failing.is_empty() {
                let why = format!(
                    "`{name}` failed at the start, and with the starting tests still does."
                );
                return Meaning::NotVerified(why);
            }
            return Meaning::ChangedOnPurpose(format!("`{name}` fails with the starting tests."));
        }
        // A test whose source is the same may pass now because its data has changed, or may merely
        // have been left out by a setting.
        let is_unaccounted = |name: &&&str| {
            self.changes.of(name).next().is_none()
                && status(self.with_agents_tests, name) != Some(TestStatus::Passed)
        };
        if let Some(name) = failing.iter().find(is_unaccounted)
            && self.are_tests_left_out(self.with_starting_tests.tests)
        {
            return Meaning::NotVerified(format!(
                "The starting test `{name}` fails, and no longer runs."
            ));
        }
        Meaning::ChangedOnPurpose(format!(
            "These tests fail as they were written at the start: {}",
            text::list(failing)
        ))
    }

    /// The starting tests did not load, or stopped early. So the run says nothing of those that
    /// failed at the start, and only their source can.
    fn meaning_of_partial_run(&self) -> Meaning {
        let name = &self.with_starting_tests.name;
        let lead = format!("`{name}` fails with the starting tests");
        if !self.at_start.is_known
            || (!self.at_start.result.passed && self.at_start.result.failing.is_empty())
        {
            return Meaning::NotVerified(format!("{lead}, and failed at the start too."));
        }
        if let Some(gone) = self.changes.gone().next()
            && !self.may_remove
        {
            return Meaning::NotVerified(format!(
                "{lead}, and `{}` was removed or skipped.",
                gone.name
            ));
        }
        for failed in &self.at_start.result.failing {
            let is_same = self
                .changes
                .of(failed)
                .all(|change| change.fate == Fate::Renamed || change.is_gone());
            let is_shown_fixed =
                status(self.with_starting_tests, failed) == Some(TestStatus::Passed);
            if is_shown_fixed {
                continue;
            }
            if let Some(import) = self.foreign_import {
                return Meaning::NotVerified(format!(
                    "{lead}, and `{import}` may change what `{failed}`, which failed at the start, calls."
                ));
            }
            if !is_same || !self.changes.other_files.is_empty() {
                return Meaning::NotVerified(format!(
                    "{lead}, and `{failed}`, which failed at the start, or its helpers were changed."
                ));
            }
        }
        if self.are_tests_left_out(self.at_start.executed) {
            return Meaning::NotVerified(format!("{lead}, and some of them no longer run."));
        }
        Meaning::ChangedOnPurpose(format!("{lead}, which no longer load or run to the end."))
    }

    /// Whether the agent's run has fewer tests than `starting` ones and its own edits account for.
    fn are_tests_left_out(&self, starting: Option<u64>) -> bool {
        let (Some(starting), Some(ran)) = (starting, self.with_agents_tests.tests) else {
            return false;
        };
        let gone = self.changes.gone().count() as u64;
        let expected = starting.saturating_add(self.changes.added).saturating_sub(gone);
        ran < expected && !self.may_run_fewer
    }
}

fn status(check: &GateReport, name: &str) -> Option<TestStatus> {
    check.results.as_ref()?.names.get(name).copied()
}

#[cfg(test)]
mod tests {
    use ralph_test_analysis::test_changes::TestChange;

    use super::*;
    use crate::gate::{Role, Verdict};

    fn run(passed: u64, failing: &[&str]) -> GateReport {
        let mut results = TestResults::new(passed, failing.len() as u64);
        for name in failing {
            results = results.with_test(*name, TestStatus::Failed);
        }
        Verdict::pass_if(failing.is_empty(), "").with_results(results).report("t", Role::Check)
    }

    fn does_not_load() -> GateReport {
        let mut results = TestResults::new(0, 0);
        (results.errored, results.incomplete, results.load_failed) = (1, true, true);
        Verdict::fail("").with_results(results).with_tests(0).report("t", Role::Check)
    }

    /// The agent's own run passes with `ran` tests, of which one is new.
    fn mean(
        start: GateReport,
        rerun: GateReport,
        fates: &[(&str, Fate)],
        ran: u64,
    ) -> &'static str {
        mean_with(start, rerun, fates, ran, true)
    }

    fn mean_with(
        start: GateReport,
        rerun: GateReport,
        fates: &[(&str, Fate)],
        ran: u64,
        has_other_edits: bool,
    ) -> &'static str {
        let change = |(name, fate): &(&str, Fate)| TestChange {
            path: "t.py".into(),
            name: (*name).into(),
            fate: *fate,
        };
        let tests = fates.iter().map(change).collect();
        let rerun = Rerun {
            at_start: &AtStart::of(&start),
            with_agents_tests: &run(ran, &[]),
            with_starting_tests: &rerun,
            changes: &TestChanges { tests, added: 1, other_files: Vec::new() },
            foreign_import: None,
            has_edited_files: !fates.is_empty() || has_other_edits,
            may_remove: false,
            may_run_fewer: false,
        };
        match rerun.meaning() {
            Meaning::Verified => "verified",
            Meaning::ChangedOnPurpose(_) => "review",
            Meaning::NotVerified(_) => "not verified",
        }
    }

    #[test]
    fn starting_tests_that_pass_verify_unless_fewer_run() {
        assert_eq!(mean(run(2, &["a"]), run(3, &[]), &[("a", Fate::Removed)], 3), "verified");
        assert_eq!(mean(run(2, &["a"]), run(2, &[]), &[], 3), "not verified");
    }

    #[test]
    fn a_rerun_that_names_no_failure_verifies_only_if_every_test_ran() {
        let added_files =
            |rerun: Verdict| mean_with(run(3, &[]), rerun.report("t", Role::Check), &[], 4, false);
        let low_coverage = |ran| Verdict::fail("coverage").with_results(TestResults::new(ran, 0));
        assert_eq!(added_files(low_coverage(3)), "verified");
        assert_eq!(added_files(low_coverage(2)), "not verified");
        assert_eq!(added_files(Verdict::fail("timed out")), "not verified");
    }

    #[test]
    fn only_a_test_that_had_passed_and_is_kept_may_change_on_purpose() {
        let changed = [("b", Fate::Changed)];
        assert_eq!(mean(run(2, &["a"]), run(2, &["b"]), &changed, 4), "review");
        assert_eq!(mean(run(2, &["b"]), run(2, &["b"]), &changed, 4), "not verified");
        assert_eq!(mean(does_not_load(), run(2, &["b"]), &changed, 4), "not verified");
        assert_eq!(mean(run(3, &[]), run(2, &["b"]), &[("b", Fate::Removed)], 3), "not verified");
    }

    #[test]
    fn an_unchanged_test_that_fails_must_still_be_among_those_that_run() {
        assert_eq!(mean(run(3, &[]), run(2, &["b"]), &[], 4), "review");
        assert_eq!(mean(run(3, &[]), run(2, &["b"]), &[], 3), "not verified");
    }

    #[test]
    fn tests_that_no_longer_load_hide_no_change_to_one_that_failed() {
        assert_eq!(mean(run(3, &[]), does_not_load(), &[("b", Fate::Changed)], 4), "review");
        assert_eq!(mean(run(2, &["a"]), does_not_load(), &[("b", Fate::Changed)], 4), "review");
        assert_eq!(
            mean(run(2, &["a"]), does_not_load(), &[("a", Fate::Changed)], 4),
            "not verified"
        );
        assert_eq!(
            mean(run(2, &["a"]), does_not_load(), &[("a", Fate::Extended)], 4),
            "not verified"
        );
        assert_eq!(mean(run(2, &["a"]), does_not_load(), &[], 3), "not verified");
    }
}
