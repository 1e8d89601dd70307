use std::collections::BTreeSet;

use async_trait::async_trait;
use ralph_support::text;

use super::{Gate, Role, Verdict};
use crate::run::Snapshot;
use crate::workspace::Capability;
use crate::{BoxError, Inspection, Phase};

/// How many of an iteration's files are followed until they are committed.
const MOST_PATHS: usize = 1000;

/// A guard that has the agent commit its own work.
///
/// An iteration that changed the project and committed none of it made no progress, and the run
/// does not complete until the work is committed. The work itself is kept. Where the run has a
/// branch of its own, the workspace commits what the agent left over; in place, the agent must.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Committed;

impl Committed {
    /// The guard.
    pub fn new() -> Self {
        Self
    }
}

fn committed_content(snapshot: &Snapshot) -> Option<Snapshot> {
    Some(Snapshot::new(snapshot.head.as_ref()?.tree.as_deref()?))
}

#[async_trait]
impl Gate for Committed {
    fn name(&self) -> &str {
        "committed"
    }

    fn role(&self) -> Role {
        Role::Guard
    }

    fn needs(&self) -> Vec<Capability> {
        vec![Capability::Commits]
    }

    async fn judge(&self, inspection: Inspection) -> Result<Verdict, BoxError> {
        let now = inspection.snapshot();

        let nothing_pending = Verdict::pass().remember(Vec::<String>::new());
        if inspection.phase() != Phase::Iteration {
            return Ok(nothing_pending.advise("Commit your work, or it counts as no progress."));
        }
        if now.is_committed() {
            return Ok(nothing_pending);
        }
        let mut work: BTreeSet<String> = inspection.remembered().unwrap_or_default();
        work.extend(inspection.work().iter().take(MOST_PATHS).map(|change| change.path.clone()));
        let pending = differing_from_commit(&inspection, now, &work).await?;
        if pending.is_empty() {
            return Ok(nothing_pending);
        }

        let state = inspection.state();
        let committed_some = match state.accepted() {
            Some(accepted) => was_any_committed(&inspection, accepted, &work).await?,
            None => false,
        };
        // A run's own branch gets the rest from the workspace. In place, nobody else commits.
        let has_branch = state.location().is_some_and(|location| location.branch.is_some());
        if committed_some && has_branch {
            return Ok(nothing_pending);
        }
        let lead = if committed_some { "Some work is not" } else { "None of the work was" };
        let evidence = format!("{lead} committed. Commit your work on: {}", text::list(&pending));
        let verdict = Verdict::fail(evidence).remember(pending);
        Ok(if committed_some { verdict } else { verdict.uncommitted() })
    }
}

/// Those of `paths` that the commit of `snapshot` does not hold as they are now.
async fn differing_from_commit(
    inspection: &Inspection,
    snapshot: &Snapshot,
    paths: &BTreeSet<String>,
) -> Result<Vec<String>, BoxError> {
    let Some(committed) = committed_content(snapshot) else {
        return Ok(paths.iter().cloned().collect());
    };
    let changes = inspection.diff_between(&committed, inspection.snapshot()).await?.changes;
    Ok(changes.into_iter().map(|change| change.path).filter(|path| paths.contains(path)).collect())
}

/// Whether a commit since `accepted` has changed one of `paths`.
async fn was_any_committed(
    inspection: &Inspection,
    accepted: &Snapshot,
    paths: &BTreeSet<String>,
) -> Result<bool, BoxError> {
    let Some(now) = committed_content(inspection.snapshot()) else { return Ok(false) };
    let Some(before) = committed_content(accepted) else { return Ok(true) };
    let changes = inspection.diff_between(&before, &now).await?.changes;
    Ok(changes.iter().any(|change| paths.contains(&change.path)))
}
