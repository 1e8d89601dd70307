//! Changes a plan's text, and disturbs no other byte of it.
//!
//! Plans come in too many shapes for each to have a writer. So each likely edit is tried, and the first
//! is kept after which the plan reads as it should.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Item, ItemStatus, Plan, PlanError, markdown};
use crate::text::pattern;

/// How many places are tried for one edit.
const MOST_TRIES: usize = 24;

/// A JSON member whose value could say where an item stands.
static MEMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#""([\w-]+)"\s*:\s*(true|false|null|[01]\b|"[\w -]{0,20}")"#));

type Edit = (Range<usize>, String);

fn applied(text: &str, (range, new): &Edit) -> String {
    format!("{}{new}{}", &text[..range.start], &text[range.end..])
}

fn outline(items: &[Item]) -> Vec<(&str, ItemStatus)> {
    items.iter().map(|item| (item.title.as_str(), item.status)).collect()
}

/// Where `title` stands in `text`, as plain text or within a JSON string.
fn positions(text: &str, title: &str) -> Vec<usize> {
    let quoted = Value::from(title).to_string();
    let escaped = &quoted[1..quoted.len() - 1];
    let found = text.match_indices(title).chain(text.match_indices(escaped));
    let mut positions: Vec<usize> = found.map(|(at, _)| at).collect();
    positions.sort_unstable();
    positions.dedup();
    positions
}

/// The lines of `text`, each with its offset and its line end.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |offset, line| {
        *offset += line.len();
        Some((*offset - line.len(), line))
    })
}

impl Plan {
    /// `text` with the item at `index` marked as `status`.
    pub fn with_status(
        &self,
        text: &str,
        index: usize,
        status: ItemStatus,
    ) -> Result<String, PlanError> {
        let items = self.parse(text)?.items;
        let cannot = || {
            PlanError::Unreadable(format!("item {} cannot be changed in this layout", index + 1))
        };
        let title = &items.get(index).ok_or_else(cannot)?.title;
        let mut wanted = outline(&items);
        if std::mem::replace(&mut wanted[index].1, status) == status {
            return Ok(text.to_owned());
        }
        let edits = box_edits(text, title, status)
            .into_iter()
            .chain(self.member_edits(text, title, status));
        let reads_right =
            |edited: &String| self.parse(edited).is_ok_and(|list| outline(&list.items) == wanted);
        edits.map(|edit| applied(text, &edit)).find(reads_right).ok_or_else(cannot)
    }

    /// `text` with a new open item after its last, unless it has an open one of that title.
    pub fn with_item(&self, text: &str, title: &str) -> Result<String, PlanError> {
        let items = match self.parse(text) {
            Err(PlanError::Empty) => Vec::new(),
            list => list?.items,
        };
        let new = (title, ItemStatus::Open);
        if outline(&items).contains(&new) {
            return Ok(text.to_owned());
        }
        let mut edits = object_edits(text, &items, title);
        edits.extend(line_edits(text, title));
        let reads_right = |edited: &String| {
            let Ok(list) = self.parse(edited) else { return false };
            let mut others = outline(&list.items);
            others.retain(|item| *item != new);
            list.total == items.len() + 1 && others == outline(&items)
        };
        let edited = edits.iter().map(|edit| applied(text, edit)).find(reads_right);
        edited.ok_or_else(|| PlanError::Unreadable("no item can be added in this layout".into()))
    }

    /// Changes to the JSON members that are nearest to `title`.
    fn member_edits(&self, text: &str, title: &str, status: ItemStatus) -> Vec<Edit> {
        let positions = positions(text, title);
        let mut values: Vec<regex::Match<'_>> =
            MEMBER.captures_iter(text).filter_map(|member| member.get(2)).collect();
        // The word that the plan already has for done is the one that its other readers know.
        let usual = ["completed", "closed", "complete", "pending", "todo"];
        let (done, open) = usual.split_at(3);
        let word_among = |words: &[&'static str], default| {
            words
                .iter()
                .copied()
                .find(|word| text.contains(&format!("\"{word}\"")))
                .unwrap_or(default)
        };
        let own = self
            .marks
            .iter()
            .find(|(_, meaning)| *meaning == status)
            .map(|(word, _)| word.as_str());
        let word = own.unwrap_or(match status {
            ItemStatus::Done => word_among(done, "done"),
            ItemStatus::Open => word_among(open, "open"),
            ItemStatus::Blocked => "blocked",
        });
        values.sort_by_cached_key(|value| {
            positions.iter().take(MOST_TRIES).map(|at| at.abs_diff(value.start())).min()
        });
        let edit = |value: &regex::Match<'_>| {
            let new = match value.as_str() {
                "true" => "false".into(),
                "false" | "null" => "true".into(),
                "0" => "1".into(),
                "1" => "0".into(),
                _ => Value::from(word).to_string(),
            };
            (value.range(), new)
        };
        values.iter().take(MOST_TRIES).map(edit).collect()
    }
}

/// Changes to the box of each line that ends in `title`.
fn box_edits(text: &str, title: &str, status: ItemStatus) -> Vec<Edit> {
    let mark = match status {
        ItemStatus::Open => " ",
        ItemStatus::Done => "x",
        ItemStatus::Blocked => "!",
    };
    let with_title = lines(text).filter(|(_, line)| line.trim_end().ends_with(title));
    let edit = |(offset, line): (usize, &str)| {
        let range = markdown::mark_in(line)?;
        Some((offset + range.start..offset + range.end, mark.to_owned()))
    };
    with_title.filter_map(edit).take(MOST_TRIES).collect()
}

/// A new checkbox after each of the last ones and the lines under it, or else at the end.
fn line_edits(text: &str, title: &str) -> Vec<Edit> {
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut ends: Vec<usize> = Vec::new();
    let mut is_in_item = false;
    for (offset, line) in lines(text).filter(|(_, line)| !line.trim().is_empty()) {
        let is_under_item = is_in_item && line.starts_with([' ', '\t']);
        if is_under_item {
            ends.pop();
        }
        is_in_item = is_under_item || markdown::mark_in(line).is_some();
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
    let Some((at, title_key)) = positions(text, &last.title).iter().rev().find_map(keyed) else {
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
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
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
