//! Reads test results from the output of a test runner, or from JUnit XML.
//!
//! ```
//! use ralph_test_analysis::results::{ResultsReader, TestStatus};
//!
//! let mut reader = ResultsReader::new();
//! reader.push_line("FAILED test_cart.py::test_total - assert 3 == 4");
//! reader.push_line("1 failed, 3 passed, 2 skipped in 0.05s");
//! let results = reader.finish().unwrap();
//! assert_eq!(results.executed(), Some(4));
//! assert_eq!(results.names["test_cart.py::test_total"], TestStatus::Failed);
//! ```

mod format;
mod formats;
mod junit;
mod junit_files;
mod matcher;
mod names;
mod prefix;
mod reader;
mod run;
mod stream;

use std::collections::BTreeMap;

pub use junit_files::JunitFiles;
use ralph_support::is_default;
pub use reader::ResultsReader;
use serde::{Deserialize, Serialize};

/// What one or more runs of a test runner reported.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TestResults {
    /// Tests that passed, including those that passed when they were retried.
    pub passed: u64,
    /// Tests and subtests that failed.
    pub failed: u64,
    /// Tests that errored, were cancelled or timed out, and files or suites that could not be
    /// loaded or compiled.
    pub errored: u64,
    /// Tests that are skipped, ignored, pending, to do, or expected to fail. Tests that a filter
    /// left out are not counted at all.
    pub skipped: u64,
    /// The output shows that some tests never got their turn. The runner stopped at a failure,
    /// could not load a file, crashed, was interrupted, or printed no final summary.
    #[serde(skip_serializing_if = "is_default")]
    pub incomplete: bool,
    /// Some test file or package could not be loaded, imported, collected or compiled.
    #[serde(skip_serializing_if = "is_default")]
    pub load_failed: bool,
    /// The output reports failures but does not say how many tests ran, as with `go test` without
    /// `-v`. Then [`executed`](Self::executed) is `None`.
    #[serde(skip_serializing_if = "is_default")]
    pub only_failures_known: bool,
    /// How many summaries were added up. It grows when the `b` of `a && b` gets its turn.
    #[serde(skip_serializing_if = "is_default")]
    pub summaries: u64,
    /// Each test that the output names. Many runners name only the tests that fail.
    ///
    /// A name is the same from run to run, and includes the package, file and suite where the
    /// runner prints them. If two tests share a name, the worse status wins. At most 100,000 names
    /// are kept, each cut to 300 bytes, and the last 10,000 places are reserved for failures.
    ///
    /// JSON, and so a journal, has only what [`abridged`](Self::abridged) keeps of them.
    #[serde(serialize_with = "write_failures", skip_serializing_if = "has_no_failure")]
    pub names: BTreeMap<String, TestStatus>,
    /// How many of `failed` and `errored` do not turn into a passing test when they are fixed.
    #[serde(skip_serializing_if = "is_default")]
    extra_failures: u64,
}

/// How a test ended, ordered from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TestStatus {
    /// It passed, perhaps after a retry.
    Passed,
    /// It was skipped, or is expected to fail.
    Skipped,
    /// It failed.
    Failed,
    /// It errored, was cancelled, timed out, or could not be loaded.
    Errored,
}

impl TestStatus {
    fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Errored)
    }
}

impl TestResults {
    /// A finished run with these counts and no names.
    pub fn new(passed: u64, failed: u64) -> Self {
        Self { passed, failed, ..Self::default() }
    }

    /// Names a test. The counts do not change.
    #[must_use]
    pub fn with_test(mut self, name: impl Into<String>, status: TestStatus) -> Self {
        names::insert(&mut self.names, &name.into(), status);
        self
    }

    /// Reads a JUnit XML report. Returns `None` if `xml` is not one, or is larger than 8 MiB.
    pub fn from_junit(xml: &str) -> Option<Self> {
        Some(Self { summaries: 1, ..junit::parse(xml)? })
    }

    /// How many tests ran, or `None` if [only the failures are known](Self::only_failures_known).
    ///
    /// This is `passed + failed + errored`, less the failures that are not tests of their own: a
    /// failed subtest, an error in a teardown, or a file that could not be loaded. Those vanish
    /// from the runner's summary when they are fixed, which would look like a deleted test.
    pub fn executed(&self) -> Option<u64> {
        if self.only_failures_known {
            return None;
        }
        Some(self.passed.saturating_add(self.failures().saturating_sub(self.extra_failures)))
    }

    /// Whether anything failed or errored.
    pub fn has_failures(&self) -> bool {
        self.failures() > 0
    }

    /// The names of the tests that failed or errored, as far as the output gave them.
    pub fn failing(&self) -> impl Iterator<Item = &str> {
        self.names.iter().filter(|(_, status)| status.is_failure()).map(|(name, _)| name.as_str())
    }

    /// The same counts, with the names of only the first 200 tests that failed or errored.
    #[must_use]
    pub fn abridged(&self) -> Self {
        let names = first_failures(&self.names).map(|(name, status)| (name.clone(), *status));
        Self { names: names.collect(), ..*self }
    }

    /// Adds the results of another run.
    ///
    /// If only one of the two says how many tests ran, [`executed`](Self::executed) is that one's
    /// number, unless it is zero. The failures of both are always kept.
    pub fn merge(&mut self, mut other: Self) {
        let count_is_missing = self.only_failures_known || other.only_failures_known;
        self.leave_out_of_count_if_unknown();
        other.leave_out_of_count_if_unknown();

        self.passed = self.passed.saturating_add(other.passed);
        self.failed = self.failed.saturating_add(other.failed);
        self.errored = self.errored.saturating_add(other.errored);
        self.skipped = self.skipped.saturating_add(other.skipped);
        self.extra_failures = self.extra_failures.saturating_add(other.extra_failures);
        self.summaries = self.summaries.saturating_add(other.summaries);
        self.incomplete |= other.incomplete;
        self.load_failed |= other.load_failed;
        self.only_failures_known = count_is_missing && self.executed() == Some(0);
        for (name, status) in other.names {
            names::insert(&mut self.names, &name, status);
        }
    }

    /// Turns a run with no count into one that adds nothing to the count of another.
    fn leave_out_of_count_if_unknown(&mut self) {
        if self.only_failures_known {
            self.only_failures_known = false;
            self.passed = 0;
            self.extra_failures = self.failures();
        }
    }

    fn failures(&self) -> u64 {
        self.failed.saturating_add(self.errored)
    }

    fn add_test(&mut self, status: TestStatus) {
        let count = match status {
            TestStatus::Passed => &mut self.passed,
            TestStatus::Skipped => &mut self.skipped,
            TestStatus::Failed => &mut self.failed,
            TestStatus::Errored => &mut self.errored,
        };
        *count = count.saturating_add(1);
    }

    /// Adds errors that belong to no test, and so are not counted as executed.
    fn add_errors_outside_tests(&mut self, count: u64) {
        self.errored = self.errored.saturating_add(count);
        self.extra_failures = self.extra_failures.saturating_add(count);
    }

    /// Adds files or packages that could not be loaded. Their tests never ran.
    fn add_load_failures(&mut self, count: u64) {
        self.add_errors_outside_tests(count);
        self.load_failed |= count > 0;
        self.incomplete |= count > 0;
    }

    fn count_named(&self, status: TestStatus) -> u64 {
        self.names.values().filter(|named| **named == status).count() as u64
    }
}

type Names = BTreeMap<String, TestStatus>;

fn first_failures(names: &Names) -> impl Iterator<Item = (&String, &TestStatus)> {
    names.iter().filter(|(_, status)| status.is_failure()).take(200)
}

fn has_no_failure(names: &Names) -> bool {
    first_failures(names).next().is_none()
}

fn write_failures<S: serde::Serializer>(names: &Names, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(first_failures(names))
}
