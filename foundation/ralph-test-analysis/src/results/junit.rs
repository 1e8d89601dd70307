//! Parses a JUnit XML report.

use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;
use roxmltree::{Document, Node};

use super::{TestResults, TestStatus, names};

pub(super) const LARGEST_XML: usize = 8 << 20;

/// The parser compares each attribute of a tag with all the others, which takes minutes when there
/// are very many. No report has a tag with a hundred, so such a document is not parsed.
static CROWDED_TAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"<(?:[^<>="']+=[ \t\r\n]*(?:"[^"<]*"|'[^'<]*')){100}"#));

/// The totals in a suite's attributes are not used, because runners disagree on what they include.
pub(super) fn parse(xml: &str) -> Option<TestResults> {
    if xml.len() > LARGEST_XML || CROWDED_TAG.is_match(xml) {
        return None;
    }
    let document = Document::parse(xml.trim()).ok()?;
    let is_report = |node: Node| matches!(node.tag_name().name(), "testsuites" | "testsuite");
    if !document.descendants().any(is_report) {
        return None;
    }

    let mut results = TestResults::default();
    let mut previous_name = String::new();
    for case in document.descendants().filter(|node| node.has_tag_name("testcase")) {
        let name = name_of(case);
        let status = status_of(case);
        let error = child(case, "error").and_then(|error| error.attribute("message"));
        match error {
            // pytest writes a case for a file that it could not import, and a second case for a
            // test that failed both in its body and in its teardown. Neither is one more test.
            Some("collection failure") => results.add_load_failures(1),
            Some(message) if message.starts_with("failed on teardown") && name == previous_name => {
                results.add_errors_outside_tests(1);
            }
            _ => results.add_test(status),
        }
        names::insert(&mut results.names, &name, status);
        previous_name = name;
    }
    Some(results)
}

fn name_of(case: Node) -> String {
    let class = case.attribute("classname").unwrap_or_default();
    names::join(names::file(class), case.attribute("name").unwrap_or_default())
}

fn status_of(case: Node) -> TestStatus {
    // ctest and GoogleTest mark a disabled test only with an attribute.
    let disabled = matches!(case.attribute("status"), Some("disabled" | "notrun"));
    if disabled || child(case, "skipped").is_some() {
        TestStatus::Skipped
    } else if child(case, "error").is_some() {
        TestStatus::Errored
    } else if child(case, "failure").is_some() {
        TestStatus::Failed
    } else {
        TestStatus::Passed
    }
}

fn child<'a, 'xml>(node: Node<'a, 'xml>, tag: &str) -> Option<Node<'a, 'xml>> {
    node.children().find(|child| child.has_tag_name(tag))
}
