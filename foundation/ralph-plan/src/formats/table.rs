//! A Markdown table with a column for the status, in a file that has no checkbox.

use std::ops::Range;

use super::Draft;
use super::object::{plain, status_of_word};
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
    for (index, line) in text.split_inclusive('\n').enumerate() {
        end += line.len();
        let is_hidden = hidden
            .get(hidden.partition_point(|range| range.end < end))
            .is_some_and(|range| range.start < end);
        if !line.contains('|') || is_hidden {
            table = None;
        } else if line.trim().chars().all(|letter| "|-: ".contains(letter)) && line.contains('-') {
            table = columns(before).map(|columns| (columns, draft.next_stage()));
        } else if let Some((columns, stage)) = &table {
            draft
                .items
                .extend(row(plan, columns, index, line).map(|item| Item { stage: *stage, ..item }));
        }
        before = line;
    }
    draft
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
    let cells = cells(line);
    let cell = |column: Option<usize>| {
        line.get(cells.get(column?)?.clone()).filter(|text| text.contains(char::is_alphanumeric))
    };
    let mark = cells.get(columns.status)?.clone();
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
    let check = cell(columns.check).and_then(|check| check.strip_prefix('`')?.strip_suffix('`'));
    let names = cell(columns.depends_on).filter(|names| plain(names) != "none").unwrap_or_default();
    Some(Item {
        id: cell(columns.id).map(str::to_owned),
        title: cell(Some(columns.title))?.into(),
        status,
        check: check.map(|check| check.replace("\\|", "|")),
        depends_on: names
            .split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect(),
        mark: Some((index, mark)),
        has_word: true,
        ..Item::default()
    })
}
