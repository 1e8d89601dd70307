//! Maven's surefire and failsafe plugins. Each module is one run.

use crate::results::TestStatus;
use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;

#[derive(Debug, Default)]
pub(super) struct Maven {
    /// There was a line that `-q` leaves out.
    verbose: bool,
    in_flakes: bool,
}

impl Format for Maven {
    // The line for a class has the same counts as the total, followed by a time. It is not read,
    // because it also counts each retry.
    const RULES: &'static [Rule<Self>] = &[
        (r"^(?:\[INFO\] )? T E S T S$", Self::start),
        (r"^(?:\[INFO\] Results:|Results :)$", Self::start),
        (
            r"^(?:\[(?<level>[A-Z]+)\] )?(?<counts>Tests run: [0-9]+, Failures: [0-9]+, Errors: [0-9]+, Skipped: [0-9]+(?:, Flakes: [0-9]+)?)$",
            Self::summary,
        ),
        (r"^(?:\[ERROR\] )?Tests run: ", Self::class_failed),
        (
            r"^\[ERROR\] (?<name>\S.*?)(?: --| ) Time elapsed: .* <<< (?<kind>FAILURE|ERROR)!$",
            Self::failure,
        ),
        (r"^\[WARNING\] Flakes:$", Self::flakes),
        (r"^\[WARNING\] (?<name>[^ .]+\.\S.*)", Self::flaky_test),
        (r"^\[INFO\] No tests to run\.$", Self::no_tests),
        (r"^\[ERROR\] COMPILATION ERROR", Self::compile_error),
        (r"^\[INFO\] .* \.+ SKIPPED$", Self::module_skipped),
    ];
}

impl Maven {
    fn start(&mut self, _: &Line, run: &mut Run) {
        self.verbose = true;
        run.start();
    }

    fn class_failed(&mut self, _: &Line, run: &mut Run) {
        run.start();
    }

    fn failure(&mut self, line: &Line, run: &mut Run) {
        let is_error = line.text("kind") == "ERROR";
        let status = if is_error { TestStatus::Errored } else { TestStatus::Failed };
        run.name(&full_name(line.text("name")), status);
    }

    fn flakes(&mut self, _: &Line, _: &mut Run) {
        self.in_flakes = true;
    }

    fn flaky_test(&mut self, line: &Line, run: &mut Run) {
        if self.in_flakes {
            run.name_last_try(&full_name(line.text("name")), TestStatus::Passed);
        }
    }

    fn summary(&mut self, line: &Line, run: &mut Run) {
        let results = &mut *run.results;
        results.failed = line.count_after(&["Failures"]);
        results.errored = line.count_after(&["Errors"]);
        results.skipped = line.count_after(&["Skipped"]);
        // With `-q` the total is printed only on failure, so a count would vanish with the fix.
        if !self.verbose && line.text("level") == "ERROR" {
            results.only_failures_known = true;
        } else {
            let not_passed = results.failures().saturating_add(results.skipped);
            results.passed = line.count_after(&["Tests run"]).saturating_sub(not_passed);
        }
        run.end();
        *self = Self::default();
    }

    fn no_tests(&mut self, _: &Line, run: &mut Run) {
        if !run.is_started() {
            run.end();
        }
    }

    fn compile_error(&mut self, _: &Line, run: &mut Run) {
        if !run.is_started() {
            run.results.add_load_failures(1);
            run.end_without_summary();
        }
    }

    fn module_skipped(&mut self, _: &Line, run: &mut Run) {
        if !run.is_started() {
            run.end_without_summary();
        }
    }
}

/// Surefire 2 prints `test(Class)` or `Class.test(Class)`, and Surefire 3 prints `Class.test`.
fn full_name(printed: &str) -> String {
    let Some((test, class)) = printed.strip_suffix(')').and_then(|rest| rest.rsplit_once('('))
    else {
        return printed.to_owned();
    };
    if test.starts_with(class) && !class.is_empty() {
        test.to_owned()
    } else if test.contains('.') {
        printed.to_owned()
    } else {
        format!("{class}.{test}")
    }
}
