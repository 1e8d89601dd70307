//! One item, from an object of JSON or YAML. Keys match in any letter case, with or without `_` and `-`.

use serde_json::{Map, Value};

use crate::{Item, ItemStatus, Plan};

pub(super) const FLAGS: &[&str] =
    &["passes", "passed", "passing", "complete", "completed", "done", "isdone", "iscomplete"];
pub(super) const STATUSES: &[&str] = &["status", "state"];
const DONE: &[&str] = &[
    "done",
    "completed",
    "complete",
    "closed",
    "passed",
    "passing",
    "finished",
    "resolved",
    "true",
    "yes",
];
/// Their own tools never work on such items.
const SKIPPED: &[&str] = &["cancelled", "canceled", "tombstone", "deleted"];
pub(super) const TITLES: &[&str] =
    &["title", "name", "task", "description", "text", "summary", "content", "story", "feature"];
const CRITERIA: &[&str] = &[
    "description",
    "acceptancecriteria",
    "acceptance",
    "criteria",
    "steps",
    "teststrategy",
    "verification",
];
const NOTES: &[&str] = &["blockedreason", "reason", "blocker", "question", "notes", "note"];
pub(super) const DEPENDENCIES: &[&str] = &["dependson", "dependencies", "blockedby"];

const REMARKS: &[&str] = &[
    "parentchild",
    "related",
    "relatesto",
    "discoveredfrom",
    "repliesto",
    "duplicates",
    "supersedes",
    "tracks",
];

pub(super) type Object = Map<String, Value>;

pub(super) fn plain(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The values of `keys`, in the order of `keys`.
pub(super) fn fields<'a>(object: &'a Object, keys: &[&str]) -> Vec<&'a Value> {
    let rank = |key: &str| keys.iter().position(|wanted| *wanted == key);
    let mut found: Vec<(usize, &Value)> =
        object.iter().filter_map(|(key, value)| Some((rank(&plain(key))?, value))).collect();
    found.sort_by_key(|(rank, _)| *rank);
    found.into_iter().map(|(_, value)| value).collect()
}

pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub(super) fn status_of_word(plan: &Plan, word: &str) -> ItemStatus {
    plan.marked(word).unwrap_or(match plain(word).as_str() {
        "blocked" => ItemStatus::Blocked,
        word if SKIPPED.contains(&word) => ItemStatus::Skipped,
        word if DONE.contains(&word) => ItemStatus::Done,
        _ => ItemStatus::Open,
    })
}

/// A flag outranks a status, since prompts tell agents to flip the flag and leave the rest.
pub(super) fn status(plan: &Plan, object: &Object) -> Option<ItemStatus> {
    let said = match &plan.done_key {
        Some(key) => fields(object, &[&plain(key)]),
        None => {
            // `completed` may also hold a date, or null.
            let (flags, other): (Vec<_>, Vec<_>) =
                fields(object, FLAGS).into_iter().partition(|flag| flag.is_boolean());
            [flags, fields(object, STATUSES), other].concat()
        }
    };
    let read = |value: &&Value| match value {
        Value::Bool(done) => Some(if *done { ItemStatus::Done } else { ItemStatus::Open }),
        Value::Null => Some(ItemStatus::Open),
        Value::Number(number) => {
            Some(if number.as_u64() == Some(1) { ItemStatus::Done } else { ItemStatus::Open })
        }
        Value::String(word) => Some(status_of_word(plan, word)),
        _ => None,
    };
    let first = said.iter().find_map(read)?;
    let mut statuses: Vec<ItemStatus> = fields(object, STATUSES).iter().filter_map(read).collect();
    if fields(object, &["blocked"]).contains(&&Value::Bool(true)) {
        statuses.push(ItemStatus::Blocked);
    }
    let is_set_aside =
        |status: &ItemStatus| matches!(status, ItemStatus::Blocked | ItemStatus::Skipped);
    let set_aside = statuses.into_iter().find(is_set_aside).filter(|_| first != ItemStatus::Done);
    Some(set_aside.unwrap_or(first))
}

pub(super) fn title(plan: &Plan, object: &Object) -> Option<String> {
    let own = plan.title_key.as_deref().map(plain);
    fields(object, own.as_deref().as_slice())
        .into_iter()
        .chain(fields(object, TITLES))
        .find_map(scalar)
}

/// What `keys` hold, each as one value or as a list.
fn entries<'a>(object: &'a Object, keys: &[&str]) -> impl Iterator<Item = &'a Value> + use<'a> {
    let values = fields(object, keys).into_iter();
    values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}

/// `entry` itself, or if it is an object what it has under one of `keys`.
fn text_of(entry: &Value, keys: &[&str]) -> Option<String> {
    scalar(entry).or_else(|| fields(entry.as_object()?, keys).into_iter().find_map(scalar))
}

/// The ids that `object` waits for. Beads has links of several types, of which `blocks` makes an issue wait.
pub(super) fn dependencies(object: &Object) -> Vec<String> {
    let makes_wait = |link: &&Value| {
        let kind = link.as_object().and_then(|link| {
            fields(link, &["type", "dependencytype"]).into_iter().find_map(scalar)
        });
        kind.is_none_or(|kind| !REMARKS.contains(&plain(&kind).as_str()))
    };
    let links = entries(object, DEPENDENCIES).filter(makes_wait);
    links.filter_map(|link| text_of(link, &["dependsonid", "id"])).collect()
}

pub(super) fn item(plan: &Plan, value: &Value) -> Item {
    let Some(object) = value.as_object() else {
        let title = scalar(value).unwrap_or_else(|| value.to_string());
        return Item { title, ..Item::default() };
    };
    let first = |keys: &[&str]| fields(object, keys).into_iter().find_map(scalar);
    let id = first(&["id", "key"]);
    let mut criteria: Vec<String> =
        entries(object, CRITERIA).filter_map(|entry| text_of(entry, TITLES)).collect();
    let title = title(plan, object)
        .or(id.clone())
        .or(criteria.first().cloned())
        .unwrap_or_else(|| "untitled".into());
    criteria.retain(|criterion| *criterion != title);
    let mut item = Item {
        id,
        title,
        status: status(plan, object).unwrap_or_default(),
        criteria,
        depends_on: dependencies(object),
        group: first(&["parallelgroup"]).filter(|group| group != "0"),
        priority: first(&["priority"]).and_then(|priority| priority.parse().ok()),
        notes: first(NOTES),
        ..Item::default()
    };
    entries(object, &["check"]).filter_map(scalar).for_each(|command| item.add_check(&command));
    item
}
