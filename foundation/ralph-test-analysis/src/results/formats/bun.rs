//! `bun test`.

use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;
use crate::results::{TestStatus, names};

#[derive(Debug, Default)]
pub(super) struct Bun {
    /// The file whose tests are being listed. There is none while the failures are listed again.
    file: Option<String>,
    listed_failures: u64,
    /// Errors outside any test, which mostly come from a file that could not be loaded.
    errors: u64,
    has_counts: bool,
}

impl Format for Bun {
    const RULES: &'static [Rule<Self>] = &[
        (r"^bun test v[0-9]", Self::start),
        (r"^(?:::group::)?(?<file>\S+\.[cm]?[jt]sx?):$", Self::file),
        (
            r"^(?<mark>\((?:pass|fail|skip|todo)\)|[✓✗»✎]) (?<name>.+?)(?: \(attempt [0-9]+\))?(?: \[[0-9.]+m?s\])?$",
            Self::test,
        ),
        (r"^[0-9]+ tests? (?:failed|skipped|todo):$", Self::repeated_list),
        (r"^ +(?<count>[0-9]+) (?<label>pass|fail|skip|todo|errors?)$", Self::count),
        (r"^Ran [0-9]+ tests? across [0-9]+ files?\.", Self::summary),
    ];
}

impl Bun {
    fn start(&mut self, _: &Line, run: &mut Run) {
        if !run.is_started() {
            *self = Self::default();
            run.cancel();
            run.start();
        }
    }

    fn file(&mut self, line: &Line, _: &mut Run) {
        self.file = Some(names::cut(names::file(line.text("file"))).to_owned());
    }

    fn repeated_list(&mut self, _: &Line, _: &mut Run) {
        self.file = None;
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        let Some(file) = &self.file else { return };
        let status = match line.text("mark") {
            "(pass)" | "✓" => TestStatus::Passed,
            "(fail)" | "✗" => TestStatus::Failed,
            _ => TestStatus::Skipped,
        };
        if status == TestStatus::Failed {
            self.listed_failures = self.listed_failures.saturating_add(1);
        }
        run.name(&names::join(file, line.text("name")), status);
    }

    fn count(&mut self, line: &Line, run: &mut Run) {
        let count = line.number("count");
        match line.text("label") {
            // This is the first line of the counts, so anything before it came from a test.
            "pass" => {
                self.has_counts = true;
                self.errors = 0;
                run.results.passed = count;
                run.results.skipped = 0;
            }
            "fail" => run.results.failed = count,
            "skip" | "todo" => run.results.skipped = run.results.skipped.saturating_add(count),
            _ => self.errors = count,
        }
    }

    fn summary(&mut self, _: &Line, run: &mut Run) {
        let results = &mut *run.results;
        if self.has_counts {
            // A file that could not be loaded is counted both as an error and as a failure.
            let unloaded = self.errors.min(results.failed.saturating_sub(self.listed_failures));
            results.failed -= unloaded;
            results.add_load_failures(unloaded);
            results.add_errors_outside_tests(self.errors - unloaded);
            run.end();
        } else {
            // `--bail` prints no counts.
            run.drop_inner_runs();
            run.end_without_summary();
        }
        *self = Self::default();
    }
}
