//! What the agent is told: a pinned prompt, and after it the last iteration's raw failures.

pub(crate) mod additions;
pub(crate) mod feedback;
mod pins;

use std::path::{Path, PathBuf};

pub use additions::from_owner;
use async_trait::async_trait;
pub(crate) use pins::Pins;
use ralph_support::fs::read_file;
use ralph_support::text;

use crate::BoxError;

/// Where a prompt comes from.
///
/// # Contract
///
/// It is loaded once when a run starts, and once for each resume. The text is then pinned in the
/// journal, so nothing that happens during the run changes it. An empty one is refused.
#[async_trait]
pub trait PromptSource: Send + Sync {
    /// The file that it comes from, which guards then protect.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// The text. `project` is the user's directory.
    async fn load(&self, project: &Path) -> Result<String, BoxError>;
}

ralph_support::forward! { PromptSource {
    fn path(&self) -> Option<&Path>;
    async fn load(&self, project: &Path) -> Result<String, BoxError>;
}}

/// A prompt from a file or from a string.
#[derive(Debug, Clone)]
pub struct Prompt(Source);

#[derive(Debug, Clone)]
enum Source {
    File(PathBuf),
    Text(String),
}

impl Prompt {
    /// A text file of up to 16 MiB. A relative path is taken from the project's directory.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Source::File(path.into()))
    }

    /// This text.
    pub fn text(text: impl Into<String>) -> Self {
        Self(Source::Text(text.into()))
    }
}

#[async_trait]
impl PromptSource for Prompt {
    fn path(&self) -> Option<&Path> {
        match &self.0 {
            Source::File(path) => Some(path),
            Source::Text(_) => None,
        }
    }

    async fn load(&self, project: &Path) -> Result<String, BoxError> {
        let path = match &self.0 {
            Source::File(path) => project.join(path),
            Source::Text(text) => return Ok(text.clone()),
        };
        let name = path.display().to_string();
        let bytes = ralph_support::blocking(move || read_file(&path)).await?;
        let bytes = bytes.map_err(|error| {
            format!("cannot read {name}: {error}; write it, or name another file")
        })?;
        Ok(text::decode(&bytes)
            .ok_or_else(|| format!("{name} is not UTF-8 text; save it as that"))?)
    }
}

/// The text that a run has pinned, for its lanes. They still protect the file that it came from.
pub(crate) struct Pinned {
    pub text: String,
    pub path: Option<PathBuf>,
}

#[async_trait]
impl PromptSource for Pinned {
    fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    async fn load(&self, _: &Path) -> Result<String, BoxError> {
        Ok(self.text.clone())
    }
}

/// Loads `source`, and refuses a blank text. `what` names it in the message.
pub(crate) async fn load(
    source: &dyn PromptSource,
    project: &Path,
    what: &str,
) -> Result<String, BoxError> {
    let text = source.load(project).await.map_err(|error| format!("the {what}: {error}"))?;
    if text.trim().is_empty() {
        let name = source.path().map(|path| format!(" {}", path.display())).unwrap_or_default();
        return Err(format!("the {what}{name} is empty; write in it what you want").into());
    }
    Ok(text)
}
