//! Counting the tests that a runner's output says were executed. Skipped is not executed.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::{self, pattern};

const LARGEST_XML: usize = 8 << 20;

/// One group for each kind of line that matters.
static LINE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^(?:
          test\ result:\ \w+\.\ (?<cargo>[0-9]+\ passed;\ [0-9]+\ failed)
        | (?<captured>----\ .*\ stdout\ ----)$
        | (?<uncaptured>failures:|successes:)$
        | \ *(?<nextest_starts>Starting\ [0-9]+\ tests?\ across)
        | \ *Summary\ \[.*\]\ (?<nextest>[0-9]+)(?:/[0-9]+)?\ tests?\ run
        | =*\ ?(?<pytest>no\ tests\ ran|[0-9]+\ (?:passed|failed|skipped|deselected|xfailed|xpassed|error|warning)[a-z0-9,\ ]*)\ in\ [0-9.]+\ ?s
        | Ran\ (?<unittest>[0-9]+)\ tests?\ in\ [0-9.]+s
        | (?:OK|FAILED|NO\ TESTS\ RAN)\ \((?<unittest_ends>[a-z\ ]+=.*)\)$
        | Tests:\ +(?<jest>.*[0-9]+\ total)
        | \ +Tests\ +(?<vitest>no\ tests|[0-9]+\ [a-z].*\([0-9]+\))
        | (?<none>No\ tests\ found|No\ test\ files\ found)
        | (?:\#|ℹ)\ (?:pass|fail)\ (?<node>[0-9]+)$
        | (?<go_verbose>===\ RUN\ )
        | \ *---\ (?<go>PASS|FAIL):
        | (?:ok|\?)\ *\t(?<go_package>.*)
        | \ *(?<xml><\?xml\ |<testsuites?[\ >])
        )",
    )
});

#[derive(Debug, Default)]
pub(super) struct Counter<'a> {
    pattern: Option<&'a Regex>,
    by_pattern: Option<u64>,
    total: Option<u64>,
    /// Inside a test's own output, which may hold another runner's summary.
    muted: bool,
    unittest_ran: u64,
    /// Without `-v`, go names only the tests that fail, which is no count.
    go_verbose: bool,
    go_ran_some: bool,
    go_ran_none: bool,
    xml: Option<String>,
}

impl<'a> Counter<'a> {
    pub fn new(pattern: Option<&'a Regex>) -> Self {
        Self { pattern, ..Self::default() }
    }

    pub fn take(&mut self, line: &str) {
        let line = &*text::without_colours(line);
        if let Some(found) = self.pattern.and_then(|pattern| pattern.captures(line)) {
            let numbers = found.iter().skip(1).flatten().map(|group| number(group.as_str()));
            add(
                &mut self.by_pattern,
                if found.len() == 1 { 1 } else { numbers.fold(0, u64::saturating_add) },
            );
        }
        if LINE.is_match(line) {
            self.recognise(line);
        }
        self.xml.take_if(|xml| xml.len() + line.len() > LARGEST_XML);
        if let Some(xml) = &mut self.xml {
            xml.extend([line, "\n"]);
            let closes = |tag| line.trim_end().ends_with(tag);
            if closes("</testsuites>") || (closes("</testsuite>") && !xml.contains("<testsuites")) {
                junit(xml).into_iter().for_each(|count| add(&mut self.total, count));
                self.xml = None;
            }
        }
    }

    fn recognise(&mut self, line: &str) {
        let Some(found) = LINE.captures(line) else { return };
        let group = LINE
            .capture_names()
            .flatten()
            .find_map(|name| Some((name, found.name(name)?.as_str())));
        let Some((kind, text)) = group else { return };
        let tally = |words: &[&str]| {
            words.iter().map(|word| count_before(text, word)).fold(0, u64::saturating_add)
        };
        match kind {
            "captured" | "nextest_starts" => self.muted = true,
            "uncaptured" => self.muted = false,
            "nextest" => {
                self.muted = false;
                add(&mut self.total, number(text));
            }
            _ if self.muted => {}
            // Failed subtests are counted among the failures, and would seem to vanish once fixed.
            "pytest" if text.contains("subtests") => add(&mut self.total, tally(&["passed"])),
            "cargo" | "pytest" | "jest" | "vitest" | "none" => {
                add(&mut self.total, tally(&["passed", "failed"]))
            }
            "node" => add(&mut self.total, number(text)),
            "unittest" => {
                self.unittest_ran = number(text);
                add(&mut self.total, self.unittest_ran);
            }
            "unittest_ends" => {
                let counts = text.split(", ").filter_map(|count| count.split_once('='));
                let idle =
                    counts.filter(|(what, _)| matches!(*what, "skipped" | "expected failures"));
                let idle = idle.map(|(_, count)| number(count)).fold(0, u64::saturating_add);
                let idle = idle.min(std::mem::take(&mut self.unittest_ran));
                self.total = self.total.map(|total| total.saturating_sub(idle));
            }
            "go_verbose" => {
                self.go_verbose = true;
                add(&mut self.total, 0);
            }
            "go" if self.go_verbose => add(&mut self.total, 1),
            "go_package" if text.contains("[no test") => self.go_ran_none = true,
            "go_package" => self.go_ran_some = true,
            "xml" => drop(self.xml.get_or_insert_default()),
            _ => {}
        }
    }

    pub fn total(self) -> Option<u64> {
        self.by_pattern.or(self.total).or((self.go_ran_none && !self.go_ran_some).then_some(0))
    }
}

fn add(total: &mut Option<u64>, count: u64) {
    *total = Some(total.unwrap_or(0).saturating_add(count));
}

fn number(text: &str) -> u64 {
    text.trim().parse().unwrap_or(0)
}

/// 3 for `passed` in `1 failed, 3 passed`.
fn count_before(text: &str, word: &str) -> u64 {
    let words: Vec<&str> = text.split([' ', ',', ';']).collect();
    words.windows(2).find(|pair| pair[1] == word).map_or(0, |pair| number(pair[0]))
}

pub(super) fn junit(xml: &str) -> Option<u64> {
    let document = roxmltree::Document::parse(xml.trim()).ok()?;
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    Some(cases.filter(|case| !case.children().any(|child| child.has_tag_name("skipped"))).count()
        as u64)
}
