//! The journal's record of a run's pull request.

use ralph_core::prelude::*;
use ralph_core::run::FormatError;
use serde::{Deserialize, Serialize};

/// The journal's name for [`Sent`].
pub(crate) const SENT: &str = "forge";

/// What has been sent of a run.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub base: Option<String>,
    pub number: Option<u64>,
    /// Each commit that was pushed, or was about to be. Any other on the branch is somebody else's.
    pub pushed: Vec<String>,
    /// The commit that the pull request's text and the status are for.
    pub described: Option<String>,
}

impl Sent {
    pub fn of(state: &RunState) -> Result<Self, FormatError> {
        Ok(state.data(SENT)?.unwrap_or_default())
    }
}
