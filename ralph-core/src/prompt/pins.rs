//! Texts besides the prompt that the agent must have no say in, such as a critic's rubric.

use std::path::Path;
use std::sync::{Arc, Mutex};

use ralph_support::{lock, paths};

use super::PromptSource;
use crate::BoxError;
use crate::run::{Data, RunState};

/// The texts that are loaded while a run is being opened.
#[derive(Debug, Default)]
pub(crate) struct Pins {
    /// The run before it was opened. It is let go of at the end, so that it need not be copied.
    earlier: Mutex<Option<Arc<RunState>>>,
    /// Whether a person has resumed the run, and so may have edited the files.
    may_reload: bool,
    to_journal: Mutex<Data>,
    notes: Mutex<Vec<String>>,
}

impl Pins {
    pub fn of(state: Arc<RunState>, may_reload: bool) -> Self {
        Self { earlier: Mutex::new(Some(state)), may_reload, ..Self::default() }
    }

    pub async fn load(
        &self,
        source: &dyn PromptSource,
        project: &Path,
        what: &str,
    ) -> Result<String, BoxError> {
        let loaded = super::load(source, project, what).await;
        let (Some(path), Some(state)) = (source.path(), lock(&self.earlier).clone()) else {
            return loaded;
        };
        let path = paths::within(project, path).to_string_lossy().into_owned();
        let key = format!("pinned:{path}");
        if let Some(pinned) = state.data::<String>(&key)? {
            if !self.may_reload || loaded.as_ref().is_ok_and(|text| *text == pinned) {
                return Ok(pinned);
            }
            if agent_may_have_edited(&state, project, &path) {
                let note = format!(
                    "The {what} {path} has changed, and the agent may have done that. The pinned one is used."
                );
                lock(&self.notes).push(note);
                return Ok(pinned);
            }
        }
        let text = loaded?;
        lock(&self.to_journal).insert(key, text.as_str().into());
        Ok(text)
    }

    /// Returns the texts that have to be journalled, and what the user should be told.
    pub fn finish(&self) -> (Data, Vec<String>) {
        *lock(&self.earlier) = None;
        (lock(&self.to_journal).clone(), lock(&self.notes).clone())
    }
}

fn agent_may_have_edited(state: &RunState, project: &Path, path: &str) -> bool {
    // In a worktree, the agent has a copy of its own.
    if state.location().is_none_or(|location| location.dir != project) {
        return false;
    }
    let mut kept = state.attempts().iter().filter(|attempt| !attempt.judgement.rejected);
    state.current().is_some()
        || state.holds_rejected_work()
        || kept.any(|attempt| attempt.judgement.may_have_changed(path))
}
