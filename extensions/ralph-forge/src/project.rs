//! A checkout with its runs and its forge, and whose words count there.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::text::Screen;

use crate::checkout::Checkout;
use crate::forge::{Comment, Forge, ForgeError, Issue, Repository, User};
use crate::sent::Sent;
use crate::task::{self, Task};
use crate::text;

/// What every comment of ours starts with.
pub(crate) const MARKER: &str = "<!-- ralph ";

/// How often one issue can be worked on anew, after its pull request was closed.
const MOST_RUNS_OF_AN_ISSUE: u32 = 50;

/// A checkout whose `origin` is on a forge, and the store of its runs.
#[derive(Clone)]
pub struct Project {
    pub(crate) forge: Arc<dyn Forge>,
    pub(crate) store: Arc<dyn StateStore>,
    pub(crate) base: Option<String>,
    dir: PathBuf,
    environment: Environment,
    bots: Vec<String>,
}

/// The run that an issue has, or is to have.
pub(crate) enum Slot {
    Free(RunId),
    Taken(Box<RunState>),
    /// Its pull request is at this URL, and its journal is not in our store.
    Elsewhere(String),
}

impl Project {
    /// The checkout `dir`, whose runs are in `store`.
    pub fn new(
        forge: impl Forge + 'static,
        dir: impl AsRef<Path>,
        store: impl StateStore + 'static,
    ) -> Self {
        let (forge, store, dir) = (Arc::new(forge), Arc::new(store), dir.as_ref().to_owned());
        Self {
            forge,
            store,
            base: None,
            dir,
            environment: Environment::inherit(),
            bots: Vec::new(),
        }
    }

    /// Chooses the variables with which git fetches and pushes. The default is all of the host's.
    #[must_use]
    pub fn environment(self, environment: Environment) -> Self {
        Self { environment, ..self }
    }

    /// Names the branch that pull requests are for. The default is the repository's default branch for an issue, and for
    /// another run the checkout's current branch, if the forge has that.
    #[must_use]
    pub fn base(self, branch: impl Into<String>) -> Self {
        Self { base: Some(branch.into()), ..self }
    }

    /// Lets a bot start and steer runs, as somebody with write access can.
    #[must_use]
    pub fn allow_bot(mut self, login: impl Into<String>) -> Self {
        self.bots.push(login.into());
        self
    }

    /// Finds out, before anything is spent, whether the forge has the branch that was named as the [base](Self::base).
    pub async fn check_base(&self) -> Result<(), ForgeError> {
        match &self.base {
            Some(base) if self.checkout().remote_tip(base).await?.is_none() => {
                Err(ForgeError::Refused(format!(
                    "origin has no branch {base} for the pull request; name another base"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The task for an issue. If the issue has a run already, it is that run's task. Otherwise the text is read now, and
    /// it is checked that the work could be pushed.
    pub async fn task(&self, issue: u64) -> Result<Task, ForgeError> {
        let repository = self.forge.repository().await?;
        let issue = self.forge.issue(issue).await?;
        if !issue.is_open {
            return Err(ForgeError::Refused(format!(
                "issue #{} is closed; reopen it first",
                issue.number
            )));
        }
        match self.slot(&repository, issue.number, None).await? {
            Slot::Free(run) => {
                let comments = self.forge.comments(issue.number).await?;
                self.new_task(&repository, run, &issue, &comments, None).await
            }
            Slot::Taken(state) => Task::of(&state)?.ok_or_else(|| not_ours(state.id())),
            Slot::Elsewhere(url) => Err(ForgeError::Refused(format!(
                "the issue has the pull request {url}, whose run is not here; close that to start again"
            ))),
        }
    }

    /// `asked` is when the run was asked for, unless that is now. A pull request that was closed before then is history.
    pub(crate) async fn slot(
        &self,
        repository: &Repository,
        issue: u64,
        asked: Option<SystemTime>,
    ) -> Result<Slot, ForgeError> {
        for number in 1..=MOST_RUNS_OF_AN_ISSUE {
            let name = if number == 1 {
                format!("issue-{issue}")
            } else {
                format!("issue-{issue}-{number}")
            };
            let run: RunId = name
                .parse()
                .map_err(|_| ForgeError::Refused(format!("{name} cannot name a run")))?;
            let state = self.state(&run).await?;
            let pull_request =
                match state.as_ref().map(Sent::of).transpose()?.and_then(|sent| sent.number) {
                    Some(number) => Some(self.forge.pull_request(number).await?),
                    None => {
                        self.forge
                            .find_pull_request(&branch_of(&run), self.base_of(repository))
                            .await?
                    }
                };
            let closed = pull_request.as_ref().and_then(|found| found.closed);
            match (state, pull_request) {
                _ if closed.is_some_and(|closed| asked.is_none_or(|asked| closed < asked)) => {}
                (Some(state), _) => return Ok(Slot::Taken(Box::new(state))),
                (None, Some(found)) => return Ok(Slot::Elsewhere(found.url)),
                (None, None) => return Ok(Slot::Free(run)),
            }
        }
        Err(ForgeError::Refused(format!(
            "issue #{issue} has had {MOST_RUNS_OF_AN_ISSUE} runs; open a new one"
        )))
    }

    pub(crate) async fn new_task(
        &self,
        repository: &Repository,
        run: RunId,
        issue: &Issue,
        comments: &[Comment],
        label: Option<&str>,
    ) -> Result<Task, ForgeError> {
        let (checkout, branch, base) =
            (self.checkout(), branch_of(&run), self.base_of(repository).to_owned());
        self.forge.check_push(&branch).await?;
        let start = checkout.fetch(&base).await?;
        checkout.try_push(&start, &branch).await?;
        if checkout.remote_tip(&branch).await?.is_some() {
            return Err(ForgeError::Refused(format!(
                "origin has a branch {branch} already; delete or rename it"
            )));
        }
        let screen = self.screen();
        Ok(Task {
            text: task::prompt(issue, &self.of_maintainers(comments).await?, &screen),
            title: screen.mask(&text::plain(&issue.title, 400)).into_owned(),
            issue: issue.number,
            label: label.map(Into::into),
            run,
            base,
            start,
        })
    }

    fn base_of<'a>(&'a self, repository: &'a Repository) -> &'a str {
        self.base.as_deref().unwrap_or(&repository.default_branch)
    }

    pub(crate) async fn state(&self, run: &RunId) -> Result<Option<RunState>, ForgeError> {
        match self.store.state(run).await {
            Err(StoreError::NotFound(_)) => Ok(None),
            state => Ok(Some(state?)),
        }
    }

    pub(crate) async fn is_maintainer(&self, user: &User) -> Result<bool, ForgeError> {
        if user.is_bot {
            let bare = |login: &str| login.trim_end_matches("[bot]").to_lowercase();
            return Ok(self.bots.iter().any(|bot| bare(bot) == bare(&user.login)));
        }
        Ok(!user.login.is_empty() && self.forge.can_write(&user.login).await?)
    }

    /// The token may be a maintainer's own, so our comments are known by their marker.
    pub(crate) async fn of_maintainers(
        &self,
        comments: &[Comment],
    ) -> Result<Vec<Comment>, ForgeError> {
        let mut verdicts = std::collections::BTreeMap::<&str, bool>::new();
        let mut kept: Vec<Comment> = Vec::new();
        for comment in comments.iter().filter(|comment| !comment.body.starts_with(MARKER)) {
            let login = &*comment.author.login;
            if !verdicts.contains_key(login) {
                verdicts.insert(login, self.is_maintainer(&comment.author).await?);
            }
            kept.extend((verdicts.get(login) == Some(&true)).then(|| comment.clone()));
        }
        Ok(kept)
    }

    pub(crate) fn checkout(&self) -> Checkout {
        Checkout::new(&self.dir, &self.environment, self.forge.login())
    }

    /// It knows the host's secrets and the token.
    pub(crate) fn screen(&self) -> Screen {
        let screen = Screen::default();
        self.environment.register_secrets(&screen);
        screen.learn_variables(self.forge.login().map(|login| ("RALPH_FORGE_TOKEN", login.token)));
        screen
    }
}

fn branch_of(run: &RunId) -> String {
    format!("ralph/{run}")
}

pub(crate) fn not_ours(run: &RunId) -> ForgeError {
    ForgeError::Refused(format!("a run named {run} exists, and was not started for that issue"))
}

impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Project").field("dir", &self.dir).finish_non_exhaustive()
    }
}
