//! Finding a plan's text: in its own file, or in the archive that a finished one is moved to.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Plan, PlanError, TaskList};
use crate::support::read_file;
use crate::{Inspection, Phase, text};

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
    #[doc(hidden)]
    pub fn state_file(&self) -> Option<PathBuf> {
        let mut dirs = self.path.ancestors().skip(1);
        Some(dirs.find(|dir| dir.ends_with(".taskmaster"))?.join("state.json"))
    }

    /// The same plan, for [parsing](Self::parse) when its [state file](Self::state_file) has this content.
    #[must_use]
    #[doc(hidden)]
    pub fn with_state(&self, content: Option<&str>) -> Self {
        let state: Value = serde_json::from_str(content.unwrap_or_default()).unwrap_or_default();
        Self { current_tag: state["currentTag"].as_str().map(str::to_owned), ..self.clone() }
    }

    /// The plan in the tree under judgement. One that is gone counts if it lies finished in a directory
    /// such as `completed`, beside it or beside its own directory.
    pub async fn read(&self, inspection: &Inspection) -> Result<TaskList, PlanError> {
        let state = match self.state_file() {
            Some(file) => inspection.read(file).await.map_err(unreadable)?,
            None => None,
        };
        let plan = self.with_state(state.as_deref());
        if let Some(text) = inspection.read(&self.path).await.map_err(unreadable)? {
            return plan.parse(&text);
        }
        // At the start, a file in the archive is an earlier plan of the same name.
        if inspection.phase() != Phase::Baseline && !inspection.awaits_initializer() {
            for path in self.places_in_archives() {
                let text = inspection.read(path).await.ok().flatten();
                let list = text.and_then(|text| plan.parse(&text).ok());
                if let Some(finished) = list.filter(|list| list.done == list.total) {
                    return Ok(finished);
                }
            }
        }
        Err(unreadable("there is no such file"))
    }

    fn places_in_archives(&self) -> Vec<PathBuf> {
        let name = self.path.file_name().unwrap_or_default();
        let dirs = self.path.ancestors().skip(1).take(2);
        dirs.flat_map(|dir| ARCHIVES.map(|archive| dir.join(archive).join(name))).collect()
    }
}

fn unreadable(why: impl ToString) -> PlanError {
    PlanError::Unreadable(why.to_string())
}
