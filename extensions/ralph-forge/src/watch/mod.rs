//! Works on labelled issues, and on what comes back from their pull requests.

mod budget;
mod job;
mod next_step;
mod rounds;
mod status_comment;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::pin::Pin;
use std::time::{Duration, SystemTime};

use ralph_core::prelude::*;
use tokio::task::{Id, JoinSet};
use tokio::time::Instant;

use self::budget::Share;
pub use self::job::Job;
use self::next_step::{Due, NextStep, Work};
use self::status_comment::StatusComment;
use crate::forge::{ForgeError, Repository};
use crate::sent::Sent;
use crate::{Project, Task};

/// What stays unchanged is looked at less and less often, down to this.
const LONGEST_PAUSE: Duration = Duration::from_mins(15);
/// After this many failed reads in a row, the watcher stops.
const MOST_FAILURES: u32 = 5;
/// No run is given less than this.
const SMALLEST_SHARE: Money = Money::from_micros(10_000);

type Working = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

/// Works on each open issue that a maintainer has given a label, and keeps one comment there up to date.
///
/// A verified run is sent as a pull request. A failed check, a maintainer's review and a conflict send the run back to work,
/// twice, and then a person is asked. Taking the label off, or closing the issue, stops the run.
pub struct Watcher {
    project: Project,
    label: String,
    work: Box<dyn Fn(Job) -> Working + Send + Sync>,
    plan_of: Option<Box<PlanOf>>,
    notify: Box<dyn Fn(&str) + Send + Sync>,
    most_jobs: usize,
    budget: Money,
    interval: Duration,
    handle: Handle,
    runs: BTreeMap<RunId, CachedRun>,
    /// The issues whose runs are not in the store, as when CI has lost its cache.
    lost: BTreeSet<Subject>,
    polls: BTreeMap<Subject, Polling>,
    live: BTreeMap<Id, Live>,
    jobs: JoinSet<Result<(), BoxError>>,
    last_error: Option<ForgeError>,
    has_told_of_budget: bool,
}

type PlanOf = dyn Fn(&RunState) -> Option<Plan> + Send + Sync;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Issue(u64),
    PullRequest(RunId),
}

/// What is kept in memory of a run in the store.
#[derive(Default)]
struct CachedRun {
    task: Option<(u64, Option<String>)>,
    /// What it counts for against the budget.
    spent: Money,
    is_finished: bool,
    is_unread: bool,
}

/// When a subject is to be looked at.
struct Polling {
    due: Instant,
    quiet_since: Instant,
    updated: Option<SystemTime>,
    waits_for_room: bool,
    last_notice: String,
    /// How its run stood when it was last put to work, and when. One that does not move is not tried again at once.
    tried: Option<(String, Instant)>,
}

struct Live {
    subject: Subject,
    run: RunId,
    thread: u64,
    pull_request: Option<u64>,
    handle: Handle,
    /// The most that it may count for when it stops.
    ceiling: Money,
    is_withdrawn: bool,
}

impl Watcher {
    /// Watches for `label`. `work` gets each run that is due, and returns when that has stopped: see [`Job::work`].
    pub fn new<F>(
        project: Project,
        label: impl Into<String>,
        work: impl Fn(Job) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self {
            project,
            label: label.into().trim().into(),
            work: Box::new(move |job| Box::pin(work(job))),
            plan_of: None,
            notify: Box::new(|_| {}),
            most_jobs: 1,
            budget: Money::usd(100),
            interval: Duration::from_mins(1),
            handle: Handle::new(),
            runs: BTreeMap::new(),
            lost: BTreeSet::new(),
            polls: BTreeMap::new(),
            live: BTreeMap::new(),
            jobs: JoinSet::new(),
            last_error: None,
            has_told_of_budget: false,
        }
    }

    /// The most runs to work on at once. The default is one.
    #[must_use]
    pub fn jobs(self, most: usize) -> Self {
        Self { most_jobs: most.max(1), ..self }
    }

    /// The most that its runs may spend together, those in the store from earlier included. The default is $100.
    #[must_use]
    pub fn budget(self, budget: Money) -> Self {
        Self { budget, ..self }
    }

    /// How often it asks for the labelled issues. The default is each minute.
    #[must_use]
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.min(Duration::from_hours(24)), ..self }
    }

    /// Also looks after the pull requests of runs that have no issue. `plan_of` gives such a run's plan, for the text.
    #[must_use]
    pub fn every_pull_request(
        self,
        plan_of: impl Fn(&RunState) -> Option<Plan> + Send + Sync + 'static,
    ) -> Self {
        Self { plan_of: Some(Box::new(plan_of)), ..self }
    }

    /// Gets a sentence for each thing that the watcher's owner should know.
    #[must_use]
    pub fn on_notice(self, notify: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notify: Box::new(notify), ..self }
    }

    /// A stop through `handle` ends the runs at once, and then the watcher. The next watcher resumes them.
    #[must_use]
    pub fn handle(self, handle: Handle) -> Self {
        Self { handle, ..self }
    }

    /// Does all that is due, and returns when no run is at work.
    ///
    /// # Errors
    ///
    /// The last error that any issue had. The others have still been worked on.
    pub async fn once(mut self) -> Result<(), ForgeError> {
        self.watch(true).await?;
        self.last_error.map_or(Ok(()), Err)
    }

    /// Watches until it is stopped.
    ///
    /// # Errors
    ///
    /// If the forge refuses the token, or cannot be read five times in a row.
    pub async fn run(mut self) -> Result<(), ForgeError> {
        self.watch(false).await
    }

    async fn watch(&mut self, is_once: bool) -> Result<(), ForgeError> {
        if self.label.is_empty() || self.label.contains(',') {
            return Err(ForgeError::Refused("name one label, without a comma".into()));
        }
        let handle = self.handle.clone();
        let result = tokio::select! {
            result = Box::pin(self.keep_watching(is_once)) => result,
            () = handle.stop_requested() => Ok(()),
        };
        self.live.values().for_each(|live| live.handle.for_signals().cancel());
        while self.jobs.join_next().await.is_some() {}
        result
    }

    async fn keep_watching(&mut self, is_once: bool) -> Result<(), ForgeError> {
        let repository = self.project.forge.repository().await?;
        let mut failures: u32 = 0;
        loop {
            match self.look(&repository).await {
                Ok(()) => failures = 0,
                Err(ForgeError::Unavailable(why))
                    if failures + 1 < MOST_FAILURES && !(is_once && self.live.is_empty()) =>
                {
                    failures += 1;
                    (self.notify)(&why);
                }
                Err(error) => return Err(error),
            }
            if is_once && self.live.is_empty() {
                return Ok(());
            }
            tokio::select! {
                () = tokio::time::sleep(self.interval * (1 << failures)) => {}
                Some(ended) = self.jobs.join_next_with_id() => {
                    let (id, result) = ended.unwrap_or_else(|panic| (panic.id(), Err(panic.to_string().into())));
                    self.after_job(&repository, id, result).await;
                }
            }
        }
    }

    async fn look(&mut self, repository: &Repository) -> Result<(), ForgeError> {
        let labelled = self.project.forge.labelled(&self.label).await?;
        for run in self.project.store.runs().await? {
            // A journal that cannot be read keeps only its own issue from being worked on.
            if self.runs.get(&run).is_none_or(|known| known.is_unread)
                && self.read(&run).await.is_err()
            {
                let spent = budget::UNKNOWN;
                self.runs.insert(
                    run,
                    CachedRun { task: None, spent, is_finished: true, is_unread: true },
                );
            }
        }
        self.look_at_live(repository).await;

        let mut subjects: BTreeMap<Subject, Option<SystemTime>> = labelled
            .iter()
            .map(|(issue, updated)| (Subject::Issue(*issue), Some(*updated)))
            .collect();
        for (run, known) in self.runs.iter().filter(|(_, known)| !known.is_finished) {
            let is_followed = match &known.task {
                Some((issue, label)) => label.is_none() && !labelled.contains_key(issue),
                None => self.plan_of.is_some(),
            };
            subjects.extend(is_followed.then(|| (Subject::PullRequest(run.clone()), None)));
        }
        self.polls.retain(|subject, _| subjects.contains_key(subject));
        let with_runs: Vec<u64> =
            self.runs.values().filter_map(|known| Some(known.task.as_ref()?.0)).collect();
        // What has been begun is finished first.
        let is_new = |subject: &Subject| matches!(subject, Subject::Issue(issue) if !with_runs.contains(issue));
        let (new, begun): (Vec<_>, Vec<_>) =
            subjects.into_iter().partition(|(subject, _)| is_new(subject));
        for (subject, updated) in begun {
            self.poll(repository, subject, updated).await;
        }
        for (subject, updated) in new {
            if self.share().is_none() {
                self.tell_of_budget();
                break;
            }
            self.poll(repository, subject, updated).await;
        }
        Ok(())
    }

    async fn read(&mut self, run: &RunId) -> Result<(), ForgeError> {
        if self.project.state(run).await?.is_none() {
            return Ok(());
        }
        let (state, _) = ralph_report::current_state(&*self.project.store, run).await?;
        let watched: Option<Option<String>> = state.data(job::WATCHED)?;
        let spent = if watched.is_some() { budget::spent(&state) } else { Money::ZERO };
        let task = Task::of(&state)?.map(|task| (task.issue, task.label.or(watched.flatten())));
        self.runs.insert(run.clone(), CachedRun { task, spent, ..CachedRun::default() });
        Ok(())
    }

    /// What the next run may spend, if there is room for one. What is left is split among the free places.
    fn share(&self) -> Option<Money> {
        let idle =
            self.runs.iter().filter(|(run, _)| self.live.values().all(|live| live.run != **run));
        let amounts =
            idle.map(|(_, known)| known.spent).chain(self.live.values().map(|live| live.ceiling));
        let lost = self.lost.iter().map(|_| budget::UNKNOWN);
        let left = amounts.chain(lost).fold(self.budget, Money::saturating_sub);
        let share =
            left.micros().checked_div(self.most_jobs.saturating_sub(self.live.len()) as u64)?;
        Some(Money::from_micros(share)).filter(|share| *share >= SMALLEST_SHARE)
    }

    fn tell_of_budget(&mut self) {
        if self.live.is_empty() && !std::mem::replace(&mut self.has_told_of_budget, true) {
            (self.notify)(&format!(
                "The budget of {} is used up, so no run is started or resumed. Raise it to go on.",
                self.budget
            ));
        }
    }

    async fn poll(
        &mut self,
        repository: &Repository,
        subject: Subject,
        updated: Option<SystemTime>,
    ) {
        let (now, share) = (Instant::now(), self.share());
        let new = Polling {
            due: now,
            quiet_since: now,
            updated,
            waits_for_room: false,
            last_notice: String::new(),
            tried: None,
        };
        let mut polling = self.polls.remove(&subject).unwrap_or(new);
        if std::mem::replace(&mut polling.updated, updated) != updated {
            (polling.due, polling.quiet_since) = (now, now);
        }
        let is_due = polling.due <= now || (polling.waits_for_room && share.is_some());
        if is_due && self.live.values().all(|live| live.subject != subject) {
            polling.due =
                now + ((now - polling.quiet_since) / 4).min(LONGEST_PAUSE).max(self.interval);
            let next = NextStep {
                project: &self.project,
                repository,
                label: &self.label,
                has_room: share.is_some(),
                plan_of: self.plan_of.as_deref().unwrap_or(&|_| None),
            };
            let due = match &subject {
                Subject::Issue(number) => Box::pin(next.for_issue(*number)).await,
                Subject::PullRequest(run) => Box::pin(next.for_pull_request(run)).await,
            };
            polling.waits_for_room = matches!(due, Ok(Due::Room));
            self.lost.extend(matches!(due, Ok(Due::RunIsLost(_))).then(|| subject.clone()));
            match (due, share, &subject) {
                (Ok(Due::Work(work)), Some(share), _) => {
                    self.launch(*work, share, &subject, &mut polling).await
                }
                (Ok(Due::Finished), _, Subject::PullRequest(run)) => {
                    self.runs.entry(run.clone()).or_default().is_finished = true
                }
                (Ok(Due::Room), ..) => self.tell_of_budget(),
                (Ok(Due::Ignored(why) | Due::RunIsLost(why)), ..) => {
                    self.tell(&subject, &mut polling, &format!("is left alone, since {why}"))
                }
                (Err(error), ..) => {
                    self.tell(&subject, &mut polling, &format!("has a problem: {error}"));
                    self.last_error = Some(error);
                }
                _ => {}
            }
        }
        self.polls.insert(subject, polling);
    }

    fn tell(&self, subject: &Subject, polling: &mut Polling, words: &str) {
        if polling.last_notice != words {
            polling.last_notice = words.into();
            (self.notify)(&self.project.screen().mask(&format!("{subject} {words}")));
        }
    }

    async fn launch(
        &mut self,
        Work { run, task, state, thread }: Work,
        share: Money,
        subject: &Subject,
        polling: &mut Polling,
    ) {
        let messages = self.project.store.inbox(&run, 0).await.map_or(0, |inbox| inbox.len());
        let progress = state.as_ref().map(|state| (state.attempts().len(), state.messages_taken()));
        let standing = format!("{run} {messages} {progress:?}");
        if polling
            .tried
            .as_ref()
            .is_some_and(|(then, at)| *then == standing && at.elapsed() < LONGEST_PAUSE)
        {
            return;
        }
        polling.tried = Some((standing, Instant::now()));
        let before = state.as_ref().map_or(Money::ZERO, budget::spent);
        let counted = self.runs.get(&run).map_or(Money::ZERO, |known| known.spent);
        // A run that was started by hand counts in full from its first round on.
        let (handle, ceiling) = (Handle::new(), counted + share);
        let label = matches!(subject, Subject::Issue(_)).then(|| self.label.clone());
        let pull_request = state.as_ref().and_then(|state| Sent::of(state).ok()?.number);
        let job = Job {
            label,
            run: run.clone(),
            task,
            state,
            handle: handle.clone(),
            share: Share(ceiling.max(before)),
        };
        (self.notify)(&format!("{subject} is worked on, as run {run}."));
        let id = self.jobs.spawn((self.work)(job)).id();
        self.live.insert(
            id,
            Live {
                subject: subject.clone(),
                run,
                thread,
                pull_request,
                handle,
                ceiling,
                is_withdrawn: false,
            },
        );
    }

    /// Stops the runs that are no longer wanted, and shows how far the others have come. A failure here can wait.
    async fn look_at_live(&mut self, repository: &Repository) {
        for live in self.live.values_mut() {
            let forge = &self.project.forge;
            let mut is_withdrawn = false;
            if let Subject::Issue(number) = live.subject {
                is_withdrawn =
                    forge.issue(number).await.is_ok_and(|issue| !issue.is_open_with(&self.label));
            }
            if let Some(number) = live.pull_request {
                is_withdrawn |=
                    forge.pull_request(number).await.is_ok_and(|found| found.closed.is_some());
            }
            if is_withdrawn {
                live.is_withdrawn = true;
                live.handle.for_signals().cancel();
            } else if let Ok(Some(state)) = self.project.state(&live.run).await {
                let _ =
                    show(&self.project, repository, live.thread, &next_step::at_work(&state), true)
                        .await;
            }
        }
    }

    async fn after_job(&mut self, repository: &Repository, id: Id, result: Result<(), BoxError>) {
        let Some(Live { subject, run, thread, ceiling, is_withdrawn, .. }) = self.live.remove(&id)
        else {
            return;
        };
        if self.read(&run).await.is_err() {
            self.runs.entry(run.clone()).or_default().spent = ceiling;
        }
        let has_run = self.runs.contains_key(&run);
        let words = match &result {
            _ if is_withdrawn => Some(format!(
                "**Stopped** run `{run}`. Its label was taken off, or its issue or pull request was closed."
            )),
            Err(_) => {
                Some(format!("**Could not work** on run `{run}`. The watcher's log says why."))
            }
            Ok(()) => None,
        };
        if let Some(words) = &words {
            let _ = show(&self.project, repository, thread, words, has_run).await;
        }
        let Some(mut polling) = self.polls.remove(&subject) else { return };
        polling.quiet_since = Instant::now();
        polling.due = if words.is_some() { Instant::now() + LONGEST_PAUSE } else { Instant::now() };
        if let (Err(error), false) = (result, is_withdrawn) {
            self.tell(&subject, &mut polling, &format!("could not be worked on: {error}"));
            self.last_error =
                Some(ForgeError::Refused(format!("{subject} could not be worked on: {error}")));
            polling.updated =
                self.project.forge.issue(thread).await.ok().map(|issue| issue.updated);
        }
        self.polls.insert(subject, polling);
    }
}

async fn show(
    project: &Project,
    repository: &Repository,
    thread: u64,
    words: &str,
    has_run: bool,
) -> Result<(), ForgeError> {
    let mut status = StatusComment::read(project, repository, thread).await?;
    status.note.has_run = has_run;
    status.show(words).await
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Issue(number) => write!(f, "Issue #{number}"),
            Self::PullRequest(run) => write!(f, "The pull request of {run}"),
        }
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").field("label", &self.label).finish_non_exhaustive()
    }
}
