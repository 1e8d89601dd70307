//! The trait, and what passes through it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use ralph_core::async_trait;

/// The name of the commit status that says that a commit is verified.
pub const STATUS_NAME: &str = "ralph/verified";

/// One repository on a forge.
///
/// # Contract
///
/// - A list is whole, however many pages it has, and oldest first.
/// - A rate limit is waited out.
/// - A request that makes something is never repeated unasked. After [`ForgeError::Unavailable`], it may or may not have
///   been carried out, and the caller looks before it tries again.
/// - Text is passed as it is. Whose text to trust is the caller's matter.
///
/// `testing::conformance` checks what it can of these.
#[async_trait]
pub trait Forge: Send + Sync {
    /// The repository, and who we are.
    async fn repository(&self) -> Result<Repository, ForgeError>;

    /// Refuses, with the cure, if it is known that we may not push to `branch`.
    async fn check_push(&self, branch: &str) -> Result<(), ForgeError>;

    /// Whether this user has write access.
    async fn can_write(&self, login: &str) -> Result<bool, ForgeError>;

    /// The open issues that have exactly this label, each with the time of its last change. No pull request is one.
    async fn labelled(&self, label: &str) -> Result<BTreeMap<u64, SystemTime>, ForgeError>;

    /// An issue. It is an error if there is none.
    async fn issue(&self, number: u64) -> Result<Issue, ForgeError>;

    /// The last time that the issue was given this label, unless it has been closed since. A stranger may reopen their own.
    async fn labelling(&self, issue: u64, label: &str) -> Result<Option<Labelling>, ForgeError>;

    /// The comments on an issue or a pull request.
    async fn comments(&self, thread: u64) -> Result<Vec<Comment>, ForgeError>;

    /// Adds a comment, or replaces the text of the one with the id `existing`.
    async fn put_comment(
        &self,
        thread: u64,
        existing: Option<u64>,
        body: &str,
    ) -> Result<(), ForgeError>;

    /// A pull request from this repository's `branch`, open or not.
    async fn find_pull_request(
        &self,
        branch: &str,
        base: &str,
    ) -> Result<Option<PullRequest>, ForgeError>;

    /// A pull request by its number.
    async fn pull_request(&self, number: u64) -> Result<PullRequest, ForgeError>;

    /// Opens a pull request.
    async fn open_pull_request(
        &self,
        branch: &str,
        base: &str,
        title: &str,
        body: &str,
    ) -> Result<PullRequest, ForgeError>;

    /// Replaces a pull request's text.
    async fn describe_pull_request(&self, number: u64, body: &str) -> Result<(), ForgeError>;

    /// The reviews that request changes, unless they were dismissed or their author has approved since.
    async fn requested_changes(&self, pull_request: u64) -> Result<Vec<Review>, ForgeError>;

    /// The latest result of each check and status of a commit.
    async fn checks(&self, commit: &str) -> Result<Vec<Check>, ForgeError>;

    /// The end of a [check's log](Check::log).
    async fn log(&self, id: u64) -> Result<String, ForgeError>;

    /// Gives a commit the successful status [`STATUS_NAME`].
    async fn mark_verified(&self, commit: &str, description: &str) -> Result<(), ForgeError>;

    /// The token, for a push that git's own credentials do not allow. It is also kept out of all that is posted.
    fn login(&self) -> Option<Login> {
        None
    }
}

/// Why something could not be done.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ForgeError {
    /// Trying again would not help. The text names the cure.
    #[error("{0}")]
    Refused(String),
    /// The forge, the network or the store has failed, and may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl From<ralph_core::store::StoreError> for ForgeError {
    fn from(error: ralph_core::store::StoreError) -> Self {
        match error {
            ralph_core::store::StoreError::Backend(_) => Self::Unavailable(error.to_string()),
            error => Self::Refused(error.to_string()),
        }
    }
}

impl From<ralph_core::run::FormatError> for ForgeError {
    fn from(error: ralph_core::run::FormatError) -> Self {
        Self::Refused(error.to_string())
    }
}

/// A token, and the repository's URL for git over HTTP.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Login {
    pub git_url: String,
    pub token: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("git_url", &self.git_url).finish_non_exhaustive()
    }
}

/// A repository, as the token's holder sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    /// Where pull requests go by default.
    pub default_branch: String,
    /// The token's user. An app's token, such as that of GitHub Actions, has none.
    pub user: Option<String>,
}

impl Repository {
    pub(crate) fn is_us(&self, author: &User) -> bool {
        self.user.as_ref().map_or(author.is_bot, |user| user.eq_ignore_ascii_case(&author.login))
    }
}

/// Somebody who has written or done something.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct User {
    pub login: String,
    pub is_bot: bool,
}

/// An issue as it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub author: User,
    pub is_open: bool,
    pub labels: Vec<String>,
    /// When anything about it last changed, its text included.
    pub updated: SystemTime,
}

impl Issue {
    pub(crate) fn is_open_with(&self, label: &str) -> bool {
        self.is_open && self.labels.iter().any(|name| name.eq_ignore_ascii_case(label))
    }
}

/// The adding of a label.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Labelling {
    pub id: u64,
    pub by: User,
    pub at: SystemTime,
}

/// A comment. A later one has a higher id.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Comment {
    pub id: u64,
    pub author: User,
    pub body: String,
    /// When it was written or last edited.
    pub updated: SystemTime,
}

/// A pull request as it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub author: User,
    pub body: String,
    /// The commit that its branch is at.
    pub head: String,
    /// The branch that it is to be merged into.
    pub base: String,
    /// When it was closed or merged.
    pub closed: Option<SystemTime>,
    pub is_merged: bool,
    /// Whether the forge says that it cannot be merged. Git then tells whether that is for a conflict.
    pub may_conflict: bool,
}

/// A review that requests changes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Review {
    pub id: u64,
    pub author: User,
    pub body: String,
    /// Its comments on lines, each as a place and a text.
    pub remarks: Vec<(String, String)>,
}

/// A check or a status of a commit.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Check {
    pub name: String,
    pub state: CheckState,
    pub summary: String,
    /// The id of its log, if the forge has that.
    pub log: Option<u64>,
}

/// How a check stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CheckState {
    Pending,
    Passed,
    Failed,
    /// It was cancelled or skipped, waits for a person, or cannot be read.
    Undecided,
}
