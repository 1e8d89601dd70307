//! Finding a plan's text: in its own file, or in the archive that a finished one is moved to.

use std::path::{Path, PathBuf};

use ralph_support::fs::read_file;
use ralph_support::text;
use serde_json::Value;

use super::{Plan, PlanError, TaskList};

const ARCHIVES: [&str; 4] = ["completed", "done", "archive", "archived"];

impl Plan {
    /// Reads the file, from `dir` if its path is relative. This blocks.
    pub fn load(&self, dir: impl AsRef<Path>) -> Result<TaskList, PlanError> {
        let read = |path: &Path| -> Result<String, PlanError> {
            let bytes = read_file(&dir.as_ref().join(path)).map_err(unreadable)?;
            text::decode(&bytes).ok_or(unreadable("it is not UTF-8 text; save it as that"))
        };
        let state = self.state_file().and_then(|file| read(&file).ok());
        self.with_state(state.as_deref()).parse(&read(&self.path)?)
    }

    /// For a plan under `.taskmaster`, the file that says which of its lists is the current one.
    pub fn state_file(&self) -> Option<PathBuf> {
        let mut dirs = self.path.ancestors().skip(1);
        Some(dirs.find(|dir| dir.ends_with(".taskmaster"))?.join("state.json"))
    }

    /// The same plan, for [parsing](Self::parse) when its [state file](Self::state_file) has this content.
    #[must_use]
    pub fn with_state(&self, content: Option<&str>) -> Self {
        let state: Value = serde_json::from_str(content.unwrap_or_default()).unwrap_or_default();
        Self { current_tag: state["currentTag"].as_str().map(str::to_owned), ..self.clone() }
    }

    /// Where a finished plan may have been moved: into a directory such as `completed`, beside it or
    /// beside its own directory.
    pub fn places_in_archives(&self) -> Vec<PathBuf> {
        let name = self.path.file_name().unwrap_or_default();
        let dirs = self.path.ancestors().skip(1).take(2);
        dirs.flat_map(|dir| ARCHIVES.map(|archive| dir.join(archive).join(name))).collect()
    }
}

fn unreadable(why: impl ToString) -> PlanError {
    PlanError::Unreadable(why.to_string())
}
