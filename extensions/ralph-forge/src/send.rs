//! A verified run as a pull request.
//!
//! Each step first looks at what is there, so the whole can be repeated after a kill or a lost response.

use std::path::Path;
use std::time::Duration;

use ralph_core::prelude::*;
use ralph_core::run::Summary;
use ralph_core::scheduler::NOTES_FILES;
use ralph_core::store;
use ralph_core::text::{list, shorten};
use ralph_report::{Report, wording};

use crate::checkout::Checkout;
use crate::forge::{ForgeError, PullRequest, Repository, STATUS_NAME};
use crate::sent::{SENT, Sent};
use crate::{Project, Task, text};

/// GitHub takes 65,536 characters.
const LONGEST_BODY: usize = 60_000;

fn refuse<T>(why: String) -> Result<T, ForgeError> {
    Err(ForgeError::Refused(why))
}

impl Project {
    /// Pushes the verified commit of `run`, opens its pull request or updates that, and gives the commit the status
    /// [`STATUS_NAME`]. The run's summary then has the URL.
    ///
    /// # Errors
    ///
    /// If the run is not verified, or somebody else has pushed to its branch. It never pushes to the base, and never merges.
    pub async fn send(&self, run: &RunId) -> Result<PullRequest, ForgeError> {
        self.send_with_plan(run, None).await
    }

    /// As [`send`](Self::send), with the items of the run's plan in the text.
    pub async fn send_with_plan(
        &self,
        run: &RunId,
        plan: Option<&Plan>,
    ) -> Result<PullRequest, ForgeError> {
        for pause in [2, 10] {
            match Box::pin(self.try_to_send(run, plan)).await {
                Err(ForgeError::Unavailable(_)) => {
                    tokio::time::sleep(Duration::from_secs(pause)).await
                }
                done => return done,
            }
        }
        Box::pin(self.try_to_send(run, plan)).await
    }

    async fn try_to_send(
        &self,
        run: &RunId,
        plan: Option<&Plan>,
    ) -> Result<PullRequest, ForgeError> {
        let checkout = self.checkout();
        let git = Git::private(checkout.dir());
        let mut report = Report::read(&*self.store, run, &git).await?;
        if let Some(plan) = plan {
            report = report.with_plan(plan).await;
        }
        let (summary, state) = (report.summary(), self.store.state(run).await?);
        let (branch, commit) = match (&summary.branch, &summary.commit) {
            _ if !summary.verified => {
                return refuse(format!(
                    "run {run} is not verified, so nothing was sent. {}",
                    wording::headline(summary)
                ));
            }
            (Some(branch), Some(commit)) => (branch, commit),
            _ => return refuse(format!("run {run} worked in place, so it has no branch to send")),
        };

        let (task, mut sent, repository) =
            (Task::of(&state)?, Sent::of(&state)?, self.forge.repository().await?);
        let base = match sent
            .base
            .clone()
            .or(task.as_ref().map(|task| task.base.clone()))
            .or(self.base.clone())
        {
            Some(base) => base,
            None => likely_base(&checkout, &repository, branch).await?,
        };
        if *branch == base || *branch == repository.default_branch {
            return refuse(format!(
                "the run's branch is {branch}, and nothing is ever pushed to a base branch"
            ));
        }
        let existing = self.our_pull_request(&repository, &sent, branch, &base).await?;
        let messages = new_messages(&checkout, &state, commit, &base).await?;
        refuse_closing_of_others(&messages, &state, task.as_ref())?;
        if sent.pushed.is_empty() && checkout.remote_tip(branch).await?.is_none() {
            refuse_uncommitted_work(&checkout, &state).await?;
        }
        sent.base = Some(base.clone());
        self.push(&checkout, run, &mut sent, branch, commit).await?;

        let closes =
            task.as_ref().map(|task| format!("\nCloses #{}\n", task.issue)).unwrap_or_default();
        let screen = self.screen();
        let body = shorten(&screen.mask(&report.pull_request()), LONGEST_BODY) + &closes;
        let mut pull_request = match existing {
            Some(existing) => existing,
            None => {
                let title = wording::defuse(&wording::brief(
                    &screen.mask(&title(task.as_ref(), summary, &messages)),
                    120,
                ));
                self.forge.open_pull_request(branch, &base, &title, &body).await?
            }
        };
        if pull_request.body.trim() != body.trim() {
            self.forge.describe_pull_request(pull_request.number, &body).await?;
        }
        if !self.forge.checks(commit).await?.iter().any(|check| check.name == STATUS_NAME) {
            self.forge.mark_verified(commit, &status(summary)).await?;
        }
        if sent.described.as_ref() != Some(commit) {
            store::remember(&*self.store, run, Summary::PULL_REQUEST, &pull_request.url).await?;
            (sent.number, sent.described) = (Some(pull_request.number), Some(commit.clone()));
            store::remember(&*self.store, run, SENT, &sent).await?;
        }
        (pull_request.head, pull_request.body) = (commit.clone(), body);
        Ok(pull_request)
    }

    async fn our_pull_request(
        &self,
        repository: &Repository,
        sent: &Sent,
        branch: &str,
        base: &str,
    ) -> Result<Option<PullRequest>, ForgeError> {
        let found = match sent.number {
            Some(number) => Some(self.forge.pull_request(number).await?),
            None => self.forge.find_pull_request(branch, base).await?,
        };
        match found {
            Some(PullRequest { url, is_merged: true, .. }) => {
                refuse(format!("{url} has been merged; start a new run for more work"))
            }
            Some(PullRequest { url, closed: Some(_), .. }) => {
                refuse(format!("{url} has been closed; reopen it to update it"))
            }
            // Its author could change the text, proof and all.
            Some(PullRequest { url, author, .. })
                if sent.number.is_none()
                    && !repository.is_us(&author)
                    && !self.is_maintainer(&author).await? =>
            {
                refuse(format!(
                    "somebody without write access has opened {url} for the run's branch; delete that"
                ))
            }
            found => Ok(found),
        }
    }

    async fn push(
        &self,
        checkout: &Checkout,
        run: &RunId,
        sent: &mut Sent,
        branch: &str,
        commit: &str,
    ) -> Result<(), ForgeError> {
        let there = checkout.remote_tip(branch).await?;
        if let Some(there) = &there
            && !sent.pushed.contains(there)
            && !checkout.is_ancestor(there, commit).await?
        {
            return refuse(format!(
                "somebody else has pushed {there:.12} to {branch}. To build on that, run `git fetch origin {branch}:{branch}` and resume the run"
            ));
        }
        let unresolved = checkout.unresolved(commit, &sent.pushed).await?;
        if !unresolved.is_empty() {
            return refuse(format!(
                "conflicts with the base are still marked in {}; tell the run to resolve them",
                list(unresolved)
            ));
        }
        if !sent.pushed.iter().any(|pushed| pushed == commit) {
            sent.pushed.push(commit.into());
            store::remember(&*self.store, run, SENT, &*sent).await?;
        }
        if there.as_deref() != Some(commit) {
            checkout.push(commit, branch, there.as_deref()).await?;
        }
        Ok(())
    }
}

async fn likely_base(
    checkout: &Checkout,
    repository: &Repository,
    branch: &str,
) -> Result<String, ForgeError> {
    match checkout.current_branch().await? {
        Some(current) if current != branch && checkout.remote_tip(&current).await?.is_some() => {
            Ok(current)
        }
        _ => Ok(repository.default_branch.clone()),
    }
}

/// The messages of the commits that the run has made.
async fn new_messages(
    checkout: &Checkout,
    state: &RunState,
    commit: &str,
    base: &str,
) -> Result<Vec<String>, ForgeError> {
    let tip = checkout.fetch(base).await?;
    if checkout.is_ancestor(commit, &tip).await? {
        return refuse(format!("{base} has all of the run's work, so there is nothing to send"));
    }
    let start = state.start().and_then(|start| start.commit()).unwrap_or(&tip);
    checkout.messages(commit, &[start, &tip]).await
}

/// A run starts with the user's uncommitted work, which may have nothing to do with it, and may not be meant for others.
async fn refuse_uncommitted_work(checkout: &Checkout, state: &RunState) -> Result<(), ForgeError> {
    let Some(start) = state.start().and_then(|start| start.commit()) else { return Ok(()) };
    let before = format!("{start}^");
    let message = checkout.messages(&format!("{start}^!"), &[]).await?.concat();
    if !message.contains(Git::UNCOMMITTED) || !checkout.is_ancestor(&before, start).await? {
        return Ok(());
    }
    let uncommitted = checkout.changed("HEAD", start).await?;
    let task_files = state.task_files()?;
    let is_for_the_run = |file: &String| {
        let name = file.rsplit('/').next().unwrap_or(file);
        name == "ralph.toml"
            || NOTES_FILES.contains(&name)
            // A plan may be a folder.
            || Path::new(file).ancestors().any(|path| task_files.iter().any(|own| path.ends_with(own)))
    };
    let mut files = checkout.changed(&before, start).await?;
    files.retain(|file| uncommitted.contains(file) && !is_for_the_run(file));
    if files.is_empty() {
        return Ok(());
    }
    refuse(format!(
        "the run started with your uncommitted changes to {}, which the pull request would publish. If they belong in it, \
         commit them, or push the run's branch yourself, and then send it again",
        list(files)
    ))
}

/// A message cannot be defused, since it is part of the commit that was verified.
fn refuse_closing_of_others(
    messages: &[String],
    state: &RunState,
    task: Option<&Task>,
) -> Result<(), ForgeError> {
    let owners_words = match task {
        Some(task) => format!("#{}", task.issue),
        None => {
            let items = state.finished_items().into_iter().map(|item| item.title);
            let all = items
                .chain(state.instructions().iter().cloned())
                .chain([state.prompt().to_owned()]);
            all.collect::<Vec<_>>().join("\n")
        }
    };
    let closed = messages.iter().flat_map(|message| text::closed_by(message));
    let others: Vec<&str> =
        closed.filter(|reference| !text::refers_to(&owners_words, reference)).collect();
    if others.is_empty() {
        return Ok(());
    }
    refuse(format!(
        "a commit message of the agent's would close {}, which you did not ask for; if that is right, push the branch yourself",
        list(others)
    ))
}

fn title(task: Option<&Task>, summary: &Summary, messages: &[String]) -> String {
    let subjects = messages.iter().rev().filter_map(|message| message.lines().next());
    let subject = subjects.min_by_key(|subject| subject.starts_with("chore:"));
    match (task, &summary.finished[..], subject) {
        (Some(task), ..) => task.title.clone(),
        (_, [only], _) => only.title.clone(),
        (_, [first, more @ ..], _) => {
            format!("{}, and {} more", wording::brief(&first.title, 90), more.len())
        }
        (.., Some(subject)) => subject.into(),
        _ => format!("The work of run {}", summary.run),
    }
}

fn status(summary: &Summary) -> String {
    let granted = summary
        .proof
        .iter()
        .filter(|claim| claim.state == ralph_core::run::ClaimState::Granted)
        .count();
    match granted {
        0 if summary.proof.is_empty() => "The checks passed on this commit".into(),
        0 => "The owner's checks passed on this commit in a clean checkout".into(),
        _ => format!(
            "Verified, with {} that the owner has granted",
            wording::count(granted as u64, "claim")
        ),
    }
}
