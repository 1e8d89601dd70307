//! Checklists, and JSON in fences.
//!
//! A Markdown parser says what is code or comment. Boxes are then found line by line, because
//! people indent and space them in ways that Markdown would not show as a list.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use regex::Regex;

use super::{Item, ItemStatus, Plan, PlanError, json};
use crate::text::pattern;

static BOX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^[\s>]* (?: \#+\s+ | (?<bullet>(?:[-*+•]|[0-9]+[.)])\s*)* )
        \\?\[ (?<mark>\s*(?:[^\]\s\\]?\u{fe0f}?|[[:alpha:]][[:alpha:]\ _-]{1,12})\s*) \\?\] (?<title>.+)",
    )
});
static LEGEND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^[\s>#*_]*(?:(?:\w+ )?legend|(?:status|checkbox) key)[\s:*_]*$")
});
static BOOKKEEPING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^\W*(?:status|state|progress|started|completed|blocked|owner|assignee)\W*:")
});
static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)example|e\.g\.|like|format|template|sample|syntax|code|snippet")
});

pub(super) fn items(plan: &Plan, text: &str) -> Result<Vec<Item>, PlanError> {
    let (hidden, fences) = code_and_comments(text)?;
    let mut items = checklist(plan, text, &hidden);
    let is_ralph_style = |fence: &&(bool, String)| fence.1.contains("\"passes\"");
    // Beside a checklist, JSON is most likely an example, unless it has the one flag made for plans.
    let fences: Vec<_> =
        fences.iter().filter(|fence| items.is_empty() || is_ralph_style(fence)).collect();
    let mut documents = Vec::new();
    for (is_json, content) in fences {
        match json::documents(content) {
            Ok(found) => documents.extend(found),
            Err(error) if *is_json && json::mentions_a_flag(plan, content) => {
                return Err(PlanError::Unreadable(format!("in a fence, {error}")));
            }
            Err(_) => {}
        }
    }
    json::drop_examples(plan, &mut documents);
    match json::items(plan, &documents) {
        Ok(fenced) => items.extend(fenced),
        Err(error) if items.is_empty() => return Err(error),
        Err(_) => {}
    }
    if items.is_empty() { Err(PlanError::Empty) } else { Ok(items) }
}

/// Each fence's content, with whether it is labelled as JSON.
type Fences = Vec<(bool, String)>;

/// The ranges in which boxes do not count, in order, and the fences.
fn code_and_comments(text: &str) -> Result<(Vec<Range<usize>>, Fences), PlanError> {
    let (mut hidden, mut fences) = (Vec::new(), Fences::new());
    let (mut in_fence, mut after_prose) = (false, false);
    for (event, range) in Parser::new(text).into_offset_iter() {
        let source = &text[range.clone()];
        match &event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) => {
                let source = source.trim_end();
                let closed = source.contains('\n') && source.ends_with(['`', '~']);
                if !closed {
                    unless_it_hides_boxes(text, &range, "fence")?;
                }
                in_fence = true;
                fences.push((label.to_lowercase().starts_with("json"), String::new()));
                hidden.push(range);
            }
            // Straight under a heading, it is a list with stray spaces and no example.
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) if after_prose => {
                hidden.push(range)
            }
            Event::End(TagEnd::CodeBlock) => in_fence = false,
            Event::Text(content) if in_fence => {
                fences.last_mut().into_iter().for_each(|fence| fence.1 += content)
            }
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_)
                if source.trim_start().starts_with("<!--") =>
            {
                if !source.contains("-->") {
                    unless_it_hides_boxes(text, &range, "comment")?;
                }
                hidden.push(range);
            }
            _ => {}
        }
        after_prose = event == Event::End(TagEnd::Paragraph) && introduces_code(source);
    }
    Ok((hidden, fences))
}

fn checklist(plan: &Plan, text: &str, hidden: &[Range<usize>]) -> Vec<Item> {
    let mut items: Vec<Item> = Vec::new();
    // The indentation and index of each item that the current line may be nested under.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let (mut end, mut legend) = (0, None::<usize>);
    for line in text.split_inclusive('\n') {
        end += line.len();
        let start = end - line.trim_start().len();
        let next_hidden = hidden.get(hidden.partition_point(|range| range.end <= start));
        if line.trim().is_empty() {
            legend.take_if(|lines| *lines > 0);
            continue;
        }
        if next_hidden.is_some_and(|range| range.contains(&start)) {
            continue;
        }
        let indent = line
            .chars()
            .take_while(|c| c.is_whitespace())
            .map(|c| if c == '\t' { 4 } else { 1 })
            .sum();
        // One stray space does not nest a line.
        while open.pop_if(|(outer, _)| *outer + 1 >= indent).is_some() {}
        let parent = open.last().map(|(_, index)| *index);
        match (item(plan, line), &mut legend) {
            (Some(_), Some(lines)) => *lines += 1,
            (Some(item), None) => {
                open.push((indent, items.len()));
                items.push(Item { parent, ..item });
            }
            (None, _) => {
                legend = LEGEND.is_match(line).then_some(0);
                let criterion = line.trim().trim_start_matches(['-', '*', '+', ' ']);
                if let Some(parent) = parent.filter(|_| !BOOKKEEPING.is_match(criterion)) {
                    items[parent].criteria.push(criterion.into());
                }
            }
        }
    }
    items
}

/// Where the mark of the checkbox in `line` is, if it has one.
pub(super) fn mark_in(line: &str) -> Option<Range<usize>> {
    let content = line.trim_start_matches('\u{feff}');
    let (mark, start) =
        (BOX.captures(content.trim_end())?.name("mark")?, line.len() - content.len());
    Some(start + mark.start()..start + mark.end())
}

fn item(plan: &Plan, line: &str) -> Option<Item> {
    let found = BOX.captures(line.trim_end())?;
    let (mark, title) = (found["mark"].trim().trim_end_matches('\u{fe0f}'), &found["title"]);
    let status = plan.marked(mark).or(match mark.to_lowercase().as_str() {
        "x" | "✓" | "✔" | "✅" | "done" => Some(ItemStatus::Done),
        "!" | "blocked" => Some(ItemStatus::Blocked),
        "o" | "wip" | "todo" | "doing" | "open" | "pending" | "in progress" => {
            Some(ItemStatus::Open)
        }
        _ if mark.chars().all(|c| !c.is_alphanumeric()) => Some(ItemStatus::Open),
        _ => None,
    })?;
    let is_link = !mark.is_empty() && title.starts_with(['(', '[']);
    let is_prose = found.name("bullet").is_none() && !title.starts_with(char::is_whitespace);
    let is_legend = title.trim_start().starts_with("= ");
    let item = Item { title: title.trim().into(), status, ..Item::default() };
    (!is_link && !is_prose && !is_legend).then_some(item)
}

/// A short label such as "Still to do:" is followed by a list with stray spaces, and not by code.
fn introduces_code(paragraph: &str) -> bool {
    let is_label = paragraph.trim_end_matches([' ', '\n', '*']).ends_with(':')
        && paragraph.split_whitespace().count() <= 5;
    !is_label || EXAMPLE.is_match(paragraph)
}

fn unless_it_hides_boxes(text: &str, range: &Range<usize>, what: &str) -> Result<(), PlanError> {
    if !text[range.clone()].lines().any(|line| BOX.is_match(line)) {
        return Ok(());
    }
    let line = text[..range.start].matches('\n').count() + 1;
    Err(PlanError::Unreadable(format!(
        "the {what} on line {line} is never closed, and hides checkboxes"
    )))
}
