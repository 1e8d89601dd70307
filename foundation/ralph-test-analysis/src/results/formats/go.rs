//! `go test`, with or without `-v`. Each package is one run.

use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;
use crate::results::{TestStatus, names};

#[derive(Debug, Default)]
pub(super) struct Go {
    /// Without `-v`, go names only the tests that fail.
    verbose: bool,
    /// The last test at the top level. Its subtests follow it.
    parent: String,
    /// Tests that have started and not ended.
    running: u64,
    panicked: bool,
    /// The test binary printed its last line, `PASS` or `FAIL`.
    binary_ended: bool,
}

impl Format for Go {
    const RULES: &'static [Rule<Self>] = &[
        (r"^=== RUN +\S", Self::start),
        (r"^ *--- (?<status>PASS|FAIL|SKIP): (?<name>\S+)", Self::test),
        (r"^(?:panic|fatal error): ", Self::panic),
        (r"^(?:PASS|FAIL)$", Self::binary_end),
        (r"^(?<status>ok|FAIL|\?) *\t(?<package>\S+)(?<note>.*)", Self::package),
    ];

    /// A test binary that is run directly prints no line for its package.
    fn finish(&mut self, run: &mut Run) {
        if run.is_started() {
            run.results.incomplete = !self.binary_ended;
            run.results.only_failures_known = !self.verbose;
            run.report();
        }
    }
}

impl Go {
    fn start(&mut self, _: &Line, run: &mut Run) {
        run.start();
        self.verbose = true;
        self.binary_ended = false;
        self.running = self.running.saturating_add(1);
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        // A test's log is indented like its subtests, and may quote the output of another run.
        let name = line.text("name");
        let top_level = names::cut(name.split('/').next().unwrap_or(name));
        if line.indent() == 0 {
            top_level.clone_into(&mut self.parent);
        } else if top_level != self.parent || line.indent() > 4 * name.matches('/').count() {
            return;
        }
        let status = match line.text("status") {
            "PASS" => TestStatus::Passed,
            "FAIL" => TestStatus::Failed,
            _ => TestStatus::Skipped,
        };
        run.start();
        run.results.add_test(status);
        run.name(name, status);
        self.running = self.running.saturating_sub(1);
    }

    fn panic(&mut self, _: &Line, _: &mut Run) {
        self.panicked = true;
    }

    fn binary_end(&mut self, _: &Line, _: &mut Run) {
        self.binary_ended = true;
        self.panicked = false;
    }

    fn package(&mut self, line: &Line, run: &mut Run) {
        let results = &mut *run.results;
        let (package, note) = (line.text("package"), line.text("note"));
        names::qualify(&mut results.names, package);
        results.only_failures_known = !self.verbose && !note.contains("[no test");

        if line.text("status") != "FAIL" {
            // The package passed, so any failures were printed by its tests.
            results.failed = 0;
            results.names.retain(|_, status| !status.is_failure());
        } else if note.ends_with(" failed]") {
            results.add_load_failures(1);
            run.name(package, TestStatus::Errored);
        } else if results.failed == 0 {
            // A timeout or a call to `os.Exit` ended the package without failing a test.
            results.add_errors_outside_tests(1);
            results.incomplete = true;
            run.name(package, TestStatus::Errored);
        } else {
            results.incomplete = self.panicked || self.running > 0;
        }
        run.end();
        *self = Self::default();
    }
}
