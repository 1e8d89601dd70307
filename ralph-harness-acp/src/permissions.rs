//! Answering `session/request_permission` with nobody there to ask.

use std::path::{Component, Path};

use ralph_core::agent::Access;
use ralph_core::agent::harness::Json;

/// A tool call, as far as its updates have described it.
#[derive(Default)]
pub(crate) struct ToolCall {
    pub id: String,
    pub title: String,
    pub kind: String,
    paths: Vec<String>,
}

impl ToolCall {
    /// Each update repeats only what has changed.
    pub fn update(&mut self, update: Json<'_>) {
        let [id, title, kind, locations] =
            update.fields(["toolCallId", "title", "kind", "locations"]);
        self.id = format!("{:.400}", id.text());
        if title.exists() {
            self.title = format!("{:.200}", title.text().lines().next().unwrap_or_default());
        }
        if kind.exists() {
            self.kind = format!("{:.40}", kind.text());
        }
        let paths =
            locations.items().into_iter().map(|place| place.get("path").text().into_owned());
        let paths: Vec<String> = paths.collect();
        if !paths.is_empty() {
            self.paths = paths;
        }
    }

    pub fn is_allowed(&self, access: Access, workspace: &Path) -> bool {
        let is_inside = |path: &String| {
            let path = workspace.join(path);
            path.starts_with(workspace)
                && path.components().all(|part| part != Component::ParentDir)
        };
        match (access, self.kind.as_str()) {
            (Access::Full, _) | (_, "read" | "search" | "think") => true,
            (Access::Workspace, "edit" | "delete" | "move") => self.paths.iter().all(is_inside),
            // An agent that has put itself in plan mode has to ask for the way out.
            (Access::Workspace, _) => true,
            _ => false,
        }
    }
}

/// The id of the option that grants or refuses this one request. Agents differ in ids and in order, so
/// only an option's kind tells. A lasting grant could be saved in the user's settings, so it
/// is taken only if there is no other. For a change of mode it is never taken, since the agent would then stop asking.
pub(crate) fn choose(options: Json<'_>, call: &ToolCall, is_allowed: bool) -> Option<String> {
    let kinds: &[&str] = match is_allowed {
        true if call.kind == "switch_mode" => &["allow_once"],
        true => &["allow_once", "allow_always"],
        false => &["reject_once"],
    };
    let options = options.items();
    let of_kind = |kind: &&str| options.iter().find(|option| option.get("kind").text() == *kind);
    let option = kinds.iter().find_map(of_kind)?;
    Some(option.get("optionId").text().into_owned())
}
