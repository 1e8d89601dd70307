//! Putting the last iteration's failures where the agent can read them.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use super::{Halt, Loop};
use crate::prompt::feedback;
use crate::store::{Artifact, StoreError};
use crate::support::{if_found, private_dir};

impl Loop {
    pub(super) async fn next_prompt(&self, initializer: bool) -> Result<Arc<str>, Halt> {
        let state = self.state();
        let pinned = if initializer { &state.initializer } else { &state.prompt };
        let pinned = pinned.clone().unwrap_or_default();
        // An attempt that was turned away and changed nothing went before no gate.
        let judged = state.attempts().iter().rev().find(|attempt| {
            attempt.error.is_none()
                || !attempt.judgement.gates.is_empty()
                || self.parts.gates.is_empty()
        });
        let Some(last) =
            judged.filter(|last| self.parts.feedback && last.judgement.failures().next().is_some())
        else {
            return Ok(pinned);
        };
        let mut whole = Vec::new();
        for (place, failure) in last.judgement.failures().enumerate() {
            whole.push(match failure.log.as_ref().filter(|_| failure.shortened) {
                Some(log) => {
                    self.lay_out(&Artifact::new(self.id(), last.number, log.clone()), place).await?
                }
                None => None,
            });
        }
        Ok(format!("{pinned}{}", feedback::after(last, &whole)).into())
    }

    /// Copies an artifact to a file, since the store need not be one, and a sandbox hides it.
    async fn lay_out(
        &self,
        artifact: &Artifact,
        place: usize,
    ) -> Result<Option<PathBuf>, StoreError> {
        let path = self.evidence.join(format!("failure-{}.log", place + 1));
        let fresh = path.clone();
        let create = move || {
            private_dir(fresh.parent().unwrap_or(&fresh))?;
            if_found(std::fs::remove_file(&fresh))?;
            std::fs::File::create_new(fresh)
        };
        let mut file = tokio::fs::File::from(
            crate::blocking(create).await.flatten().map_err(StoreError::backend)?,
        );
        let mut offset = 0;
        while let bytes @ [_, ..] = self.parts.store.read(artifact, offset).await?.as_slice() {
            file.write_all(bytes).await.map_err(StoreError::backend)?;
            offset += bytes.len() as u64;
        }
        file.flush().await.map_err(StoreError::backend)?;
        Ok((offset > 0).then_some(path))
    }
}
