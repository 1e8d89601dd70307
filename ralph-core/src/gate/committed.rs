use async_trait::async_trait;

use super::{Gate, Role, Verdict};
use crate::run::Snapshot;
use crate::{BoxError, Inspection, Phase, text};

/// A guard that has the agent commit its own work.
///
/// An iteration that changed the project and committed none of it made no progress, and the run
/// does not complete until the work is committed. The work itself is kept.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Committed;

impl Committed {
    /// The guard.
    pub fn new() -> Self {
        Self
    }
}

fn committed_tree(snapshot: &Snapshot) -> Option<&str> {
    snapshot.head.as_ref()?.tree.as_deref()
}

#[async_trait]
impl Gate for Committed {
    fn name(&self) -> &str {
        "committed"
    }

    fn role(&self) -> Role {
        Role::Guard
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let now = inspection.snapshot();
        if now.head.is_none() {
            return Err(
                "it needs a git repository; run `git init`, or do not require commits".into()
            );
        }
        let mut pending: Vec<String> = inspection.remembered().unwrap_or_default();
        pending.extend(inspection.work().iter().take(100).map(|change| change.path.clone()));
        pending.sort();
        pending.dedup();
        let moved = committed_tree(now) != inspection.state().accepted().and_then(committed_tree);
        let clean = committed_tree(now) == Some(&now.tree);
        if moved || clean || pending.is_empty() || inspection.phase() != Phase::Iteration {
            return Ok(Verdict::pass().remember(Vec::<String>::new()));
        }
        let evidence =
            format!("Nothing was committed. Commit your work on: {}", text::list(&pending));
        Ok(Verdict::fail(evidence).uncommitted().remember(pending))
    }
}
