//! PHPUnit. Only the tests that did not pass are named.

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Phpunit {
    /// The status of the tests in the current numbered list.
    list: Option<TestStatus>,
    /// There were marks of progress, which some printers leave out.
    shows_progress: bool,
    reached_last_test: bool,
}

impl Format for Phpunit {
    const RULES: &'static [Rule<Self>] = &[
        (r"^PHPUnit [0-9]\S* .*by Sebastian Bergmann", Self::start),
        (r"^[.FESIRWDN]* +[0-9]+ / [0-9]+ \(100%\)$", Self::last_progress),
        (r"^[.FESIRWDN]+$", Self::progress),
        (r"^There (?:was|were) [0-9]+ (?<kind>.+?)s?:$", Self::list),
        (r"^[0-9]+ tests? triggered [0-9]+ (?<kind>.+?)s?:$", Self::list),
        (r#"^[0-9]+\) (?<name>\S+::\S+(?: with data set (?:#[0-9]+|".*?"))?)"#, Self::test),
        (r"^OK \((?<tests>[0-9]+) tests?, [0-9]+ assertions?\)$", Self::summary),
        (r"^Tests: (?<tests>[0-9]+), (?<counts>Assertions: .*)", Self::summary),
        (r"^No tests executed!$", Self::summary),
    ];
}

impl Phpunit {
    fn start(&mut self, _: &Line, run: &mut Run) {
        if !run.is_started() {
            *self = Self::default();
            run.start();
        }
    }

    fn progress(&mut self, _: &Line, run: &mut Run) {
        self.shows_progress |= run.is_started();
    }

    fn last_progress(&mut self, _: &Line, _: &mut Run) {
        self.reached_last_test = true;
    }

    fn list(&mut self, line: &Line, _: &mut Run) {
        self.list = match line.text("kind") {
            "error" => Some(TestStatus::Errored),
            "failure" => Some(TestStatus::Failed),
            "skipped test" | "incomplete test" => Some(TestStatus::Skipped),
            _ => None,
        };
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        if let Some(status) = self.list {
            run.name(line.text("name"), status);
        }
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        let results = &mut *run.results;
        results.failed = line.count_after(&["Failures"]);
        results.errored = line.count_after(&["Errors"]);
        results.skipped = line.count_after(&["Skipped", "Incomplete"]);
        let not_passed = results.failures().saturating_add(results.skipped);
        results.passed = line.number("tests").saturating_sub(not_passed);
        results.incomplete = self.shows_progress && !self.reached_last_test;
        run.end();
        *self = Self::default();
    }
}
