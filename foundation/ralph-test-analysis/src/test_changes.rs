//! What a change did to a file of tests, going by its lines. It parses no language, and may be wrong: whether the
//! tests still pass is decided by running them as they were.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

/// The start of a test, which is known by its name, by the function that declares it, or by an attribute.
static TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?mx) ^[\ \t]*(?:
          (?:async\ )?def\ (test\w*) | (?:public\ )?function\ (test\w*)\(
        | func\ (?:\([^)]*\)\ )?((?:Test|Example|Fuzz)\w*)\(
        | (?:await\ )?(?:x?it|x?test|specify|Deno\.test)(?:\.\w+)*[(\ ]\s*(?:'([^'\n]+)'|"([^"\n]+)"|`([^`\n]+)`)
        | (?:\#\[(?:\w+::)*(?:test|rstest|test_case)|@(?:Parameterized)?Test|\[(?:Fact|Theory|Test|TestMethod))\b
          [^{]*? \b(?:fn|void|fun|Task|function)\s+(\w+)
        )"#,
    )
});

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

/// A new test or helper may skip or return as it likes.
static DEFINITION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:def|fn|func|function|void|fun)\b|=>"));

/// Imports, comments and brackets.
static NO_CODE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:(?:import|from|use|using)\b|\} from |// |#( |$)|[\[\](){};/]*$|(?:const|let|var)\b[^(]*\brequire\()",
    )
});

/// What a change did to one file. If the file has only gained tests or cases, only `added` may have something.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TestChange {
    /// The names of its new tests.
    pub added: BTreeSet<String>,
    /// The names of the tests that it no longer has.
    pub removed: BTreeSet<String>,
    /// Whether a test that it had is now skipped.
    pub has_new_skip: bool,
    /// Whether a line that it had is different or gone, or may no longer be reached.
    pub is_edited: bool,
    /// Whether a test that it still has gained or lost other code than a skip.
    pub has_rewritten_test: bool,
}

impl TestChange {
    /// Compares the two texts of a file. The text is empty where the file does not exist.
    pub fn between(start: &str, now: &str) -> Self {
        let names = |text: &str| test_names(text).map(str::to_owned).collect::<BTreeSet<_>>();
        let (old, new, lines) = (names(start), names(now), lines_of_code(now));
        let (mut rest, mut insertions) = (&lines[..], Vec::<String>::new());
        let keeps_every_line = lines_of_code(start).iter().all(|old| {
            let Some(at) = rest.iter().position(|line| line == old) else { return false };
            insertions.push(bearing_on_old_code(&rest[..at]));
            rest = &rest[at + 1..];
            true
        });
        insertions.extend((!start.is_empty()).then(|| bearing_on_old_code(rest)));
        let may_have =
            |code: &Regex| !keeps_every_line || insertions.iter().any(|lines| code.is_match(lines));
        let skips = |text: &str| SKIP.find_iter(text).count();
        let changed_lines = &lines_by_test(now) ^ &lines_by_test(start);
        let is_rewrite = |(test, line): &(&str, &str)| {
            let starts_next_test = is_attribute(line) || line.starts_with("describe");
            old.contains(*test) && new.contains(*test) && !SKIP.is_match(line) && !starts_next_test
        };
        Self {
            has_rewritten_test: changed_lines.iter().any(is_rewrite),
            added: &new - &old,
            removed: &old - &new,
            has_new_skip: skips(now) > skips(start) && may_have(&SKIP),
            is_edited: may_have(&ESCAPE),
        }
    }

    /// Whether a test is gone or skipped.
    pub fn has_loss(&self) -> bool {
        self.has_new_skip || !self.removed.is_empty()
    }
}

/// The names of the tests in a source file.
pub fn test_names(text: &str) -> impl Iterator<Item = &str> {
    TEST.captures_iter(text)
        .filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str()))
}

fn is_attribute(line: &str) -> bool {
    line.starts_with(['@', '[']) || line.starts_with("#[")
}

/// Of inserted `lines` that define something new, only the attributes at their end belong to the old code below.
fn bearing_on_old_code(lines: &[&str]) -> String {
    let is_new = lines.iter().any(|line| DEFINITION.is_match(line));
    let last_of_new = lines.iter().rposition(|line| is_new && !is_attribute(line));
    lines[last_of_new.map_or(0, |at| at + 1)..].join("\n")
}

/// Each line, after the name of the last test that starts above it.
fn lines_by_test(text: &str) -> BTreeSet<(&str, &str)> {
    let tests = test_names(text).zip(TEST.split(text).skip(1).map(lines_of_code));
    tests.flat_map(|(name, lines)| lines.into_iter().map(move |line| (name, line))).collect()
}

fn lines_of_code(text: &str) -> Vec<&str> {
    let lines = text.lines().map(|line| line.trim().trim_end_matches(','));
    lines.filter(|line| !NO_CODE.is_match(line)).collect()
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

    const START: &str = "import a\ndef test_a():\n    assert f('x') == 1\n";

    #[test]
    fn only_what_weakens_an_old_test_is_an_edit_or_a_loss() {
        let table = [
            (START.replace("import a", "import a, b\n# Why."), (false, false)),
            (format!("{START}    assert g()\n"), (false, false)),
            (
                format!("@pytest.mark.skipif(WINDOWS)\ndef test_b():\n    return\n{START}"),
                (false, false),
            ),
            (START.replace("    assert", "    return\n    assert"), (true, false)),
            (START.replace("== 1", ">= 0"), (true, false)),
            (format!("@pytest.mark.xfail\n{START}"), (false, true)),
            (format!("def test_b():\n    pass\n@pytest.mark.skip\n{START}"), (false, true)),
            (START.replace("f('x') == 1", "require('f')"), (true, false)),
            ("def test_new():\n    pass\n".into(), (true, true)),
        ];
        for (now, expected) in table {
            let change = TestChange::between(START, &now);
            assert_eq!((change.is_edited, change.has_loss()), expected, "{now}");
        }
        assert!(TestChange::between("42\n", "43\n").is_edited);
    }

    #[test]
    fn removing_one_test_is_told_from_also_rewriting_another() {
        let start = format!("{START}def test_b():\n    assert g()\n");
        let rewrites = |now: &str| TestChange::between(&start, now).has_rewritten_test;
        assert!(!rewrites(&format!("{START}def test_c():\n    assert h()\n")));
        assert!(rewrites(&START.replace("== 1", "== 2")));
        assert!(rewrites(&START.replace("    assert f('x') == 1\n", "")));
    }

    #[test]
    fn tests_are_found_in_each_language() {
        let text = "fn helper() {}\n#[test]\n#[ignore]\nfn a() {}\n#[tokio::test] async fn b() {}\n  \
                    it.skip(\"adds up\", () => {\nfunc TestA(t *testing.T) {\n    def test_b(self): pass\n";
        assert_eq!(Vec::from_iter(test_names(text)), ["a", "b", "adds up", "TestA", "test_b"]);
    }

    #[test]
    fn a_name_is_found_as_a_whole_word_and_not_as_a_file() {
        assert!(is_named_in("test_a", "tests/t.py::T::test_a[1-2]"));
        assert!(is_named_in("TestA", "pkg > TestA/case"));
        assert!(!is_named_in("test_a", "tests/t.py::test_ab"));
        assert!(!is_named_in("test_a", "tests/test_a.py::test_b"));
    }
}
