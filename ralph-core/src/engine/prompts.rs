//! Loading the prompts, and making each attempt's prompt from the pinned one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use crate::BoxError;
use crate::prompt::{self, PromptSource, feedback};
use crate::run::{Attempt, RunState};
use crate::store::{Artifact, StateStore, StoreError};
use crate::support::{blocking, if_found, private_dir};

pub(super) struct Prompts {
    pub main: Box<dyn PromptSource>,
    pub initializer: Option<Box<dyn PromptSource>>,
    /// Whether the last iteration's failures follow the prompt.
    pub feedback: bool,
    /// Where the agent can read the whole output of a long failure.
    pub evidence_dir: PathBuf,
}

pub(super) struct Loaded {
    pub text: Arc<str>,
    pub initializer: Option<Arc<str>>,
}

impl Prompts {
    pub fn new(main: Box<dyn PromptSource>) -> Self {
        Self { main, initializer: None, feedback: true, evidence_dir: PathBuf::new() }
    }

    pub fn files(&self) -> Vec<&Path> {
        let initializer = self.initializer.as_ref().and_then(|source| source.path());
        [self.main.path(), initializer].into_iter().flatten().collect()
    }

    pub async fn load(&self, project: &Path) -> Result<Loaded, BoxError> {
        let text = prompt::load(&self.main, project, "prompt").await?.into();
        let initializer = match &self.initializer {
            Some(source) => {
                Some(prompt::load(source, project, "initializer's prompt").await?.into())
            }
            None => None,
        };
        Ok(Loaded { text, initializer })
    }

    pub async fn for_next_attempt(
        &self,
        state: &RunState,
        store: &dyn StateStore,
    ) -> Result<Arc<str>, StoreError> {
        let pinned = if state.awaits_initializer() { &state.initializer } else { &state.prompt };
        let pinned = pinned.clone().unwrap_or_default();
        let Some(last) = last_judged(state) else { return Ok(pinned) };
        if !self.feedback || last.judgement.failures().next().is_none() {
            return Ok(pinned);
        }
        let mut whole_outputs: Vec<Option<PathBuf>> = Vec::new();
        for (index, failure) in last.judgement.failures().enumerate() {
            let mut whole_output = None;
            if let Some(log) = &failure.log
                && failure.shortened
            {
                let artifact = Artifact::new(state.id(), last.number, log.clone());
                let file = self.evidence_dir.join(format!("failure-{}.log", index + 1));
                whole_output = copy_to_file(store, &artifact, &file).await?.then_some(file);
            }
            whole_outputs.push(whole_output);
        }
        Ok(format!("{pinned}{}", feedback::after(last, &whole_outputs)).into())
    }
}

/// Gates are skipped when the agent was rate limited and changed no file. The failures of the
/// attempt before then still stand.
fn last_judged(state: &RunState) -> Option<&Attempt> {
    let mut attempts = state.attempts().iter().rev();
    attempts.find(|attempt| attempt.error.is_none() || !attempt.judgement.gates.is_empty())
}

/// The agent needs a copy, since a store may not keep files, and a sandbox hides one that does.
/// Returns whether the store still had the artifact.
async fn copy_to_file(
    store: &dyn StateStore,
    artifact: &Artifact,
    path: &Path,
) -> Result<bool, StoreError> {
    let path = path.to_owned();
    // The file is made anew, so that a link which the agent left in its place is not followed.
    let create = move || {
        private_dir(path.parent().unwrap_or(&path))?;
        if_found(std::fs::remove_file(&path))?;
        std::fs::File::create_new(path)
    };
    let file = blocking(create).await.flatten().map_err(StoreError::backend)?;
    let mut file = tokio::fs::File::from(file);
    let mut length: u64 = 0;
    loop {
        let bytes = store.read(artifact, length).await?;
        if bytes.is_empty() {
            break;
        }
        file.write_all(&bytes).await.map_err(StoreError::backend)?;
        length += bytes.len() as u64;
    }
    file.flush().await.map_err(StoreError::backend)?;
    Ok(length > 0)
}
