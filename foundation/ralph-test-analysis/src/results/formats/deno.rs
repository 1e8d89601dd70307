//! `deno test`. Steps are named, but only whole tests are counted.

use crate::results::TestStatus;
use crate::results::format::{self, Format, Line, Rule};
use crate::results::names::{self, Outline};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Deno {
    /// The file whose tests are being listed.
    file: Option<String>,
    outline: Outline,
    in_test_output: bool,
}

impl Format for Deno {
    const RULES: &'static [Rule<Self>] = &[
        (r"^running [0-9]+ tests? from (?<file>.+)", Self::file),
        (r"^------- (?:(?:pre|post)-test )?output -------$", Self::output_start),
        (r"^----- (?:(?:pre|post)-test )?output end -----$", Self::output_end),
        (r"^ (?:ERRORS|FAILURES)$", Self::reports),
        (r"^(?<file>\S+) \(uncaught error\)$", Self::uncaught_error),
        (r"^(?:ok|FAILED) \| (?<counts>[0-9]+ passed.* [0-9]+ failed.*)", Self::summary),
    ];

    fn wants_other_lines(&self) -> bool {
        self.file.is_some() && !self.in_test_output
    }

    /// A test's line starts with its name, so it has no beginning that a rule could look for.
    fn other_line(&mut self, line: &str, run: &mut Run) {
        let Some(file) = &self.file else { return };
        let Some((name, ending)) = line.trim_start().rsplit_once(" ...") else { return };
        let indent = format::indent(line);
        let status = match ending.split_whitespace().next() {
            None => return self.outline.enter(indent, name),
            Some("ok") => TestStatus::Passed,
            Some("ignored") => TestStatus::Skipped,
            Some("FAILED") => TestStatus::Failed,
            Some("cancelled") => TestStatus::Errored,
            Some(_) => return,
        };
        run.name(&names::join(file, &self.outline.name(indent, name)), status);
    }
}

impl Deno {
    fn file(&mut self, line: &Line, run: &mut Run) {
        if !self.in_test_output {
            run.start();
            self.file = Some(names::cut(names::file(line.text("file"))).to_owned());
        }
    }

    fn output_start(&mut self, _: &Line, _: &mut Run) {
        self.in_test_output = true;
    }

    fn output_end(&mut self, _: &Line, _: &mut Run) {
        self.in_test_output = false;
    }

    fn reports(&mut self, _: &Line, _: &mut Run) {
        if !self.in_test_output {
            self.file = None;
        }
    }

    fn uncaught_error(&mut self, line: &Line, run: &mut Run) {
        if !self.in_test_output {
            run.results.load_failed = true;
            run.name(names::file(line.text("file")), TestStatus::Errored);
        }
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        if self.in_test_output {
            return;
        }
        let results = &mut *run.results;
        results.passed = line.count(&["passed"]);
        results.failed = line.count(&["failed"]);
        results.skipped = line.count(&["ignored"]);
        if results.load_failed {
            // deno counts a file that threw as a failed test.
            let files = results.count_named(TestStatus::Errored).min(results.failed);
            results.failed -= files;
            results.add_load_failures(files);
        }
        run.end();
        *self = Self::default();
    }
}
