//! No output is too large or too strange.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ralph_test_analysis::results::TestStatus::{Failed, Passed};

use crate::expected::FIXTURES;
use crate::*;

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
