//! A Markdown file: its checklist, or the JSON in its fences.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use ralph_support::Remedy;
use ralph_support::text::pattern;
use regex::Regex;
use serde_json::Value;

use super::{Draft, boxes, checklist, json, lists, parallel_marks, table};
use crate::{Plan, PlanError};

static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)example|e\.g\.|like|format|template|sample|syntax|code|snippet")
});

pub(super) fn read(plan: &Plan, text: &str) -> Result<Draft, PlanError> {
    let (hidden, fences) = code_and_comments(text)?;
    let mut boxes = checklist::read(plan, text, &hidden);
    let choice = plan.list_key.as_deref().map(str::to_lowercase);
    let choice = choice.as_deref().filter(|choice| ["checklist", "json", "both"].contains(choice));
    let any_list = Plan { list_key: None, ..plan.clone() };
    let plan = if choice.is_some() { &any_list } else { plan };
    if boxes.items.is_empty() {
        let (fenced, rows) = (
            documents(plan, &fences).and_then(|found| lists::read(plan, &found)),
            table::read(plan, text, &hidden),
        );
        let has_tasks = fenced.as_ref().is_ok_and(|fenced| !fenced.items.is_empty());
        let mut fenced = if has_tasks || rows.items.is_empty() { fenced? } else { rows };
        fenced.notes.extend(boxes.notes);
        return Ok(fenced);
    }
    let whole = fences.iter().filter_map(|(_, content)| json::documents(content).ok());
    parallel_marks::apply(&mut boxes, &whole.flatten().collect::<Vec<Value>>());

    // Beside a checklist, JSON is most likely an example, unless it has the one flag made for plans.
    let with_passes: Fences =
        fences.iter().filter(|(_, content)| content.contains("\"passes\"")).cloned().collect();
    let is_plan = !with_passes.is_empty() && choice != Some("checklist");
    let documents = match is_plan {
        true => documents(plan, &with_passes)?,
        false => documents(plan, &fences).unwrap_or_default(),
    };
    let fenced = lists::read(plan, &documents).unwrap_or_default();
    Ok(choose(boxes, fenced, choice, is_plan))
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

/// A short label such as "Still to do:" is followed by a list with stray spaces, and not by code.
fn introduces_code(paragraph: &str) -> bool {
    let is_label = paragraph.trim_end_matches([' ', '\n', '*']).ends_with(':')
        && paragraph.split_whitespace().count() <= 5;
    !is_label || EXAMPLE.is_match(paragraph)
}

fn unless_it_hides_boxes(text: &str, range: &Range<usize>, what: &str) -> Result<(), PlanError> {
    if !text[range.clone()].lines().any(|line| boxes::mark_in(line).is_some()) {
        return Ok(());
    }
    let line = text[..range.start].matches('\n').count() + 1;
    Err(PlanError::Unreadable(format!(
        "the {what} on line {line} is never closed, and hides checkboxes"
    )))
}
