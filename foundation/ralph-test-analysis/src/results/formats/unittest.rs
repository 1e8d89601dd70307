//! Python's unittest.

use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;
use crate::results::{TestStatus, names};

#[derive(Debug, Default)]
pub(super) struct Unittest {
    /// With `-v`, the test whose status has not been printed yet.
    running: Option<String>,
    /// The number from `Ran 5 tests`, until the line that says how they ended.
    ran: Option<u64>,
    /// How many `FAIL:` and `ERROR:` reports there were. Each failed subtest has its own.
    reports: u64,
    reported_tests: u64,
    last_reported: String,
    unloaded_modules: u64,
}

impl Format for Unittest {
    const RULES: &'static [Rule<Self>] = &[
        (r"^(?<method>test\S*) \((?<class>[^ ()]+\.[^ ()]+)\)(?:$| \.\.\.)", Self::test),
        (r"^(?<kind>FAIL|ERROR): (?<method>\S+) \((?<class>[^ ()]+)\)(?:$| [\[(])", Self::failure),
        (r"^Ran (?<tests>[0-9]+) tests? in [0-9.]+s", Self::ran),
        (r"^(?:OK|FAILED|NO TESTS RAN)(?: \((?<counts>[a-z ]+=.*)\))?$", Self::summary),
    ];

    fn wants_other_lines(&self) -> bool {
        self.running.is_some()
    }

    /// A docstring, or whatever the test prints, moves its status to a later line.
    fn other_line(&mut self, line: &str, run: &mut Run) {
        let status = match line.rsplit(" ... ").next().unwrap_or(line) {
            "ok" => TestStatus::Passed,
            "FAIL" | "unexpected success" => TestStatus::Failed,
            "ERROR" => TestStatus::Errored,
            "expected failure" => TestStatus::Skipped,
            other if other.starts_with("skipped ") => TestStatus::Skipped,
            _ => return,
        };
        if let Some(name) = self.running.take() {
            run.name(&name, status);
        }
    }

    fn finish(&mut self, run: &mut Run) {
        if let Some(ran) = self.ran {
            self.report(ran, run);
        } else if run.is_started() && !run.results.names.is_empty() {
            run.end_without_summary();
        }
    }
}

impl Unittest {
    fn test(&mut self, line: &Line, run: &mut Run) {
        run.start();
        self.running = Some(full_name(line));
        Format::other_line(self, line.whole(), run);
    }

    fn failure(&mut self, line: &Line, run: &mut Run) {
        // Other programs log errors in this shape too, but without a module in the brackets.
        let method = line.text("method");
        let is_setup = matches!(method, "setUpClass" | "setUpModule");
        let is_teardown = matches!(method, "tearDownClass" | "tearDownModule");
        if !line.text("class").contains('.') && !is_setup && !is_teardown {
            return;
        }

        run.start();
        self.running = None;
        self.reports = self.reports.saturating_add(1);
        let name = full_name(line);
        if name.starts_with("unittest.loader.") {
            self.unloaded_modules = self.unloaded_modules.saturating_add(1);
        } else if is_setup {
            run.results.incomplete = true;
        } else if !is_teardown && name != self.last_reported {
            self.reported_tests = self.reported_tests.saturating_add(1);
        }
        let is_error = line.text("kind") == "ERROR";
        run.name(&name, if is_error { TestStatus::Errored } else { TestStatus::Failed });
        self.last_reported = name;
    }

    fn ran(&mut self, line: &Line, run: &mut Run) {
        if let Some(ran) = self.ran {
            self.report(ran, run);
        }
        self.running = None;
        self.ran = Some(line.number("tests"));
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        let Some(ran) = self.ran.take() else { return };

        // A failure's message may quote the output of another run of unittest. That run's summary
        // accounts for fewer failures than have been reported, because it leaves out the outer one.
        let failures = line.count_after(&["failures", "errors"]);
        if failures < self.reports {
            self.reports -= failures;
            self.reported_tests = self.reported_tests.saturating_sub(failures).max(1);
            return;
        }

        run.results.failed = line.count_after(&["failures", "unexpected successes"]);
        run.results.errored = line.count_after(&["errors"]);
        run.results.skipped = line.count_after(&["skipped", "expected failures"]);
        run.drop_inner_runs();
        self.report(ran, run);
    }

    /// `Ran` counts a test once, however many of its subtests failed. It also counts each module
    /// that could not be imported.
    fn report(&mut self, ran: u64, run: &mut Run) {
        let results = &mut *run.results;
        let executed = ran.saturating_sub(results.skipped).saturating_sub(self.unloaded_modules);
        let extra_reports = self.reports.saturating_sub(self.reported_tests);
        let failing_tests = results.failures().saturating_sub(extra_reports).min(executed);
        results.passed = executed - failing_tests;
        results.extra_failures = results.failures() - failing_tests;
        results.load_failed = self.unloaded_modules > 0;
        results.incomplete |= results.load_failed;
        run.report();
        *self = Self::default();
    }
}

/// Python prints `test_a (module.Class.test_a)` since 3.11, and `test_a (module.Class)` before.
fn full_name(line: &Line) -> String {
    let class = names::cut(line.text("class"));
    let method = format!(".{}", names::cut(line.text("method")));
    format!("{}{method}", class.strip_suffix(&method).unwrap_or(class))
}
