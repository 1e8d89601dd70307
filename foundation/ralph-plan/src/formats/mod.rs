//! From a plan's text to its items, with one file for each format.
//!
//! A format that is a shape of JSON or YAML needs a function like those in [`SHAPES`], and a row there.

mod backlog;
mod bmad;
mod boxes;
mod checklist;
mod checklist_order;
mod dependencies;
mod json;
mod lists;
mod markdown;
mod object;
mod phases;
mod table;
mod taskmaster;
mod yaml;

use serde_json::Value;

pub(super) use self::boxes::mark_in;
use super::{Item, Plan, PlanError};

/// Each returns `None` if the document does not have its shape. What none has is read as plain lists.
const SHAPES: &[fn(&Plan, &Value) -> Option<Draft>] = &[taskmaster::read, phases::read, bmad::read];

const UNREAD_CHECKS: &str =
    "The checks on these lines are not run. Each needs one command in backticks, after its item";

/// What a format has found.
#[derive(Default)]
pub(super) struct Draft {
    pub items: Vec<Item>,
    /// For each stage, those that must be finished before it. The items of one stage may be worked on
    /// together.
    pub stages: Vec<Vec<usize>>,
    /// The stages for which the plan itself says what they wait for. The others only come in order.
    pub with_dependencies: Vec<usize>,
    /// Each heading with a line such as `Depends on: Phase 1` under it, its stage, and the rest of that line.
    pub phases: Vec<(String, usize, String)>,
    /// What the user should know about how the file was read.
    pub notes: Vec<String>,
}

impl Draft {
    /// Adds a stage that follows the last, and returns its index.
    fn next_stage(&mut self) -> usize {
        self.stages.push(self.stages.len().checked_sub(1).into_iter().collect());
        self.stages.len() - 1
    }

    /// Tells the user what the lines with these `numbers` have in common, if there are any.
    fn note_lines(&mut self, what: &str, numbers: Vec<usize>) {
        if !numbers.is_empty() {
            let numbers = ralph_support::text::list(numbers.iter().map(usize::to_string));
            self.notes.push(format!("{what}: {numbers}."));
        }
    }

    /// Adds the items of `other` as one last stage.
    fn append(&mut self, other: Self) {
        let stage = self.next_stage();
        let unordered = |item: Item| Item { stage, after: Vec::new(), ..item };
        self.items.extend(other.items.into_iter().map(unordered));
    }
}

/// `text` has no byte-order mark, and its lines end in `\n`.
pub(super) fn read(plan: &Plan, text: &str) -> Result<Draft, PlanError> {
    if text.trim().is_empty() {
        return Ok(Draft::default());
    }
    if crate::folder::is_joined(text) {
        return backlog::read(plan, text);
    }
    if plan.is_yaml() {
        return read_documents(plan, &[yaml::document(text)?]);
    }
    let not_json = match json::documents(text) {
        Ok(documents) => return read_documents(plan, &documents),
        Err(error) => error,
    };
    let draft = markdown::read(plan, text)?;
    let ending = plan.ending();
    let is_meant_as_json =
        ending.starts_with("json") || ending == "ndjson" || text.trim_start().starts_with('{');
    if draft.items.is_empty() && is_meant_as_json { Err(not_json) } else { Ok(draft) }
}

fn read_documents(plan: &Plan, documents: &[Value]) -> Result<Draft, PlanError> {
    if let ([document], None) = (documents, &plan.list_key)
        && let Some(draft) = SHAPES.iter().find_map(|read| read(plan, document))
    {
        return Ok(draft);
    }
    lists::read(plan, documents)
}
