//! Playwright, with the `list`, `line` or `dot` reporter.

use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;

/// The parts of a test's line that change between runs: its position, retry, duration and padding.
static NOT_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r":[0-9]+:[0-9]+|(?: \(retry #[0-9]+\))?(?: \([0-9.]+m?[sm]\))?[ ─]*$")
});

#[derive(Debug, Default)]
pub(super) struct Playwright {
    /// The status of the tests that the summary is listing, and how many of them remain.
    list: Option<(TestStatus, u64)>,
}

impl Format for Playwright {
    // A cross in the list is not read, since the test may be retried or be expected to fail.
    const RULES: &'static [Rule<Self>] = &[
        (r"^Running [0-9]+ tests? using [0-9]+ workers?", Self::start),
        (r"^  (?<mark>✓|ok|-) +[0-9]+ (?<name>\S.* › .+)", Self::test),
        (
            r"^  (?<count>[0-9]+) (?<label>failed|flaky|skipped|interrupted|did not run)$",
            Self::count,
        ),
        (r"^  (?<count>[0-9]+) (?<label>passed) \([0-9.]+[a-z]+\)$", Self::count),
        (r"^  (?<count>[0-9]+) (?<label>error)s? (?:was|were) not a part of any test", Self::count),
        (r"^    (?<name>\S.* › .+)", Self::listed_test),
    ];
}

impl Playwright {
    fn start(&mut self, _: &Line, run: &mut Run) {
        self.list = None;
        run.start();
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        let skipped = line.text("mark") == "-";
        let status = if skipped { TestStatus::Skipped } else { TestStatus::Passed };
        run.name_last_try(&name(line), status);
    }

    fn count(&mut self, line: &Line, run: &mut Run) {
        let count = line.number("count");
        let results = &mut *run.results;
        self.list = None;
        match line.text("label") {
            "passed" => results.passed = count,
            "skipped" => results.skipped = count,
            "flaky" => {
                results.passed = count;
                self.list = Some((TestStatus::Passed, count));
            }
            "failed" => {
                results.failed = count;
                self.list = Some((TestStatus::Failed, count));
            }
            "interrupted" => {
                results.errored = count;
                results.incomplete = true;
                self.list = Some((TestStatus::Errored, count));
            }
            "did not run" => results.incomplete = true,
            _ => results.add_errors_outside_tests(count),
        }
        run.end();
    }

    fn listed_test(&mut self, line: &Line, run: &mut Run) {
        if let Some((status, left @ 1..)) = self.list {
            self.list = Some((status, left - 1));
            run.name(&name(line), status);
            run.end();
        }
    }
}

fn name(line: &Line) -> String {
    NOT_NAME.replace_all(line.text("name"), "").replace(" › ", " > ")
}
