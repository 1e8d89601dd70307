//! Jest.

use crate::results::TestStatus;
use crate::results::format::{self, Format, Line, Rule};
use crate::results::names::{self, Outline};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Jest {
    file: String,
    outline: Outline,
    /// Inside the list of a file's tests, which ends at the first empty line.
    in_list: bool,
    failed_files: u64,
}

impl Format for Jest {
    // Jest indents what a test logs or throws by four spaces or more.
    const RULES: &'static [Rule<Self>] = &[
        (
            r"^ ?(?:PASS|FAIL) +(?<file>[^>\[ ][^>]*?\.[cm]?[jt]sx?)(?: \([0-9.]+ m?s.*\))?$",
            Self::file,
        ),
        (r"^ {2,}(?<mark>✓|✕|○ skipped|✎ todo) (?<name>.+?)(?: \([0-9.]+ ?m?s\))?$", Self::test),
        (r"^  ● (?<name>.+)", Self::failure),
        (r"^Test Suites: (?<counts>.*?)(?:(?<ran>[0-9]+) of )?(?<all>[0-9]+) total$", Self::files),
        (r"^Tests: +(?<counts>.*[0-9]+ total)", Self::summary),
        (r"^No tests found", Self::summary),
    ];

    fn wants_other_lines(&self) -> bool {
        self.in_list
    }

    fn other_line(&mut self, line: &str, _: &mut Run) {
        match format::indent(line) {
            0 => self.in_list = false,
            indent => self.outline.enter(indent, line.trim_start()),
        }
    }
}

impl Jest {
    fn file(&mut self, line: &Line, run: &mut Run) {
        run.start();
        self.file = names::cut(names::file(line.text("file"))).to_owned();
        self.outline = Outline::default();
        self.in_list = true;
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        if self.in_list {
            let status = match line.text("mark") {
                "✓" => TestStatus::Passed,
                "✕" => TestStatus::Failed,
                _ => TestStatus::Skipped,
            };
            let name = self.outline.name(line.indent(), line.text("name"));
            run.name(&names::join(&self.file, &name), status);
        }
    }

    fn failure(&mut self, line: &Line, run: &mut Run) {
        self.in_list = false;
        match line.text("name") {
            _ if !run.is_started() => {}
            "Console" => {}
            "Test suite failed to run" => run.name(&self.file, TestStatus::Errored),
            name if name.starts_with("Cannot log after tests are done") => {}
            name => {
                run.name(&names::join(&self.file, &name.replace(" › ", " > ")), TestStatus::Failed);
            }
        }
    }

    /// `1 of 2 total` means that a file did not run: all its tests are skipped, or Jest bailed.
    fn files(&mut self, line: &Line, run: &mut Run) {
        self.failed_files = line.count(&["failed"]);
        let seen = line.number("ran").saturating_add(line.count(&["skipped"]));
        run.results.incomplete = line.has("ran") && seen < line.number("all");
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        let results = &mut *run.results;
        results.passed = line.count(&["passed"]);
        results.failed = line.count(&["failed"]);
        results.skipped = line.count(&["skipped", "todo"]);
        if results.failed == 0 {
            results.names.retain(|_, status| *status != TestStatus::Failed);
            results.add_load_failures(self.failed_files);
        } else {
            results.add_load_failures(results.count_named(TestStatus::Errored));
        }
        run.end();
        *self = Self::default();
    }
}
