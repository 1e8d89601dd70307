//! Auto-Claude's `implementation_plan.json`: `phases[].subtasks[]`.

use std::collections::HashMap;

use serde_json::Value;

use super::Draft;
use super::object::{self, DEPENDENCIES, Object, fields, scalar};
use crate::{Item, Plan};

fn subtasks(phase: &Object) -> &[Value] {
    let list = fields(phase, &["subtasks"]).into_iter().find_map(Value::as_array);
    list.map_or(&[], Vec::as_slice)
}

pub(super) fn read(plan: &Plan, document: &Value) -> Option<Draft> {
    let phases =
        fields(document.as_object()?, &["phases"]).into_iter().find_map(Value::as_array)?;
    let phases: Vec<&Object> = phases.iter().map(Value::as_object).collect::<Option<_>>()?;
    let mut all = phases.iter().flat_map(|phase| subtasks(phase)).filter_map(Value::as_object);
    if !all.any(|subtask| object::status(plan, subtask).is_some()) {
        return None;
    }
    // Another phase names it by its id or by its number.
    let mut index_of: HashMap<String, usize> = HashMap::new();
    for (index, phase) in phases.iter().enumerate() {
        let names = fields(phase, &["id", "phase"]).into_iter().filter_map(scalar);
        index_of.extend(names.map(|name| (name, index)));
    }

    let mut draft = Draft::default();
    for phase in phases {
        let stage = draft.next_stage();
        if !fields(phase, DEPENDENCIES).is_empty() {
            let names = object::dependencies(phase);
            draft.with_dependencies.push(stage);
            draft.stages[stage] =
                names.iter().filter_map(|name| index_of.get(name).copied()).collect();
        }
        let is_parallel = fields(phase, &["parallelsafe"]).contains(&&Value::Bool(true));
        for (position, subtask) in subtasks(phase).iter().enumerate() {
            let mut item =
                Item { stage, group: object::title(plan, phase), ..object::item(plan, subtask) };
            if !is_parallel && position > 0 {
                item.after.push(draft.items.len() - 1);
            }
            draft.items.push(item);
        }
    }
    Some(draft)
}
