//! The one rule for "is anything broken that passed before?".

use std::collections::BTreeSet;
use std::fmt;

use ralph_support::text;
use serde::{Deserialize, Serialize};

use crate::results::TestResults;
use crate::run::GateReport;

/// How a check once did, for a gate to [remember](super::Verdict::remember) and to compare later runs with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CheckResult {
    /// Whether it passed.
    pub passed: bool,
    /// What its test runner counted.
    pub results: Option<TestResults>,
    /// The names of all its failing tests.
    pub failing: BTreeSet<String>,
}

/// What a later run of a check shows to be broken.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Regression {
    /// The check passed, and now fails.
    Check,
    /// It failed already, and now these tests fail too.
    Tests(Vec<String>),
    /// It failed already, and now fewer tests pass.
    FewerPass {
        /// How many passed.
        before: u64,
        /// How many pass.
        now: u64,
    },
    /// It failed already, and now more tests fail. Its runner does not name them.
    MoreFail {
        /// How many failed.
        before: u64,
        /// How many fail.
        now: u64,
    },
}

impl CheckResult {
    /// A check of which no more is known than whether it passed.
    pub fn new(passed: bool) -> Self {
        Self { passed, ..Self::default() }
    }

    /// How the check behind `report` did.
    pub fn of(report: &GateReport) -> Self {
        let results = report.results.as_deref();
        let failing =
            results.into_iter().flat_map(TestResults::failing).map(str::to_owned).collect();
        let mut counts = results.map(TestResults::abridged);
        if let Some(counts) = &mut counts {
            counts.names.clear();
        }
        Self { passed: report.passed(), results: counts, failing }
    }

    /// What `later` shows to be broken. A check that waits for the owner's answer shows nothing.
    pub fn regression(&self, later: &GateReport) -> Option<Regression> {
        if later.question.is_some() {
            return None;
        }
        if self.passed && !later.passed() {
            return Some(Regression::Check);
        }
        let before = self.results.as_ref()?;
        let Some(now) = later.results.as_deref() else {
            let have_vanished = !later.passed() && before.passed > 0;
            return have_vanished
                .then_some(Regression::FewerPass { before: before.passed, now: 0 });
        };
        // A run that stops early hides failures, so after one only the passes can be compared.
        let has_got_further = !self.passed
            && now.summaries > before.summaries
            && !now.failing().any(|name| self.failing.contains(name));
        let had_stopped_early = before.incomplete || has_got_further;
        if (had_stopped_early || now.incomplete) && now.has_failures() && now.passed < before.passed
        {
            return Some(Regression::FewerPass { before: before.passed, now: now.passed });
        }
        if had_stopped_early {
            return None;
        }
        let new = now.failing().filter(|name| !self.failing.contains(*name));
        let new: Vec<String> = new.map(str::to_owned).collect();
        if !new.is_empty() {
            return Some(Regression::Tests(new));
        }
        let [before, now] =
            [before, now].map(|results| results.failed.saturating_add(results.errored));
        (self.failing.is_empty() && now > before).then_some(Regression::MoreFail { before, now })
    }
}

impl fmt::Display for Regression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Check => write!(f, "it passed before, and now fails"),
            Self::Tests(names) => write!(f, "these did not fail before: {}", text::list(names)),
            Self::FewerPass { before, now } => {
                write!(f, "{before} tests passed before, and now {now} do")
            }
            Self::MoreFail { before, now } => {
                write!(f, "{before} tests failed before, and now {now} do")
            }
        }
    }
}
