//! What holds for the recorded output of every runner.

use ralph_test_analysis::results::TestStatus::{self, Errored, Failed, Passed, Skipped};

use crate::expected::FIXTURES;
use crate::*;

/// Each tool's prefix, and the package that it names.
const PREFIXES: &[(&str, &str)] = &[
    ("web:test: ", "web:test"),
    ("\x1b[35m@acme/web:test:unit: \x1b[0m", "@acme/web:test:unit"),
    ("packages/a test: ", "packages/a test"),
    ("app-1  | ", "app-1"),
    ("@acme/web: ", "@acme/web"),
    ("[0] ", "0"),
];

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
