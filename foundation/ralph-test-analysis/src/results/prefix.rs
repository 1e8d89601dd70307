//! Finds the prefix that a monorepo tool puts before each line of a package's output.

use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

/// Package and service names start in lower case. That keeps out most lines of the runners
/// themselves, such as `Tests: ` and `FAIL: `, and the test numbers that `ctest -V` prints.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) ^(?:
            # turbo's `web:test: `, pnpm's `packages/a test: `, and lerna's and nx's `web: `
            [a-z@./][\w@./-]* (?::[\w.-]+)* (?:\ [\w:.-]+)? :\x20
            # docker compose's `app-1  | `
          | [a-z][\w.-]* \ +\|\x20
            # concurrently's `[0] ` and yarn's `[web]: `
          | \[ [\w@:./\ -]+ \] :? \x20
        )",
    )
});

const LONGEST_PREFIX: usize = 200;

/// Maven starts its lines with these. They look like prefixes, but all come from one run.
const LOG_LEVELS: [&str; 5] = ["DEBUG", "INFO", "WARN", "WARNING", "ERROR"];

/// Splits a line into the package that its prefix names, and the rest.
pub(super) fn split(line: &str) -> Option<(&str, &str)> {
    let prefix = PREFIX.find(line)?;
    let package = prefix.as_str().trim_matches([' ', ':', '|', '[', ']']);
    if prefix.len() > LONGEST_PREFIX || LOG_LEVELS.contains(&package) {
        return None;
    }
    Some((package, &line[prefix.end()..]))
}
