//! `dotnet test`, with VSTest or Microsoft.Testing.Platform.

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Dotnet {
    /// Inside a summary that has a line for each count.
    in_summary: bool,
    compile_failed: bool,
}

impl Format for Dotnet {
    const RULES: &'static [Rule<Self>] = &[
        (r"^Test run for .+\.dll", Self::start),
        (r"^  (?<status>Passed|Failed|Skipped) (?<name>\S.*) \[[<0-9][^\[]*\]$", Self::test),
        (r"^  (?<status>Skipped) (?<name>\S+)$", Self::test),
        (r"^(?<status>passed|failed|skipped) (?<name>\S.*) \([0-9][0-9a-z ]*s\)$", Self::test),
        (r"^(?:Passed|Failed|Skipped)! +- (?<counts>Failed: .*)", Self::counts),
        (r"^Test summary: (?<counts>total: .*)", Self::counts),
        (r"^(?:Total tests: [0-9]+$|Test run summary: )", Self::summary_start),
        (r"^ +(?<counts>(?:Passed|Failed|Skipped|succeeded|failed|skipped): [0-9]+)$", Self::count),
        (r"^ +(?:Total time|duration): ", Self::summary_end),
        (r"^No test (?:is available|matches the given testcase filter)", Self::counts),
        (r"^Test Run Aborted", Self::aborted),
        (r"^\S+\([0-9,]+\): error (?:CS|FS|BC)[0-9]+: ", Self::compile_error),
    ];

    fn finish(&mut self, run: &mut Run) {
        if self.compile_failed {
            run.results.add_load_failures(1);
        }
        if self.compile_failed || run.is_started() {
            run.end_without_summary();
        }
    }
}

impl Dotnet {
    fn start(&mut self, _: &Line, run: &mut Run) {
        run.start();
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        let status = match line.text("status") {
            "Passed" | "passed" => TestStatus::Passed,
            "Failed" | "failed" => TestStatus::Failed,
            _ => TestStatus::Skipped,
        };
        run.name(line.text("name"), status);
    }

    fn counts(&mut self, line: &Line, run: &mut Run) {
        run.results.passed = line.count_after(&["Passed", "succeeded"]);
        run.results.failed = line.count_after(&["Failed", "failed"]);
        run.results.skipped = line.count_after(&["Skipped", "skipped"]);
        run.end();
    }

    fn summary_start(&mut self, _: &Line, _: &mut Run) {
        self.in_summary = true;
    }

    fn count(&mut self, line: &Line, run: &mut Run) {
        if self.in_summary {
            self.counts(line, run);
        }
    }

    fn summary_end(&mut self, _: &Line, _: &mut Run) {
        self.in_summary = false;
    }

    fn aborted(&mut self, _: &Line, run: &mut Run) {
        run.results.add_errors_outside_tests(1);
        run.end_without_summary();
    }

    fn compile_error(&mut self, _: &Line, _: &mut Run) {
        self.compile_failed = true;
    }
}
