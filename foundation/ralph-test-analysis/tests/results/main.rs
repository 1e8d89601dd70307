//! Reading test results from runners' output. `fixtures/runners/README.md` describes the fixtures.

mod expected;
mod limits;
mod recordings;
mod special_cases;

use expected::Ending::{self, Complete, Incomplete, LoadFailed};
use ralph_test_analysis::results::{ResultsReader, TestResults};

fn fixture(name: &str) -> String {
    let path = format!("{}/tests/fixtures/runners/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn try_read(output: &str) -> Option<TestResults> {
    let mut reader = ResultsReader::new();
    for line in output.split('\n') {
        reader.push_line(line);
    }
    reader.finish()
}

fn read(output: &str) -> TestResults {
    try_read(output).unwrap_or_else(|| panic!("no runner was recognised in:\n{output}"))
}

fn counts(results: &TestResults) -> [u64; 4] {
    [results.passed, results.failed, results.errored, results.skipped]
}

fn ending(results: &TestResults) -> Ending {
    match (results.incomplete, results.load_failed) {
        (false, false) => Complete,
        (true, false) => Incomplete,
        (true, true) => LoadFailed,
        (false, true) => panic!("a file did not load, yet the run is complete"),
    }
}

fn in_package(package: &str, mut results: TestResults) -> TestResults {
    let names = std::mem::take(&mut results.names).into_iter();
    results.names = names.map(|(name, status)| (format!("{package} > {name}"), status)).collect();
    results
}

fn merged(mut first: TestResults, second: TestResults) -> TestResults {
    first.merge(second);
    first
}
