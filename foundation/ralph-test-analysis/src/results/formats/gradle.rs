//! Gradle. It prints a count only on failure, which would vanish with the fix, so none is reported.

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Gradle;

impl Format for Gradle {
    const RULES: &'static [Rule<Self>] = &[
        (
            r"^> Task \S*:(?:test|[a-z]+Test|test[A-Za-z]*UnitTest)(?: (?<outcome>[A-Z-]+))?$",
            Self::task,
        ),
        (r"^(?<name>[A-Za-z][^:>|]* > .+) (?<status>PASSED|FAILED|SKIPPED)$", Self::test),
        (r"^[0-9]+ tests? completed, (?<counts>[0-9]+ failed.*)", Self::summary),
        (r"^> Task \S*:compile[A-Za-z]* FAILED$", Self::compile_error),
        (r"^BUILD (?:SUCCESSFUL|FAILED) in ", Self::build_end),
    ];
}

impl Gradle {
    fn task(&mut self, line: &Line, run: &mut Run) {
        run.results.only_failures_known = line.text("outcome") != "NO-SOURCE";
        run.end();
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        let status = match line.text("status") {
            "PASSED" => TestStatus::Passed,
            "FAILED" => TestStatus::Failed,
            _ => TestStatus::Skipped,
        };
        run.name(line.text("name"), status);
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        run.results.failed = line.count(&["failed"]);
        run.results.skipped = line.count(&["skipped"]);
        run.results.only_failures_known = true;
        run.end();
    }

    fn compile_error(&mut self, _: &Line, run: &mut Run) {
        run.results.add_load_failures(1);
        run.end_without_summary();
    }

    /// Reports the tests that a build which logs its passing tests has named.
    fn build_end(&mut self, _: &Line, run: &mut Run) {
        if !run.results.names.is_empty() {
            run.results.only_failures_known = true;
            run.end();
        }
    }
}
