use std::borrow::Cow;

use super::{StateStore, StoreError};
use crate::run::RunId;

/// Names a piece of evidence, such as a prompt, a transcript or a diff.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Artifact {
    run: RunId,
    attempt: u32,
    name: Cow<'static, str>,
}

impl Artifact {
    /// The prompt that the agent got.
    pub const PROMPT: &str = "prompt.txt";
    /// The agent's raw output.
    pub const TRANSCRIPT: &str = "transcript.log";
    /// What the agent changed, before anything was undone.
    pub const DIFF: &str = "diff.patch";
    /// What the services printed.
    pub const SERVICES: &str = "services.log";

    /// The artifact `name` of an attempt. The baseline is attempt 0. A gate's report names its log.
    pub fn new(run: &RunId, attempt: u32, name: impl Into<Cow<'static, str>>) -> Self {
        let mut name = name.into();
        // Names are read back from journals, and stores make paths of them.
        if name.starts_with('.') || name.contains('/') {
            name = name.replace(['.', '/'], "_").into();
        }
        Self { run: run.clone(), attempt, name }
    }

    /// The run.
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// The attempt's number.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The name, which is safe as a file name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads it from `store`, from its start.
    pub fn reader<'a>(&'a self, store: &'a dyn StateStore) -> ArtifactReader<'a> {
        ArtifactReader { store, artifact: self, offset: 0 }
    }
}

/// Reads an [`Artifact`] in pieces, since one may have 64 MiB. One that does not exist is empty.
pub struct ArtifactReader<'a> {
    store: &'a dyn StateStore,
    artifact: &'a Artifact,
    offset: u64,
}

impl ArtifactReader<'_> {
    /// The next piece, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        let bytes = self.store.read(self.artifact, self.offset).await?;
        self.offset += bytes.len() as u64;
        Ok((!bytes.is_empty()).then_some(bytes))
    }

    /// All that is left.
    pub async fn read_to_end(mut self) -> Result<Vec<u8>, StoreError> {
        let mut all: Vec<u8> = Vec::new();
        while let Some(bytes) = self.next().await? {
            all.extend(bytes);
        }
        Ok(all)
    }
}

impl std::fmt::Debug for ArtifactReader<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ArtifactReader").field(self.artifact).field(&self.offset).finish()
    }
}
