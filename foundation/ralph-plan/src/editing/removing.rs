//! The edits that may take one item out of a plan.

use super::{Edit, MOST_TRIES, lines, positions};
use crate::{Item, Plan, folder};

pub(super) fn edits(plan: &Plan, text: &str, item: &Item) -> Vec<Edit> {
    if folder::is_joined(text) {
        return Vec::new();
    }
    if let Some((index, _)) = &item.mark {
        return Vec::from_iter(lines(text).nth(*index).map(|(start, _)| block_at(text, start)));
    }
    let places = positions(text, item).into_iter().take(MOST_TRIES);
    if plan.is_yaml() {
        let dash_before = |at: usize| {
            lines(text)
                .take_while(|(start, _)| *start <= at)
                .filter(|(_, line)| line.trim_start().starts_with("- "))
                .last()
        };
        return places.filter_map(dash_before).map(|(start, _)| block_at(text, start)).collect();
    }
    places.flat_map(|at| objects_around(text, at)).collect()
}

/// The line at `start`, and those after it that are indented further.
fn block_at(text: &str, start: usize) -> Edit {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut block =
        lines(text).skip_while(|(at, _)| *at < start).filter(|(_, line)| !line.trim().is_empty());
    let first = block.next().unwrap_or((start, ""));
    let (at, last) =
        block.take_while(|(_, line)| indent(line) > indent(first.1)).last().unwrap_or(first);
    (start..at + last.len(), String::new())
}

/// What may be the JSON object that `at` lies in, with a comma on one side of it.
fn objects_around(text: &str, at: usize) -> Vec<Edit> {
    let is_object = |start: usize, end: usize| {
        serde_json::from_str::<serde_json::Value>(&text[start..end]).is_ok()
    };
    let ends: Vec<usize> =
        text[at..].match_indices('}').take(MOST_TRIES).map(|(offset, _)| at + offset + 1).collect();
    let starts = text[..at].rmatch_indices('{').take(MOST_TRIES).map(|(start, _)| start);
    let object = starts
        .flat_map(|start| ends.iter().map(move |end| (start, *end)))
        .find(|(start, end)| is_object(*start, *end));
    let edit = |(start, end): (usize, usize)| match (
        text[..start].trim_end().strip_suffix(','),
        text[end..].trim_start(),
    ) {
        (Some(before), _) => before.len()..end,
        (None, after) => {
            start..text.len() - after.strip_prefix(',').unwrap_or(after).trim_start().len()
        }
    };
    object.map(|object| (edit(object), String::new())).into_iter().collect()
}
