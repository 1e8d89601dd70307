//! Finding a plan's text: in its own file, or in the archive that a finished one is moved to.

use std::path::{Path, PathBuf};

use ralph_support::fs::read_file;
use ralph_support::text;
use serde_json::Value;

use super::{Plan, PlanError, TaskList, folder};

const ARCHIVES: [&str; 4] = ["completed", "done", "archive", "archived"];

impl Plan {
    /// Reads the file, from `dir` if its path is relative. This blocks.
    pub fn load(&self, dir: impl AsRef<Path>) -> Result<TaskList, PlanError> {
        let read = |path: &Path| -> Result<String, PlanError> {
            let bytes = read_file(&dir.as_ref().join(path)).map_err(unreadable)?;
            text::decode(&bytes).ok_or(unreadable("it is not UTF-8 text; save it as that"))
        };
        let state = self.state_file().and_then(|file| read(&file).ok());
        if !folder::may_be_folder(&self.path) || !dir.as_ref().join(&self.path).is_dir() {
            return self.with_state(state.as_deref()).parse(&read(&self.path)?);
        }
        let mut files: Vec<String> = Vec::new();
        for tasks in folder::task_dirs(&self.path) {
            let entries =
                std::fs::read_dir(dir.as_ref().join(&tasks)).into_iter().flatten().flatten();
            files.extend(
                entries.map(|entry| tasks.join(entry.file_name()).to_string_lossy().into_owned()),
            );
        }
        let files = folder::task_files(&self.path, files)
            .into_iter()
            .map(|file| Ok((file.clone(), read(file.as_ref())?)));
        self.parse(&folder::join(files.collect::<Result<Vec<_>, PlanError>>()?))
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

    /// Whether `path` is where the plan would be if its whole directory had been archived, as OpenSpec moves
    /// `changes/NAME` to `changes/archive/DATE-NAME`.
    pub fn is_archived_as(&self, path: &Path) -> bool {
        let name = |path: &Path, up: usize| {
            path.iter().nth_back(up).map(|name| name.to_string_lossy().into_owned())
        };
        path.file_name() == self.path.file_name()
            && name(path, 1)
                .zip(name(&self.path, 1))
                .is_some_and(|(now, before)| now.ends_with(&before))
            && name(path, 2).is_some_and(|dir| ARCHIVES.contains(&dir.as_str()))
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
