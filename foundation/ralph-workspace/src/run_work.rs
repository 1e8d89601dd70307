use crate::{Location, RunId, Snapshot};

/// What a run has done, as far as its repository needs to know in order to show, merge or remove it.
///
/// A loop's `&RunState` converts into this.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunWork {
    /// The run's name.
    pub id: RunId,
    /// Set if it is a lane of another run.
    pub parent: Option<RunId>,
    /// Its own lanes.
    pub lanes: Vec<RunId>,
    /// Where it works, if it got as far as that.
    pub location: Option<Location>,
    /// The tree before its first iteration.
    pub start: Option<Snapshot>,
    /// The last accepted state of its tree.
    pub accepted: Option<Snapshot>,
    /// Whether it has completed. One that has not may still be resumed.
    pub is_completed: bool,
}

impl RunWork {
    /// A run that has done nothing.
    pub fn new(id: RunId) -> Self {
        Self {
            id,
            parent: None,
            lanes: Vec::new(),
            location: None,
            start: None,
            accepted: None,
            is_completed: false,
        }
    }

    /// The run's own branch, unless it works in place.
    pub fn branch(&self) -> Option<&str> {
        self.location.as_ref()?.branch.as_deref()
    }
}
