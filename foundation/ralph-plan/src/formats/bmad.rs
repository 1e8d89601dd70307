//! BMAD's `sprint-status.yaml`: `development_status` maps stories such as `1-2-cart` to a status.

use serde_json::{Value, json};

use super::Draft;
use super::object::{self, fields};
use crate::{Item, Plan};

/// The epic's number and the story's. The map has lost the order of its keys.
fn numbers(story: &str) -> Vec<u32> {
    let parts = story.split(|letter: char| !letter.is_ascii_digit());
    parts.map_while(|part| part.parse().ok()).collect()
}

pub(super) fn read(plan: &Plan, document: &Value) -> Option<Draft> {
    let map = fields(document.as_object()?, &["developmentstatus"]).pop()?.as_object()?;
    let mut stories: Vec<(&String, &Value)> = map.iter().collect();
    stories.retain(|(name, _)| !name.to_lowercase().starts_with("epic-"));
    stories.sort_by_cached_key(|(name, _)| numbers(name));

    let mut draft = Draft::default();
    for (name, status) in stories {
        let group = numbers(name).first().map(|epic| format!("epic-{epic}"));
        let stage = match draft.items.last() {
            Some(last) if last.group == group => last.stage,
            _ => draft.next_stage(),
        };
        let item = object::item(plan, &json!({ "id": name, "status": status }));
        draft.items.push(Item { stage, group, ..item });
    }
    Some(draft)
}
