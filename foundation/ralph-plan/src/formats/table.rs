//! A Markdown table with a column for the status, in a file that has no checkbox.

use std::ops::Range;
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

use super::object::{plain, status_of_word};
use super::{Draft, UNREAD_CHECKS};
use crate::{Item, ItemStatus, Plan};

/// The headings of the column with the title, the likeliest first.
const TITLES: [&str; 8] =
    ["title", "task", "item", "name", "story", "feature", "step", "description"];

struct Columns {
    status: usize,
    title: usize,
    id: Option<usize>,
    check: Option<usize>,
    depends_on: Option<usize>,
}

/// Each table is a stage. `hidden` has the ranges of code and comments.
pub(super) fn read(plan: &Plan, text: &str, hidden: &[Range<usize>]) -> Draft {
    let (mut draft, mut end, mut before) = (Draft::default(), 0, "");
    let mut table: Option<(Columns, usize)> = None;
    let mut unread_checks: Vec<usize> = Vec::new();
    for (index, line) in text.split_inclusive('\n').enumerate() {
        end += line.len();
        let is_hidden = hidden
            .get(hidden.partition_point(|range| range.end < end))
            .is_some_and(|range| range.start < end);
        // People leave blank lines between rows, although Markdown ends a table there.
        if line.trim().is_empty() {
            before = "";
            continue;
        }
        let is_row =
            if before.is_empty() { line.trim_start().starts_with('|') } else { line.contains('|') };
        let next = text[end..].lines().next().unwrap_or_default();
        // A rule may also stand between two rows, or after the last.
        let is_head =
            is_rule(next) && (table.is_none() || before.is_empty() || columns(line).is_some());
        if is_head && !is_hidden {
            table = columns(line).map(|columns| (columns, draft.next_stage()));
        } else if !is_row || is_hidden {
            table = None;
        } else if let Some((columns, stage)) = &table
            && let Some(item) = row(plan, columns, index, line)
        {
            let has_check = cell(line, columns.check).is_some();
            unread_checks.extend((has_check && item.check.is_none()).then_some(index + 1));
            draft.items.push(Item { stage: *stage, ..item });
        }
        before = line;
    }
    draft.note_lines(UNREAD_CHECKS, unread_checks);
    draft
}

/// Such as `|---|:-:|`.
fn is_rule(line: &str) -> bool {
    line.contains('|')
        && line.contains('-')
        && line.trim().chars().all(|letter| "|-: ".contains(letter))
}

/// The text of one cell, unless it is empty.
fn cell(line: &str, column: Option<usize>) -> Option<&str> {
    line.get(cells(line).get(column?)?.clone()).filter(|text| text.contains(char::is_alphanumeric))
}

/// Whether a remark such as `(50%)` or `2 of 5` says that only a part is done.
fn is_partial(status: &str) -> bool {
    static PART: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)[(:,]\s*(?:[0-9]{1,2} ?%|partial(?:ly)?|([0-9]+) of ([0-9]+))(?: done)?\)?$")
    });
    let part = PART.captures(status);
    part.is_some_and(|part| part.get(1).is_none_or(|done| done.as_str() != &part[2]))
}

/// Where the text of each cell is. A pipe with a backslash before it is part of the text.
fn cells(line: &str) -> Vec<Range<usize>> {
    let pipes = line.match_indices('|').map(|(at, _)| at).filter(|at| !line[..*at].ends_with('\\'));
    let mut start: usize = 0;
    let cell = |end: usize| {
        let text = &line[start..end];
        let first = if text.trim().is_empty() { start } else { end - text.trim_start().len() };
        start = end + 1;
        first..first + text.trim().len()
    };
    pipes.chain([line.len()]).map(cell).collect()
}

fn columns(header: &str) -> Option<Columns> {
    let names: Vec<String> =
        cells(header).into_iter().map(|cell| plain(header.get(cell).unwrap_or_default())).collect();
    let find = |wanted: &[&str]| {
        wanted.iter().find_map(|wanted| names.iter().position(|name| name == wanted))
    };
    Some(Columns {
        status: find(&["status", "state"])?,
        title: find(&TITLES)?,
        id: find(&["id"])
            .or(cells(header).into_iter().position(|cell| header.get(cell) == Some("#"))),
        check: find(&["check"]),
        depends_on: find(&["dependson", "dependencies", "depends", "deps"]),
    })
}

fn row(plan: &Plan, columns: &Columns, index: usize, line: &str) -> Option<Item> {
    let cell = |column: Option<usize>| cell(line, column);
    let mark = cells(line).get(columns.status)?.clone();
    // A date or a remark may follow the word, and a sign may stand for it.
    let word = line
        .get(mark.clone())?
        .split(['(', ':', ','])
        .next()
        .unwrap_or_default()
        .trim_end_matches(|c: char| c.is_ascii_digit() || "-/ ".contains(c));
    let status = match plain(word).is_empty() && word.contains(['✅', '✓', '✔', '☑']) {
        true => plan.marked(word).unwrap_or(ItemStatus::Done),
        false => status_of_word(plan, word),
    };
    let is_open = status == ItemStatus::Done && is_partial(line.get(mark.clone())?);
    let check = cell(columns.check).and_then(|check| check.strip_prefix('`')?.strip_suffix('`'));
    let names = cell(columns.depends_on).filter(|names| plain(names) != "none").unwrap_or_default();
    Some(Item {
        id: cell(columns.id).map(str::to_owned),
        title: cell(Some(columns.title))?.into(),
        status: if is_open { ItemStatus::Open } else { status },
        check: check.map(|check| check.replace("\\|", "|")),
        depends_on: names
            .split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect(),
        mark: Some((index, mark)),
        status_is_word: true,
        ..Item::default()
    })
}
