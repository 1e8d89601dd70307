//! Vitest.

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Vitest {
    failed_files: u64,
}

impl Format for Vitest {
    // The default reporter lists tests without their suites, so those lines give no usable name.
    // Names come from the verbose reporter and from the reports of failures.
    const RULES: &'static [Rule<Self>] = &[
        (r"^ RUN +v[0-9]", Self::start),
        (
            r"^ (?<mark>[✓×↓□]) +(?<name>\S.* > .+?)(?: [0-9.]+m?s)?(?: \((?:retry|repeat) x[0-9]+\))*$",
            Self::test,
        ),
        (r"^⎯+ Failed Suites (?<suites>[0-9]+) ⎯+$", Self::failed_suites),
        (r"^ FAIL +(?<file>\S.*) \[ .+ \]$", Self::unloaded_file),
        (r"^ (?<mark>FAIL) +(?<name>\S.* > .+)", Self::test),
        (r"^ Test Files +(?<counts>.+)", Self::files),
        (r"^ +Tests +(?:no tests|(?<counts>[0-9]+ [a-z].*)\((?<all>[0-9]+)\))", Self::summary),
        (r"^No test files found", Self::summary),
        (r"^     Errors  (?<errors>[0-9]+) errors?$", Self::unhandled_errors),
    ];
}

impl Vitest {
    fn start(&mut self, _: &Line, run: &mut Run) {
        run.start();
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        let status = match line.text("mark") {
            "✓" => TestStatus::Passed,
            "×" | "FAIL" => TestStatus::Failed,
            _ => TestStatus::Skipped,
        };
        run.name(line.text("name"), status);
    }

    /// A suite fails when its file cannot be loaded or one of its hooks throws.
    fn failed_suites(&mut self, line: &Line, run: &mut Run) {
        run.results.add_errors_outside_tests(line.number("suites"));
        run.results.incomplete = true;
    }

    fn unloaded_file(&mut self, line: &Line, run: &mut Run) {
        run.results.load_failed = true;
        run.name(line.text("file"), TestStatus::Errored);
    }

    fn files(&mut self, line: &Line, _: &mut Run) {
        self.failed_files = line.count(&["failed"]);
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        let results = &mut *run.results;
        results.passed = line.count(&["passed"]);
        results.failed = line.count(&["failed"]);
        results.skipped = line.count(&["skipped", "todo", "expected fail"]);
        let ended = results.passed.saturating_add(results.failed).saturating_add(results.skipped);
        results.incomplete |= ended < line.number("all");
        if !results.has_failures() {
            results.add_load_failures(self.failed_files);
        }
        run.end();
        *self = Self::default();
    }

    /// This line follows the summary.
    fn unhandled_errors(&mut self, line: &Line, run: &mut Run) {
        run.results.add_errors_outside_tests(line.number("errors"));
        run.end();
    }
}
