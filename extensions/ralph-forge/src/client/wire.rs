//! The fields that are read of GitHub's and Gitea's JSON, which mostly agree.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CheckState, Comment, PullRequest, User};

pub(super) fn time(stamp: Timestamp) -> SystemTime {
    stamp.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Account {
    #[serde(default)]
    pub id: i64,
    pub login: String,
    pub r#type: Option<String>,
}

/// A deleted account is null. Gitea's own actors have ids below zero.
pub(super) fn user(account: Option<Account>) -> User {
    let user = |Account { id, login, r#type }| User {
        is_bot: id < 0 || r#type.as_deref() == Some("Bot"),
        login,
    };
    account.map(user).unwrap_or_default()
}

#[derive(Serialize, Deserialize)]
pub(super) struct Repository {
    pub default_branch: String,
    #[serde(default)]
    pub archived: bool,
    pub permissions: Option<Permissions>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Permissions {
    pub push: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Permission {
    pub permission: String,
}

/// GitHub's rule has a type, and Gitea's the rest.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Rule {
    pub r#type: String,
    pub rule_name: String,
    pub enable_push: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Present {}

#[derive(Serialize, Deserialize)]
pub(super) struct ListedIssue {
    pub number: u64,
    pub labels: Option<Vec<Label>>,
    pub updated_at: Timestamp,
    pub pull_request: Option<Present>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Issue {
    pub title: String,
    pub body: Option<String>,
    pub user: Option<Account>,
    pub state: String,
    pub labels: Option<Vec<Label>>,
    pub updated_at: Timestamp,
    pub pull_request: Option<Present>,
}

/// GitHub's has an `event` and an `actor`. Gitea's has a `type`, a `user`, and the `body` "1" if it adds a label.
#[derive(Serialize, Deserialize)]
pub(super) struct Event {
    pub id: u64,
    pub event: Option<String>,
    pub r#type: Option<String>,
    pub body: Option<String>,
    pub actor: Option<Account>,
    pub user: Option<Account>,
    pub label: Option<Label>,
    pub created_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(super) struct IssueComment {
    id: u64,
    user: Option<Account>,
    body: Option<String>,
    updated_at: Timestamp,
}

impl From<IssueComment> for Comment {
    fn from(IssueComment { id, user: author, body, updated_at }: IssueComment) -> Self {
        Self { id, author: user(author), body: body.unwrap_or_default(), updated: time(updated_at) }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Numbered {
    pub number: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pull {
    number: u64,
    html_url: String,
    user: Option<Account>,
    body: Option<String>,
    head: Branch,
    base: Branch,
    state: String,
    updated_at: Timestamp,
    closed_at: Option<Timestamp>,
    merged: bool,
    mergeable: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct Branch {
    r#ref: String,
    sha: String,
}

impl From<Pull> for PullRequest {
    fn from(pull: Pull) -> Self {
        Self {
            number: pull.number,
            url: pull.html_url,
            author: user(pull.user),
            body: pull.body.unwrap_or_default(),
            head: pull.head.sha,
            base: pull.base.r#ref,
            closed: (pull.state != "open").then(|| time(pull.closed_at.unwrap_or(pull.updated_at))),
            is_merged: pull.merged,
            may_conflict: pull.mergeable == Some(false),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Review {
    pub id: u64,
    pub user: Option<Account>,
    pub body: Option<String>,
    pub state: String,
    #[serde(default)]
    pub dismissed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Remark {
    pub path: String,
    pub body: String,
    pub diff_hunk: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Statuses {
    pub statuses: Option<Vec<Status>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Status {
    pub context: String,
    #[serde(alias = "status")]
    pub state: String,
    pub description: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CheckRuns {
    pub check_runs: Vec<CheckRun>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CheckRun {
    pub id: u64,
    pub name: String,
    pub conclusion: Option<String>,
    pub output: Output,
    pub app: Option<App>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Output {
    pub title: Option<String>,
    pub summary: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct App {
    pub slug: Option<String>,
}

pub(super) fn check_state(word: &str) -> CheckState {
    match word {
        "pending" => CheckState::Pending,
        "success" => CheckState::Passed,
        "failure" | "error" | "timed_out" => CheckState::Failed,
        _ => CheckState::Undecided,
    }
}
