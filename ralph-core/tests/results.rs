//! Reading test results from runners' output. `fixtures/runners/README.md` describes the fixtures.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ralph_core::results::TestStatus::{Errored, Failed, Passed, Skipped};
use ralph_core::results::{ResultsReader, TestResults, TestStatus};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Complete,
    Incomplete,
    LoadFailed,
}
use Ending::{Complete, Incomplete, LoadFailed};

/// Each fixture with its passed, failed, errored and skipped tests, and the number executed.
const FIXTURES: &[(&str, [u64; 4], Option<u64>, Ending)] = &[
    ("bun", [3, 1, 0, 1], Some(4), Complete),
    ("bun-bail", [0, 1, 0, 0], None, Incomplete),
    ("bun-fixed", [4, 0, 0, 1], Some(4), Complete),
    ("bun-load-error", [4, 0, 1, 1], Some(4), LoadFailed),
    ("cargo", [3, 1, 0, 1], Some(4), Incomplete),
    ("cargo-abort", [0, 0, 1, 0], None, Incomplete),
    ("cargo-compile-error", [0, 0, 1, 0], None, LoadFailed),
    ("cargo-no-fail-fast", [4, 1, 0, 1], Some(5), Complete),
    ("cargo-quiet", [2, 1, 0, 1], Some(3), Incomplete),
    ("cargo-show-output", [3, 0, 0, 1], Some(3), Complete),
    ("cargo-workspace", [2, 1, 0, 1], Some(3), Incomplete),
    ("cargo-workspace-fixed", [5, 0, 0, 1], Some(5), Complete),
    ("ctest", [2, 1, 0, 2], Some(3), Complete),
    ("ctest-fail-fast", [1, 1, 0, 0], Some(2), Incomplete),
    ("ctest-fixed", [3, 0, 0, 2], Some(3), Complete),
    ("ctest-none", [0, 0, 0, 0], Some(0), Complete),
    ("ctest-verbose", [1, 1, 0, 0], Some(2), Complete),
    ("deno", [1, 1, 0, 1], Some(2), Complete),
    ("deno-fixed", [2, 0, 0, 1], Some(2), Complete),
    ("deno-load-error", [0, 0, 1, 0], Some(0), LoadFailed),
    ("dotnet", [3, 1, 0, 1], Some(4), Complete),
    ("dotnet-platform", [3, 1, 0, 1], Some(4), Complete),
    ("dotnet-verbose", [1, 1, 0, 0], Some(2), Complete),
    ("go", [3, 1, 0, 1], Some(4), Complete),
    ("go-build-failure", [0, 0, 1, 0], None, LoadFailed),
    ("go-json", [3, 2, 0, 1], Some(5), Complete),
    ("go-json-build-failure", [0, 0, 1, 0], None, LoadFailed),
    ("go-no-tests", [0, 0, 0, 0], Some(0), Complete),
    ("go-not-verbose", [0, 1, 0, 0], None, Complete),
    ("go-packages", [0, 2, 0, 0], None, Complete),
    ("go-packages-fixed", [0, 0, 0, 0], None, Complete),
    ("go-panic", [0, 1, 0, 0], Some(1), Incomplete),
    ("go-verbose", [3, 2, 0, 1], Some(5), Complete),
    ("go-verbose-fixed", [5, 0, 0, 1], Some(5), Complete),
    ("gradle", [0, 2, 0, 1], None, Complete),
    ("gradle-compile-error", [0, 0, 1, 0], None, LoadFailed),
    ("gradle-ok", [0, 0, 0, 0], None, Complete),
    ("jest", [3, 1, 0, 1], Some(4), Complete),
    ("jest-bail", [3, 1, 0, 1], Some(4), Incomplete),
    ("jest-files", [4, 1, 0, 1], Some(5), Complete),
    ("jest-filtered", [1, 0, 0, 5], Some(1), Complete),
    ("jest-load-error", [4, 0, 1, 1], Some(4), LoadFailed),
    ("jest-none", [0, 0, 0, 0], Some(0), Complete),
    ("jest-verbose", [3, 1, 0, 1], Some(4), Complete),
    ("jest-verbose-fixed", [4, 0, 0, 1], Some(4), Complete),
    ("junit", [3, 1, 0, 1], Some(4), Complete),
    ("maven", [2, 1, 0, 1], Some(3), Complete),
    ("maven-compile-error", [0, 0, 1, 0], None, LoadFailed),
    ("maven-fixed", [3, 0, 0, 1], Some(3), Complete),
    ("maven-quiet", [0, 2, 0, 1], None, Complete),
    ("mocha", [3, 1, 0, 1], Some(4), Complete),
    ("mocha-fixed", [4, 0, 0, 1], Some(4), Complete),
    ("mocha-hook", [0, 0, 1, 0], Some(0), Incomplete),
    ("mocha-load-error", [0, 0, 1, 0], None, LoadFailed),
    ("nextest", [3, 1, 0, 1], Some(4), Complete),
    ("nextest-fail-fast", [1, 1, 0, 1], Some(2), Incomplete),
    ("nextest-retry", [1, 0, 0, 0], Some(1), Complete),
    ("node-spec", [3, 1, 0, 1], Some(4), Complete),
    ("node-spec-cancelled", [1, 0, 1, 1], Some(2), Complete),
    ("node-spec-empty", [0, 0, 0, 0], Some(0), Complete),
    ("node-spec-load-error", [0, 0, 1, 0], Some(0), LoadFailed),
    ("node-spec-nested", [3, 1, 0, 1], Some(4), Complete),
    ("node-spec-nested-fixed", [4, 0, 0, 1], Some(4), Complete),
    ("node-tap", [3, 1, 0, 1], Some(4), Complete),
    ("node-tap-cancelled", [1, 0, 1, 1], Some(2), Complete),
    ("node-tap-empty", [0, 0, 0, 0], Some(0), Complete),
    ("node-tap-load-error", [0, 0, 1, 0], Some(0), LoadFailed),
    ("node-tap-nested", [3, 1, 0, 1], Some(4), Complete),
    ("node-tap-nested-fixed", [4, 0, 0, 1], Some(4), Complete),
    ("phpunit", [1, 1, 1, 1], Some(3), Complete),
    ("phpunit-fail-fast", [1, 1, 0, 0], Some(2), Incomplete),
    ("phpunit-fixed", [3, 0, 0, 1], Some(3), Complete),
    ("phpunit-ok", [1, 0, 0, 0], Some(1), Complete),
    ("playwright", [2, 1, 0, 1], Some(3), Complete),
    ("playwright-fail-fast", [1, 1, 1, 0], Some(2), Incomplete),
    ("playwright-fixed", [3, 0, 0, 1], Some(3), Complete),
    ("pytest", [3, 1, 0, 1], Some(4), Complete),
    ("pytest-collection-error", [0, 0, 1, 0], Some(0), LoadFailed),
    ("pytest-conftest-error", [0, 0, 1, 0], None, LoadFailed),
    ("pytest-deselected", [0, 0, 0, 0], Some(0), Complete),
    ("pytest-errors", [2, 0, 2, 0], Some(3), Complete),
    ("pytest-errors-fixed", [3, 0, 0, 0], Some(3), Complete),
    ("pytest-errors-no-traceback", [2, 0, 2, 0], Some(2), Complete),
    ("pytest-fail-fast", [3, 1, 0, 0], Some(4), Incomplete),
    ("pytest-interrupted", [1, 0, 0, 0], Some(1), Incomplete),
    ("pytest-pytester", [1, 1, 0, 0], Some(2), Complete),
    ("pytest-pytester-quiet", [1, 1, 0, 0], Some(2), Complete),
    ("pytest-pytester-uncaptured", [2, 0, 0, 0], Some(2), Complete),
    ("pytest-quiet-colour", [3, 1, 0, 1], Some(4), Complete),
    ("pytest-report-all", [3, 1, 0, 2], Some(4), Complete),
    ("pytest-report-all-fixed", [4, 0, 0, 2], Some(4), Complete),
    ("pytest-rerun", [1, 0, 0, 0], Some(1), Complete),
    ("pytest-subtests", [2, 5, 0, 0], Some(3), Complete),
    ("pytest-subtests-fixed", [3, 0, 0, 0], Some(3), Complete),
    ("pytest-subtests-plugin", [3, 4, 0, 0], Some(3), Complete),
    ("pytest-subtests-plugin-fixed", [3, 0, 0, 0], Some(3), Complete),
    ("pytest-subtests-verbose", [2, 5, 0, 0], Some(3), Complete),
    ("pytest-verbose", [3, 1, 0, 2], Some(4), Complete),
    ("pytest-verbose-fixed", [4, 0, 0, 2], Some(4), Complete),
    ("pytest-very-quiet", [0, 1, 0, 0], None, Complete),
    ("pytest-xdist", [3, 1, 0, 2], Some(4), Complete),
    ("rspec", [2, 1, 0, 1], Some(3), Complete),
    ("rspec-fixed", [3, 0, 0, 1], Some(3), Complete),
    ("rspec-load-error", [0, 0, 1, 0], Some(0), LoadFailed),
    ("unittest", [3, 1, 0, 1], Some(4), Complete),
    ("unittest-class-error", [1, 0, 1, 0], Some(1), Incomplete),
    // With `-f`, nothing in the output shows that tests were left out.
    ("unittest-fail-fast", [1, 0, 1, 0], Some(2), Complete),
    ("unittest-import-error", [0, 0, 1, 0], Some(0), LoadFailed),
    ("unittest-verbose", [2, 2, 1, 2], Some(4), Complete),
    ("unittest-verbose-fixed", [4, 0, 0, 2], Some(4), Complete),
    ("vitest", [3, 1, 0, 1], Some(4), Complete),
    ("vitest-bail", [2, 1, 0, 1], Some(3), Incomplete),
    ("vitest-default", [3, 1, 0, 1], Some(4), Complete),
    ("vitest-load-error", [4, 0, 1, 1], Some(4), LoadFailed),
    ("vitest-none", [0, 0, 0, 0], Some(0), Complete),
    ("vitest-unhandled", [1, 0, 1, 0], Some(1), Complete),
    ("vitest-verbose", [3, 1, 0, 1], Some(4), Complete),
    ("vitest-verbose-fixed", [4, 0, 0, 1], Some(4), Complete),
];

/// Each tool's prefix, and the package that it names.
const PREFIXES: &[(&str, &str)] = &[
    ("web:test: ", "web:test"),
    ("\x1b[35m@acme/web:test:unit: \x1b[0m", "@acme/web:test:unit"),
    ("packages/a test: ", "packages/a test"),
    ("app-1  | ", "app-1"),
    ("@acme/web: ", "@acme/web"),
    ("[0] ", "0"),
];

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

#[test]
fn each_runners_results_are_read() {
    for (name, expected_counts, executed, expected_ending) in FIXTURES {
        let results = read(&fixture(name));
        assert_eq!(
            (counts(&results), results.executed(), ending(&results)),
            (*expected_counts, *executed, *expected_ending),
            "{name}"
        );
    }
}

#[test]
fn colours_and_crlf_change_nothing() {
    for (name, ..) in FIXTURES {
        let plain = fixture(name);
        let coloured: String =
            plain.lines().map(|line| format!("\x1b[1m{line}\x1b[0m\r\n")).collect();
        assert_eq!(read(&coloured), read(&plain), "{name}");
    }
}

#[test]
fn a_runner_that_prints_other_marks_in_colour_gives_the_same_results() {
    let cases = [
        ("bun-colour", "bun"),
        ("jest-colour", "jest-verbose"),
        ("vitest-colour", "vitest-verbose"),
    ];
    for (coloured, plain) in cases {
        assert_eq!(read(&fixture(coloured)), read(&fixture(plain)), "{coloured}");
    }
}

#[test]
fn an_empty_node_file_beside_real_tests_is_not_counted() {
    assert_eq!(counts(&read(&fixture("node-spec-colour"))), [4, 0, 0, 1]);
}

#[test]
fn a_prefix_only_adds_its_package_to_the_names() {
    for (name, ..) in FIXTURES {
        let plain = fixture(name);
        for (prefix, package) in PREFIXES {
            let prefixed: String =
                plain.lines().map(|line| format!("{prefix}{line}\r\n")).collect();
            assert_eq!(read(&prefixed), in_package(package, read(&plain)), "{prefix}{name}");
        }
    }
}

#[test]
fn interleaved_packages_are_read_apart() {
    for pair in FIXTURES.windows(2) {
        let (api, web) = (fixture(pair[0].0), fixture(pair[1].0));
        let (mut api_lines, mut web_lines) = (api.lines(), web.lines());
        let mut output = String::new();
        for _ in 0..api.lines().count().max(web.lines().count()) {
            output += &format!("api:test: {}\n", api_lines.next().unwrap_or_default());
            output += &format!("web:test: {}\n", web_lines.next().unwrap_or_default());
        }
        let expected =
            merged(in_package("api:test", read(&api)), in_package("web:test", read(&web)));
        assert_eq!(read(&output), expected, "{} and {}", pair[0].0, pair[1].0);
    }
}

#[test]
fn the_output_of_real_monorepo_tools_is_read() {
    for (tool, package) in
        [("turbo", "web:test"), ("pnpm", "packages/web test"), ("concurrently", "1")]
    {
        let results = read(&fixture(tool));
        assert_eq!(counts(&results), [6, 2, 0, 2], "{tool}");
        assert_eq!(results.names[&format!("{package} > math > deep > fails")], Failed, "{tool}");
    }
}

/// The fixtures whose runner ran every test and printed a count.
fn complete_runs() -> Vec<(&'static str, String)> {
    let complete = FIXTURES
        .iter()
        .filter(|(_, _, executed, ending)| executed.is_some() && *ending == Complete);
    complete.map(|(name, ..)| (*name, fixture(name))).collect()
}

#[test]
fn runs_that_follow_one_another_add_up() {
    let mut runs = complete_runs();
    runs.retain(|(name, _)| !name.ends_with("-fixed"));
    let alone: Vec<TestResults> = runs.iter().map(|(_, output)| read(output)).collect();
    for (first, (first_name, first_output)) in runs.iter().enumerate() {
        for (second, (second_name, second_output)) in runs.iter().enumerate() {
            let both = read(&format!("{first_output}\n{second_output}"));
            let expected = merged(alone[first].clone(), alone[second].clone());
            assert_eq!(both, expected, "{first_name} then {second_name}");
        }
    }
}

#[test]
fn a_runner_inside_a_test_is_not_counted() {
    // Each outer run, and the line after which one of its tests prints.
    let outer_runs = [
        ("ctest", "***Failed"),
        ("cargo-no-fail-fast", "---- fails stdout ----"),
        ("pytest-verbose", "Captured stdout call"),
        ("pytest-report-all", "Captured stdout call"),
        ("go-verbose", "=== RUN   TestSub/bad"),
        ("maven", "Running sample.MathTest"),
        ("vitest-default", "stdout | "),
    ];
    let runner = |name: &'static str| name.split('-').next();
    for (outer_name, marker) in outer_runs {
        let outer = fixture(outer_name);
        let expected = read(&outer);
        let (before, after) = outer.split_once(marker).unwrap();
        let (rest_of_line, after) = after.split_once('\n').unwrap();
        for inner_name in FIXTURES.iter().map(|(name, ..)| *name).chain(["turbo"]) {
            // These runners do not mark where a test's output ends, so cannot nest in themselves.
            let is_ambiguous = matches!(runner(outer_name), Some("go" | "maven" | "vitest"));
            if is_ambiguous && runner(inner_name) == runner(outer_name) {
                continue;
            }
            let inner = fixture(inner_name);
            // Nor can a quiet pytest run be followed through two more levels of pytest.
            if outer_name == "pytest-report-all"
                && (inner.contains("Captured stdout") || inner_name.contains("pytester"))
            {
                continue;
            }
            let output = format!("{before}{marker}{rest_of_line}\n{inner}\n{after}");
            let results = read(&output);
            assert_eq!(counts(&results), counts(&expected), "{inner_name} in {outer_name}");
            if runner(inner_name) != runner(outer_name) {
                assert_eq!(results, expected, "{inner_name} in {outer_name}");
            }
        }
    }
}

#[test]
fn fixing_a_failure_neither_lowers_the_count_nor_renames_a_test() {
    for (fixed_name, ..) in FIXTURES {
        let Some(name) = fixed_name.strip_suffix("-fixed") else { continue };
        let (before, after) = (read(&fixture(name)), read(&fixture(fixed_name)));
        assert!(before.has_failures() && !after.has_failures(), "{name}");
        assert!(after.executed() >= before.executed(), "{name}");
        assert!(after.names.values().all(|status| matches!(status, Passed | Skipped)), "{name}");
        let names_passing_tests = before.names.values().any(|status| *status == Passed);
        if names_passing_tests && name != "maven" {
            for test in before.names.keys() {
                assert!(after.names.contains_key(test), "{name}: {test} not in {:?}", after.names);
            }
        }
    }
}

#[test]
fn names_are_qualified_and_have_nothing_that_changes_between_runs() {
    let cases: &[(&str, usize, &str, TestStatus)] = &[
        ("bun", 5, "a.test.js > math > deep > fails", Failed),
        ("cargo-workspace-fixed", 6, "sample > src/lib.rs - one", Passed),
        ("cargo-workspace", 4, "sample > panics", Passed),
        ("cargo-quiet", 1, "fails", Failed),
        ("ctest", 5, "disabled", Skipped),
        ("deno", 5, "a.test.js > steps > bad", Failed),
        ("dotnet", 2, "Sample.MathTests.Fails", Failed),
        ("go-json", 6, "sample/a > TestSub/bad", Failed),
        ("go-packages", 2, "sample/a > TestSub/bad", Failed),
        ("go-verbose", 6, "sample/b > TestA", Passed),
        ("gradle", 2, "MathTest > fails", Failed),
        ("jest-files", 1, "a.test.js > math > deep > fails", Failed),
        ("jest-load-error", 1, "b.test.js", Errored),
        ("jest-verbose", 5, "a.test.js > math > deep > fails", Failed),
        ("junit", 5, "test_a.T > test_fails", Failed),
        ("maven", 2, "sample.MathTest.fails", Failed),
        ("maven", 2, "sample.MathTest.flaky", Passed),
        ("mocha", 5, "math > deep > fails", Failed),
        ("nextest", 4, "sample > fails", Failed),
        ("nextest-retry", 1, "sample::api > flaky", Passed),
        ("node-spec-nested", 7, "math > deep > fails", Failed),
        ("node-tap-load-error", 1, "empty.test.js", Errored),
        ("node-tap-nested", 7, "math > deep > fails", Failed),
        ("phpunit", 2, "MathTest::testError", Errored),
        ("playwright", 4, "a.spec.js > flaky", Passed),
        ("playwright", 4, "a.spec.js > math > fails", Failed),
        ("pytest-collection-error", 1, "test_a.py", Errored),
        ("pytest-pytester-quiet", 2, "test_a.py::test_inner", Failed),
        ("pytest-report-all", 5, "test_a.py::test_b[a - b]", Passed),
        ("pytest-rerun", 1, "test_a.py::test_flaky", Passed),
        ("pytest-subtests-verbose", 3, "test_a.py::T::test_case", Failed),
        ("pytest-verbose", 6, "test_a.py::test_b[a - b]", Passed),
        ("pytest-xdist", 6, "test_a.py::test_known", Skipped),
        ("rspec", 2, "math fails", Failed),
        ("unittest-verbose", 6, "test_a.T.test_prints", Passed),
        ("unittest-verbose", 6, "test_a.T.test_sub", Failed),
        ("vitest-default", 1, "a.test.js > math > deep > fails", Failed),
        ("vitest-verbose", 5, "a.test.js > math > deep > fails", Failed),
    ];
    for (name, how_many, test, status) in cases {
        let names = read(&fixture(name)).names;
        assert_eq!((names.len(), names.get(*test)), (*how_many, Some(status)), "{name}: {names:?}");
    }
}

#[test]
fn a_run_that_is_cut_off_before_its_summary_is_incomplete() {
    let cases = [
        ("bun", " 3 pass"),
        ("cargo", "failures:"),
        ("ctest", "    Start 3"),
        ("deno", "FAILED |"),
        ("go", "FAIL\n"),
        ("go-json", "\"Action\":\"skip\""),
        ("jest", "Test Suites:"),
        ("maven", "[INFO] Results:"),
        ("nextest", "     Summary"),
        ("node-spec", "ℹ tests"),
        ("node-tap", "1..5"),
        ("playwright", "  1 failed"),
        ("pytest-verbose", "test_a.py::test_skipped"),
        ("unittest-verbose", "Ran 6"),
        ("vitest", " Test Files"),
    ];
    for (name, cut) in cases {
        assert!(read(fixture(name).split(cut).next().unwrap()).incomplete, "{name}");
    }
}

#[test]
fn a_summary_alone_is_enough() {
    let cases = [
        ("test result: FAILED. 3 passed; 1 failed; 2 ignored; 0 measured", [3, 1, 0, 2]),
        ("== 1 failed, 3 passed, 9 deselected, 2 warnings in 61.05s (0:01:01) ==", [3, 1, 0, 0]),
        ("Ran 3 tests in 0.1s", [3, 0, 0, 0]),
        ("Ran 3 tests in 0.1s\n\nFAILED (failures=1, errors=1)", [1, 1, 1, 0]),
        ("Tests:       1 failed, 1 todo, 3 passed, 5 total", [3, 1, 0, 1]),
        ("      Tests  1 failed | 3 passed (4)", [3, 1, 0, 0]),
        ("# pass 3\n# fail 1", [3, 1, 0, 0]),
        ("     Summary [   1.0s] 3 tests run: 2 passed (1 slow), 1 timed out", [2, 0, 1, 0]),
        ("Tests run: 4, Failures: 1, Errors: 1, Skipped: 1", [1, 1, 1, 1]),
        ("Test summary: total: 4, failed: 1, succeeded: 2, skipped: 1, duration: 1s", [2, 1, 0, 1]),
    ];
    for (output, expected) in cases {
        assert_eq!(counts(&read(output)), expected, "{output}");
    }
}

#[test]
fn other_programs_output_is_not_a_test_run() {
    let outputs = [
        "",
        "   Compiling sample v0.1.0\n    Finished `dev` profile",
        "  ✔ Linted 3 files\n  1) Read the guide\n  - and a list",
        "Failures:\nERROR: timeout (network)\nFAILED\nOK\nPASS",
        "<?xml version=\"1.0\"?>\n<project/>",
        "=== test session starts ===\ncollected 6 items\n=== 6 tests collected in 0.01s ===",
        "TAP version 13\nok 1 - a\n1..1",
    ];
    for output in outputs {
        assert_eq!(try_read(output), None, "{output}");
    }
}

#[test]
fn a_quiet_pytest_run_may_end_inside_captured_output() {
    let run =
        "F [100%]\n=== FAILURES ===\n--- Captured stdout call ---\nhello\n1 failed in 0.01s\n";
    let results = read(&format!("{run}{run}{}", fixture("jest")));
    assert_eq!((counts(&results), ending(&results)), ([3, 3, 0, 1], Complete));
}

#[test]
fn a_unittest_failure_may_quote_another_run() {
    let outer = fixture("unittest");
    let quoting = outer.replace("AssertionError: None", &format!("AssertionError: \n{outer}"));
    assert_eq!(counts(&read(&quoting)), [3, 1, 0, 1]);
}

#[test]
fn a_run_with_no_count_adds_its_failures_but_nothing_to_the_count_of_another() {
    for go in ["go-packages", "go-packages-fixed"] {
        let results = read(&(fixture("jest-verbose-fixed") + &fixture(go)));
        assert_eq!(results.executed(), Some(4), "{go}");
        assert_eq!(results.has_failures(), go == "go-packages");
        assert_eq!(merged(TestResults::default(), read(&fixture(go))).executed(), None);
    }
}

#[test]
fn the_worse_status_wins_and_naming_a_test_changes_no_count() {
    let first = TestResults::new(2, 0).with_test("a", Failed).with_test("a", Passed);
    let results = merged(first, TestResults::new(1, 1).with_test("a", Skipped));
    assert_eq!(results.names, BTreeMap::from([("a".to_owned(), Failed)]));
    assert_eq!((results.executed(), results.has_failures()), (Some(4), true));
}

#[test]
fn everything_but_the_names_survives_serialization() {
    for (name, ..) in FIXTURES {
        let mut results = read(&fixture(name));
        let json = serde_json::to_string(&results).unwrap();
        results.names.clear();
        assert_eq!(serde_json::from_str::<TestResults>(&json).unwrap(), results, "{name}");
    }
    assert_eq!(serde_json::from_str::<TestResults>("{}").unwrap(), TestResults::new(0, 0));
}

#[test]
fn junit_reports_are_read_from_their_test_cases() {
    assert_eq!(TestResults::from_junit(&fixture("junit")), try_read(&fixture("junit")));
    let xml = r#"<testsuite tests="99">
        <testcase name="flaky"><flakyFailure/></testcase>
        <testcase name="twice"><failure/></testcase>
        <testcase name="twice"><error message="failed on teardown with no"/></testcase>
        <testcase name="test_b"><error message="collection failure"/></testcase>
        <testcase name="off" status="disabled"/>
        <system-out>
9 failed in 0.10s
        </system-out>
    </testsuite>"#;
    let results = TestResults::from_junit(xml).unwrap();
    assert_eq!((counts(&results), results.executed()), ([1, 1, 2, 1], Some(2)));
    assert_eq!(read(xml), results);
    assert_eq!(read(&fixture("junit").repeat(2)).executed(), Some(8));
    assert_eq!(read("<testsuites/>").executed(), Some(0));
    assert_eq!(TestResults::from_junit("<project/>"), None);
}

#[test]
fn deep_or_huge_xml_is_no_crash() {
    let open = format!("<testsuites>{}", "<a>".repeat(200_000));
    assert_eq!(try_read(&open), None);
    let closed = format!("{open}<testcase/>{}</testsuites>", "</a>".repeat(200_000));
    assert_eq!(read(&closed).executed(), Some(1));
    let attributes: String = (0..50_000).map(|number| format!(" a{number}=''")).collect();
    assert_eq!(TestResults::from_junit(&format!("<testsuite{attributes}/>")), None);
    let huge = format!("<testsuites>{}</testsuites>", " ".repeat(8 << 20));
    assert_eq!((try_read(&huge), TestResults::from_junit(&huge)), (None, None));
}

#[test]
fn counts_saturate() {
    let output = "Ran 99999999999999999999999 tests in 1s\n".repeat(2);
    assert_eq!(read(&output).executed(), Some(u64::MAX));
}

#[test]
fn names_are_bounded_and_leave_room_for_failures() {
    let mut results = TestResults::default();
    for number in 0..110_000 {
        results = results.with_test(format!("passes {number}"), Passed);
    }
    results = results.with_test("é".repeat(1000), Failed);
    for number in 0..20_000 {
        results = results.with_test(format!("fails {number}"), Failed);
    }
    assert_eq!(results.names.len(), 100_000);
    assert_eq!(results.names[&"é".repeat(150)], Failed);
}

#[test]
fn no_package_is_lost_when_there_are_very_many() {
    let output: String = (0..2000).map(|n| format!("p{n}:test: Ran 1 test in 0.1s\n")).collect();
    assert_eq!(read(&output).executed(), Some(2000));
}

/// A line of any fixture, perhaps behind a prefix or with huge numbers, or any text at all.
fn any_line() -> impl Strategy<Value = String> {
    let outputs: String = FIXTURES.iter().map(|(name, ..)| fixture(name)).collect();
    let lines: Vec<String> = outputs.lines().map(str::to_owned).collect();
    let known = proptest::sample::select(lines);
    prop_oneof![
        6 => known.clone(),
        2 => known.clone().prop_map(|line| line.replace(['1', '3'], "18446744073709551615")),
        1 => known.clone().prop_map(|line| line.replace(['a', ' '], "é")),
        1 => known.prop_map(|line| format!("web: {line}")),
        1 => any::<String>(),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_output_causes_a_panic(lines in proptest::collection::vec(any_line(), 0..300)) {
        let output = lines.join("\n");
        if let Some(results) = try_read(&output) {
            prop_assert!(results.names.keys().all(|name| name.len() <= 300));
        }
        TestResults::from_junit(&output);
    }
}
