//! The boxes of a Markdown file, with their nesting, their criteria and their headings.
//!
//! They are found line by line, because people indent and space them in ways that Markdown would not
//! show as a list.

use std::ops::Range;
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

use super::{Draft, UNREAD_CHECKS, boxes};
use crate::{Item, MOST_ITEMS, Plan};

static LEGEND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^[\s>#*_]*(?:(?:\w+ )?legend|(?:status|checkbox) key)[\s:*_]*$")
});
/// What a legend says that a mark means. Any other box there is a task, as under the heading "Chart legend".
static MEANING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ix) ^\W* (?: (?: tasks? | items? | is | not | yet | currently | in | on | needs ) \s+ )*
        (?: open | to[\ -]?do | pending | planned | started | doing | wip | progress | partial\w* | review | done
          | (?:in)?completed? | (?:un)?finished | (?:un)?checked | implemented | blocked | hold | waiting | failed
          | skipped | cancell?ed | deferred | optional )
        (?: \s+ (?: yet | tasks? | items? | done | completed? ) )* \s* (?: $ | [^\w\s] | (?:and|or)\b )",
    )
});
static BOOKKEEPING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^\W*(?:status|state|progress|started|completed|owner|assignee)\W*:")
});
static REASON: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^\W*blocked\W*:[\s*_]*(.*)"));
static CHECK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(?:[0-9]+[.)]\s*)?[*_]*check[*_]*:(.*)"));
static ONE_CODE_SPAN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[^`]*(?:``(.+)``|`([^`]+)`)[^`]*$"));
static DEPENDS_ON: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^[*_]*depends on[*_]*:[*_]*(.*)"));
static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s{0,3}#{1,6}\s+(.*\S)"));
/// The first row of a table that explains the marks.
static LEGEND_TABLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^[\s|*]*(?:symbol|marker|mark|icon)[\s*]*\||\|[\s*]*meaning[\s|*]*$")
});

#[derive(Default)]
struct Reader {
    draft: Draft,
    /// The indentation and index of each item that the current line may be nested under.
    nesting: Vec<(usize, usize)>,
    heading: Option<String>,
    /// The stage of the items under that heading, once it has one.
    stage: Option<usize>,
    /// Within a legend, how many of its lines have been passed over.
    legend: Option<usize>,
    /// The last item, until text that is not indented has followed it.
    last_item: Option<usize>,
    /// The numbers of the lines that show an open box or an unknown mark, and have no item.
    stray_boxes: Vec<usize>,
    /// The numbers of the `Check:` lines that give no item a command.
    unread_checks: Vec<usize>,
}

/// `hidden` has the ranges of code and comments, in order. The boxes under each heading are one stage.
pub(super) fn read(plan: &Plan, text: &str, hidden: &[Range<usize>]) -> Draft {
    let (mut reader, mut end) = (Reader::default(), 0);
    for (index, line) in text.split_inclusive('\n').enumerate() {
        end += line.len();
        let start = end - line.trim_start().len();
        let next_hidden = hidden.get(hidden.partition_point(|range| range.end <= start));
        if line.trim().is_empty() {
            reader.legend.take_if(|lines| *lines > 0);
        } else if !next_hidden.is_some_and(|range| range.contains(&start)) {
            reader.add_line(plan, index, line);
        }
        if reader.draft.items.len() > MOST_ITEMS {
            break;
        }
    }
    reader.draft.note_lines(
        "These lines are no items, since their box has an unknown mark or is in the middle of other text",
        reader.stray_boxes,
    );
    reader.draft.note_lines(UNREAD_CHECKS, reader.unread_checks);
    reader.draft
}

impl Reader {
    fn add_line(&mut self, plan: &Plan, index: usize, line: &str) {
        let spaces = line.chars().take_while(|c| c.is_whitespace());
        let indent: usize = spaces.map(|c| if c == '\t' { 4 } else { 1 }).sum();
        // One stray space does not nest a line.
        while self.nesting.pop_if(|(outer, _)| *outer + 1 >= indent).is_some() {}
        let parent = self.nesting.last().map(|(_, index)| *index);

        let found = boxes::find(plan, line);
        if found.is_empty() {
            return self.add_prose(index, line, parent);
        }
        if let Some(lines) = &mut self.legend
            && found.iter().all(|checkbox| MEANING.is_match(&checkbox.item.title))
        {
            *lines += 1;
            return;
        }
        if HEADING.is_match(line) {
            self.start_section(found.first().map_or("", |checkbox| &checkbox.item.title));
        }
        let stage = *self.stage.get_or_insert_with(|| self.draft.next_stage());
        for boxes::Checkbox { item, mark } in found {
            self.last_item = Some(self.draft.items.len());
            self.nesting.push((indent, self.draft.items.len()));
            let (group, mark) = (self.heading.clone(), Some((index, mark)));
            self.draft.items.push(Item { parent, stage, group, mark, ..item });
        }
    }

    fn start_section(&mut self, heading: &str) {
        // Each item under it gets a copy.
        (self.heading, self.stage) = (Some(format!("{heading:.1000}")), None);
    }

    fn add_check(&mut self, index: usize, text: &str, item: Option<usize>) {
        let command = ONE_CODE_SPAN.captures(text).and_then(|found| found.get(1).or(found.get(2)));
        match (item, command.map(|command| command.as_str().trim())) {
            (Some(item), Some(command)) if !command.is_empty() => {
                self.draft.items[item].add_check(command)
            }
            _ => self.unread_checks.push(index + 1),
        }
    }

    fn add_prose(&mut self, index: usize, line: &str, parent: Option<usize>) {
        let is_in_legend_table = self.legend.is_some() && line.contains('|');
        if !is_in_legend_table {
            self.legend = (LEGEND.is_match(line) || LEGEND_TABLE.is_match(line)).then_some(0);
        }
        if let Some(heading) = HEADING.captures(line) {
            self.start_section(&heading[1]);
        }
        let criterion = line.trim().trim_start_matches(['-', '*', '+', ' ']);
        // A reason is no criterion, so the agent may remove it once the item is open again.
        if let (Some(parent), Some(reason)) = (parent, REASON.captures(criterion)) {
            self.draft.items[parent].notes =
                Some(reason[1].to_owned()).filter(|text| !text.is_empty());
            return;
        }
        if let Some(found) = CHECK.captures(criterion) {
            self.add_check(index, &found[1], parent.or(self.last_item));
        } else if parent.is_none() {
            self.last_item = None;
        }
        if let (None, Some(heading), Some(found)) =
            (parent, &self.heading, DEPENDS_ON.captures(criterion))
        {
            let stage = *self.stage.get_or_insert_with(|| self.draft.next_stage());
            self.draft.phases.push((heading.clone(), stage, found[1].to_owned()));
        }
        if boxes::shows_open_box(line) || (parent.is_none() && boxes::has_bullet_and_mark(line)) {
            self.stray_boxes.push(index + 1);
        }
        if let Some(parent) = parent.filter(|_| !BOOKKEEPING.is_match(criterion)) {
            self.draft.items[parent].criteria.push(criterion.into());
        }
    }
}
