//! A Markdown file: its checklist, or the JSON in its fences.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use ralph_support::Remedy;
use ralph_support::text::pattern;
use regex::Regex;
use serde_json::Value;

use super::{Draft, boxes, checklist, checklist_order, json, lists, table};
use crate::{Item, Plan, PlanError};

static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)\b(?:example|e\.g\.|like\b|format|template|sample|syntax|snippet)")
});

pub(super) fn read(plan: &Plan, text: &str) -> Result<Draft, PlanError> {
    let Code { hidden, fences, indented } = code_and_comments(text)?;
    let mut boxes = checklist::read(plan, text, &hidden);
    let with_box = indented.into_iter().filter(|range| boxes::shows_open_box(&text[range.clone()]));
    boxes.note_lines(
        "The indented boxes from these lines on are taken for examples",
        with_box.take(20).map(|range| line_number(text, range.start)).collect(),
    );
    let rows = table::read(plan, text, &hidden);
    let choice = plan.list_key.as_deref().map(str::to_lowercase);
    let choice = choice.as_deref().filter(|choice| ["checklist", "json", "both"].contains(choice));
    let any_list = Plan { list_key: None, ..plan.clone() };
    let plan = if choice.is_some() { &any_list } else { plan };
    if boxes.items.is_empty() {
        let fenced = documents(plan, &fences).and_then(|found| lists::read(plan, &found));
        let has_tasks = fenced.as_ref().is_ok_and(|fenced| !fenced.items.is_empty());
        let mut draft = match has_tasks || rows.items.is_empty() {
            true => with_note_on_rows(fenced?, &rows),
            false => rows,
        };
        draft.notes.extend(boxes.notes);
        return Ok(draft);
    }
    let whole = fences.iter().filter_map(|(_, content)| json::documents(content).ok());
    checklist_order::apply(&mut boxes, &whole.flatten().collect::<Vec<Value>>());

    // Beside a checklist, JSON is most likely an example, unless it has the one flag made for plans.
    let with_passes: Fences =
        fences.iter().filter(|(_, content)| content.contains("\"passes\"")).cloned().collect();
    let is_plan = !with_passes.is_empty() && choice != Some("checklist");
    let documents = match is_plan {
        true => documents(plan, &with_passes)?,
        false => documents(plan, &fences).unwrap_or_else(|error| {
            boxes.notes.push(format!("Only its checklist is read: {error}."));
            Vec::new()
        }),
    };
    let fenced = lists::read(plan, &documents).unwrap_or_default();
    Ok(with_note_on_rows(choose(boxes, fenced, choice, is_plan), &rows))
}

/// Names the open `rows` of a table that `taken` lacks. A row with a box is in both.
fn with_note_on_rows(mut taken: Draft, rows: &Draft) -> Draft {
    let line_of = |item: &Item| Some(item.mark.as_ref()?.0 + 1);
    let read: HashSet<usize> = taken.items.iter().filter_map(line_of).collect();
    let open = rows.items.iter().filter(|row| row.status.needs_work()).filter_map(line_of);
    taken.note_lines(
        "A table is read only if the file has no other list, so the open rows on these lines are no items",
        open.filter(|line| !read.contains(line)).collect(),
    );
    taken
}

/// Two lists are seldom one plan: a checklist beside JSON tasks is mostly for a person to go through.
fn choose(mut boxes: Draft, fenced: Draft, choice: Option<&str>, prefers_json: bool) -> Draft {
    let (box_count, task_count) = (boxes.items.len(), fenced.items.len());
    let (mut taken, name) = match choice {
        _ if task_count == 0 => return boxes,
        Some("checklist") => return boxes,
        Some("json") => return fenced,
        Some(_) => {
            boxes.append(fenced);
            return boxes;
        }
        None if prefers_json => (fenced, "JSON"),
        None => (boxes, "checklist"),
    };
    taken.notes.push(format!(
        "It has two lists: {box_count} in a checklist, and {task_count} in JSON. Only the {name} is \
         read. To choose `checklist`, `json` or `both`, {}.",
        Remedy::ChooseList
    ));
    taken
}

fn documents(plan: &Plan, fences: &Fences) -> Result<Vec<Value>, PlanError> {
    let mut documents: Vec<Value> = Vec::new();
    for (is_json, content) in fences {
        match json::documents(content) {
            Ok(found) => documents.extend(found),
            Err(error) if *is_json && lists::mentions_a_flag(plan, content) => {
                return Err(PlanError::Unreadable(format!("in a fence, {error}")));
            }
            Err(_) => {}
        }
    }
    lists::drop_examples(plan, &mut documents);
    Ok(documents)
}

/// Each fence's content, with whether it is labelled as JSON.
type Fences = Vec<(bool, String)>;

#[derive(Default)]
struct Code {
    /// The ranges in which boxes do not count, in order.
    hidden: Vec<Range<usize>>,
    /// Those of them that are code only by their indentation.
    indented: Vec<Range<usize>>,
    fences: Fences,
}

fn code_and_comments(text: &str) -> Result<Code, PlanError> {
    let Code { mut hidden, mut indented, mut fences } = Code::default();
    let (mut in_fence, mut introduces_example) = (false, false);
    for (event, range) in Parser::new(text).into_offset_iter() {
        let source = &text[range.clone()];
        match &event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) => {
                if !is_closed(source) {
                    unless_it_hides_boxes(text, &range, "fence")?;
                }
                in_fence = true;
                fences.push((label.to_lowercase().starts_with("json"), String::new()));
                hidden.push(range);
            }
            // Anywhere else, it is a list with stray spaces.
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) if introduces_example => {
                indented.push(range.clone());
                hidden.push(range);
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
        introduces_example = event == Event::End(TagEnd::Paragraph) && EXAMPLE.is_match(source);
    }
    Ok(Code { hidden, indented, fences })
}

/// Whether a fence ends with marks of its own, and not with the file or with those of a later fence.
fn is_closed(fence: &str) -> bool {
    let mut lines = fence.trim().lines();
    let first = lines.next().unwrap_or_default();
    let marks = first.split(|letter| !matches!(letter, '`' | '~')).next().unwrap_or_default();
    let last = lines.next_back().unwrap_or_default().trim_start_matches([' ', '\t', '>']);
    last.starts_with(marks) && !lines.any(|line| line.starts_with(marks))
}

fn line_number(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

fn unless_it_hides_boxes(text: &str, range: &Range<usize>, what: &str) -> Result<(), PlanError> {
    if !text[range.clone()].lines().any(|line| boxes::mark_in(line).is_some()) {
        return Ok(());
    }
    let line = line_number(text, range.start);
    Err(PlanError::Unreadable(format!(
        "the {what} on line {line} is never closed, and hides checkboxes"
    )))
}
