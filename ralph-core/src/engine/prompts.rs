//! Loading the prompts, and making each attempt's prompt from the pinned one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ralph_support::blocking;
use ralph_support::fs::{if_found, private_dir};
use tokio::io::AsyncWriteExt;

use crate::BoxError;
use crate::gate::CheckResult;
use crate::prompt::{self, PromptSource, additions, feedback};
use crate::run::{Action, Attempt, GateReport, Judgement, Role, RunState, item_checks_in};
use crate::store::{Artifact, StateStore, StoreError};

pub(crate) struct Prompts {
    pub main: Box<dyn PromptSource>,
    pub initializer: Option<Box<dyn PromptSource>>,
    /// Whether the last iteration's failures follow the prompt.
    pub feedback: bool,
    /// Whether the rules of the loop follow the prompt. `None` until the default has been applied.
    pub brief: Option<bool>,
    pub computed: Vec<Box<ComputedText>>,
    /// Where the agent can read the whole output of a long failure.
    pub evidence_dir: PathBuf,
}

pub(crate) type ComputedText = dyn Fn(&RunState) -> Option<String> + Send + Sync;

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Loaded {
    pub text: Arc<str>,
    pub initializer: Option<Arc<str>>,
}

impl Prompts {
    pub fn new(main: Box<dyn PromptSource>) -> Self {
        Self {
            main,
            initializer: None,
            feedback: true,
            brief: None,
            computed: Vec::new(),
            evidence_dir: PathBuf::new(),
        }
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

    /// `checks` are the run's, each with its name and its command.
    pub async fn for_next_attempt(
        &self,
        state: &RunState,
        store: &dyn StateStore,
        checks: &[(&str, Option<&str>)],
    ) -> Result<Arc<str>, StoreError> {
        let pinned = if state.awaits_initializer() { &state.initializer } else { &state.prompt };
        let mut prompt = pinned.as_deref().unwrap_or_default().to_owned();
        prompt += &additions::owners_section(state);
        for source in &self.computed {
            if let Some(text) = source(state).filter(|text| !text.trim().is_empty()) {
                prompt += &format!("\n\n{text}\n");
            }
        }
        let last = last_judged(state);
        let judgement = state.steering.rejudged.as_ref().or(last.map(|last| &last.judgement));
        if self.brief == Some(true) {
            prompt += &additions::brief(state, checks, judgement);
        }
        if !self.feedback {
            return Ok(prompt.into());
        }
        for advice in additions::advice(state, |role| role == Role::Check) {
            prompt += &format!("\n\n{advice}\n");
        }
        // The owner may have replaced a gate since. An initializer's tests are meant to fail.
        let is_stale = |gate: &GateReport| match gate.role {
            Role::Check
                if gate.action == Action::Keep && last.is_some_and(|last| last.initializer) =>
            {
                true
            }
            Role::Check if gate.action == Action::Keep && is_of_later_items(state, gate) => true,
            role => {
                matches!(role, Role::Check | Role::Review) && !state.gates().contains(&gate.name)
            }
        };
        let mut judgement = judgement.cloned();
        judgement.iter_mut().for_each(|judgement| judgement.gates.retain(|gate| !is_stale(gate)));
        if let (Some(last), Some(judgement)) = (last, &judgement)
            && judgement.failures().next().is_some()
        {
            let whole_outputs =
                self.save_whole_outputs(state, store, last.number, judgement).await?;
            prompt += &feedback::after(last.iteration, judgement, &whole_outputs);
        }
        Ok(prompt.into())
    }

    /// For each failure, the file that holds all of its output, if its evidence does not.
    async fn save_whole_outputs(
        &self,
        state: &RunState,
        store: &dyn StateStore,
        attempt: u32,
        judgement: &Judgement,
    ) -> Result<Vec<Option<PathBuf>>, StoreError> {
        let mut whole_outputs: Vec<Option<PathBuf>> = Vec::new();
        for (index, failure) in judgement.failures().enumerate() {
            let mut whole_output = None;
            if let Some(log) = &failure.log
                && failure.shortened
            {
                let artifact = Artifact::new(state.id(), attempt, log.clone());
                let file = self.evidence_dir.join(format!("failure-{}.log", index + 1));
                whole_output = copy_to_file(store, &artifact, &file).await?.then_some(file);
            }
            whole_outputs.push(whole_output);
        }
        Ok(whole_outputs)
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
    let (mut reader, mut is_kept) = (artifact.reader(store), false);
    while let Some(bytes) = reader.next().await? {
        let text = String::from_utf8_lossy(&bytes);
        file.write_all(ralph_support::text::without_colours(&text).as_bytes())
            .await
            .map_err(StoreError::backend)?;
        is_kept = true;
    }
    file.flush().await.map_err(StoreError::backend)?;
    Ok(is_kept)
}

/// Where items have checks of their own, tests that fail as they did before are those of the open items, and only distract.
fn is_of_later_items(state: &RunState, check: &GateReport) -> bool {
    let kept = state.attempts().iter().rev().filter(|attempt| !attempt.judgement.rejected);
    let before = kept
        .filter_map(|attempt| attempt.judgement.gates.iter().find(|gate| gate.name == check.name))
        .nth(1);
    let is_as_before = |before: &GateReport| {
        before.is_whole() && check.is_whole() && CheckResult::of(before).regression(check).is_none()
    };
    state.plan().is_some_and(|plan| plan.next.is_some())
        && before.is_some_and(is_as_before)
        && item_checks_in(state.gates(), &[&state.data])
            .is_ok_and(|plans| plans.iter().any(|plan| plan.all().next().is_some()))
}
