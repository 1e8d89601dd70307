//! The names of a run's refs in the user's repository.

use crate::{RunId, RunWork};

/// The commit at which we last left the branch. If the branch is anywhere else, the user moved it.
pub(super) const PUBLISHED: &str = "published";
/// The accepted work, while the branch cannot be moved to it.
pub(super) const LATEST: &str = "latest";

/// The directory of refs that belongs to one run. A lane's lies within that of its run.
#[derive(Debug, Clone)]
pub(super) struct RunRefs(String);

impl RunRefs {
    /// `parent` is set for a lane.
    pub fn new(run: &RunId, parent: Option<&RunId>) -> Self {
        Self(match parent.zip(run.lane_number()) {
            Some((parent, number)) => format!("refs/ralph/{parent}/lane-{number}/"),
            None => format!("refs/ralph/{run}/"),
        })
    }

    pub fn of(run: &RunWork) -> Self {
        Self::new(&run.id, run.parent.as_ref())
    }

    /// It ends in `/`.
    pub fn prefix(&self) -> &str {
        &self.0
    }

    /// The full name of the run's ref `name`.
    pub fn get(&self, name: &str) -> String {
        format!("{}{name}", self.0)
    }
}
