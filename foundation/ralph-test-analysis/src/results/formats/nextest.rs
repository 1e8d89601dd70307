//! `cargo nextest run`.

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Nextest {
    /// Tests are listed again after the summary.
    after_summary: bool,
}

impl Format for Nextest {
    // nextest aligns its first word to end at column 12. What its tests print is indented further.
    const RULES: &'static [Rule<Self>] = &[
        (r"^ {0,4}Starting [0-9]+ tests? across", Self::start),
        (
            r"^(?<status>[ A-Z0-9+/-]{12}) \[ *[0-9.]*s?\] (?:\([ 0-9/─]+\) )?(?<name>\S+ +\S.*)",
            Self::test,
        ),
        (
            r"^ {0,5}Summary \[.*\] [0-9]+(?<planned>/[0-9]+)? tests? run: (?<counts>.*)",
            Self::summary,
        ),
    ];
}

impl Nextest {
    fn start(&mut self, _: &Line, run: &mut Run) {
        self.after_summary = false;
        run.start();
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        if self.after_summary {
            return;
        }
        // A retried test has a status such as `TRY 2 PASS`.
        let status = match line.text("status").rsplit(' ').next().unwrap_or_default() {
            "PASS" | "LEAK" | "TMPASS" | "TIMEOUT-PASS" => TestStatus::Passed,
            "SKIP" => TestStatus::Skipped,
            "FAIL" | "FL+LK" | "LEAK-FAIL" | "LKFAIL" | "ABORT" => TestStatus::Failed,
            "TIMEOUT" | "TMT" | "XFAIL" => TestStatus::Errored,
            signal if signal.starts_with("SIG") => TestStatus::Failed,
            _ => return,
        };
        if let Some((binary, test)) = line.text("name").split_once(' ') {
            run.name_last_try(&format!("{binary} > {}", test.trim_start()), status);
        }
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        run.results.passed = line.count(&["passed"]);
        run.results.failed = line.count(&["failed"]);
        run.results.errored = line.count(&["timed out", "exec failed"]);
        run.results.skipped = line.count(&["skipped"]);
        run.results.incomplete = line.has("planned");
        run.end();
        self.after_summary = true;
    }
}
