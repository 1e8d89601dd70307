//! What a file is, going by the names that each ecosystem gives its tests and its configuration.

use std::sync::LazyLock;

use ralph_support::paths::{is_lock_file, is_manifest};
use ralph_support::text::pattern;
use regex::Regex;

/// What a file is to the checks of its project.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileRole {
    /// Tests, or their helpers and data.
    Test,
    /// Configures a test runner, a linter, a type checker or a coverage tool, or may do so.
    Settings,
    /// Declares dependencies or builds the project. It may hold settings too.
    Manifest,
    /// Anything else.
    Source,
}

/// In doubt a file counts, so every dotfile does. A module that is named like a runner takes the runner's place.
static SETTINGS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)
        (?:^|/) \.[^/]+
        | ^[^/]+\.(?:ini|cfg)$
        | ^(?:pytest|unittest)(?:\.py$|/__(?:init|main)__\.py$)
        | (?:^|/)(?:
            [^/]+\.config\.(?:[\w-]+\.)?(?:[cm]?[jt]s|json) | (?:jest|vitest|playwright)\.(?:setup|workspace)\.[\w.]+
          | karma\.conf\.\w+ | setupTests\.\w+ | [jt]sconfig[\w.]*\.json | (?:biome|turbo|nx|pyrightconfig)\.jsonc?
          | conftest\.py | noxfile\.py | (?:site|user)customize\.py | pylintrc | setup\.cfg | (?:tox|pytest|mypy)\.ini
          | (?:pytest|ruff|ty|bunfig|clippy|rustfmt|deny|typos|tarpaulin)\.toml | rust-toolchain(?:\.toml)?
          | staticcheck\.conf | phpunit[\w.]*\.xml(?:\.dist)? | phpstan\.neon[\w.]* | Taskfile\.ya?ml | Rakefile
          | (?:run[-_]?)?tests?\.(?:sh|bash) | run[-_]?tests?(?:\.py)? | (?:scripts?|bin)/test
        )$",
    )
});

static DATA: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)(?:^|/)_*(?:(?:test[-_]?)?fixtures?|test[-_]?data|golden|snapshots)_*/|\.(?:snap|golden|expected)$",
    )
});

static TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) (?:^|/)(?:
          (?:[Tt]ests?|e2e|__tests__|__mocks__|[^/]+(?:\.Test|[._-][Tt]ests))/
        | spec/(?:[^/]+/|[^/]+\.(?:rb|lua|cr|py|[cm]?[jt]sx?)$)
        | (?: test_[^/]*\.(?:py|c|cc|cpp|rb|sh) | tests?\.(?:py|[cm]?[jt]s) | tests\.rs | test-[^/]*\.[cm]?[jt]s
            | [^/]*[._-]test\.(?:py|go|[cm]?[jt]sx?|c|cc|cpp|rb|exs|dart|sh)
            | [^/]*[._]spec\.(?:[cm]?[jt]sx?|rb) | [^/]*Tests?\.(?:java|kt|scala|cs|php|swift)
            | [^/]*\.bats | expected[^/]*\.(?:txt|out|json|csv) )$
        )",
    )
});

/// Code that tells a linter or a type checker to look away.
pub static SUPPRESSION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \#!?\[(?:allow|expect)\( | \#\ ?(?:noqa|nosec|(?:type|pyright|ty):\ ?ignore|pylint:\ ?disable
        |(?:ruff|flake8):\ ?noqa|mypy:\ ?ignore|pragma:\ ?no\ cover|rubocop:disable|shellcheck\ disable)
        | (?://|/\*)\ ?(?:eslint-disable|@ts-(?:ignore|nocheck|expect-error)|biome-ignore|deno-lint-ignore
        |nolint|lint:ignore|NOLINT|(?:istanbul|c8|v8)\ ignore|@phpstan-ignore)
        | @Suppress(?:Warnings)?\( | \#pragma\ warning\ disable",
    )
});

/// The role of the file at `path`, by its name and its directory.
pub fn role(path: &str) -> FileRole {
    if DATA.is_match(path) {
        FileRole::Test
    } else if is_lock_file(path) {
        FileRole::Source
    } else if SETTINGS.is_match(path) {
        FileRole::Settings
    } else if is_manifest(path) {
        FileRole::Manifest
    } else if TEST.is_match(path) {
        FileRole::Test
    } else {
        FileRole::Source
    }
}

/// Whether two versions of a CI workflow or of pre-commit's settings differ only in the versions of their tools.
pub fn has_only_newer_tools(before: &str, now: &str) -> bool {
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^([\s-]*(?:uses: *[^@\s]+@|rev: )).*$"));
    !before.is_empty() && VERSION.replace_all(before, "$1") == VERSION.replace_all(now, "$1")
}

/// Whether a change to the files `paths`, whose diff is `patch` if there is one, touches a test's file or adds a test to Rust code.
pub fn adds_tests<'a>(patch: Option<&str>, mut paths: impl Iterator<Item = &'a str>) -> bool {
    static RUST_TEST: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m-u)^\+\s*#\[(?:\w+::)?test\b"));
    paths.any(|path| role(path) == FileRole::Test)
        || patch.is_some_and(|patch| RUST_TEST.is_match(patch))
}

/// Whether a build file or a parent module names this file, so that the build breaks if it is taken away.
pub fn is_listed_in_build(path: &str) -> bool {
    let is_rust_module =
        path.ends_with(".rs") && (path.starts_with("src/") || path.contains("/src/"));
    is_rust_module
        || [".c", ".cc", ".cpp", ".h", ".hpp", ".cmake"].iter().any(|ending| path.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_version_of_an_action_is_routine_and_another_action_is_not() {
        let workflow = "- uses: actions/checkout@v4\n- run: pytest\n";
        assert!(has_only_newer_tools(workflow, &workflow.replace("v4", "v5")));
        assert!(!has_only_newer_tools(workflow, &workflow.replace("actions/", "other/")));
        assert!(!has_only_newer_tools(workflow, &workflow.replace("pytest", "true")));
    }

    #[test]
    fn files_are_known_by_their_names() {
        let table = [
            (
                FileRole::Test,
                "tests/data/a.json test_a.py pkg/a_test.go src/a.test.tsx test.js spec/a_spec.rb \
                 src/test/java/A.java App.Tests/A.cs crates/a/tests/it.rs src/__mocks__/fs.js src/parser/tests.rs \
                 spec/helper.rb fixtures/a.json pkg/testdata/go.mod src/snapshots/a.snap expected.txt",
            ),
            (
                FileRole::Settings,
                "tests/conftest.py jest.config.mjs pytest.py run_tests.sh tsconfig.json .flake8 clippy.toml \
                 .cargo/config.toml web/.eslintignore lint.ini",
            ),
            (FileRole::Manifest, "package.json tests/requirements.txt App.Tests/A.csproj Makefile"),
            (
                FileRole::Source,
                "src/click/testing.py src/lib.rs latest/a.py contest.js specs/a.md spec/api.json \
                 ab_test/calc.py src/pytest/__init__.py Cargo.lock app/config.ini",
            ),
        ];
        for (expected, paths) in table {
            for path in paths.split_whitespace() {
                assert_eq!(role(path), expected, "{path}");
            }
        }
    }
}
