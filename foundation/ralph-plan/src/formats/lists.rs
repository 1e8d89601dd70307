//! Lists of objects, wherever in a document they lie, as in `prd.json`, beads and ralphy's YAML.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ralph_support::text;
use serde_json::{Map, Value};

use super::Draft;
use super::object::{FLAGS, Object, STATUSES, fields, item, plain, status, title};
use crate::{Item, ItemStatus, Plan, PlanError};

const LISTS: &[&str] =
    &["userstories", "stories", "features", "tasks", "requirements", "items", "todos", "issues"];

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

pub(super) fn read(plan: &Plan, documents: &[Value]) -> Result<Draft, PlanError> {
    let mut lists: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
    for document in documents {
        let mut inner = BTreeMap::new();
        collect(plan, "", document, plan.list_key.is_none(), &mut inner);
        let holds_items =
            inner.iter().any(|(key, list)| is_list_key(plan, key) && has_flags(plan, list));
        let stands_alone = document
            .as_object()
            .is_some_and(|object| title(plan, object).is_some() || status(plan, object).is_some());
        let is_line = matches!(plan.ending().as_str(), "jsonl" | "ndjson");
        let is_item = stands_alone
            && (inner.is_empty() || (!holds_items && (is_line || has_flags(plan, &[document]))));
        // A file that says how something stands is no plan, and would often read as a finished one.
        if is_item && documents.len() == 1 && (plan.ending() == "json" || plan.is_yaml()) {
            return Err(PlanError::Unreadable(format!(
                "it is one object, with no list of tasks. {}",
                crate::SHAPES
            )));
        }
        if is_item && plan.list_key.is_none() {
            inner = BTreeMap::from([(String::new(), vec![document])]);
        }
        inner.into_iter().for_each(|(key, list)| lists.entry(key).or_default().extend(list));
    }
    if lists.values().all(Vec::is_empty) {
        return Ok(Draft::default());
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
    let taken: Vec<&Value> = lists.into_values().flatten().collect();
    let mut draft = in_order(taken.iter().map(|value| item(plan, value)).collect());
    // Whoever has named the flag has said which one counts.
    if plan.done_key.is_none() {
        draft.notes.extend(contradicting_flags(&taken, &draft.items));
    }
    // Whoever has named the list knows of the others.
    if plan.list_key.is_none() {
        let taken = taken.into_iter().map(std::ptr::from_ref).collect();
        let mut unread: Vec<String> = Vec::new();
        for document in documents {
            find_unread(plan, document, &taken, &mut unread);
        }
        draft.notes.extend((!unread.is_empty()).then(|| {
            format!(
                "These entries are open, and not in a list that is read: {}.",
                text::list(unread)
            )
        }));
    }
    Ok(draft)
}

/// Names the items that are done by one flag and open by another.
fn contradicting_flags(objects: &[&Value], items: &[Item]) -> Option<String> {
    let has_false_flag = |value: &Value| {
        value.as_object().is_some_and(|object| fields(object, FLAGS).contains(&&Value::Bool(false)))
    };
    let titles: Vec<String> = (objects.iter().zip(items))
        .filter(|(value, item)| item.status == ItemStatus::Done && has_false_flag(value))
        .map(|(_, item)| format!("{:.80}", item.title))
        .collect();
    (!titles.is_empty()).then(|| {
        format!(
            "These items count as done, though one of their flags is false: {}.",
            text::list(titles)
        )
    })
}

/// Adds the titles of the open objects in `value` that neither are nor hold one of the items, which are `taken`.
/// Returns whether `value` is or holds one.
fn find_unread(
    plan: &Plan,
    value: &Value,
    taken: &HashSet<*const Value>,
    unread: &mut Vec<String>,
) -> bool {
    if taken.contains(&std::ptr::from_ref(value)) {
        return true;
    }
    let members = value.as_object().into_iter().flat_map(Map::values);
    let mut holds_item = false;
    for member in members.chain(value.as_array().into_iter().flatten()) {
        holds_item |= find_unread(plan, member, taken, unread);
    }
    let is_open = |object: &&Object| status(plan, object).is_some_and(ItemStatus::needs_work);
    let open = value.as_object().filter(|_| !holds_item).filter(is_open);
    unread.extend(open.and_then(|object| title(plan, object)).map(|title| format!("{title:.80}")));
    holds_item
}

/// In a plan with parallel groups, each group is a stage, and so is each item outside them.
fn in_order(items: Vec<Item>) -> Draft {
    let mut draft = Draft::default();
    let has_groups = items.iter().any(|item| item.group.is_some());
    let mut stage_of_group: HashMap<Option<String>, usize> = HashMap::new();
    for mut item in items {
        item.stage = match &item.group {
            None if has_groups => draft.next_stage(),
            group => *stage_of_group.entry(group.clone()).or_insert_with(|| draft.next_stage()),
        };
        draft.items.push(item);
    }
    draft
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
