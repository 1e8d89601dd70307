use async_trait::async_trait;
use ralph_workspace::added_placeholders;

use super::{Gate, Role, Verdict};
use crate::workspace::Capability;
use crate::{BoxError, Inspection, Phase};

/// A guard that rejects added lines with `todo!()`, `unimplemented!`, `raise NotImplementedError`,
/// a TODO or FIXME comment, and the like.
///
/// It passes over notes, plans, Markdown, lines that merely moved, and the initializer's iteration.
/// It needs a workspace that makes patches.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct NoPlaceholders;

impl NoPlaceholders {
    /// The guard.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Gate for NoPlaceholders {
    fn name(&self) -> &str {
        "placeholders"
    }

    fn role(&self) -> Role {
        Role::Guard
    }

    fn needs(&self) -> Vec<Capability> {
        vec![Capability::Patches]
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        if inspection.phase() != Phase::Iteration {
            return Ok(Verdict::pass());
        }
        // A patch names files from the top of the repository, and changes from the workspace.
        let changes = &inspection.diff().changes;
        let exempt: Vec<&str> = changes
            .iter()
            .map(|change| &*change.path)
            .filter(|path| !inspection.is_work(path))
            .collect();
        let mut added = added_placeholders(inspection.diff().patch.as_deref().unwrap_or_default());
        added.retain(|(file, _)| {
            !file.ends_with(".md")
                && !exempt.iter().any(|path| std::path::Path::new(file).ends_with(path))
        });
        if added.is_empty() || inspection.awaits_initializer() {
            return Ok(Verdict::pass());
        }
        let lines: String = added.iter().map(|(file, text)| format!("{file}: {text}\n")).collect();
        Ok(Verdict::reject(format!(
            "These added lines are placeholders:\n{lines}Write the real thing, or do less."
        )))
    }
}
