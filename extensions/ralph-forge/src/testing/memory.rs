#![expect(clippy::expect_used, reason = "a test that is set up wrongly should panic")]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use ralph_core::async_trait;

use super::{Person, Stage};
use crate::{
    Check, CheckState, Comment, Forge, ForgeError, Issue, Labelling, PullRequest, Repository,
    Review, STATUS_NAME, User,
};

/// A forge in memory, for a bare git repository on disk whose default branch is `main`. Clones share it.
///
/// People act on it through [`Stage`]. Its clock moves on by ten seconds with each change.
#[derive(Debug, Clone)]
pub struct MemoryForge {
    origin: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// Counts the changes. It is also each new id.
    ticks: u64,
    issues: BTreeMap<u64, Issue>,
    labellings: BTreeMap<(u64, String), Labelling>,
    comments: BTreeMap<u64, Vec<Comment>>,
    /// Each with its branch and its title.
    pull_requests: BTreeMap<u64, (PullRequest, String, String)>,
    reviews: BTreeMap<u64, Vec<Review>>,
    checks: BTreeMap<String, BTreeMap<String, Check>>,
    requests: u64,
    /// The number of the request whose response is lost.
    lost: Option<u64>,
}

fn user(login: &str) -> User {
    User { login: login.into(), is_bot: login.ends_with("[bot]") }
}

fn missing(number: u64) -> ForgeError {
    ForgeError::Refused(format!("there is no #{number}"))
}

impl State {
    /// Notes a change to `thread`, and returns a new id and the time.
    fn tick(&mut self, thread: u64) -> (u64, SystemTime) {
        self.ticks += 1;
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + 10 * self.ticks);
        self.issues.entry(thread).and_modify(|issue| issue.updated = now);
        (self.ticks, now)
    }

    fn next_number(&self) -> u64 {
        (self.issues.len() + self.pull_requests.len() + 1) as u64
    }

    fn comment(&mut self, thread: u64, login: &str, body: &str) {
        let (id, updated) = self.tick(thread);
        self.comments.entry(thread).or_default().push(Comment {
            id,
            author: user(login),
            body: body.into(),
            updated,
        });
    }

    fn report(&mut self, commit: &str, name: &str, state: CheckState, summary: &str) {
        let check = Check { name: name.into(), state, summary: summary.into(), log: None };
        self.checks.entry(commit.into()).or_default().insert(name.into(), check);
    }
}

impl MemoryForge {
    /// A forge for the bare repository `origin`.
    pub fn new(origin: impl Into<PathBuf>) -> Self {
        Self { origin: origin.into(), state: Arc::default() }
    }

    /// Replaces an issue's text.
    pub fn edit_issue(&self, number: u64, body: &str) {
        self.state().tick(number);
        self.state().issues.get_mut(&number).expect("the issue").body = body.into();
    }

    /// Adds a label as any user. One whose login ends with `[bot]` is a bot.
    pub fn label_as(&self, login: &str, issue: u64, label: &str) {
        let mut state = self.state();
        let (id, at) = state.tick(issue);
        state.issues.get_mut(&issue).expect("the issue").labels.push(label.into());
        state.labellings.insert((issue, label.into()), Labelling { id, by: user(login), at });
    }

    /// Every pull request, with its title.
    pub fn pull_requests(&self) -> Vec<(String, PullRequest)> {
        let state = self.state();
        state
            .pull_requests
            .values()
            .map(|(pull, branch, title)| (title.clone(), self.current(pull, branch)))
            .collect()
    }

    /// How many requests have been made through [`Forge`].
    pub fn requests(&self) -> u64 {
        self.state().requests
    }

    /// Has the request with this [number](Self::requests) carried out, and then fail as if its response were lost.
    pub fn lose_response(&self, number: u64) {
        self.state().lost = Some(number);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn request<T>(
        &self,
        answer: impl FnOnce(&mut State) -> Result<T, ForgeError>,
    ) -> Result<T, ForgeError> {
        let mut state = self.state();
        state.requests += 1;
        let answer = answer(&mut state);
        if state.lost == Some(state.requests) {
            Err(ForgeError::Unavailable("the response was lost".into()))
        } else {
            answer
        }
    }

    /// What git prints, if it succeeds.
    fn git(&self, arguments: &[&str]) -> Option<String> {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.args([
            "-c",
            "user.name=Maintainer",
            "-c",
            "user.email=maintainer@example.com",
            "--git-dir",
        ]);
        let output = git.arg(&self.origin).args(arguments).output().expect("git runs");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn current(&self, pull: &PullRequest, branch: &str) -> PullRequest {
        let head = self.git(&["rev-parse", "--verify", branch]).unwrap_or_default();
        let may_conflict = self.git(&["merge-tree", "--write-tree", branch, &pull.base]).is_none();
        PullRequest { head, may_conflict, ..pull.clone() }
    }
}

#[async_trait]
impl Forge for MemoryForge {
    async fn repository(&self) -> Result<Repository, ForgeError> {
        self.request(|_| {
            Ok(Repository { default_branch: "main".into(), user: Some("ralph".into()) })
        })
    }

    async fn check_push(&self, _: &str) -> Result<(), ForgeError> {
        self.request(|_| Ok(()))
    }

    async fn can_write(&self, login: &str) -> Result<bool, ForgeError> {
        self.request(|_| Ok(matches!(login, "maintainer" | "ralph")))
    }

    async fn labelled(&self, label: &str) -> Result<BTreeMap<u64, SystemTime>, ForgeError> {
        self.request(|state| {
            let issues = state.issues.values().filter(|issue| issue.is_open_with(label));
            Ok(issues.map(|issue| (issue.number, issue.updated)).collect())
        })
    }

    async fn issue(&self, number: u64) -> Result<Issue, ForgeError> {
        self.request(|state| state.issues.get(&number).cloned().ok_or(missing(number)))
    }

    async fn labelling(&self, issue: u64, label: &str) -> Result<Option<Labelling>, ForgeError> {
        self.request(|state| Ok(state.labellings.get(&(issue, label.into())).cloned()))
    }

    async fn comments(&self, thread: u64) -> Result<Vec<Comment>, ForgeError> {
        self.request(|state| Ok(state.comments.get(&thread).cloned().unwrap_or_default()))
    }

    async fn put_comment(
        &self,
        thread: u64,
        existing: Option<u64>,
        body: &str,
    ) -> Result<(), ForgeError> {
        self.request(|state| {
            let Some(id) = existing else {
                state.comment(thread, "ralph", body);
                return Ok(());
            };
            let (_, now) = state.tick(thread);
            let comment = state
                .comments
                .values_mut()
                .flatten()
                .find(|comment| comment.id == id)
                .ok_or(missing(id))?;
            (comment.body, comment.updated) = (body.into(), now);
            Ok(())
        })
    }

    async fn find_pull_request(
        &self,
        branch: &str,
        _: &str,
    ) -> Result<Option<PullRequest>, ForgeError> {
        self.request(|state| {
            let found = state.pull_requests.values().rfind(|(_, from, _)| from == branch);
            Ok(found.map(|(pull, ..)| self.current(pull, branch)))
        })
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest, ForgeError> {
        self.request(|state| {
            state
                .pull_requests
                .get(&number)
                .map(|(pull, branch, _)| self.current(pull, branch))
                .ok_or(missing(number))
        })
    }

    async fn open_pull_request(
        &self,
        branch: &str,
        base: &str,
        title: &str,
        body: &str,
    ) -> Result<PullRequest, ForgeError> {
        self.request(|state| {
            let number = state.next_number();
            let pull = PullRequest {
                number,
                url: format!("https://forge.example/owner/project/pull/{number}"),
                author: user("ralph"),
                body: body.into(),
                head: String::new(),
                base: base.into(),
                closed: None,
                is_merged: false,
                may_conflict: false,
            };
            state.pull_requests.insert(number, (pull.clone(), branch.into(), title.into()));
            Ok(self.current(&pull, branch))
        })
    }

    async fn describe_pull_request(&self, number: u64, body: &str) -> Result<(), ForgeError> {
        self.request(|state| {
            state
                .pull_requests
                .get_mut(&number)
                .map(|(pull, ..)| pull.body = body.into())
                .ok_or(missing(number))
        })
    }

    async fn requested_changes(&self, pull_request: u64) -> Result<Vec<Review>, ForgeError> {
        self.request(|state| Ok(state.reviews.get(&pull_request).cloned().unwrap_or_default()))
    }

    async fn checks(&self, commit: &str) -> Result<Vec<Check>, ForgeError> {
        self.request(|state| {
            Ok(state.checks.get(commit).into_iter().flat_map(BTreeMap::values).cloned().collect())
        })
    }

    async fn log(&self, id: u64) -> Result<String, ForgeError> {
        self.request(|_| Err(missing(id)))
    }

    async fn mark_verified(&self, commit: &str, description: &str) -> Result<(), ForgeError> {
        self.request(|state| {
            state.report(commit, STATUS_NAME, CheckState::Passed, description);
            Ok(())
        })
    }
}

#[async_trait]
impl Stage for MemoryForge {
    async fn open_issue(&self, by: Person, title: &str, body: &str) -> u64 {
        let mut state = self.state();
        let (number, (_, updated)) = (state.next_number(), state.tick(0));
        let (title, body, author) = (title.into(), body.into(), user(by.login()));
        state.issues.insert(
            number,
            Issue { number, title, body, author, is_open: true, labels: Vec::new(), updated },
        );
        number
    }

    async fn set_label(&self, issue: u64, label: &str, is_on: bool) {
        self.state().tick(issue);
        self.state().issues.get_mut(&issue).expect("the issue").labels.retain(|name| name != label);
        if is_on {
            self.label_as(Person::Maintainer.login(), issue, label);
        }
    }

    async fn comment(&self, thread: u64, by: Person, body: &str) {
        self.state().comment(thread, by.login(), body);
    }

    async fn close(&self, thread: u64) {
        let mut state = self.state();
        let (_, now) = state.tick(thread);
        state.labellings.retain(|(issue, _), _| *issue != thread);
        state.issues.entry(thread).and_modify(|issue| issue.is_open = false);
        state.pull_requests.entry(thread).and_modify(|(pull, ..)| pull.closed = Some(now));
    }

    async fn push_branch(&self, branch: &str) -> String {
        let commit = self
            .git(&["commit-tree", "-m", branch, "-p", "main", "main^{tree}"])
            .expect("a commit on main");
        self.git(&["branch", "--force", branch, &commit]).expect("a branch");
        commit
    }

    async fn report(&self, commit: &str, name: &str, state: CheckState, summary: &str) {
        self.state().report(commit, name, state, summary);
    }

    async fn review(&self, pull_request: u64, by: Person, changes: Option<&str>) {
        let mut state = self.state();
        let ((id, _), author) = (state.tick(pull_request), user(by.login()));
        let reviews = state.reviews.entry(pull_request).or_default();
        match changes {
            Some(text) => reviews.push(Review {
                id,
                author,
                body: text.into(),
                remarks: vec![("README.md".into(), text.into())],
            }),
            None => reviews.retain(|review| review.author != author),
        }
    }
}
