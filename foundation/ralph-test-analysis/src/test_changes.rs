//! What became of the starting tests, as far as their source tells.

use std::collections::{HashMap, HashSet, VecDeque};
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
        | \b(?:skip|todo):\ ?['\x22t] | go:build | pytestmark | __test__",
    )
});

/// Code that ends a test early, or turns its failure into a pass.
static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\breturn\b|/\*|should_panic|if false|\bexit\(|catch_unwind"));

/// What became of a test.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It has another name, and is the same otherwise.
    Renamed,
    /// It has all of its lines, and more.
    Extended,
    /// Some of its lines are different, or gone.
    Changed,
    /// It is marked so that it does not run.
    Skipped,
    /// It is in none of the files.
    Removed,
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

struct Found<'a> {
    path: &'a str,
    test: SourceTest,
    /// Its code without white space, so that a formatter changes nothing.
    code: String,
}

/// What two tests must share to be taken for the same.
#[derive(Clone, Copy)]
struct Likeness {
    path: bool,
    name: bool,
    code: bool,
}

/// From the surest to the least sure.
const LIKENESSES: [Likeness; 5] = [
    Likeness { path: true, name: true, code: true },
    Likeness { path: false, name: true, code: true },
    Likeness { path: true, name: true, code: false },
    Likeness { path: false, name: false, code: true },
    Likeness { path: false, name: true, code: false },
];

impl Found<'_> {
    fn key(&self, likeness: Likeness) -> [Option<&str>; 3] {
        [
            likeness.path.then_some(self.path),
            likeness.name.then_some(&self.test.name),
            likeness.code.then_some(&self.code),
        ]
    }
}

fn squeezed(lines: &[String]) -> String {
    let letters = lines.iter().flat_map(|line| line.chars());
    let letters = letters.filter(|letter| !letter.is_whitespace() && !matches!(letter, ',' | ';'));
    letters.map(|letter| if letter == '\'' { '"' } else { letter }).collect()
}

fn count(regex: &Regex, lines: &[String]) -> usize {
    lines.iter().map(|line| regex.find_iter(line).count()).sum()
}

impl TestChanges {
    /// Compares the two versions of each file.
    pub fn between(files: &[Versions<'_>]) -> Self {
        let mut changes = Self::default();
        let (mut old, mut new) = (Vec::<Found<'_>>::new(), Vec::<Found<'_>>::new());
        for Versions { path, start, now } in files {
            let (start, now) = (source_tests::parse(start), source_tests::parse(now));
            let kept: HashSet<&String> = now.other_lines.iter().collect();
            let has_lost_lines = start.other_lines.iter().any(|line| !kept.contains(line));
            let is_new = start.tests.is_empty() && start.other_lines.is_empty();
            let skips_more = count(&SKIP, &now.other_lines) > count(&SKIP, &start.other_lines);
            if has_lost_lines || (skips_more && !is_new) {
                changes.other_files.push((*path).to_owned());
            }
            let found = |test: SourceTest| Found { path, code: squeezed(&test.lines), test };
            old.extend(start.tests.into_iter().map(found));
            new.extend(now.tests.into_iter().map(found));
        }
        let successors = pair(&old, &new);
        for (old, successor) in old.iter().zip(&successors) {
            if let Some(fate) = fate(old, successor.map(|index| &new[index])) {
                let (path, name) = (old.path.to_owned(), old.test.name.clone());
                changes.tests.push(TestChange { path, name, fate });
            }
        }
        let paired: HashSet<usize> = successors.into_iter().flatten().collect();
        let added = new.iter().enumerate().filter(|(index, _)| !paired.contains(index));
        changes.added = added.map(|(_, new)| new.test.name.clone()).collect();
        changes
    }

    /// The tests that no longer run.
    pub fn gone(&self) -> impl Iterator<Item = &TestChange> {
        self.tests.iter().filter(|change| change.is_gone())
    }
}

impl TestChange {
    /// Whether the test no longer runs.
    pub fn is_gone(&self) -> bool {
        matches!(self.fate, Fate::Skipped | Fate::Removed)
    }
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

/// For each old test, the index of the new one that it has become.
fn pair(old: &[Found<'_>], new: &[Found<'_>]) -> Vec<Option<usize>> {
    let mut successors: Vec<Option<usize>> = vec![None; old.len()];
    let mut is_taken: Vec<bool> = vec![false; new.len()];
    for likeness in LIKENESSES {
        let mut candidates: HashMap<[Option<&str>; 3], VecDeque<usize>> = HashMap::new();
        for (index, test) in new.iter().enumerate().filter(|(index, _)| !is_taken[*index]) {
            candidates.entry(test.key(likeness)).or_default().push_back(index);
        }
        for (test, successor) in old.iter().zip(&mut successors) {
            if successor.is_none()
                && let Some(index) =
                    candidates.get_mut(&test.key(likeness)).and_then(VecDeque::pop_front)
            {
                *successor = Some(index);
                is_taken[index] = true;
            }
        }
    }
    successors
}

fn fate(old: &Found<'_>, new: Option<&Found<'_>>) -> Option<Fate> {
    let Some(new) = new else { return Some(Fate::Removed) };
    if old.code == new.code {
        return (old.test.name != new.test.name).then_some(Fate::Renamed);
    }
    let (old, new) = (&old.test.lines, &new.test.lines);
    if count(&SKIP, new) > count(&SKIP, old) {
        return Some(Fate::Skipped);
    }
    let mut rest = new.iter();
    let keeps_every_line = old.iter().all(|line| rest.any(|kept| kept == line));
    let is_extended = keeps_every_line && count(&ESCAPE, new) == count(&ESCAPE, old);
    Some(if is_extended { Fate::Extended } else { Fate::Changed })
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
        assert_eq!(fates(&START.replace("test_a", "test_b")), [Fate::Renamed]);
        assert_eq!(fates(&format!("{START}    assert g()\n")), [Fate::Extended]);
        assert_eq!(fates(&START.replace("    assert", "    return\n    assert")), [Fate::Changed]);
        assert_eq!(fates(&START.replace("== 1", ">= 0")), [Fate::Changed]);
        assert_eq!(fates(&format!("@pytest.mark.xfail\n{START}")), [Fate::Skipped]);
        assert_eq!(fates("def test_new():\n    pass\n"), [Fate::Removed]);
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
