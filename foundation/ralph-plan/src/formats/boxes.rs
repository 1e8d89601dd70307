//! The checkboxes in one line of Markdown: at its start, in a heading, or in the cells of a table.

use std::ops::Range;
use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;

use super::object::plain;
use crate::{Item, ItemStatus, Plan};

static BOX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^[\s>]* (?: \#+\s+ | (?<bullet>(?:[-*+•]|[0-9]+[.)])\s*)* )
        \\?\[ (?<mark>\s*(?:[^\]\s\\]?\u{fe0f}?|[[:alpha:]][[:alpha:]\ _-]{1,12})\s*) \\?\] (?<title>.+)",
    )
});
/// After a label such as `Task 2:`, or at the end.
static BOX_IN_HEADING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^[\s>]*\#+\s+
        (?: (?<label>[^\[`]*[0-9:.)–—][*_]*)\s+\[(?<mark>[^\]]?)\]\s+(?<title>.+)
          | (?<name>[^\[`]*[^\[`\s-])\s+\[(?<last_mark>[^\]]?)\] )$",
    )
});
static BOX_IN_CELL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*(?:[-*]\s+)?\[(?<mark>[^\]]?)\](?<rest>\s.*|)$"));
static CODE_SPAN: LazyLock<Regex> = LazyLock::new(|| pattern(r"`[^`]*`"));

/// Any other word in brackets is taken for a tag, such as `[docs]`.
const OPEN: [&str; 15] = [
    "o",
    "wip",
    "todo",
    "doing",
    "open",
    "pending",
    "inprogress",
    "notstarted",
    "started",
    "partial",
    "failed",
    "review",
    "inreview",
    "waiting",
    "onhold",
];

/// A checkbox, with where in its line its mark is.
pub(super) struct Checkbox {
    pub item: Item,
    pub mark: Range<usize>,
}

/// Where the mark of the checkbox that `line` starts with is, if it starts with one.
pub(crate) fn mark_in(line: &str) -> Option<Range<usize>> {
    let content = line.trim_start_matches('\u{feff}');
    let mark = BOX.captures(content.trim_end())?.name("mark")?;
    let start = line.len() - content.len();
    Some(start + mark.start()..start + mark.end())
}

/// Whether `line` shows an open box outside code, wherever that stands.
pub(super) fn shows_open_box(line: &str) -> bool {
    line.contains("[ ]") && CODE_SPAN.replace_all(line, "").contains("[ ]")
}

/// Whether `line` is an entry of a list that starts with something in brackets, and not with a link.
pub(super) fn has_bullet_and_mark(line: &str) -> bool {
    static ENTRY: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\s*(?:[-*+•]|[0-9]+[.)])\s*\[[^\]]{1,20}\]\s+[^\s=]"));
    ENTRY.is_match(line)
}

pub(super) fn find(plan: &Plan, line: &str) -> Vec<Checkbox> {
    let line = line.trim_end();
    if !line.contains('[') {
        return Vec::new();
    }
    match at_start(plan, line).or_else(|| in_heading(plan, line)) {
        Some(found) => vec![found],
        None => in_cells(plan, line),
    }
}

fn checkbox(plan: &Plan, mark: &str, at: Range<usize>, title: &str) -> Option<Checkbox> {
    let mark = mark.trim().trim_end_matches('\u{fe0f}');
    let status = plan.marked(mark).or(match mark.to_lowercase().as_str() {
        "x" | "✓" | "✔" | "✅" | "done" => Some(ItemStatus::Done),
        "!" | "blocked" => Some(ItemStatus::Blocked),
        word if OPEN.contains(&plain(word).as_str()) => Some(ItemStatus::Open),
        _ if mark.chars().all(|c| !c.is_alphanumeric()) => Some(ItemStatus::Open),
        _ => None,
    })?;
    Some(Checkbox {
        item: Item { title: title.trim().into(), status, ..Item::default() },
        mark: at,
    })
}

fn at_start(plan: &Plan, line: &str) -> Option<Checkbox> {
    let found = BOX.captures(line)?;
    let (mark, title) = (found.name("mark")?, &found["title"]);
    let is_link = !mark.as_str().trim().is_empty() && title.starts_with(['(', '[']);
    let is_prose = found.name("bullet").is_none() && !title.starts_with(char::is_whitespace);
    let is_legend = title.trim_start().starts_with("= ");
    if is_link || is_prose || is_legend {
        return None;
    }
    // Kiro writes an optional task as `- [ ]* Title`.
    let optional_title = title.strip_prefix("* ").or_else(|| title.strip_prefix("\\* "));
    let mut found = checkbox(plan, mark.as_str(), mark.range(), optional_title.unwrap_or(title))?;
    if optional_title.is_some() && found.item.status == ItemStatus::Open {
        found.item.status = ItemStatus::Skipped;
    }
    Some(found)
}

fn in_heading(plan: &Plan, line: &str) -> Option<Checkbox> {
    let found = BOX_IN_HEADING.captures(line)?;
    let mark = found.name("mark").or(found.name("last_mark"))?;
    let parts = ["label", "title", "name"].into_iter().filter_map(|part| found.name(part));
    let title: Vec<&str> = parts.map(|part| part.as_str()).collect();
    checkbox(plan, mark.as_str(), mark.range(), &title.join(" "))
}

/// Each box of a row is an item, named by the cells that have none.
fn in_cells(plan: &Plan, line: &str) -> Vec<Checkbox> {
    if !line.contains('|') {
        return Vec::new();
    }
    let mut cells: Vec<(usize, regex::Captures<'_>)> = Vec::new();
    let (mut names, mut offset) = (Vec::<&str>::new(), 0);
    for cell in line.split('|') {
        match BOX_IN_CELL.captures(cell) {
            Some(found) => cells.push((offset, found)),
            None if !cell.trim().is_empty() => names.push(cell.trim()),
            None => {}
        }
        offset += cell.len() + 1;
    }
    let mut boxes: Vec<Checkbox> = Vec::new();
    for (index, (offset, found)) in cells.iter().enumerate() {
        let Some(mark) = found.name("mark") else { continue };
        // An agent fills in later cells, such as a date, so they are no part of the title.
        let has_letters = |name: &&str| name.chars().filter(|c| c.is_alphabetic()).count() > 2;
        let last = names.iter().position(has_letters).unwrap_or(0);
        let mut title =
            names.get(..=last).map_or(found["rest"].to_owned(), |names| names.join(" "));
        if cells.len() > 1 {
            title += &format!(" (box {})", index + 1);
        }
        let at = offset + mark.start()..offset + mark.end();
        boxes.extend(checkbox(plan, mark.as_str(), at, &title));
    }
    boxes
}
