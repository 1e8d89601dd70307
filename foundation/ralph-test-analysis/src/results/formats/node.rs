//! `node --test`, with the `tap` or the `spec` reporter.

use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::names::{self, Outline};
use crate::results::run::Run;

/// An absolute path, or a relative one that follows node's conventions for naming a test file.
static TEST_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:/.*|(?:\S*/)?(?:tests?/\S+|test(?:-\S+)?|\S+[._-](?:test|spec)))\.[cm]?[jt]s$")
});

#[derive(Debug, Default)]
pub(super) struct Node {
    outline: Outline,
    /// The last test was indented, so the next one that is not is its suite.
    had_subtests: bool,
    /// The next test is a failure that `spec` repeats after the summary.
    next_is_repeat: bool,
    empty_files: u64,
    unloaded_files: u64,
    /// There was a line that only node prints. Other programs print TAP too, but not its summary.
    is_node: bool,
    has_summary: bool,
}

impl Format for Node {
    const RULES: &'static [Rule<Self>] = &[
        (r"^TAP version [0-9]+$", Self::start),
        (r"^ *(?:# Subtest:|▶) (?<title>.+)", Self::suite),
        (r"^ *(?<mark>ok|not ok) [0-9]+ - (?<name>.+?)(?<skip> # (?:SKIP|TODO).*)?$", Self::test),
        (r"^ *(?<mark>[✔✖﹣⚠]) (?<name>.+) \([0-9]+\.[0-9]+ms\)(?<skip> # .*)?$", Self::test),
        (r"^test at .+:[0-9]+:[0-9]+$", Self::location),
        (r"^[#ℹ] (?<label>pass|fail|cancelled|skipped|todo) (?<count>[0-9]+)$", Self::count),
        (r"^[#ℹ] duration_ms [0-9.]+$", Self::end),
    ];

    fn finish(&mut self, run: &mut Run) {
        if self.has_summary {
            self.report(run);
        } else if self.is_node {
            run.end_without_summary();
        }
    }
}

impl Node {
    fn start(&mut self, _: &Line, run: &mut Run) {
        run.start();
    }

    fn suite(&mut self, line: &Line, run: &mut Run) {
        run.start();
        self.is_node |= line.whole().starts_with("# Subtest:");
        self.had_subtests = false;
        self.outline.enter(line.indent(), line.text("title"));
    }

    fn location(&mut self, _: &Line, _: &mut Run) {
        self.next_is_repeat = true;
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        if std::mem::take(&mut self.next_is_repeat) {
            return;
        }
        run.start();
        let name = line.text("name");
        let status = match line.text("mark") {
            _ if line.has("skip") => TestStatus::Skipped,
            "ok" | "✔" => TestStatus::Passed,
            "not ok" | "✖" => TestStatus::Failed,
            _ => TestStatus::Skipped,
        };
        self.is_node |= !line.text("mark").ends_with("ok");

        // A file that reports no test is itself reported as one. If that counted, emptying a file
        // would swap its failing test for a passing one.
        let is_file = line.indent() == 0 && !self.had_subtests && TEST_FILE.is_match(name);
        self.had_subtests = line.indent() > 0;
        match status {
            TestStatus::Passed if is_file => self.empty_files = self.empty_files.saturating_add(1),
            TestStatus::Failed if is_file => {
                self.unloaded_files = self.unloaded_files.saturating_add(1);
                run.name(names::file(name), TestStatus::Errored);
            }
            _ => run.name(&self.outline.name(line.indent(), name), status),
        }
    }

    fn count(&mut self, line: &Line, run: &mut Run) {
        self.has_summary = true;
        let total = match line.text("label") {
            "pass" => &mut run.results.passed,
            "fail" => &mut run.results.failed,
            "cancelled" => &mut run.results.errored,
            _ => &mut run.results.skipped,
        };
        *total = total.saturating_add(line.number("count"));
    }

    fn end(&mut self, _: &Line, run: &mut Run) {
        if self.has_summary {
            run.drop_inner_runs();
            self.report(run);
        }
    }

    fn report(&mut self, run: &mut Run) {
        let results = &mut *run.results;
        results.passed = results.passed.saturating_sub(self.empty_files);
        let unloaded_files = self.unloaded_files.min(results.failed);
        results.failed -= unloaded_files;
        results.add_load_failures(unloaded_files);
        run.report();
        *self = Self::default();
    }
}
