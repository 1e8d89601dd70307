//! What is due for one issue or one pull request. It is worked out from the forge and the store alone.

use std::time::Duration;

use ralph_core::prelude::*;
use ralph_core::text::fenced;
use ralph_report::wording::{self, defuse};

use super::budget;
use super::rounds::{self, MOST_ROUNDS, Problem, Told};
use super::status_comment::{Note, StatusComment, words_of};
use crate::forge::{Check, CheckState, ForgeError, Issue, Labelling, PullRequest, Repository};
use crate::project::{Slot, not_ours};
use crate::sent::Sent;
use crate::{Project, Task, text};

/// A forge may stamp an issue a moment after the label that has changed it.
const SLACK: Duration = Duration::from_secs(1);

pub(super) enum Due {
    /// Nothing, until something changes.
    Nothing,
    /// Nothing ever again.
    Finished,
    /// Nothing, for this reason, which the watcher's owner should hear.
    Ignored(String),
    /// As `Ignored`, for an issue whose run a watcher has paid for, and which is not in the store.
    RunIsLost(String),
    /// Work, once there is room for it.
    Room,
    Work(Box<Work>),
}

pub(super) struct Work {
    pub run: RunId,
    pub task: Option<Task>,
    pub state: Option<RunState>,
    /// The issue or the pull request that has our comment.
    pub thread: u64,
}

pub(super) struct NextStep<'a> {
    pub project: &'a Project,
    pub repository: &'a Repository,
    pub label: &'a str,
    pub has_room: bool,
    pub plan_of: &'a (dyn Fn(&RunState) -> Option<Plan> + Send + Sync),
}

impl NextStep<'_> {
    pub async fn for_issue(&self, number: u64) -> Result<Due, ForgeError> {
        let (project, label) = (self.project, self.label);
        // The labelling is read last. An edit between the two reads is then not in the text.
        let issue = project.forge.issue(number).await?;
        let labelling = project.forge.labelling(number, label).await?;
        if !issue.is_open_with(label) {
            return Ok(Due::Nothing);
        }
        let Some(labelling) = labelling else {
            return Ok(Due::Ignored(
                "it has been closed and reopened; take the label off and add it again".into(),
            ));
        };
        if !project.is_maintainer(&labelling.by).await? {
            let who = &labelling.by.login;
            return Ok(Due::Ignored(format!(
                "it was labelled by {who}, who is neither a maintainer nor an allowed bot"
            )));
        }
        let slot = project.slot(self.repository, number, Some(labelling.at)).await?;
        let mut status = StatusComment::read(project, self.repository, number).await?;
        if status.note.labelling != labelling.id {
            status.note = Note::default();
            status.note.labelling = labelling.id;
        }
        match slot {
            Slot::Taken(state) if Task::of(&state)?.is_none() => Err(not_ours(state.id())),
            Slot::Taken(state) => self.run(*state, status, number).await,
            Slot::Elsewhere(url) => {
                let why = format!("it has the pull request {url}, whose run is not here");
                Ok(if status.note.has_run { Due::RunIsLost(why) } else { Due::Ignored(why) })
            }
            Slot::Free(_) if status.note.has_run => Ok(Due::RunIsLost(
                "its run is not here; to start another, take the label off and add it again".into(),
            )),
            Slot::Free(_) if !self.has_room => Ok(Due::Room),
            Slot::Free(run) => self.start(run, &issue, &labelling, status).await,
        }
    }

    /// For a run that no label has started.
    pub async fn for_pull_request(&self, run: &RunId) -> Result<Due, ForgeError> {
        let Some(state) = self.project.state(run).await? else { return Ok(Due::Finished) };
        let Some(number) = Sent::of(&state)?.number else { return Ok(Due::Nothing) };
        if self.project.forge.pull_request(number).await?.closed.is_some() {
            return Ok(Due::Finished);
        }
        // Its owner has taken it up again by hand, and may not want the new work sent.
        let is_as_sent = state.summary(false).verified
            && state.summary(false).commit == Sent::of(&state)?.described;
        let inbox = self.project.store.inbox(run, 0).await?;
        let is_waiting = inbox.len() as u64 > state.messages_taken();
        if !Told::in_inbox(&inbox).was_last && (!is_as_sent || is_waiting) {
            return Ok(Due::Nothing);
        }
        self.run(state, StatusComment::read(self.project, self.repository, number).await?, number)
            .await
    }

    async fn start(
        &self,
        run: RunId,
        issue: &Issue,
        labelling: &Labelling,
        mut status: StatusComment<'_>,
    ) -> Result<Due, ForgeError> {
        // Neither forge's REST API tells whether it was the text that changed.
        let text = text::fingerprint(&format!("{}\n{}", issue.title, issue.body));
        let is_as_labelled = issue.updated <= labelling.at + SLACK || status.note.text == text;
        if !is_as_labelled && !self.project.is_maintainer(&issue.author).await? {
            let words = "**Not started.** This issue has changed since it was labelled, and its text may have been edited. \
                         If it is still what you want, take the label off and add it again.";
            return status
                .show(words)
                .await
                .map(|()| Due::Ignored("it has changed since it was labelled".into()));
        }
        let mut comments = status.comments.clone();
        comments.retain(|comment| comment.updated <= labelling.at);
        let task = self
            .project
            .new_task(self.repository, run.clone(), issue, &comments, Some(self.label))
            .await?;
        status.note.text = text;
        status.show(&format!("**At work** as run `{run}`.")).await?;
        Ok(Due::Work(Box::new(Work { run, task: Some(task), state: None, thread: issue.number })))
    }

    async fn run(
        &self,
        state: RunState,
        mut status: StatusComment<'_>,
        thread: u64,
    ) -> Result<Due, ForgeError> {
        let store = &self.project.store;
        status.note.has_run = true;
        if store.is_live(state.id()).await.unwrap_or(false) {
            return Ok(Due::Nothing);
        }
        if let Some(number) = Sent::of(&state)?.number
            && let PullRequest { url, closed: Some(_), is_merged, .. } =
                self.project.forge.pull_request(number).await?
        {
            let words =
                format!("**Done.** {url} was {}.", if is_merged { "merged" } else { "closed" });
            return status.show(&words).await.map(|()| Due::Nothing);
        }
        let inbox = store.inbox(state.id(), 0).await?;
        let waiting = inbox
            .get(usize::try_from(state.messages_taken()).unwrap_or(usize::MAX)..)
            .unwrap_or_default();
        let was_cut_off = state
            .outcome()
            .is_none_or(|outcome| outcome.reason == Reason::Signal || budget::has_stopped(outcome));
        let has_question = state.open_questions().next().is_some();
        let has_news = waiting.iter().any(|message| !has_question || message.is_answer());
        if !was_cut_off && !has_news {
            let has_been_told = match state.summary(false).verified {
                true => self.follow(&state, &mut status, &inbox).await?,
                false => self.wait_for_reply(&state, &mut status, &inbox).await?,
            };
            if !has_been_told {
                return Ok(Due::Nothing);
            }
        }
        if !self.has_room {
            let words = format!(
                "**Waiting** for a free place, or for more budget, to go on with run `{}`.",
                state.id()
            );
            return status.show(&words).await.map(|()| Due::Room);
        }
        status.show(&at_work(&state)).await?;
        Ok(Due::Work(Box::new(Work {
            run: state.id().clone(),
            task: Task::of(&state)?,
            state: Some(state),
            thread,
        })))
    }

    /// Shows why the run has stopped. Returns whether it has been told to go on.
    async fn wait_for_reply(
        &self,
        state: &RunState,
        status: &mut StatusComment<'_>,
        inbox: &[Message],
    ) -> Result<bool, ForgeError> {
        // An `accept` covers only what was shown, so other words are another occasion.
        let words = stopped(state);
        let occasion = format!("{} {words}", inbox.len());
        let replies = status.replies(&occasion).await?;
        let Some(last) = replies.last().filter(|_| state.status(false) != Status::Limit) else {
            return status.ask(&words, &occasion).await.map(|()| false);
        };
        let verdict = words_of(last);
        let verdict = verdict
            .trim_start_matches('/')
            .trim_start_matches("ralph ")
            .trim_matches(['`', '.', '!', ' ']);
        let grant = Message::grant(state).ok().filter(|_| verdict.eq_ignore_ascii_case("accept"));
        let all =
            text::plain(&replies.iter().map(words_of).collect::<Vec<_>>().join("\n\n"), 12 << 10);
        match grant.or_else(|| Message::answer(state, &all).ok()) {
            Some(message) => self.project.store.post(state.id(), &message).await?,
            None => rounds::tell(self.project, state, vec![Problem::reply(last.id, &all)]).await?,
        }
        Ok(true)
    }

    /// Sends a verified run, and looks at its pull request. Returns whether the run has been told to go on.
    async fn follow(
        &self,
        state: &RunState,
        status: &mut StatusComment<'_>,
        inbox: &[Message],
    ) -> Result<bool, ForgeError> {
        let (project, sent, summary) = (self.project, Sent::of(state)?, state.summary(false));
        let commit = summary.commit.clone().unwrap_or_default();
        let pull_request = match sent.number {
            Some(number) if sent.described.as_ref() == Some(&commit) => {
                project.forge.pull_request(number).await?
            }
            _ => match project.send_with_plan(state.id(), (self.plan_of)(state).as_ref()).await {
                Err(ForgeError::Refused(why)) => {
                    let told = Told::in_inbox(inbox);
                    if let Some(problem) =
                        rounds::unresolved(project, &commit, &sent.pushed).await?
                        && told.rounds < MOST_ROUNDS
                        && !told.keys.contains(&problem.key)
                    {
                        return rounds::tell(project, state, vec![problem]).await.map(|()| true);
                    }
                    let words = format!(
                        "**A person is needed.** The work is verified, and could not be sent:\n\n{}",
                        quote(&why)
                    );
                    return self.ask_person(state, status, &words, inbox, Vec::new()).await;
                }
                sent => sent?,
            },
        };
        let (url, used) = (&pull_request.url, wording::used(&summary));
        let words = if pull_request.head == commit {
            let (checks, told) = (rounds::checks(project, &commit).await?, Told::in_inbox(inbox));
            let problems = rounds::problems(project, &pull_request, &checks).await?;
            let (old, new): (Vec<Problem>, Vec<Problem>) =
                problems.into_iter().partition(|problem| told.keys.contains(&problem.key));
            if !new.is_empty() && told.rounds < MOST_ROUNDS {
                return rounds::tell(project, state, new).await.map(|()| true);
            }
            let left: Vec<&str> = new
                .iter()
                .chain(old.iter().filter(|old| !old.is_review()))
                .map(|problem| &*problem.key)
                .collect();
            if !left.is_empty() {
                let words = format!(
                    "**A person is needed.** The run has tried, and {url} still has: {}.",
                    left.join(", ")
                );
                return self.ask_person(state, status, &words, inbox, new).await;
            }
            format!("**Verified:** {url}\n\n{} {used}.", state_of_ci(&checks))
        } else if sent.pushed.contains(&pull_request.head) {
            // The forge has yet to notice our push.
            return Ok(false);
        } else {
            format!("**Paused.** Somebody else has pushed to {url}, so the run leaves it alone.")
        };
        status.show(&words).await.map(|()| false)
    }

    async fn ask_person(
        &self,
        state: &RunState,
        status: &mut StatusComment<'_>,
        words: &str,
        inbox: &[Message],
        problems: Vec<Problem>,
    ) -> Result<bool, ForgeError> {
        let (words, occasion) = (
            format!("{words}\n\nA maintainer's reply sends the run back to work."),
            inbox.len().to_string(),
        );
        let replies = status.replies(&occasion).await?;
        if replies.is_empty() {
            return status.ask(&words, &occasion).await.map(|()| false);
        }
        let replies = replies.iter().map(|reply| Problem::reply(reply.id, &words_of(reply)));
        rounds::tell(self.project, state, replies.chain(problems).collect()).await.map(|()| true)
    }
}

fn stopped(state: &RunState) -> String {
    let summary = state.summary(false);
    let (headline, used, run) = (wording::headline(&summary), wording::used(&summary), state.id());
    let (said, advice) = match summary.outcome {
        _ if Message::grant(state).is_ok() => (
            summary.questions.join("\n\n"),
            "A maintainer can reply `accept` to take the work as it is. Any other reply sends the run back to work.",
        ),
        _ if !summary.questions.is_empty() => {
            (summary.questions.join("\n\n"), "A maintainer's reply answers it.")
        }
        Status::Limit => (
            summary.detail.clone(),
            "Only the watcher's owner can raise the limit, and resume the run.",
        ),
        _ => (summary.detail.clone(), "A maintainer's reply sends the run back to work."),
    };
    // The detail of a failure is about the watcher's machine, and anybody may read this.
    let said = if summary.outcome == Status::Failed { String::new() } else { quote(&said) };
    format!("**{headline}.** Run `{run}`: {used}.\n\n{said}\n{advice}")
}

/// Text of the agent's or of a tool's, which can then neither mention nor close anything.
fn quote(text: &str) -> String {
    fenced(&defuse(&text::plain(&wording::clean(text), 20 << 10)))
}

pub(super) fn at_work(state: &RunState) -> String {
    format!("**At work** as run `{}`: {}.", state.id(), wording::used(&state.summary(true)))
}

/// No check is not the same as none that failed.
fn state_of_ci(checks: &[Check]) -> &'static str {
    let any = |state: CheckState| checks.iter().any(|check| check.state == state);
    if any(CheckState::Pending) {
        "CI is still running."
    } else if any(CheckState::Undecided) {
        "A check of CI was cancelled or skipped, or cannot be read. None has failed."
    } else if any(CheckState::Passed) {
        "CI has passed."
    } else {
        "CI has reported nothing."
    }
}
