//! Finds the tests in a source file by the look of their first lines. It parses no language.
//!
//! Most runners name only the tests that fail, so what
//! became of a test
//! has to be read from the source.

use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

/// The parts of one source file.
#[derive(Debug, Default)]
pub struct SourceFile {
    /// Its tests, in order.
    pub tests: Vec<SourceTest>,
    /// The lines outside any test, trimmed, without blank lines, comments and imports.
    pub other_lines: Vec<String>,
}

/// One test, as it is written.
#[derive(Debug, Clone)]
pub struct SourceTest {
    /// Its name.
    pub name: String,
    /// Its attributes, first line and body, trimmed, without blank lines, comments and its name.
    pub lines: Vec<String>,
}

/// The first line of a test that is known by its name, or by the function that declares it.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) ^(?:
          (?:async\ )?def\ (test\w*)
        | func\ (?:\([^)]*\)\ )?((?:Test|Example|Fuzz)\w*)\(
        | (?:public\ )?function\ (test\w*)\(
        | (?:await\ )?(?:x?it|x?test|specify|Deno\.test)(?:\.\w+)*[(\ ]\s*(?:'([^']+)'|"([^"]+)"|`([^`]+)`)
        )"#,
    )
});

/// An attribute that makes the next function a test.
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"#\[(?:\w+::)*(?:test|rstest|test_case)\b|@(?:Parameterized)?Test\b|\[(?:Fact|Theory|Test|TestMethod)\b",
    )
});

static FUNCTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:fn|void|fun|Task|function)\s+(\w+)\s*[(<]"));

static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^(?:import|from|use|using|require)\b|\brequire\(|^\} from |^[\w"./-]+,?$|^[(){};]+$"#,
    )
});

/// Finds the tests in the text of a source file, in any of the supported languages.
pub fn parse(text: &str) -> SourceFile {
    let lines: Vec<&str> = text.lines().filter(|line| is_code(line)).collect();
    let mut file = SourceFile::default();
    let mut index: usize = 0;
    while index < lines.len() {
        let header = skip_attributes(&lines, index);
        let name = lines.get(header).and_then(|_| test_name(&lines[index..=header]));
        let Some(name) = name else {
            let end = lines.len().min(header + 1);
            let others = lines[index..end].iter().map(|line| line.trim());
            file.other_lines
                .extend(others.filter(|line| !IMPORT.is_match(line)).map(str::to_owned));
            index = end;
            continue;
        };
        let end = end_of_block(&lines, header);
        let mut own: Vec<String> =
            lines[index..end].iter().map(|line| line.trim().into()).collect();
        own[header - index] = without_name(&own[header - index], name);
        file.tests.push(SourceTest { name: name.to_owned(), lines: own });
        index = end;
    }
    file
}

fn is_code(line: &str) -> bool {
    let line = line.trim();
    let is_comment = line.starts_with("//") || line.starts_with("# ") || line == "#";
    !line.is_empty() && (!is_comment || line.starts_with("//go:build"))
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The index of the first line from `start` on that is no attribute or decorator.
fn skip_attributes(lines: &[&str], start: usize) -> usize {
    let mut index = start;
    while let Some(line) = lines.get(index).map(|line| line.trim()) {
        let is_attribute = line.starts_with(['@', '[']) || line.starts_with("#[");
        if !is_attribute || FUNCTION.is_match(line) {
            break;
        }
        index = end_of_block(lines, index);
    }
    index
}

/// `lines` are a function's attributes and its first line.
fn test_name<'a>(lines: &[&'a str]) -> Option<&'a str> {
    let header = lines.last()?.trim();
    let found = match HEADER.captures(header) {
        Some(found) => found,
        None if lines.iter().any(|line| ATTRIBUTE.is_match(line)) => FUNCTION.captures(header)?,
        None => return None,
    };
    found.iter().skip(1).flatten().next().map(|name| name.as_str())
}

/// The name may be part of a keyword too, as `t` is of `test`, and that has to stay.
fn without_name(header: &str, name: &str) -> String {
    let is_word = |at: usize| !header[..at].ends_with(char::is_alphanumeric);
    let follows_keyword =
        |(at, _): &(usize, &str)| *at > 0 && is_word(*at) && !header[..*at].ends_with('[');
    match header.match_indices(name).find(follows_keyword) {
        Some((at, _)) => format!("{}{}", &header[..at], &header[at + name.len()..]),
        None => header.to_owned(),
    }
}

/// The index after the block that starts at `start`: the lines that are indented more, and those
/// beside it that open or close its brackets.
fn end_of_block(lines: &[&str], start: usize) -> usize {
    let depth = indent(lines[start]);
    let mut is_in_string = false;
    for (index, line) in lines.iter().enumerate().skip(start) {
        let text = line.trim();
        let is_bracket = text.starts_with([')', '}', ']', '{']) || text == "end";
        let belongs = indent(line) > depth || (indent(line) == depth && is_bracket);
        if index > start && !belongs && !is_in_string {
            return index;
        }
        // A string of several lines need not be indented.
        let delimiters = ["\"\"\"", "'''", "r#\"", "\"#"].map(|mark| text.matches(mark).count());
        let is_hash_string = text.contains("\"#") && !text.contains("r#\"") && !is_in_string;
        is_in_string ^= delimiters.iter().sum::<usize>() % 2 == 1 && !is_hash_string;
    }
    lines.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<(String, usize)> {
        parse(text).tests.into_iter().map(|test| (test.name, test.lines.len())).collect()
    }

    #[test]
    fn a_python_test_has_its_decorators_and_its_unindented_string() {
        let text = "import a\nLIMIT = 3\n@mark.parametrize(\n    'n', [1],\n)\ndef test_a(n):\n    \
                    assert f(\"\"\"\nx\n\"\"\")\n\nclass T:\n    def test_b(self): pass\n";
        assert_eq!(names(text), [("test_a".into(), 7), ("test_b".into(), 1)]);
        assert_eq!(parse(text).other_lines, ["LIMIT = 3", "class T:"]);
    }

    #[test]
    fn a_rust_function_is_a_test_by_its_attribute() {
        let text = "fn helper() {}\nmod tests {\n    #[test]\n    #[ignore]\n    fn a() {\n        \
                    f();\n    }\n    #[tokio::test] async fn b() { g() }\n}\n";
        assert_eq!(names(text), [("a".into(), 5), ("b".into(), 1)]);
    }

    #[test]
    fn javascript_and_go_tests_are_found() {
        let text = "describe('x', () => {\n  it.skip(\"adds up\", () => {\n    f()\n  })\n})\n";
        assert_eq!(names(text), [("adds up".into(), 3)]);
        assert_eq!(names("func TestA(t *testing.T) {\n\tf()\n}\n"), [("TestA".into(), 3)]);
    }

    #[test]
    fn a_renamed_test_has_the_same_lines() {
        let lines = |text| parse(text).tests.remove(0).lines;
        assert_eq!(lines("test('t', () => t())"), lines("test('other', () => t())"));
        assert_eq!(lines("#[test] fn test() {}"), lines("#[test] fn b() {}"));
    }
}
