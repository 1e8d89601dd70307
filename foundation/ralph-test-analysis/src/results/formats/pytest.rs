//! pytest, with xdist, reruns and subtests.

use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;
use crate::results::{TestResults, TestStatus};

#[derive(Debug, Default)]
pub(super) struct Pytest {
    /// The run began with a header, which `-q` leaves out.
    has_header: bool,
    section: Section,
    /// How many runs with a header a test has started and not ended.
    inner_runs: u64,
    inner_quiet_run: bool,
    /// A summary inside captured output, which is the run's own if no more of the report follows.
    possible_summary: Option<PossibleSummary>,
    reached_last_test: bool,
    selected: Option<u64>,
    setup_errors: u64,
    failed_subtests: u64,
    /// The short summary lists failures, so `failed_subtests` can be trusted.
    lists_failures: bool,
}

#[derive(Debug, Default, PartialEq)]
enum Section {
    #[default]
    Tests,
    Report,
    CapturedOutput,
    ShortSummary,
}

#[derive(Debug)]
struct PossibleSummary {
    counts: TestResults,
    ended_inner_run: bool,
}

impl Format for Pytest {
    const RULES: &'static [Rule<Self>] = &[
        (r"^(?<progress>\S+\.py\S* [.FEsx]*|[.FEsx]+)?=+ test session starts =+$", Self::header),
        (
            r"^(?:collecting \.\.\. )?collected (?<all>[0-9]+) items?(?:.* / (?<selected>[0-9]+) selected)?",
            Self::collected,
        ),
        (r"^[.FEsxXuyR,-]+ +\[ *(?<percent>[0-9]+)%\]$", Self::quiet_progress),
        (
            r"^(?<border>=+ )?(?<counts>no tests ran|[0-9]+ (?:passed|failed|skipped|deselected|xfailed|xpassed|error|warning|subtests)[a-z0-9, ]*) in [0-9.]+ ?s",
            Self::summary,
        ),
        (r"^(?:=+ )?(?:no|[0-9/]+) tests? collected.* in [0-9.]+s", Self::only_collected),
        (r"^=+ (?<title>FAILURES|ERRORS|PASSES|short test summary info) =+$", Self::section),
        (r"^_+ (?<title>.+) _+$", Self::test_report),
        (r"^-+ Captured .+ -+$", Self::captured_output),
        (
            r"^!+ (?:Interrupted|stopping after|KeyboardInterrupt|xdist|_pytest).* !+$",
            Self::stopped,
        ),
        (r"^ImportError while loading conftest ", Self::conftest_error),
        // The subtests plugin puts a subtest's parameters before its status, and pytest 9 after.
        (r"^(?:[\[(].*[\])] )?SUBFAIL(?:ED)?(?:[\[(].*?[\])])? (?<name>\S+::.+)", Self::subtest),
        (
            r"^(?:\[gw[0-9]+\] \[ *[0-9]+%\] )?(?<status>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS) (?<name>\S+::.+|\S+\.py(?: - .*)?)$",
            Self::test,
        ),
        (
            r"^(?<name>[^ :]+::[^ \[]+(?:\[.*\])?)(?: <- \S+)? (?<status>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)(?: |$)",
            Self::test,
        ),
    ];

    fn finish(&mut self, run: &mut Run) {
        if let Some(summary) = self.possible_summary.take() {
            self.report(summary.counts, run);
        } else if run.is_started() && self.reached_last_test {
            // `-qq` runs every test and prints no summary.
            run.results.failed = run.results.count_named(TestStatus::Failed);
            run.results.errored = run.results.count_named(TestStatus::Errored);
            run.results.only_failures_known = true;
            run.report();
        } else if run.is_started() {
            run.end_without_summary();
        }
        *self = Self::default();
    }
}

impl Pytest {
    fn is_in_inner_run(&self) -> bool {
        self.inner_runs > 0 || self.inner_quiet_run
    }

    /// Finishes the last run if a line that starts a run cannot have come from one of its tests.
    fn finish_run_that_is_over(&mut self, run: &mut Run) {
        let is_over = match &self.possible_summary {
            Some(summary) => !summary.ended_inner_run,
            None => self.reached_last_test && self.section != Section::CapturedOutput,
        };
        if is_over {
            Format::finish(self, run);
        }
        self.possible_summary = None;
    }

    fn header(&mut self, line: &Line, run: &mut Run) {
        self.finish_run_that_is_over(run);
        if run.is_started() || line.has("progress") {
            self.inner_runs = self.inner_runs.saturating_add(1);
        } else {
            *self = Self { has_header: true, ..Self::default() };
        }
        run.start();
    }

    fn collected(&mut self, line: &Line, _: &mut Run) {
        if !self.is_in_inner_run() {
            self.selected =
                Some(line.number(if line.has("selected") { "selected" } else { "all" }));
        }
    }

    fn quiet_progress(&mut self, line: &Line, run: &mut Run) {
        self.finish_run_that_is_over(run);
        run.start();
        if self.inner_runs > 0 {
            return;
        }
        if self.section == Section::CapturedOutput {
            self.inner_quiet_run = true;
        } else if !self.has_header {
            self.reached_last_test = line.number("percent") == 100;
        }
    }

    fn section(&mut self, line: &Line, run: &mut Run) {
        run.start();
        self.possible_summary = None;
        if !self.is_in_inner_run() {
            self.section = match line.text("title") {
                "short test summary info" => Section::ShortSummary,
                _ => Section::Report,
            };
        }
    }

    fn test_report(&mut self, line: &Line, run: &mut Run) {
        if !run.is_started() || self.is_in_inner_run() {
            return;
        }
        self.possible_summary = None;
        let title = line.text("title");
        if title.starts_with("ERROR at setup of ") {
            self.setup_errors = self.setup_errors.saturating_add(1);
        }
        run.results.load_failed |= title.starts_with("ERROR collecting ");
    }

    fn captured_output(&mut self, _: &Line, run: &mut Run) {
        run.start();
        self.possible_summary = None;
        if !self.is_in_inner_run() {
            self.section = Section::CapturedOutput;
        }
    }

    fn stopped(&mut self, _: &Line, run: &mut Run) {
        run.results.incomplete |= !self.is_in_inner_run();
    }

    fn conftest_error(&mut self, _: &Line, run: &mut Run) {
        if !run.is_started() {
            run.results.add_load_failures(1);
            run.end_without_summary();
        }
    }

    fn subtest(&mut self, line: &Line, run: &mut Run) {
        if !self.is_in_inner_run() && self.section == Section::ShortSummary {
            self.lists_failures = true;
            self.failed_subtests = self.failed_subtests.saturating_add(1);
            run.name(without_message(line.text("name")), TestStatus::Failed);
        }
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        if self.is_in_inner_run() || self.section == Section::CapturedOutput {
            return;
        }
        let name = without_message(line.text("name"));
        let status = match line.text("status") {
            "PASSED" => TestStatus::Passed,
            "FAILED" => TestStatus::Failed,
            "ERROR" => TestStatus::Errored,
            _ => TestStatus::Skipped,
        };
        self.lists_failures |=
            status == TestStatus::Failed && self.section == Section::ShortSummary;
        run.results.load_failed |= status == TestStatus::Errored && !name.contains("::");
        run.name(name, status);
    }

    fn only_collected(&mut self, _: &Line, run: &mut Run) {
        if self.inner_runs > 0 {
            self.inner_runs -= 1;
        } else if self.section != Section::CapturedOutput {
            run.cancel();
            *self = Self::default();
        }
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        // A run with a header has a border around its summary, and a quiet run has neither.
        let has_border = line.has("border");
        let mut ended_inner_run = std::mem::take(&mut self.inner_quiet_run) && !has_border;
        if has_border && self.inner_runs > 0 {
            self.inner_runs -= 1;
            ended_inner_run = true;
        }
        if self.inner_runs > 0 || (self.has_header && !has_border) {
            return;
        }

        let counts = self.counts(line);
        if self.section == Section::CapturedOutput {
            run.drop_inner_runs();
            self.possible_summary = Some(PossibleSummary { counts, ended_inner_run });
        } else if !ended_inner_run {
            run.drop_inner_runs();
            self.report(counts, run);
        }
    }

    fn counts(&self, line: &Line) -> TestResults {
        let mut counts = TestResults::new(line.count(&["passed"]), line.count(&["failed"]));
        counts.errored = line.count(&["error", "errors"]);
        // A test marked as an expected failure checks nothing, whether it passes or not.
        counts.skipped = line.count(&["skipped", "xfailed", "xpassed"]);

        // Each failed subtest is counted beside its test, and so is an error in a teardown. If the
        // output does not say which failures are of that kind, it is safer to count too few tests.
        let mut extra_failed = self.failed_subtests.min(counts.failed);
        if !self.lists_failures && line.text("counts").contains("subtests") {
            extra_failed = counts.failed;
        } else if !self.lists_failures
            && let Some(selected) = self.selected
        {
            let others = counts.passed.saturating_add(counts.skipped);
            extra_failed = counts.failed.saturating_sub(selected.saturating_sub(others));
        }
        let extra_errors = counts.errored.saturating_sub(self.setup_errors);
        counts.extra_failures = extra_failed.saturating_add(extra_errors);
        counts
    }

    fn report(&mut self, counts: TestResults, run: &mut Run) {
        if !counts.has_failures() {
            // With `-s`, an inner quiet run prints its failures among the lines of this one.
            run.results.names.retain(|_, status| !status.is_failure());
            run.results.load_failed = false;
        }
        run.results.incomplete |= run.results.load_failed;
        run.results.merge(counts);
        run.report();
        *self = Self::default();
    }
}

/// Takes the test from `file::test[parameters] - message`. The parameters may contain ` - ` too.
fn without_message(text: &str) -> &str {
    let name = text.split_once(" - ").map_or(text, |(name, _)| name);
    if name.contains('[') && !name.ends_with(']') {
        return text.find("] - ").map_or(text, |end| &text[..=end]);
    }
    name
}
