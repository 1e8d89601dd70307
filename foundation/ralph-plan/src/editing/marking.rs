//! The edits that may change where one item stands.

use regex::Match;

use super::{Edit, MEMBER, MOST_TRIES, YAML_MEMBER, line_end, lines, positions};
use crate::{Item, ItemStatus, Plan};

pub(super) fn edits(
    plan: &Plan,
    text: &str,
    items: &[Item],
    index: usize,
    status: ItemStatus,
) -> Vec<Edit> {
    let item = &items[index];
    if let Some((line, mark)) = &item.mark {
        let new = match status {
            ItemStatus::Done if item.status_is_word => "Done",
            ItemStatus::Blocked if item.status_is_word => "Blocked",
            ItemStatus::Skipped if item.status_is_word => "Cancelled",
            ItemStatus::Open if item.status_is_word => "To Do",
            ItemStatus::Done => "x",
            ItemStatus::Blocked => "!",
            _ => " ",
        };
        let start = lines(text).nth(*line).map(|(start, _)| start);
        return Vec::from_iter(
            start.map(|start| (start + mark.start..start + mark.end, new.into())),
        );
    }
    let mut places = positions(text, item);
    // A title may stand in many places, as "Task 1" does. The likeliest is as far into the file as the
    // item is into the list.
    places.sort_by_key(|at| at.abs_diff(text.len() / items.len() * index));
    places.truncate(MOST_TRIES);

    let pattern = if plan.is_yaml() { &YAML_MEMBER } else { &MEMBER };
    let mut members: Vec<(&str, Match<'_>)> = (pattern.captures_iter(text))
        .filter_map(|member| Some((member.get(1)?.as_str(), member.get(2)?)))
        .collect();
    members
        .sort_by_cached_key(|(_, value)| places.iter().map(|at| at.abs_diff(value.start())).min());
    members.truncate(4 * MOST_TRIES);

    let word = word_for(plan, text, status);
    let mut edits: Vec<Edit> =
        members.iter().map(|(_, value)| (value.range(), changed(value.as_str(), word))).collect();
    // The item may have no status, or only a flag, which cannot say that it is blocked.
    let flag = members.iter().find(|(_, value)| matches!(value.as_str(), "true" | "false"));
    let new_member = match (status, flag) {
        (ItemStatus::Blocked, _) => ("blocked", "true".into()),
        (ItemStatus::Done, Some((key, _))) if *key != "blocked" => (*key, "true".into()),
        _ => ("status", format!("\"{word}\"")),
    };
    for member in [new_member, ("status", format!("\"{word}\""))] {
        edits.extend(places.iter().filter_map(|at| member_before(plan, text, *at, &member)));
    }
    edits
}

/// The word that the plan already has for a status is the one that its other readers know.
fn word_for<'a>(plan: &'a Plan, text: &str, status: ItemStatus) -> &'a str {
    if let Some((own, _)) = plan.marks.iter().find(|(_, meaning)| *meaning == status) {
        return own;
    }
    let (usual, default): (&[&str], &str) = match status {
        ItemStatus::Done => (&["done", "completed", "closed", "complete"], "done"),
        ItemStatus::Open => (&["pending", "todo", "backlog"], "open"),
        ItemStatus::Blocked => (&[], "blocked"),
        ItemStatus::Skipped => (&[], "cancelled"),
    };
    let is_used = |word: &&str| {
        [": \"", ":\"", ": "].iter().any(|before| text.contains(&format!("{before}{word}")))
    };
    usual.iter().copied().find(is_used).unwrap_or(default)
}

fn changed(value: &str, word: &str) -> String {
    match value {
        "true" => "false".into(),
        "false" | "null" => "true".into(),
        "0" => "1".into(),
        "1" => "0".into(),
        quoted if quoted.starts_with(['"', '\'']) => format!("{0}{word}{0}", &quoted[..1]),
        _ => word.into(),
    }
}

/// Puts a member before the one whose value is at `at`.
fn member_before(
    plan: &Plan,
    text: &str,
    at: usize,
    (key, value): &(&str, String),
) -> Option<Edit> {
    let line_start = text[..at].rfind('\n').map_or(0, |end| end + 1);
    let before = &text[line_start..at];
    let indent = before.len() - before.trim_start_matches([' ', '\t', '-']).len();
    if plan.is_yaml() {
        let start = line_start + indent;
        return Some((
            start..start,
            format!("{key}: {value}{}{}", line_end(text), " ".repeat(indent)),
        ));
    }
    let before_key_ends = before[..before.rfind("\":")?].rfind('"')?;
    let gap = match before_key_ends == indent {
        true => format!("{}{}", line_end(text), &before[..indent]),
        false => " ".into(),
    };
    let start = line_start + before_key_ends;
    Some((start..start, format!("\"{key}\": {value},{gap}")))
}
