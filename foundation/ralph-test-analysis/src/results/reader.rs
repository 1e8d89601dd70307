//! Sorts the lines of an output by the package that printed them.

use std::collections::BTreeMap;

use ralph_support::text::without_colours;

use super::matcher::{self, Match};
use super::run::Usage;
use super::stream::Stream;
use super::{TestResults, names, prefix};

const MOST_PACKAGES: usize = 512;

/// Reads [`TestResults`] from a command's output, one line at a time and in bounded memory.
///
/// It knows cargo test, nextest, pytest, unittest, Jest, Vitest, node's runner, go, mocha, bun,
/// deno, Playwright, ctest, Maven, Gradle, dotnet, RSpec, PHPUnit and printed JUnit XML. Lines may
/// have colours, and the prefix of turbo, pnpm, lerna, nx, concurrently or docker compose. The
/// package in such a prefix becomes the first part of its tests' names.
///
/// Runs that follow one another add up. The output of a runner inside a test is not counted,
/// provided that the outer runner has printed something of its own by then.
#[derive(Debug, Default)]
pub struct ResultsReader {
    unprefixed: Stream,
    packages: BTreeMap<String, Package>,
    usage: Usage,
}

#[derive(Debug)]
struct Package {
    stream: Stream,
    first_line: u64,
    /// The last line of this package that a format knew, or 0.
    last_match: u64,
}

impl ResultsReader {
    /// A reader that has seen no output.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the next line, with or without its line end.
    pub fn push_line(&mut self, line: &str) {
        self.usage.lines = self.usage.lines.saturating_add(1);
        let line = without_colours(line);
        let line = line.trim_end();

        let mut matches = matcher::matches(line);
        if let Some((package, rest)) = prefix::split(line) {
            // Some of the runners' own lines, such as `test result: ok`, only look prefixed. A line
            // that makes sense as a whole is therefore split only for a package known to run tests.
            if matches.is_empty() || self.runs_tests(package) {
                let package_matches = matcher::matches(rest);
                self.read_package_line(package, rest, &package_matches);
                if !package_matches.is_empty() {
                    matches.clear();
                }
            }
        }

        if let Some(first_line) = self.unprefixed.read(line, &matches, &mut self.usage) {
            // Prefixed lines that first appeared inside this run were printed by its tests.
            self.packages.retain(|_, package| package.first_line < first_line);
        }
    }

    /// The results of all the runs, or `None` if no runner was recognised.
    pub fn finish(mut self) -> Option<TestResults> {
        self.finish_packages(|_| true);
        self.unprefixed.finish(&mut self.usage)
    }

    fn runs_tests(&self, name: &str) -> bool {
        self.packages.get(name).is_some_and(|package| package.last_match > 0)
    }

    fn read_package_line(&mut self, name: &str, line: &str, matches: &[Match]) {
        // An indented line may be the title of a suite, which comes before any line that is known.
        let is_of_interest = !matches.is_empty() || line.starts_with("  ");
        if is_of_interest && !self.packages.contains_key(name) {
            self.add_package(name);
        }
        let Some(package) = self.packages.get_mut(name) else { return };
        if !matches.is_empty() {
            package.last_match = self.usage.lines;
        }
        package.stream.read(line, matches, &mut self.usage);
        let results = package.stream.runs.finished.take();
        self.add_results(name, results);
    }

    /// When there are too many packages, the half that has been silent for longest is finished.
    fn add_package(&mut self, name: &str) {
        if self.packages.len() >= MOST_PACKAGES {
            let mut last_matches: Vec<u64> =
                self.packages.values().map(|package| package.last_match).collect();
            last_matches.sort_unstable();
            let median = last_matches[MOST_PACKAGES / 2];
            self.finish_packages(|package| package.last_match <= median);
        }
        let first_line = self.usage.lines;
        let package = Package { stream: Stream::default(), first_line, last_match: 0 };
        self.packages.insert(name.to_owned(), package);
    }

    fn finish_packages(&mut self, should_finish: impl Fn(&Package) -> bool) {
        for (name, package) in std::mem::take(&mut self.packages) {
            if should_finish(&package) {
                let results = package.stream.finish(&mut self.usage);
                self.add_results(&name, results);
            } else {
                self.packages.insert(name, package);
            }
        }
    }

    fn add_results(&mut self, package: &str, results: Option<TestResults>) {
        if let Some(mut results) = results {
            names::qualify(&mut results.names, package);
            self.unprefixed.runs.add(results);
        }
    }
}
