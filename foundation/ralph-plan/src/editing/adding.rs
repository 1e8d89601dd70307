//! The edits that may add an item after a plan's last.

use std::sync::LazyLock;

use ralph_support::text::pattern;
use regex::Regex;
use serde_json::Value;

use super::{Edit, MEMBER, MOST_TRIES, line_end, lines, positions};
use crate::{Item, Plan, folder, formats};

pub(super) fn edits(plan: &Plan, text: &str, items: &[Item], title: &str) -> Vec<Edit> {
    if let Some(last) = items.last().filter(|last| last.status_is_word) {
        return Vec::from_iter(if folder::is_joined(text) {
            task_file(plan, text, items, title)
        } else {
            table_row(text, last, title)
        });
    }
    if plan.is_yaml() {
        return yaml_edits(text, items, title);
    }
    [object_edits(text, items, title), line_edits(text, title)].concat()
}

fn task_file(plan: &Plan, text: &str, items: &[Item], title: &str) -> Option<Edit> {
    let id: String = serde_json::from_str(next_id(text, items)?.strip_prefix("\"id\": ")?).ok()?;
    let path = folder::task_dirs(plan.path())
        .first()?
        .join(format!("{id} - {}.md", ralph_support::text::slug(title)));
    let content = format!(
        "---\nid: {id}\ntitle: {}\nstatus: To Do\ndependencies: []\n---\n",
        Value::from(title)
    );
    Some((text.len()..text.len(), folder::join([(path.to_string_lossy().into_owned(), content)])))
}

/// A row after that of `last`, with nothing but a title and a status.
fn table_row(text: &str, last: &Item, title: &str) -> Option<Edit> {
    let (index, mark) = last.mark.as_ref()?;
    let (start, line) = lines(text).nth(*index)?;
    let status = line.get(..mark.start)?.matches('|').count();
    let cell = |(column, old): (usize, &str)| match old.trim() {
        _ if column == status => " To Do ".to_owned(),
        old if old == last.title => format!(" {title} "),
        _ => " ".repeat(old.len().min(1)),
    };
    let (row, end) = (
        line.trim_end().split('|').enumerate().map(cell).collect::<Vec<_>>().join("|"),
        start + line.trim_end().len(),
    );
    Some((end..end, format!("{}{row}", line_end(text))))
}

/// A new entry after the last item's: in a list of objects, or in a map from name to status.
fn yaml_edits(text: &str, items: &[Item], title: &str) -> Vec<Edit> {
    let Some(last) = items.last() else { return Vec::new() };
    let all: Vec<(usize, &str)> = lines(text).filter(|(_, line)| !line.trim().is_empty()).collect();
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let (title, line_end) = (Value::from(title), line_end(text));
    let mut edits: Vec<Edit> = Vec::new();
    for at in positions(text, last).into_iter().rev().take(MOST_TRIES) {
        let (so_far, later) = all.split_at(all.partition_point(|(start, _)| *start <= at));
        let Some((_, own)) = so_far.last() else { continue };
        let dash = so_far.iter().rfind(|(_, line)| line.trim_start().starts_with("- "));
        let in_list = dash.map(|(_, line)| {
            let spaces = " ".repeat(indent(line));
            let flag =
                if text.contains("completed:") { "completed: false" } else { "status: pending" };
            (indent(line), format!("{spaces}- title: {title}{line_end}{spaces}  {flag}{line_end}"))
        });
        let in_map =
            (indent(own), format!("{}{title}: backlog{line_end}", " ".repeat(indent(own))));
        for (depth, entry) in in_list.into_iter().chain([in_map]) {
            let next = later.iter().find(|(_, line)| indent(line) <= depth);
            let end = next.map_or(text.len(), |(start, _)| *start);
            let gap = if text[..end].ends_with('\n') { "" } else { line_end };
            edits.push((end..end, format!("{gap}{entry}")));
        }
    }
    edits
}

/// A new checkbox after each of the last ones and the lines under it, or else at the end.
fn line_edits(text: &str, title: &str) -> Vec<Edit> {
    let line_end = line_end(text);
    let mut ends: Vec<usize> = Vec::new();
    let mut is_in_item = false;
    for (offset, line) in lines(text).filter(|(_, line)| !line.trim().is_empty()) {
        let is_under_item = is_in_item && line.starts_with([' ', '\t']);
        if is_under_item {
            ends.pop();
        }
        is_in_item = is_under_item || formats::mark_in(line).is_some();
        ends.extend(is_in_item.then_some(offset + line.len()));
    }
    let edit = |at: usize| {
        let gap = if at == 0 || text[..at].ends_with('\n') { "" } else { line_end };
        (at..at, format!("{gap}- [ ] {title}{line_end}"))
    };
    ends.into_iter().rev().take(MOST_TRIES).chain([text.len()]).map(edit).collect()
}

/// A new JSON object with the last item's keys, after each brace that may be the end of that item.
fn object_edits(text: &str, items: &[Item], title: &str) -> Vec<Edit> {
    static KEY_BEFORE: LazyLock<Regex> = LazyLock::new(|| pattern(r#""([\w-]+)"\s*:\s*"$"#));
    let Some(last) = items.last() else { return Vec::new() };
    let keyed = |at: &usize| {
        let start = text.floor_char_boundary(at.saturating_sub(80));
        Some((*at, KEY_BEFORE.captures(&text[start..*at])?.get(1)?.as_str()))
    };
    let Some((at, title_key)) = positions(text, last).iter().rev().find_map(keyed) else {
        return Vec::new();
    };
    let mut members: Vec<String> = next_id(text, items).into_iter().collect();
    members.push(format!("\"{title_key}\": {}", Value::from(title)));
    // Each flag and status near the last item is set to open. The title and the id are neither.
    let mut near: Vec<regex::Captures<'_>> = MEMBER.captures_iter(text).collect();
    near.sort_by_key(|member| member.get(0).map(|whole| whole.start().abs_diff(at)));
    for member in near.iter().take(MOST_TRIES) {
        let (key, value) = (&member[1], &member[2]);
        let new = match value {
            "true" | "false" => format!("\"{key}\": false"),
            _ if ["status", "state"].contains(&key.to_lowercase().as_str()) => {
                format!(
                    "\"{key}\": \"{}\"",
                    if text.contains("\"pending\"") { "pending" } else { "open" }
                )
            }
            _ => continue,
        };
        if !members.contains(&new) {
            members.push(new);
        }
    }
    let object = format!("{{{}}}", members.join(", "));
    let line_end = line_end(text);
    let mut lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
    let is_json_lines = lines.all(|line| line.starts_with('{') && line.ends_with('}'));
    let mut edits: Vec<Edit> = Vec::new();
    for (offset, _) in text[at..].match_indices('}').take(MOST_TRIES) {
        let end = at + offset + 1;
        let line = text[..end].rsplit('\n').next().unwrap_or_default();
        let indent = &line[..line.len() - line.trim_start().len()];
        // JSON Lines have no commas, and the reader would let one pass.
        let ends_line = text[end..].lines().next().is_none_or(|rest| rest.trim().is_empty());
        if is_json_lines && ends_line {
            edits.push((end..end, format!("{line_end}{object}")));
        }
        edits.push((end..end, format!(",{line_end}{indent}{object}")));
    }
    edits
}

/// An `id` member that goes on from the highest, such as `"US-008"` after `"US-007"`.
fn next_id(text: &str, items: &[Item]) -> Option<String> {
    let split = |id: &str| {
        let prefix = id.trim_end_matches(|letter: char| letter.is_ascii_digit());
        Some((id[prefix.len()..].parse::<u64>().ok()?, prefix.to_owned(), id.len() - prefix.len()))
    };
    let (number, prefix, width) =
        items.iter().filter_map(|item| split(item.id.as_deref()?)).max()?;
    let next = format!("{prefix}{:0width$}", number.checked_add(1)?);
    let is_string = !prefix.is_empty() || text.contains(&format!("\"{number:0width$}\""));
    Some(format!("\"id\": {}", if is_string { Value::from(next).to_string() } else { next }))
}
