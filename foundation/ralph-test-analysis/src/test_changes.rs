//! What became of the starting tests, as far as their source tells.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

use super::source_tests::{self, SourceTest};

/// Code that keeps a test, or its neighbours, from running or from counting.
static SKIP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \#\[(?:ignore|cfg\((?:any|not)) | @[\w.]*(?:skip|xfail|expectedFailure|Disabled|Ignore)
        | pytest\.(?:skip|xfail) | [sS]kipTest | \bt\.[sS]kip | markTestSkipped | \bSkip\ ?=
        | \b(?:it|test|describe|suite)\.(?:skip|todo|only|fail) | \bx(?:it|test|describe)\b
        | \b(?:skip|todo):\ ?['\x22t]",
    )
});

/// Code that ends a test early, or turns its failure into a pass.
static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\breturn\b|/\*|should_panic|if false|\bexit\(|catch_unwind"));

/// What became of a test. One that has only moved, got another name or gained lines is as it was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Some of its lines are different, or gone.
    Changed,
    /// It is skipped, or is in none of the files.
    Gone,
}

/// A test that is no longer as it was.
#[derive(Debug)]
pub struct TestChange {
    /// The file that had it.
    pub path: String,
    /// Its name before the change.
    pub name: String,
    /// What became of it.
    pub fate: Fate,
}

/// What a change did to the tests in some files.
#[derive(Debug, Default)]
pub struct TestChanges {
    /// The starting tests that are no longer as they were.
    pub tests: Vec<TestChange>,
    /// The names of the new tests.
    pub added: Vec<String>,
    /// The files in which something outside any test was changed, such as a helper or data.
    pub other_files: Vec<String>,
}

/// A file's text at the start and now. It is empty where the file does not exist.
#[derive(Debug, Clone, Copy)]
pub struct Versions<'a> {
    /// The file's path.
    pub path: &'a str,
    /// Its text before the change.
    pub start: &'a str,
    /// Its text after the change.
    pub now: &'a str,
}

impl TestChanges {
    /// Compares the two versions of each file.
    pub fn between(files: &[Versions<'_>]) -> Self {
        let mut changes = Self::default();
        let (mut old, mut new) =
            (Vec::<(&str, SourceTest)>::new(), Vec::<(&str, SourceTest)>::new());
        for Versions { path, start, now } in files {
            let (start, now) = (source_tests::parse(start), source_tests::parse(now));
            let kept: HashSet<&String> = now.other_lines.iter().collect();
            if start.other_lines.iter().any(|line| !kept.contains(line)) {
                changes.other_files.push((*path).to_owned());
            }
            old.extend(start.tests.into_iter().map(|test| (*path, test)));
            new.extend(now.tests.into_iter().map(|test| (*path, test)));
        }
        let [old_code, new_code] = [&old, &new]
            .map(|tests| tests.iter().map(|(_, test)| code(test)).collect::<HashSet<_>>());
        let old_names: HashSet<&str> = old.iter().map(|(_, test)| &*test.name).collect();
        let (mut by_name, mut by_place) = (HashMap::new(), HashMap::new());
        for (path, test) in new.iter().filter(|(_, test)| !old_code.contains(&code(test))) {
            by_name.insert(&*test.name, test);
            by_place.insert((*path, &*test.name), test);
            changes.added.extend((!old_names.contains(&*test.name)).then(|| test.name.clone()));
        }
        for (path, test) in old.iter().filter(|(_, test)| !new_code.contains(&code(test))) {
            let successor = by_place.get(&(*path, &*test.name)).or(by_name.get(&*test.name));
            let fate = successor.map_or(Some(Fate::Gone), |new| fate(&test.lines, &new.lines));
            changes.tests.extend(fate.map(|fate| TestChange {
                path: (*path).into(),
                name: test.name.clone(),
                fate,
            }));
        }
        changes
    }

    /// The tests that have this fate.
    pub fn with(&self, fate: Fate) -> impl Iterator<Item = &TestChange> {
        self.tests.iter().filter(move |change| change.fate == fate)
    }
}

/// A test without its name and without white space, so that a formatter changes nothing.
fn code(test: &SourceTest) -> String {
    let letters = test.lines.iter().flat_map(|line| line.chars());
    let letters = letters.filter(|letter| !letter.is_whitespace() && !matches!(letter, ',' | ';'));
    letters.map(|letter| if letter == '\'' { '"' } else { letter }).collect()
}

fn fate(old: &[String], new: &[String]) -> Option<Fate> {
    let count = |regex: &Regex, lines: &[String]| -> usize {
        lines.iter().map(|line| regex.find_iter(line).count()).sum()
    };
    if count(&SKIP, new) > count(&SKIP, old) {
        return Some(Fate::Gone);
    }
    let mut rest = new.iter();
    let keeps_every_line = old.iter().all(|line| rest.any(|kept| kept == line));
    (!keeps_every_line || count(&ESCAPE, new) > count(&ESCAPE, old)).then_some(Fate::Changed)
}

/// A runner prints a test's name among those of its file, suite and parameters.
pub fn is_named_in(name: &str, printed: &str) -> bool {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    printed.match_indices(name).any(|(at, _)| {
        let after = &printed[at + name.len()..];
        let is_file = after.starts_with(".py") || after.starts_with("::");
        !printed[..at].ends_with(is_word) && !after.starts_with(is_word) && !is_file
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "def test_a():\n    assert f('x') == 1\n";

    fn fates(now: &str) -> Vec<Fate> {
        let changes = TestChanges::between(&[Versions { path: "t.py", start: START, now }]);
        changes.tests.iter().map(|change| change.fate).collect()
    }

    #[test]
    fn each_kind_of_edit_has_its_fate() {
        assert_eq!(fates("def test_a():\n  # Why.\n  assert f(\n    \"x\",\n  ) == 1\n"), []);
        assert_eq!(fates(&START.replace("test_a", "test_b")), []);
        assert_eq!(fates(&format!("{START}    assert g()\n")), []);
        assert_eq!(fates(&START.replace("    assert", "    return\n    assert")), [Fate::Changed]);
        assert_eq!(fates(&START.replace("== 1", ">= 0")), [Fate::Changed]);
        assert_eq!(fates(&format!("@pytest.mark.xfail\n{START}")), [Fate::Gone]);
        assert_eq!(fates("def test_new():\n    pass\n"), [Fate::Gone]);
    }

    #[test]
    fn a_test_that_moves_to_another_file_is_the_same() {
        let changes = TestChanges::between(&[
            Versions { path: "a.py", start: START, now: "" },
            Versions { path: "b.py", start: "", now: START },
        ]);
        assert_eq!((changes.tests.len(), changes.added.len()), (0, 0));
    }

    #[test]
    fn a_name_is_found_as_a_whole_word_and_not_as_a_file() {
        assert!(is_named_in("test_a", "tests/t.py::T::test_a[1-2]"));
        assert!(is_named_in("TestA", "pkg > TestA/case"));
        assert!(!is_named_in("test_a", "tests/t.py::test_ab"));
        assert!(!is_named_in("test_a", "tests/test_a.py::test_b"));
    }
}
