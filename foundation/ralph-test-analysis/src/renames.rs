//! Finds the functions, types and modules that the agent has renamed.
//!
//! The starting tests cannot even load against such code. They get the new names, so that they can
//! still say whether it works.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use ralph_support::paths::file_name;
use ralph_support::text::pattern;
use regex::{Captures, Regex};

use crate::test_changes::test_names;

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w+"));

static DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?mx)
          \b(?:def|fn|func|function|class|const|static|type|struct|enum|interface|trait|mod)\s+(?:\([^)\n]*\)\s*)?(\w+)
        | \bexports\.(\w+)\s*= | ^(?:export\s+)?(?:let|var)\s+(\w+) | ^(\w+)\s*=
        | \b(\w+)\s*\([^()\n]*\)\s*(?::[^{\n]*)?\{",
    )
});

const KEYWORDS: &[&str] = &["if", "for", "while", "switch", "catch", "function", "match", "with"];

/// A file's path, its text at the start, and its text now. The text is empty where the file does not exist.
pub type Versions<'a> = (&'a str, String, String);

/// Each old name, with the new one.
#[derive(Debug, Default)]
pub struct Renames(BTreeMap<String, String>);

impl Renames {
    /// A name is renamed if the `sources` no longer define it, and a line of the `tests` that used it
    /// now has a newly defined name in its place. Each of those is given as its text at the start and now.
    pub fn find<'a>(
        sources: &[Versions<'_>],
        tests: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> Self {
        let before: HashSet<&str> =
            sources.iter().flat_map(|(path, start, _)| defined(path, start)).collect();
        let after: HashSet<&str> =
            sources.iter().flat_map(|(path, _, now)| defined(path, now)).collect();
        let (gone, new) = (&before - &after, &after - &before);

        let mut new_lines: HashMap<String, Vec<&str>> = HashMap::new();
        for line in tests.clone().flat_map(|(_, now)| now.lines()) {
            let (shape, names) = shape(line, &new);
            if !names.is_empty() {
                new_lines.entry(shape).or_insert(names);
            }
        }
        let mut votes: BTreeMap<&str, BTreeMap<&str, usize>> = BTreeMap::new();
        for line in tests.flat_map(|(start, _)| start.lines()) {
            let (shape, old_names) = shape(line, &gone);
            for (old, new) in old_names.iter().zip(new_lines.get(&shape).into_iter().flatten()) {
                *votes.entry(old).or_default().entry(new).or_default() += 1;
            }
        }
        let winners = votes.into_iter().filter_map(|(old, candidates)| {
            let (new, _) = candidates.into_iter().max_by_key(|(_, count)| *count)?;
            Some((old.to_owned(), new.to_owned()))
        });
        Self(winners.collect())
    }

    /// What `name` is called now.
    pub fn of<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.get(name).map_or(name, String::as_str)
    }

    /// The code `text` with the new names. Expected values stay: a file of data, and in a string any word that
    /// is neither called nor part of a path.
    pub fn apply(&self, text: &str) -> String {
        static CODE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?m)^\s*(?:(?:import|from|use|using|package|assert)\b|#include|#\[)|\brequire\b",
            )
        });
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r#""[^"\n]*"|\B'[^'\n]*'\B|\w+"#));
        static PATH_OR_CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w*(?:[./]+\w+)+|\w+\("));
        if self.0.is_empty() || !(CODE.is_match(text) || test_names(text).next().is_some()) {
            return text.to_owned();
        }
        let word = |found: &Captures<'_>| self.of(&found[0]).to_owned();
        let words = |found: &Captures<'_>| WORD.replace_all(&found[0], word).into_owned();
        let in_code = |token: &Captures<'_>| match token[0].starts_with(['"', '\'']) {
            true => PATH_OR_CALL.replace_all(&token[0], words).into_owned(),
            false => word(token),
        };
        TOKEN.replace_all(text, in_code).into_owned()
    }
}

/// The names that a file defines, its own as a module among them.
fn defined<'a>(path: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    let module = if text.is_empty() { None } else { file_name(path).split('.').next() };
    let names = DEFINITION
        .captures_iter(text)
        .filter_map(|found| found.iter().skip(1).flatten().next().map(|name| name.as_str()));
    names.chain(module).filter(|name| !KEYWORDS.contains(name))
}

/// `line` with a gap for each of `names` in it, and the names that were there.
fn shape<'a>(line: &'a str, names: &HashSet<&str>) -> (String, Vec<&'a str>) {
    let words = WORD.find_iter(line).map(|word| word.as_str());
    let found: Vec<&str> = words.filter(|word| names.contains(word)).collect();
    if found.is_empty() {
        return (String::new(), found);
    }
    let gap =
        |word: &Captures<'_>| if names.contains(&word[0]) { "\0" } else { &word[0] }.to_owned();
    (WORD.replace_all(line.trim(), gap).into_owned(), found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rename(source: (&str, &str), test: (&str, &str)) -> String {
        Renames::find(&[("calc.py", source.0.into(), source.1.into())], [test].into_iter())
            .apply(test.0)
    }

    #[test]
    fn a_renamed_function_is_followed_and_a_changed_value_is_not() {
        let source = ("def add(a): pass", "def plus(a): pass");
        let test =
            ("assert add(0) == 0\nassert add(1) == 3", "assert plus(0) == 0\nassert plus(1) == 0");
        assert_eq!(rename(source, test), "assert plus(0) == 0\nassert plus(1) == 3");
    }

    #[test]
    fn an_expected_value_keeps_the_old_name() {
        let source = ("def strict(): pass", "def lax(): pass");
        let old = "assert patch('a.strict', './strict') or strict() == \"strict\"";
        let renamed = "assert patch('a.lax', './lax') or lax() == \"strict\"";
        assert_eq!(rename(source, (old, &old.replace("strict", "lax"))), renamed);
        assert_eq!(rename(source, ("mode: strict", "mode: lax")), "mode: strict");
    }

    #[test]
    fn calling_another_function_while_the_old_one_exists_is_no_rename() {
        let source = ("def add(a): pass", "def add(a): pass\ndef three(a): return 3");
        assert_eq!(rename(source, ("assert add(1)", "assert three(1)")), "assert add(1)");
    }
}
