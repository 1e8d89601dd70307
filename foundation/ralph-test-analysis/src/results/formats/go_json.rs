//! `go test -json`. The events of several packages may be interleaved.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::results::format::{Format, Line, Rule};
use crate::results::run::Run;
use crate::results::{TestStatus, names};

const MOST_RUNNING_PACKAGES: usize = 256;

#[derive(Debug, Default)]
pub(super) struct GoJson {
    packages: BTreeMap<String, Package>,
}

/// A package that has started and not ended.
#[derive(Debug, Default)]
struct Package {
    running_tests: u64,
    has_failed_test: bool,
    panicked: bool,
    build_failed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    action: String,
    package: String,
    test: Option<String>,
    output: String,
}

impl Format for GoJson {
    // Most events carry output. Only those that tell of a panic or a failed build are parsed.
    const RULES: &'static [Rule<Self>] = &[(
        r#"^\{(?:"Time":"[^"]*",)?"Action":"(?:run"|pass"|fail"|skip"|output".*"Output":"(?:panic: |FAIL\\t))"#,
        Self::event,
    )];

    fn finish(&mut self, run: &mut Run) {
        if !self.packages.is_empty() {
            run.end_without_summary();
        }
    }
}

impl GoJson {
    fn event(&mut self, line: &Line, run: &mut Run) {
        let Ok(event) = serde_json::from_str::<Event>(line.whole()) else { return };
        if event.package.is_empty() {
            return;
        }
        let name = names::cut(&event.package);
        let mut package = self.packages.remove(name).unwrap_or_default();
        match (event.action.as_str(), &event.test) {
            ("run", _) => package.running_tests = package.running_tests.saturating_add(1),
            ("output", _) => {
                package.panicked |= event.output.starts_with("panic: ");
                package.build_failed |= event.output.trim_end().ends_with(" failed]");
            }
            (action, Some(test)) => package.end_test(&names::join(name, test), action, run),
            ("fail", None) => return package.fail(name, run),
            (_, None) => return run.end(),
        }
        if self.packages.len() < MOST_RUNNING_PACKAGES {
            self.packages.insert(name.to_owned(), package);
        }
    }
}

impl Package {
    fn end_test(&mut self, name: &str, action: &str, run: &mut Run) {
        let status = match action {
            "pass" => TestStatus::Passed,
            "fail" => TestStatus::Failed,
            _ => TestStatus::Skipped,
        };
        self.running_tests = self.running_tests.saturating_sub(1);
        self.has_failed_test |= status == TestStatus::Failed;
        run.results.add_test(status);
        run.name(name, status);
        run.end();
    }

    fn fail(self, name: &str, run: &mut Run) {
        if self.build_failed {
            run.results.add_load_failures(1);
            run.results.only_failures_known = true;
            run.name(name, TestStatus::Errored);
        } else if !self.has_failed_test {
            run.results.add_errors_outside_tests(1);
            run.name(name, TestStatus::Errored);
        }
        run.results.incomplete = !self.has_failed_test || self.panicked || self.running_tests > 0;
        run.end();
    }
}
