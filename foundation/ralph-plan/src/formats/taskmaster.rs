//! Taskmaster's `tasks.json`, which keeps a separate list under each tag.

use ralph_support::{Remedy, text};
use serde_json::Value;

use super::{Draft, lists};
use crate::Plan;

const DEFAULT_TAG: &str = "master";

pub(super) fn read(plan: &Plan, document: &Value) -> Option<Draft> {
    let tags = document.as_object()?;
    let is_tagged = tags.values().all(|tag| tag["tasks"].is_array());
    // Without a sign of Taskmaster, these are sibling lists such as a front end's and a back end's.
    if !is_tagged || !(tags.contains_key(DEFAULT_TAG) || plan.state_file().is_some()) {
        return None;
    }
    let mut choices = plan.current_tag.as_deref().into_iter().chain([DEFAULT_TAG]);
    let (tag, list) = choices.find_map(|tag| tags.get_key_value(tag)).or(tags.iter().next())?;
    let mut draft = lists::read(plan, std::slice::from_ref(list)).ok()?;
    if tags.len() > 1 {
        let others = text::list(tags.keys().filter(|other| *other != tag));
        draft.notes.push(format!(
            "The tasks under the tag `{tag}` are read, and not those under {others}. For another tag, {}.",
            Remedy::ChooseList
        ));
    }
    Some(draft)
}
