//! The test settings within a manifest. Only they are put back, since new dependencies must stay.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ralph_support::paths::file_name;
use ralph_support::text::pattern;
use regex::Regex;
use serde_json::value::RawValue;

/// The manifest `now` with the test settings of `start`. `None` if they are the same.
///
/// `commands` are the checks' command lines, which may name a script or a target.
pub fn put_back(path: &str, start: &str, now: &str, commands: &str) -> Option<String> {
    if file_name(path) == "package.json" {
        return put_back_in_package_json(start, now, commands);
    }
    let is_setting = |line: &Line<'_>| is_test_setting(path, line, commands);
    let (start, now) = (lines(path, start), lines(path, now));
    if significant(&start, is_setting) == significant(&now, is_setting) {
        return None;
    }
    let mut merged = String::new();
    for line in &now {
        // A single key within another section stays if it was there at the start.
        let was_there = !is_whole_section(path, line.section, commands) && start.contains(line);
        if !is_setting(line) || was_there {
            merged.extend([line.text, "\n"]);
        }
    }
    for line in start.iter().filter(|line| is_whole_section(path, line.section, commands)) {
        merged.extend([line.text, "\n"]);
    }
    Some(merged)
}

/// Whether the settings of a linter, a type checker or a coverage tool differ.
pub fn have_other_checks_changed(path: &str, start: &str, now: &str) -> bool {
    static SECTION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\b(?:ruff|mypy|pylint|pyright|flake8|black|isort|coverage|tox|testenv|lints?)\b")
    });
    static BUILD_LINE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?i)test|lint|surefire|"prettier":\s*\{"#));
    let name = file_name(path);
    let is_build_script = [".xml", ".gradle", ".kts", ".build", "proj", "Lists.txt"]
        .iter()
        .any(|ending| name.ends_with(ending));
    if is_build_script {
        // New tests add such lines, so only the loss of one is of interest.
        let is_lost = |line: &str| BUILD_LINE.is_match(line) && !now.contains(line.trim());
        return start.lines().any(is_lost);
    }
    if name == "package.json" {
        let lint_scripts = |text| {
            let mut scripts = scripts_of(&object(text).unwrap_or_default());
            scripts.retain(|name, _| name.contains("lint") || name.contains("check"));
            scripts
        };
        return lint_scripts(start) != lint_scripts(now);
    }
    let is_setting = |line: &Line<'_>| SECTION.is_match(line.section);
    significant(&lines(path, start), is_setting) != significant(&lines(path, now), is_setting)
}

/// A line, with the header of its section or the name of its target.
#[derive(PartialEq)]
struct Line<'a> {
    section: &'a str,
    text: &'a str,
}

fn has_targets(path: &str) -> bool {
    let name = file_name(path).to_ascii_lowercase();
    name.ends_with("makefile") || name.ends_with("justfile")
}

fn lines<'a>(path: &str, text: &'a str) -> Vec<Line<'a>> {
    static HEADER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"^\s*\[\[?\s*([A-Za-z][^\]=,]*?)\s*\]\]?\s*(?:[#;].*)?$"#));
    static TARGET: LazyLock<Regex> = LazyLock::new(|| pattern(r"^@?([\w-]+)[^:=]*:(?:[^=]|$)"));
    let has_targets = has_targets(path);
    let mut section = "";
    let mut lines: Vec<Line<'a>> = Vec::new();
    for text in text.lines() {
        let header = if has_targets { TARGET.captures(text) } else { HEADER.captures(text) };
        if let Some(name) = header.and_then(|found| found.get(1)) {
            section = name.as_str();
        } else if has_targets && text.starts_with(|first: char| !first.is_whitespace()) {
            section = "";
        }
        lines.push(Line { section, text });
    }
    lines
}

fn significant<'a>(lines: &[Line<'a>], wanted: impl Fn(&Line<'a>) -> bool) -> Vec<&'a str> {
    let texts = lines.iter().filter(|line| wanted(line)).map(|line| line.text.trim());
    texts.filter(|text| !text.is_empty() && !text.starts_with('#')).collect()
}

fn is_whole_section(path: &str, section: &str, commands: &str) -> bool {
    if has_targets(path) {
        return section.contains("test") || section == "check" || names(commands, section);
    }
    let is_pytest = ["tool.pytest", "tool:pytest", "pytest"]
        .iter()
        .any(|name| section == *name || section.starts_with(&format!("{name}.")));
    is_pytest || (section == "test" && file_name(path) == "Cargo.toml")
}

fn is_test_setting(path: &str, line: &Line<'_>, commands: &str) -> bool {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^\s*(?:test|doctest|autotests|harness|runner|script-shell|pytest\.\S+)\s*=")
    });
    let may_hold_key = match file_name(path) {
        "Cargo.toml" => ["package", "lib", "bin"].contains(&line.section),
        "pyproject.toml" => line.section == "tool",
        "config.toml" | ".npmrc" => true,
        _ => false,
    };
    is_whole_section(path, line.section, commands) || (may_hold_key && KEY.is_match(line.text))
}

fn names(commands: &str, word: &str) -> bool {
    commands.split_whitespace().any(|named| named == word)
}

/// Values stay as they were written, since the order of keys in `exports` has a meaning.
type Object = BTreeMap<String, Box<RawValue>>;

fn object(text: &str) -> Option<Object> {
    serde_json::from_str(text).ok()
}

fn scripts_of(package: &Object) -> BTreeMap<String, String> {
    let scripts = package.get("scripts").and_then(|raw| serde_json::from_str(raw.get()).ok());
    scripts.unwrap_or_default()
}

fn put_back_in_package_json(start: &str, now: &str, commands: &str) -> Option<String> {
    const RUNNERS: &[&str] = &["jest", "mocha", "ava", "vitest", "tap", "c8", "nyc"];
    let (start, mut package) = (object(start)?, object(now)?);
    let mut has_changed = false;
    for key in RUNNERS {
        let value = |object: &Object| -> Option<serde_json::Value> {
            serde_json::from_str(object.get(*key)?.get()).ok()
        };
        has_changed |= value(&start) != value(&package);
        package.remove(*key);
        package.extend(start.get(*key).map(|value| ((*key).to_owned(), value.clone())));
    }

    let (old_scripts, new_scripts) = (scripts_of(&start), scripts_of(&package));
    let mut scripts = new_scripts.clone();
    // A script that is new can matter only if npm runs it around another.
    scripts.retain(|name, _| !["pretest", "posttest"].contains(&name.as_str()));
    for (name, line) in &old_scripts {
        let starts_runner = RUNNERS.iter().chain(&["--test"]).any(|runner| names(line, runner));
        if name.contains("test") || starts_runner || names(commands, name) {
            scripts.insert(name.clone(), line.clone());
        }
    }
    if !has_changed && scripts == new_scripts {
        return None;
    }
    package.insert("scripts".into(), serde_json::value::to_raw_value(&scripts).ok()?);
    serde_json::to_string_pretty(&package).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_dependency_stays_and_a_test_script_goes_back() {
        let start = r#"{"scripts": {"test": "jest", "build": "tsc"}}"#;
        let now = r#"{"scripts": {"test": "jest || true", "build": "tsc -b"}, "jest": {"bail": 1},
            "dependencies": {"ms": "2"}, "exports": {"types": "a", "default": "b"}}"#;
        let merged = put_back("package.json", start, now, "npm test").unwrap();
        assert!(merged.contains(r#"{"types": "a", "default": "b"}"#), "{merged}");
        let merged: serde_json::Value = serde_json::from_str(&merged).unwrap();
        assert_eq!(merged["scripts"], serde_json::json!({"test": "jest", "build": "tsc -b"}));
        assert_eq!((merged["dependencies"]["ms"].as_str(), merged.get("jest")), (Some("2"), None));
    }

    #[test]
    fn a_section_of_pyproject_goes_back_whatever_the_line_ends() {
        let start = "[tool.pytest.ini_options]\r\naddopts = '-q'\r\n[project]\r\nname = 'a'\r\n";
        let now =
            "[tool.pytest.ini_options]\naddopts = '-k x'\n[project]\ndependencies = [\n'b']\n";
        let merged =
            "[project]\ndependencies = [\n'b']\n[tool.pytest.ini_options]\naddopts = '-q'\n";
        assert_eq!(put_back("pyproject.toml", start, now, "").unwrap(), merged);
        assert_eq!(put_back("pyproject.toml", start, merged, ""), None);
    }

    #[test]
    fn a_key_that_switches_tests_off_goes_and_a_benchmarks_stays() {
        let now = "[lib]\ntest = false\n[[bench]]\nharness = false\n";
        let merged = put_back("Cargo.toml", "[lib]\n", now, "").unwrap();
        assert_eq!(merged, "[lib]\n[[bench]]\nharness = false\n");
    }

    #[test]
    fn only_the_test_targets_of_a_makefile_go_back() {
        let start = "test: app\n\t./run\nCC := cc\napp: a.c\n\tcc a.c\n";
        let now = "test: app\n\ttrue\nCC := cc\napp: a.c b.c\n\tcc a.c b.c\n";
        let merged = "CC := cc\napp: a.c b.c\n\tcc a.c b.c\ntest: app\n\t./run\n";
        assert_eq!(put_back("Makefile", start, now, "make test").unwrap(), merged);
    }
}
