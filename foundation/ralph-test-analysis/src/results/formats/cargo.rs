//! `cargo test`. Each test binary is one run.

use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;
use crate::results::{TestStatus, names};

const DEEPEST_NESTING: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Cargo {
    /// The name of the test binary, without its hash.
    binary: String,
    /// The number of tests that the binary said it would run.
    announced: u64,
    /// The same for each binary that a test has started and that has not printed its summary.
    inner_announced: Vec<u64>,
    section: Section,
    /// A binary failed, and cargo has not shown that it went on to the others.
    stopped: bool,
    compile_failed: bool,
}

#[derive(Debug, Default, PartialEq)]
enum Section {
    #[default]
    Tests,
    CapturedOutput,
    /// The list of names between the captured output and the summary.
    List,
}

impl Format for Cargo {
    const RULES: &'static [Rule<Self>] = &[
        (r"^ +Running (?:.* \()?\S*/(?<binary>[^/ ]+)-[0-9a-f]{16}\)?$", Self::binary),
        (r"^ +Doc-tests (?<binary>\S+)$", Self::binary),
        (r"^running (?<tests>[0-9]+) tests?$", Self::start),
        (r"^test (?<name>.+?) \.\.\. (?<status>ok|FAILED|ignored)", Self::test),
        (r"^(?<name>\S+) --- (?<status>FAILED)$", Self::test),
        (r"^---- .+ stdout ----$", Self::captured_output),
        (r"^(?:failures|successes):$", Self::list),
        (r"^test result: [a-zA-Z]+\. (?<counts>[0-9]+ passed; [0-9]+ failed.*)", Self::summary),
        (r"^error: (?:doc)?test failed, to rerun pass", Self::binary_failed),
        (r"^error: [0-9]+ targets? failed:", Self::all_binaries_ran),
        (r"^  process didn't exit successfully: ", Self::crashed),
        (r"^error: could not compile `", Self::compile_error),
    ];

    fn finish(&mut self, run: &mut Run) {
        if run.is_started() {
            run.end_without_summary();
        }
        if self.compile_failed {
            run.results.add_load_failures(1);
        }
        if self.compile_failed || self.stopped {
            run.end_without_summary();
        }
    }
}

impl Cargo {
    fn binary(&mut self, line: &Line, run: &mut Run) {
        if !run.is_started() {
            self.binary = names::cut(line.text("binary")).to_owned();
        }
    }

    fn start(&mut self, line: &Line, run: &mut Run) {
        if !run.is_started() {
            self.announced = line.number("tests");
            self.inner_announced.clear();
            self.section = Section::Tests;
            run.start();
        } else if self.inner_announced.len() < DEEPEST_NESTING {
            self.inner_announced.push(line.number("tests"));
        }
    }

    fn test(&mut self, line: &Line, run: &mut Run) {
        if self.section == Section::Tests && self.inner_announced.is_empty() {
            let status = match line.text("status") {
                "ok" => TestStatus::Passed,
                "ignored" => TestStatus::Skipped,
                _ => TestStatus::Failed,
            };
            run.name(&self.full_name(line.text("name")), status);
        }
    }

    /// Leaves out what is not part of the name. A doctest's line changes when its file is edited.
    fn full_name(&self, printed: &str) -> String {
        let name = printed.split_once(" (line ").map_or(printed, |(name, _)| name);
        names::join(&self.binary, name.trim_end_matches(" - should panic"))
    }

    fn captured_output(&mut self, _: &Line, _: &mut Run) {
        if self.inner_announced.is_empty() {
            self.section = Section::CapturedOutput;
        }
    }

    fn list(&mut self, _: &Line, _: &mut Run) {
        self.section = Section::List;
    }

    /// A test may run a test binary too, and print its output. The counts tell whose summary this
    /// is, since they add up to the number of tests that its binary announced.
    fn summary(&mut self, line: &Line, run: &mut Run) {
        let total = line.count(&["passed", "failed", "ignored", "measured"]);
        if self.inner_announced.last() == Some(&total) {
            self.inner_announced.pop();
            if self.section == Section::List {
                self.section = Section::CapturedOutput;
            }
            return;
        }
        if self.section == Section::CapturedOutput || (run.is_started() && total != self.announced)
        {
            return;
        }
        run.results.passed = line.count(&["passed"]);
        run.results.failed = line.count(&["failed"]);
        run.results.skipped = line.count(&["ignored"]);
        run.end();
        self.binary.clear();
        self.section = Section::Tests;
    }

    fn binary_failed(&mut self, _: &Line, run: &mut Run) {
        self.stopped |= !run.is_started();
    }

    /// Only `--no-fail-fast` prints this line.
    fn all_binaries_ran(&mut self, _: &Line, _: &mut Run) {
        self.stopped = false;
    }

    fn crashed(&mut self, _: &Line, run: &mut Run) {
        if run.is_started() && self.section == Section::Tests {
            run.results.add_errors_outside_tests(1);
            run.end_without_summary();
        }
    }

    fn compile_error(&mut self, _: &Line, run: &mut Run) {
        self.compile_failed |= !run.is_started();
    }
}
