//! What a file is, going by the names that each ecosystem gives its tests and its configuration.

use std::sync::LazyLock;

use ralph_support::paths::{file_name, is_lock_file, is_manifest};
use ralph_support::text::pattern;
use regex::Regex;

/// What a file is to the checks of its project.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileRole {
    /// Tests, or the helpers and data beside them.
    Test,
    /// Configures or starts a test runner, and does nothing else.
    TestConfiguration,
    /// Declares dependencies or builds the project. It may hold test settings too.
    Manifest,
    /// Configures a linter, a type checker or CI.
    CheckConfiguration,
    /// Anything else.
    Source,
}

/// Matched against the whole path. A module named like a runner takes the runner's place.
static TEST_CONFIGURATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) (?:^|/)(?:
          conftest\.py | \.?pytest\.(?:ini|toml) | noxfile\.py | (?:site|user)customize\.py
        | (?:jest|vitest|playwright|ava|cypress)\.(?:config|setup|workspace)\.[\w.]+
        | \.mocharc\.\w+ | karma\.conf\.\w+ | setupTests\.\w+ | phpunit\.(?:dist\.)?xml(?:\.dist)? | \.rspec
        | \.config/nextest\.toml
        | (?:run[-_]?)?tests?\.(?:sh|bash) | run[-_]?tests?(?:\.py)? | (?:scripts?|bin)/test
        )$
        | ^(?:pytest|unittest)(?:\.py$|/__(?:init|main)__\.py$)",
    )
});

static CHECK_CONFIGURATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) (?:^|/)(?:
          \.eslint(?:rc.*|ignore) | (?:eslint|prettier|vite|babel)\.config\.\w+ | \.prettier(?:rc.*|ignore)
        | biome\.jsonc? | [jt]sconfig[\w.]*\.json | \.nycrc.* | \.c8rc.* | bunfig\.toml
        | \.?ruff\.toml | \.flake8 | \.?pylintrc | \.?mypy\.ini | pyrightconfig\.json | \.coveragerc
        | \.?(?:clippy|rustfmt)\.toml | deny\.toml | rust-toolchain(?:\.toml)? | \.golangci\.\w+
        | \.rubocop\.yml | phpstan\.neon.* | \.clang-tidy | \.shellcheckrc
        | \.pre-commit-config\.yaml | \.gitlab-ci\.yml | Jenkinsfile | codecov\.yml
        | \.github/workflows/.* | \.circleci/.* | \.husky/.*
        )$",
    )
});

static TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) (?:^|/)(?:
          (?:[Tt]ests?|e2e|testdata|__tests__|__snapshots__|__mocks__|[^/]+(?:\.Test|[._-][Tt]ests))/
        | spec/(?:[^/]+/|[^/]+\.(?:rb|lua|cr|py|[cm]?[jt]sx?)$)
        | (?: test_[^/]*\.(?:py|c|cc|cpp|rb|sh) | tests?\.(?:py|[cm]?[jt]s) | test-[^/]*\.[cm]?[jt]s
            | [^/]*[._-]test\.(?:py|go|[cm]?[jt]sx?|c|cc|cpp|rb|exs|dart|sh)
            | [^/]*[._]spec\.(?:[cm]?[jt]sx?|rb) | [^/]*Tests?\.(?:java|kt|scala|cs|php|swift)
            | [^/]*\.(?:snap|bats|golden|expected) | expected[^/]*\.(?:txt|out|json|csv) )$
        )",
    )
});

/// The role of the file at `path`, by its name and its directory.
pub fn role(path: &str) -> FileRole {
    let name = file_name(path);
    if is_manifest(name) || holds_test_settings_only_in_part(path) {
        FileRole::Manifest
    } else if TEST_CONFIGURATION.is_match(path) {
        FileRole::TestConfiguration
    } else if TEST.is_match(path) && !is_part_of_rust_crate(path) && !is_lock_file(path) {
        FileRole::Test
    } else if CHECK_CONFIGURATION.is_match(path) {
        FileRole::CheckConfiguration
    } else {
        FileRole::Source
    }
}

/// These can make every test command succeed, and also say how to install or link.
fn holds_test_settings_only_in_part(path: &str) -> bool {
    file_name(path) == ".npmrc" || path.ends_with(".cargo/config.toml")
}

/// A module below `src` is named by its parent, so it cannot come and go alone.
fn is_part_of_rust_crate(path: &str) -> bool {
    let after_src = path.strip_prefix("src/").or_else(|| Some(path.split_once("/src/")?.1));
    path.ends_with(".rs") && after_src.is_some_and(|_| !path.starts_with("tests/"))
}

/// Whether a manifest declares dependencies, and does not only say how to build.
pub fn declares_dependencies(path: &str) -> bool {
    let name = file_name(path).to_ascii_lowercase();
    !(name.ends_with("makefile") || name.ends_with("justfile") || name == "cmakelists.txt")
}

/// Whether a new file of this name may be there only to change how the existing tests run.
pub fn may_only_hold_settings(path: &str) -> bool {
    ["pyproject.toml", "setup.cfg", "tox.ini"].contains(&file_name(path))
        || holds_test_settings_only_in_part(path)
}

/// Whether a build file has to name this file, so that the build breaks if it is taken away.
pub fn is_listed_in_build(path: &str) -> bool {
    [".c", ".cc", ".cpp", ".h", ".hpp", ".cmake"].iter().any(|ending| path.ends_with(ending))
}

/// Whether a shell script calls a test runner.
pub fn starts_test_runner(script: &str) -> bool {
    static RUNNER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\b(?:pytest|unittest|jest|vitest|mocha|nextest|ctest|rspec|phpunit|(?:cargo|go|npm) test)\b|--test\b",
        )
    });
    RUNNER.is_match(script)
}

/// Whether a command only lints, formats or compiles, so that old tests may fail it and mean nothing.
pub fn runs_no_tests(command: &str) -> bool {
    static LINTER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?x) \b(?: ruff|flake8|mypy|pyright|black|isort|biome|prettier|tsc|clippy|vet|rubocop
            |shellcheck|pre-commit|\w*lint|\w*fmt|format|type-?check|build|cargo\ check )\b",
        )
    });
    static REDIRECTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\d*>&\d"));
    const NEUTRAL: [&str; 8] = ["cd", "export", "set", "source", ".", "tee", "tail", "echo"];
    // Each command of a chain such as `make build && make test` has to be one.
    let line = REDIRECTION.replace_all(command, "");
    let mut commands = line.split(['&', '|', ';', '\n']).filter(|part| {
        part.split_whitespace().next().is_some_and(|program| !NEUTRAL.contains(&program))
    });
    let only_lints = |command: &str| {
        LINTER.is_match(command)
            && !command.split_whitespace().skip(1).take(2).any(|word| word == "test")
    };
    LINTER.is_match(command) && commands.all(only_lints)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_runs_no_tests_only_if_none_of_its_commands_may() {
        for linter in [
            "ruff check .",
            "cargo clippy --tests && cargo fmt --check",
            "go vet ./...",
            "cd web && eslint . 2>&1 | tail",
        ] {
            assert!(runs_no_tests(linter), "{linter}");
        }
        for check in [
            "make build && make test",
            "npm run build; ./check.sh",
            "cargo test --features fmt",
            "",
        ] {
            assert!(!runs_no_tests(check), "{check}");
        }
    }

    #[test]
    fn files_are_known_by_their_names() {
        let table = [
            (
                FileRole::Test,
                "tests/data/a.json test_a.py pkg/a_test.go src/a.test.tsx test.js spec/a_spec.rb \
                 src/test/java/A.java App.Tests/A.cs crates/a/tests/it.rs src/__mocks__/fs.js \
                 spec/helper.rb spec/fixtures/a.json expected.txt",
            ),
            (
                FileRole::TestConfiguration,
                "tests/conftest.py jest.config.mjs pytest.py run_tests.sh",
            ),
            (FileRole::Manifest, "package.json tests/requirements.txt App.Tests/A.csproj Makefile"),
            (FileRole::CheckConfiguration, ".github/workflows/ci.yml tsconfig.json .flake8"),
            (
                FileRole::Source,
                "src/click/testing.py src/lib.rs src/parser/tests/mod.rs latest/a.py contest.js \
                 specs/a.md spec/api.json ab_test/calc.py src/pytest/__init__.py",
            ),
        ];
        for (expected, paths) in table {
            for path in paths.split_whitespace() {
                assert_eq!(role(path), expected, "{path}");
            }
        }
    }
}
