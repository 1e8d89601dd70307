//! Matches a line against the rules of all formats at once.

use std::sync::{LazyLock, OnceLock};

use ralph_support::text::pattern;
use regex::{Regex, RegexSet};

use super::format::Line;
use super::formats;

/// A rule that matched a line. `format` is an index into [`formats::all`].
pub(super) struct Match<'a> {
    pub format: usize,
    pub rule: usize,
    pub line: Line<'a>,
}

/// For each format that knows this line, the first of its rules that matches.
pub(super) fn matches(text: &str) -> Vec<Match<'_>> {
    static ALL_RULES: LazyLock<AllRules> = LazyLock::new(AllRules::new);

    let mut found: Vec<Match> = Vec::new();
    if !ALL_RULES.set.is_match(text) {
        return found;
    }
    for index in ALL_RULES.set.matches(text) {
        let entry = &ALL_RULES.entries[index];
        if found.last().is_some_and(|earlier| earlier.format == entry.format) {
            continue;
        }
        if let Some(groups) = entry.regex.get_or_init(|| pattern(entry.source)).captures(text) {
            let line = Line::new(text, groups);
            found.push(Match { format: entry.format, rule: entry.rule, line });
        }
    }
    found
}

struct AllRules {
    set: RegexSet,
    entries: Vec<Entry>,
}

struct Entry {
    format: usize,
    rule: usize,
    source: &'static str,
    /// Compiled on first use, since a project needs only the rules of its own runners.
    regex: OnceLock<Regex>,
}

impl AllRules {
    #[expect(clippy::expect_used, reason = "the patterns are constants, and every test uses them")]
    fn new() -> Self {
        let mut entries = Vec::new();
        for (format, reader) in formats::all().iter().enumerate() {
            for (rule, source) in reader.patterns().into_iter().enumerate() {
                entries.push(Entry { format, rule, source, regex: OnceLock::new() });
            }
        }
        let set = RegexSet::new(entries.iter().map(|entry| entry.source));
        Self { set: set.expect("the built-in patterns are valid"), entries }
    }
}
