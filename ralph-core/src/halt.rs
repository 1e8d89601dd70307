//! Why a step cannot go on to its next line. The judge and the engine both return early with this, and
//! the engine turns it into a [`Step`](crate::Step) in one place.

use crate::run::{Outcome, Reason, Wait};
use crate::store::StoreError;
use crate::{BoxError, Error};

/// An attempt that is open stays so, and is judged again later.
pub(crate) enum Halt {
    /// The last judgement has ended the run.
    Ended(Box<Outcome>),
    /// The run is to stop for this reason, with these words.
    Stop(Reason, String),
    /// The [`Handle`](crate::Handle) has asked for a stop.
    Requested,
    /// A policy wants the run to wait.
    Wait(Wait),
    /// A gate can give its verdict only after this wait.
    Deferred(Wait),
    /// The gate or detector of this name has returned an error.
    CouldNotJudge {
        name: String,
        error: BoxError,
    },
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Error(error.into())
    }
}

/// An error of the workspace. Those of gates and detectors become `CouldNotJudge`.
impl From<BoxError> for Halt {
    fn from(error: BoxError) -> Self {
        Self::Error(Error::from_workspace(error))
    }
}
