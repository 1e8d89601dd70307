//! ctest. Each of its tests counts as one, however many cases that program runs.

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Ctest {
    /// How many runs of ctest its tests have started and not ended.
    inner_runs: u64,
    skipped: u64,
    disabled: u64,
    tests_left: u64,
}

impl Format for Ctest {
    const RULES: &'static [Rule<Self>] = &[
        (r"^Test project /", Self::start),
        (
            r"^ *(?:(?<done>[0-9]+)/(?<all>[0-9]+) )?Test +#[0-9]+: (?<name>.+?) \.*(?:\*\*\*|   )(?<status>[A-Z].*) sec$",
            Self::test,
        ),
        (
            r"^[0-9]+% tests passed(?:, (?<failed>[0-9]+) tests? failed)? out of (?<all>[0-9]+)$",
            Self::summary,
        ),
        (r"^No tests were found!!!$", Self::summary),
    ];
}

impl Ctest {
    fn start(&mut self, _: &Line, run: &mut Run) {
        if run.is_started() {
            self.inner_runs = self.inner_runs.saturating_add(1);
        }
        run.start();
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        if self.inner_runs > 0 {
            return;
        }
        run.start();
        let printed = line.text("status");
        let status = if printed.starts_with("Passed") {
            TestStatus::Passed
        } else if printed.starts_with("Failed") {
            TestStatus::Failed
        } else if printed.starts_with("Skipped") {
            self.skipped = self.skipped.saturating_add(1);
            TestStatus::Skipped
        } else if printed.contains("(Disabled)") {
            self.disabled = self.disabled.saturating_add(1);
            TestStatus::Skipped
        } else {
            TestStatus::Errored
        };
        // A test is not run when its program was not built, or the setup that it needs has failed.
        if status == TestStatus::Errored && printed.starts_with("Not Run") {
            run.results.load_failed = true;
        }
        if line.has("all") {
            self.tests_left = line.number("all").saturating_sub(line.number("done"));
        }
        run.name_last_try(line.text("name"), status);
    }

    /// The total includes the skipped tests, as if they had passed, but not the disabled ones.
    fn summary(&mut self, line: &Line, run: &mut Run) {
        if self.inner_runs > 0 {
            self.inner_runs -= 1;
            return;
        }
        let results = &mut *run.results;
        let failures = line.number("failed");
        results.passed = line.number("all").saturating_sub(failures).saturating_sub(self.skipped);
        results.errored = results.count_named(TestStatus::Errored).min(failures);
        results.failed = failures - results.errored;
        results.skipped = self.skipped.saturating_add(self.disabled);
        results.incomplete = self.tests_left > 0 || results.load_failed;
        run.end();
        *self = Self::default();
    }
}
