use crate::BoxError;
use crate::store::StoreError;
use crate::workspace::WorkspaceError;

/// The engine could not start, or could not go on. Reaching a limit is not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The loop is set up in a way that cannot work. Nothing was spent, and the message says what
    /// to change.
    #[error("{0}")]
    Refused(String),
    /// The working tree could not be made, read or restored.
    #[error("{0}")]
    Workspace(#[source] BoxError),
    /// The journal could not be opened, read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The [`Handle`](crate::Handle) cancelled the run before it had a workspace. A run that
    /// [outlives its process](crate::LoopBuilder::outlives_process) also gives this for a signal.
    #[error("the run was cancelled before it had started")]
    Cancelled,
    /// The run's [remote](crate::workspace::Remote) cannot be reached, or has been changed by someone else.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// Whether opening the run again later may succeed although nobody has changed it: the store or the
    /// remote could not be reached, or another process has the run.
    pub fn is_transient(&self) -> bool {
        use StoreError::{Backend, Locked, Stale};
        matches!(self, Self::Unavailable(_) | Self::Store(Backend(_) | Locked(_) | Stale(_)))
    }

    /// A workspace may return a refusal among its own errors.
    pub(crate) fn from_workspace(error: BoxError) -> Self {
        match error.downcast_ref::<WorkspaceError>() {
            Some(WorkspaceError::Refused(why)) => Self::Refused(why.clone()),
            Some(WorkspaceError::Unavailable(why)) => Self::Unavailable(why.clone()),
            _ => error.downcast().map_or_else(Self::Workspace, |error| *error),
        }
    }

    pub(crate) fn refused(why: impl std::fmt::Display) -> Self {
        Self::Refused(why.to_string())
    }
}
