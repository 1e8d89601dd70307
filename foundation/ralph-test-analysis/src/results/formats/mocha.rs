//! mocha, with its default `spec` reporter or any other that prints the same summary.

use crate::results::TestStatus;
use crate::results::format::{self, Format, Line, Rule};
use crate::results::names::Outline;
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Mocha {
    outline: Outline,
    failed_hooks: u64,
    /// After the summary each failure is reported again, under the same number.
    reports_left: u64,
    /// The line that counts the passing tests was just read, so more of the summary may follow.
    in_summary: bool,
}

impl Format for Mocha {
    const RULES: &'static [Rule<Self>] = &[
        (r"^  (?<count>[0-9]+) passing \([0-9]+[a-z]+\)$", Self::passing),
        (r"^  (?<count>[0-9]+) pending$", Self::pending),
        (r"^  (?<count>[0-9]+) failing$", Self::failing),
        (r"^(?:  )+[✔✓] (?<name>\S.*?)(?: \([0-9]+ms\))?$", Self::passed_test),
        (r"^(?:  )+- (?<name>\S.*)", Self::pending_test),
        (r"^(?:  )+[0-9]+\) (?<name>\S.*)", Self::failed_test),
        (r"^ ?Exception during run: ", Self::load_error),
    ];

    /// mocha prints no header, so its first titles come before any line that a rule knows.
    fn wants_other_lines(&self) -> bool {
        true
    }

    fn other_line(&mut self, line: &str, _: &mut Run) {
        self.in_summary = false;
        let indent = format::indent(line);
        let title = &line[indent..];
        // Stack traces and the objects that tests log are indented too.
        let is_logged = title.starts_with("at ") || title.ends_with([',', '{', '[']);
        if indent > 0 && indent.is_multiple_of(2) && !is_logged {
            self.outline.enter(indent, title);
        }
    }

    /// Many programs print lists with ticks or numbers. Without a summary, it was not mocha.
    fn finish(&mut self, _: &mut Run) {}
}

impl Mocha {
    fn name(&self, line: &Line, status: TestStatus, run: &mut Run) {
        run.name(&self.outline.name(line.indent(), line.text("name")), status);
    }

    fn passed_test(&mut self, line: &Line, run: &mut Run) {
        run.start();
        self.reports_left = 0;
        self.name(line, TestStatus::Passed, run);
    }

    /// Diffs and lists look the same, so this line alone does not start a run.
    fn pending_test(&mut self, line: &Line, run: &mut Run) {
        if run.is_started() {
            self.name(line, TestStatus::Skipped, run);
        }
    }

    fn failed_test(&mut self, line: &Line, run: &mut Run) {
        if self.reports_left > 0 && line.indent() == 2 {
            self.reports_left -= 1;
            return;
        }
        run.start();
        let name = line.text("name");
        if name.starts_with('"') && name.contains("\" hook") {
            self.failed_hooks = self.failed_hooks.saturating_add(1);
            self.name(line, TestStatus::Errored, run);
        } else {
            self.name(line, TestStatus::Failed, run);
        }
    }

    fn passing(&mut self, line: &Line, run: &mut Run) {
        self.in_summary = true;
        run.results.passed = line.number("count");
        run.end();
    }

    fn pending(&mut self, line: &Line, run: &mut Run) {
        if self.in_summary {
            run.results.skipped = line.number("count");
            run.end();
        }
    }

    /// A hook that throws is counted as a failure, and the rest of its suite does not run.
    fn failing(&mut self, line: &Line, run: &mut Run) {
        let failing = line.number("count");
        let hooks = std::mem::take(&mut self.failed_hooks).min(failing);
        self.reports_left = failing;
        run.results.failed = failing - hooks;
        run.results.add_errors_outside_tests(hooks);
        run.results.incomplete = hooks > 0;
        run.end();
    }

    fn load_error(&mut self, _: &Line, run: &mut Run) {
        run.results.add_load_failures(1);
        run.end_without_summary();
    }
}
