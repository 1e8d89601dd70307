/// A failure that a loop treats differently from a broken tree. Return it in a `BoxError`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkspaceError {
    /// The user has set something up in a way that cannot work. The message says what to change.
    #[error("{0}")]
    Refused(String),
    /// A [remote](crate::Remote) cannot be reached, or has been changed by someone else. Trying again
    /// later may work.
    #[error("{0}")]
    Unavailable(String),
}
