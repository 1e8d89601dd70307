//! Output that is partial, misleading or in JUnit's format.

use std::collections::BTreeMap;

use ralph_test_analysis::results::TestStatus::{Failed, Passed, Skipped};

use crate::expected::FIXTURES;
use crate::*;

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
fn everything_but_the_names_of_passing_tests_survives_serialization() {
    for (name, ..) in FIXTURES {
        let results = read(&fixture(name));
        let json = serde_json::to_string(&results).unwrap();
        assert_eq!(
            serde_json::from_str::<TestResults>(&json).unwrap(),
            results.abridged(),
            "{name}"
        );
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
