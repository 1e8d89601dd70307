//! The repository as one run sees it.

use super::own::Own;
use super::repo::Repo;
use super::setup::Setup;
use crate::BoxError;
use crate::run::RunId;
use crate::workspace::Opening;

/// A working tree, together with the run that works in it.
pub(super) struct RunRepo {
    pub repo: Repo,
    /// The run's branch and worktree, unless it works in place.
    pub own: Option<Own>,
    pub setup: Setup,
    pub opening: Opening,
}

impl RunRepo {
    pub fn is_sandboxed(&self) -> bool {
        self.opening.supervisor().is_sandboxed()
    }

    /// A ref of this run's that keeps something from being collected as garbage.
    pub fn run_ref(&self, name: &str) -> String {
        format!("{}{name}", refs_of(self.opening.run()))
    }

    /// Keeps `commit` under a ref that has not been used, and returns the ref.
    pub async fn save(&self, name: &str, commit: &str) -> Result<String, BoxError> {
        let mut saved = self.run_ref(name);
        for count in 2.. {
            if self.repo.resolve(&saved).await?.is_none() {
                break;
            }
            saved = self.run_ref(&format!("{name}.{count}"));
        }
        self.repo.set_ref(&saved, Some(commit)).await?;
        Ok(saved)
    }
}

/// The prefix of the refs that belong to `run`.
pub(super) fn refs_of(run: &RunId) -> String {
    format!("refs/ralph/{run}/")
}
