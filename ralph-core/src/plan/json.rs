//! Lists of objects, wherever in a JSON document they lie. Keys match in any letter case, with or
//! without `_` and `-`.

use std::collections::{BTreeMap, BTreeSet};

use jsonc_parser::ParseOptions;
use serde_json::{Map, Value};

use super::{Item, ItemStatus, Plan, PlanError};

const LISTS: &[&str] =
    &["userstories", "stories", "features", "tasks", "requirements", "items", "todos", "issues"];
const FLAGS: &[&str] =
    &["passes", "passed", "passing", "complete", "completed", "done", "isdone", "iscomplete"];
const STATUSES: &[&str] = &["status", "state"];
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
const TITLES: &[&str] =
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
const DEPENDENCIES: &[&str] = &["dependson", "dependencies", "blockedby"];

type Object = Map<String, Value>;

/// One document, or one to a line. Comments and trailing commas are fine.
pub(super) fn documents(text: &str) -> Result<Vec<Value>, PlanError> {
    let parse =
        |text: &str| jsonc_parser::parse_to_serde_value::<Value>(text, &ParseOptions::default());
    let is_document = |value: &Value| {
        value.is_object()
            || value.as_array().is_some_and(|list| list.iter().all(|item| !item.is_null()))
    };
    let invalid = |why: String| PlanError::Unreadable(format!("it is not valid JSON: {why}"));
    let error = match parse(text) {
        Ok(value) if is_document(&value) => return Ok(vec![value]),
        Ok(_) => "it is neither an object nor a list".to_owned(),
        Err(error) => error.to_string(),
    };
    let mut documents = Vec::new();
    for (index, line) in text.lines().enumerate() {
        match parse(line.trim().trim_end_matches(',')) {
            Ok(Value::Null) => {}
            Ok(value) if value.is_object() => documents.push(value),
            _ if documents.is_empty() => return Err(invalid(error)),
            _ => return Err(invalid(format!("line {} is not an object", index + 1))),
        }
    }
    if documents.is_empty() { Err(invalid(error)) } else { Ok(documents) }
}

pub(super) fn mentions_a_flag(plan: &Plan, text: &str) -> bool {
    let text = text.to_lowercase();
    let mut keys = FLAGS.iter().chain(STATUSES).copied().chain(plan.done_key.as_deref());
    keys.any(|key| text.contains(&format!("\"{}\"", key.to_lowercase())))
}

/// Among one object for each item, one that has no flag and no key in common with them is none.
pub(super) fn drop_examples(plan: &Plan, documents: &mut Vec<Value>) {
    let flagged = documents
        .iter()
        .filter_map(Value::as_object)
        .filter(|object| status(plan, object).is_some());
    let keys: BTreeSet<String> = flagged.flat_map(Map::keys).cloned().collect();
    let belongs =
        |object: &Object| object.iter().any(|(key, value)| keys.contains(key) || value.is_array());
    documents.retain(|document| keys.is_empty() || document.as_object().is_none_or(belongs));
}

pub(super) fn items(plan: &Plan, documents: &[Value]) -> Result<Vec<Item>, PlanError> {
    let mut lists: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
    for document in documents {
        let mut inner = BTreeMap::new();
        collect(plan, "", document, plan.list_key.is_none(), &mut inner);
        let holds_items =
            inner.iter().any(|(key, list)| is_list_key(plan, key) && has_flags(plan, list));
        let stands_alone = document
            .as_object()
            .is_some_and(|object| title(plan, object).is_some() || status(plan, object).is_some());
        let is_item =
            stands_alone && (inner.is_empty() || (!holds_items && has_flags(plan, &[document])));
        if is_item && plan.list_key.is_none() {
            inner = BTreeMap::from([(String::new(), vec![document])]);
        }
        inner.into_iter().for_each(|(key, list)| lists.entry(key).or_default().extend(list));
    }
    if lists.values().all(Vec::is_empty) {
        return Ok(Vec::new());
    }
    if !lists.values().any(|list| has_flags(plan, list)) {
        return Err(PlanError::NoFlag);
    }
    // Beside a list of items, another counts if it is plainly one too: risks have a status as well.
    let has_named = lists.iter().any(|(key, list)| is_list_key(plan, key) && has_flags(plan, list));
    lists.retain(|key, list| {
        let objects = || list.iter().filter_map(|value| value.as_object());
        let is_ticked_off =
            objects().any(|object| fields(object, FLAGS).iter().any(|flag| flag.is_boolean()));
        let is_tasks = matches!(key.as_str(), "tasks" | "todos") && objects().next().is_some();
        is_ticked_off
            || is_tasks
            || (has_flags(plan, list) && (is_list_key(plan, key) || !has_named))
    });
    Ok(lists.into_values().flatten().map(|value| item(plan, value)).collect())
}

fn plain(key: &str) -> String {
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_list_key(plan: &Plan, key: &str) -> bool {
    key.is_empty()
        || LISTS.contains(&key)
        || plan.list_key.as_deref().is_some_and(|named| plain(named) == key)
}

fn has_flags(plan: &Plan, list: &[&Value]) -> bool {
    list.iter().filter_map(|value| value.as_object()).any(|object| status(plan, object).is_some())
}

/// Gathers the lists under `value` by their keys. The search ends at a list of items, so that
/// subtasks are not items; it goes through tags, phases and epics.
fn collect<'a>(
    plan: &Plan,
    key: &str,
    value: &'a Value,
    wanted: bool,
    lists: &mut BTreeMap<String, Vec<&'a Value>>,
) {
    let wanted = wanted
        || (plan.list_key.is_some()
            && !key.is_empty()
            && plan.list_key.as_deref().map(plain).as_deref() == Some(key));
    let members: Vec<&Value> = match value {
        Value::Array(members) => members.iter().collect(),
        Value::Object(members) if !key.is_empty() && members.values().all(Value::is_object) => {
            members.values().collect()
        }
        _ => Vec::new(),
    };
    if wanted && is_list_key(plan, key) && has_flags(plan, &members) {
        return lists.entry(key.into()).or_default().extend(members);
    }
    let mut inner = BTreeMap::new();
    match value {
        Value::Object(object) => object
            .iter()
            .for_each(|(key, value)| collect(plan, &plain(key), value, wanted, &mut inner)),
        _ => members.iter().for_each(|member| collect(plan, "member", member, wanted, &mut inner)),
    }
    let holds_items =
        inner.iter().any(|(key, list)| is_list_key(plan, key) && has_flags(plan, list));
    let is_list = value.is_array()
        && (is_list_key(plan, key) || members.iter().any(|member| member.is_object()));
    if wanted && is_list && !holds_items {
        inner = BTreeMap::from([(key.into(), members)]);
    }
    inner.into_iter().for_each(|(key, list)| lists.entry(key).or_default().extend(list));
}

/// The values of `keys`, in the order of `keys`.
fn fields<'a>(object: &'a Object, keys: &[&str]) -> Vec<&'a Value> {
    let rank = |key: &str| keys.iter().position(|wanted| *wanted == key);
    let mut found: Vec<(usize, &Value)> =
        object.iter().filter_map(|(key, value)| Some((rank(&plain(key))?, value))).collect();
    found.sort_by_key(|(rank, _)| *rank);
    found.into_iter().map(|(_, value)| value).collect()
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// A flag outranks a status, since prompts tell agents to flip the flag and leave the rest.
fn status(plan: &Plan, object: &Object) -> Option<ItemStatus> {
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
        Value::String(word) => Some(plan.marked(word).unwrap_or(match plain(word).as_str() {
            "blocked" => ItemStatus::Blocked,
            word if DONE.contains(&word) => ItemStatus::Done,
            _ => ItemStatus::Open,
        })),
        _ => None,
    };
    let first = said.iter().find_map(read)?;
    let blocked = fields(object, STATUSES)
        .iter()
        .filter_map(read)
        .any(|status| status == ItemStatus::Blocked)
        || fields(object, &["blocked"]).contains(&&Value::Bool(true));
    Some(if blocked && first != ItemStatus::Done { ItemStatus::Blocked } else { first })
}

fn title(plan: &Plan, object: &Object) -> Option<String> {
    let own = plan.title_key.as_deref().map(plain);
    fields(object, own.as_deref().as_slice())
        .into_iter()
        .chain(fields(object, TITLES))
        .find_map(scalar)
}

fn item(plan: &Plan, value: &Value) -> Item {
    let Some(object) = value.as_object() else {
        return Item {
            title: scalar(value).unwrap_or_else(|| value.to_string()),
            ..Item::default()
        };
    };
    let id = fields(object, &["id", "key"]).into_iter().find_map(scalar);
    let entries = |keys: &[&str], inner: &[&str]| -> Vec<String> {
        let all = fields(object, keys)
            .into_iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        all.filter_map(|entry| {
            scalar(entry).or_else(|| fields(entry.as_object()?, inner).into_iter().find_map(scalar))
        })
        .collect()
    };
    let mut criteria = entries(CRITERIA, TITLES);
    let title = title(plan, object)
        .or(id.clone())
        .or(criteria.first().cloned())
        .unwrap_or_else(|| "untitled".into());
    criteria.retain(|criterion| *criterion != title);
    let depends_on = entries(DEPENDENCIES, &["dependsonid", "id"]);
    Item {
        id,
        title,
        status: status(plan, object).unwrap_or_default(),
        criteria,
        depends_on,
        parent: None,
        notes: fields(object, NOTES).into_iter().find_map(scalar),
    }
}
