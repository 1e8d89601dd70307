//! RSpec. Only failing and pending examples are named.

use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;
use crate::results::{TestStatus, names};

#[derive(Debug, Default)]
pub(super) struct Rspec {
    /// The status of the examples in the current numbered list.
    list: Option<TestStatus>,
}

impl Format for Rspec {
    const RULES: &'static [Rule<Self>] = &[
        (r"^Pending: \(Failures listed here", Self::pending_list),
        (r"^Failures:$", Self::failure_list),
        (r"^  [0-9]+\) (?<name>.+)", Self::example),
        (r"^An error occurred while loading (?<file>.+)\.$", Self::load_error),
        (
            r"^(?<counts>[0-9]+ examples?, [0-9]+ failures?(?:, [0-9]+ pending)?)(?:, (?<errors>[0-9]+) errors? occurred outside of examples)?$",
            Self::summary,
        ),
    ];

    /// Other programs print `Failures:` too. Without a summary, it was not RSpec.
    fn finish(&mut self, _: &mut Run) {}
}

impl Rspec {
    fn pending_list(&mut self, _: &Line, run: &mut Run) {
        run.start();
        self.list = Some(TestStatus::Skipped);
    }

    fn failure_list(&mut self, _: &Line, run: &mut Run) {
        run.start();
        self.list = Some(TestStatus::Failed);
    }

    fn example(&mut self, line: &Line, run: &mut Run) {
        if let Some(status) = self.list {
            run.name(line.text("name"), status);
        }
    }

    fn load_error(&mut self, line: &Line, run: &mut Run) {
        run.results.load_failed = true;
        run.name(names::file(line.text("file")), TestStatus::Errored);
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        let results = &mut *run.results;
        results.failed = line.count(&["failure", "failures"]);
        results.skipped = line.count(&["pending"]);
        let not_passed = results.failed.saturating_add(results.skipped);
        results.passed = line.count(&["example", "examples"]).saturating_sub(not_passed);
        results.add_errors_outside_tests(line.number("errors"));
        results.incomplete = results.load_failed;
        run.end();
        self.list = None;
    }
}
