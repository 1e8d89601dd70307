//! What a runner's output format must provide.

use std::fmt::Debug;

use regex::Captures;

use super::run::Run;

/// A pattern for one kind of line, and the method that handles such a line.
pub(super) type Rule<F> = (&'static str, fn(&mut F, &Line, &mut Run));

/// One runner's output. To add a runner, implement this and list it in `formats::all`.
///
/// A format calls [`Run::start`] at the first line that shows its runner at work, and [`Run::end`]
/// at the final summary. What other formats find in between was printed by a test, and is dropped.
pub(super) trait Format: Debug + Default + Send + 'static {
    /// The first rule that matches a line is applied. Each pattern starts with `^`, so that an
    /// unrelated line is turned down after a few bytes. Lines have no colours or trailing spaces.
    const RULES: &'static [Rule<Self>];

    /// Whether [`Self::other_line`] should be called at present.
    fn wants_other_lines(&self) -> bool {
        false
    }

    /// Handles a line that none of the rules match, such as the title of a suite.
    fn other_line(&mut self, _line: &str, _run: &mut Run) {}

    /// Handles the end of the output.
    fn finish(&mut self, run: &mut Run) {
        if run.is_started() {
            run.end_without_summary();
        }
    }
}

/// A line that a rule matched.
pub(super) struct Line<'a> {
    text: &'a str,
    groups: Captures<'a>,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str, groups: Captures<'a>) -> Self {
        Self { text, groups }
    }

    pub fn whole(&self) -> &'a str {
        self.text
    }

    pub fn indent(&self) -> usize {
        indent(self.text)
    }

    pub fn has(&self, group: &str) -> bool {
        self.groups.name(group).is_some()
    }

    /// The text of a group, which is empty if the group took no part in the match.
    pub fn text(&self, group: &str) -> &'a str {
        self.groups.name(group).map_or("", |found| found.as_str())
    }

    pub fn number(&self, group: &str) -> u64 {
        leading_number(self.text(group))
    }

    /// Adds up the numbers with these labels in the group `counts`, which is a list such as
    /// `1 failed, 3 passed (1 flaky)`.
    pub fn count(&self, labels: &[&str]) -> u64 {
        let mut total: u64 = 0;
        for item in self.text("counts").split([',', ';', '|', '(']) {
            if let Some((number, label)) = item.trim().split_once(' ')
                && labels.contains(&label)
            {
                total = total.saturating_add(leading_number(number));
            }
        }
        total
    }

    /// Like [`Self::count`] for a list that has its labels first, such as `Failed: 1, Passed: 3`.
    pub fn count_after(&self, labels: &[&str]) -> u64 {
        let mut total: u64 = 0;
        for item in self.text("counts").split(',') {
            if let Some((label, number)) = item.split_once([':', '='])
                && labels.contains(&label.trim())
            {
                total = total.saturating_add(leading_number(number.trim()));
            }
        }
        total
    }
}

pub(super) fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn leading_number(text: &str) -> u64 {
    let digits = text.bytes().take_while(u8::is_ascii_digit);
    digits.fold(0, |number: u64, digit| {
        number.saturating_mul(10).saturating_add(u64::from(digit - b'0'))
    })
}

/// [`Format`] as a trait object, which its associated constant does not allow.
pub(super) trait AnyFormat: Debug + Send {
    fn patterns(&self) -> Vec<&'static str>;
    fn apply(&mut self, rule: usize, line: &Line, run: &mut Run);
    fn wants_other_lines(&self) -> bool;
    fn other_line(&mut self, line: &str, run: &mut Run);
    fn finish(&mut self, run: &mut Run);
    fn reset(&mut self);
}

impl<F: Format> AnyFormat for F {
    fn patterns(&self) -> Vec<&'static str> {
        F::RULES.iter().map(|(source, _)| *source).collect()
    }

    fn apply(&mut self, rule: usize, line: &Line, run: &mut Run) {
        let (_, handle) = F::RULES[rule];
        handle(self, line, run);
    }

    fn wants_other_lines(&self) -> bool {
        Format::wants_other_lines(self)
    }

    fn other_line(&mut self, line: &str, run: &mut Run) {
        Format::other_line(self, line, run);
    }

    fn finish(&mut self, run: &mut Run) {
        Format::finish(self, run);
    }

    fn reset(&mut self) {
        *self = F::default();
    }
}
