use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::{
    AgentError, Attempt, CallState, Data, Entry, ErrorKind, FormatError, Judgement, Location,
    Money, Outcome, PlanProgress, Reason, Record, RunId, Session, Snapshot, Status, Usage, wire,
};

/// A time before which the run does nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// When the wait ends.
    #[serde(with = "wire::time")]
    pub until: SystemTime,
    /// What it is for.
    pub why: String,
}

/// Everything that is known about a run: the fold of its journal.
#[derive(Debug, Clone, PartialEq)]
pub struct RunState {
    pub(crate) session: Session,
    pub(crate) records: u64,
    started: SystemTime,
    now: SystemTime,
    elapsed: Duration,
    location: Option<Location>,
    pub(crate) prompt: Option<Arc<str>>,
    pub(crate) initializer: Option<Arc<str>>,
    baseline: Option<Judgement>,
    pub(crate) baseline_parts: Vec<String>,
    pub(crate) trees: Option<Trees>,
    attempts: Vec<Attempt>,
    recent_from: usize,
    pub(crate) open: Option<Open>,
    iterations: u32,
    ledger: Ledger,
    plan: Option<PlanProgress>,
    pub(crate) data: Data,
    wait: Option<Wait>,
    paused: bool,
    /// The end that the last judgement called for, until the stop is journalled.
    pub(crate) ending: Option<Outcome>,
    outcome: Option<Outcome>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Trees {
    pub start: Snapshot,
    pub accepted: Snapshot,
    /// Differs from `accepted` only while rejected work stands that could not be undone.
    pub seen: Snapshot,
}

/// An attempt that has not been judged yet.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Open {
    pub attempt: Attempt,
    pub agent_ended: bool,
    /// Whether `attempt.message` can stand for the agent's claims.
    pub claims: bool,
    pub judgings: u32,
    pub deferrals: u32,
    /// The tree that gates were started on, if they may have written to it unobserved.
    pub under_gates: Option<Snapshot>,
    /// The tree when the run was stopped, so that later edits are known to be the user's.
    pub left_as: Option<Snapshot>,
}

impl RunState {
    /// Folds a whole journal.
    pub fn from_records(records: impl IntoIterator<Item = Record>) -> Result<Self, FormatError> {
        Self::fold(records, |_, _| true)
    }

    /// Folds records for as long as `go_on` says so, given the state before each.
    pub(crate) fn fold(
        records: impl IntoIterator<Item = Record>,
        mut go_on: impl FnMut(&mut Self, &Record) -> bool,
    ) -> Result<Self, FormatError> {
        let mut records = records.into_iter().peekable();
        let Some(Record { at, entry: Entry::Opened(session), .. }) = records.peek() else {
            return Err(FormatError::Damaged("it does not start with an `opened` record".into()));
        };
        let mut state = Self::new(Session::clone(session), *at);
        for record in records {
            let (seq, expected) = (record.seq(), state.records);
            if seq != expected {
                return Err(FormatError::Damaged(format!(
                    "record {seq} stands in place {expected}"
                )));
            }
            if !state.admits(&record.entry) {
                return Err(FormatError::Damaged(format!("record {seq} is out of order")));
            }
            if !go_on(&mut state, &record) {
                break;
            }
            state.apply(record);
        }
        Ok(state)
    }

    pub(crate) fn new(session: Session, started: SystemTime) -> Self {
        Self {
            session,
            records: 0,
            started,
            now: started,
            elapsed: Duration::ZERO,
            location: None,
            prompt: None,
            initializer: None,
            baseline: None,
            baseline_parts: Vec::new(),
            trees: None,
            attempts: Vec::new(),
            recent_from: 0,
            open: None,
            iterations: 0,
            ledger: Ledger::new(),
            plan: None,
            data: Data::new(),
            wait: None,
            paused: false,
            ending: None,
            outcome: None,
        }
    }

    /// The run's name.
    pub fn id(&self) -> &RunId {
        &self.session.run
    }

    /// The name of the agent that it was last opened with.
    pub fn agent(&self) -> &str {
        &self.session.agent
    }

    /// The pinned prompt.
    pub fn prompt(&self) -> &str {
        self.prompt.as_deref().unwrap_or_default()
    }

    /// Where it works, once its workspace is open.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// When it first started.
    pub fn started(&self) -> SystemTime {
        self.started
    }

    /// The moment that this state describes. A policy reads the time here, never from a clock.
    pub fn now(&self) -> SystemTime {
        self.now
    }

    /// How long a process has held the run, summed over resumes.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The iterations used, with the one in progress.
    pub fn iterations(&self) -> u32 {
        self.iterations
    }

    /// What the gates found before the first iteration.
    pub fn baseline(&self) -> Option<&Judgement> {
        self.baseline.as_ref()
    }

    /// The tree before the first iteration.
    pub fn start(&self) -> Option<&Snapshot> {
        self.trees.as_ref().map(|trees| &trees.start)
    }

    /// The last accepted state of the tree, to which a rejected iteration goes back.
    pub fn accepted(&self) -> Option<&Snapshot> {
        self.trees.as_ref().map(|trees| &trees.accepted)
    }

    /// Every attempt that has been judged, oldest first.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// The attempts since a person last stepped in, by resuming a run that had failed, stalled or
    /// was blocked, or by changing the agent. A crash, an interruption or a limit forgets nothing.
    pub fn recent(&self) -> &[Attempt] {
        self.attempts.get(self.recent_from..).unwrap_or_default()
    }

    /// The attempt that has started and not yet been judged.
    pub fn current(&self) -> Option<&Attempt> {
        self.open.as_ref().map(|open| &open.attempt)
    }

    /// What all agent calls have reported, failed and reviewing ones too.
    pub fn usage(&self) -> Usage {
        self.ledger.total()
    }

    /// What counts against a cost cap: the reported cost of the calls that have ended, with each
    /// one that was cut short counted as the costliest before it, or else as the first to report.
    ///
    /// `None` if a call ended normally without a cost, or three were cut before any gave one.
    pub fn charged_cost(&self) -> Option<Money> {
        let tally = self.ledger.micros;
        tally.is_meaningful().then_some(Money::from_micros(tally.charged))
    }

    /// What counts against a token cap, by the rule of [`charged_cost`](Self::charged_cost).
    pub fn charged_tokens(&self) -> Option<u64> {
        let tally = self.ledger.tokens;
        tally.is_meaningful().then_some(tally.charged)
    }

    /// How far the plan had come when it was last read.
    pub fn plan(&self) -> Option<&PlanProgress> {
        self.plan.as_ref()
    }

    /// The value last journalled under `name`, if it has the shape of `T`.
    pub fn data<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(self.data.get(name)?).ok()
    }

    /// The wait that the run is in.
    pub fn wait(&self) -> Option<&Wait> {
        self.wait.as_ref().filter(|wait| wait.until > self.now)
    }

    /// How the run ended, unless it has not, or has been resumed since.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// Where the run stands. `live` says whether a process holds it now.
    pub fn status(&self, live: bool) -> Status {
        match &self.outcome {
            Some(outcome) => outcome.status(),
            None if !live && !self.paused => Status::Crashed,
            None if self.wait().is_some() => Status::Waiting,
            None if self.paused => Status::Paused,
            None => Status::Running,
        }
    }

    /// The outcome of stopping now.
    pub(crate) fn conclude(&self, reason: Reason, detail: impl Into<String>) -> Outcome {
        let (iterations, usage, location) = (self.iterations, self.usage(), self.location.clone());
        Outcome { reason, detail: detail.into(), verified: false, iterations, usage, location }
    }

    pub(crate) fn set_time(&mut self, now: SystemTime, elapsed: Duration) {
        (self.now, self.elapsed) = (now, elapsed);
    }

    fn admits(&self, entry: &Entry) -> bool {
        match entry {
            Entry::AttemptStarted { .. } => self.open.is_none() && self.trees.is_some(),
            Entry::AgentEnded { .. } | Entry::Judged { .. } => self.open.is_some(),
            _ => true,
        }
    }

    pub(crate) fn apply(&mut self, record: Record) {
        self.records += 1;
        self.set_time(record.at, record.elapsed);
        self.paused = record.entry == Entry::Paused;
        match record.entry {
            Entry::Opened(session) => self.reopen(*session),
            Entry::Located(location) => self.location = Some(location),
            Entry::Prompt { text, initializer } => {
                (self.prompt, self.initializer, self.ending) = (Some(text), initializer, None);
            }
            Entry::Baseline { snapshot, judgement, data, parts } => {
                self.take_in(snapshot, true, data, &judgement);
                self.baseline.get_or_insert(*judgement);
                (self.baseline_parts, self.ending) = (parts, None);
            }
            Entry::Moved(snapshot) => match &mut self.open {
                Some(open) => drop(open.left_as.get_or_insert(snapshot)),
                None => self.take_in(snapshot, true, Data::new(), &Judgement::default()),
            },
            Entry::AttemptStarted { initializer } => self.start_attempt(initializer),
            Entry::Usage { call, usage, state } => {
                let ended = self.ledger.update(call, usage, state);
                self.bill_attempt(ended);
            }
            Entry::AgentEnded { error, message, shortened, overage_until, usage, state } => {
                let ended = self.ledger.update(0, usage, state);
                self.bill_attempt(ended);
                let Some(open) = &mut self.open else { return };
                (open.agent_ended, open.claims) = (true, error.is_none() && !shortened);
                (open.attempt.error, open.attempt.message) = (error, message);
                (open.attempt.ended, open.attempt.overage_until) = (record.at, overage_until);
                self.iterations = open.attempt.iteration - u32::from(open.attempt.was_refused());
            }
            Entry::Judging(snapshot) => {
                let Some(open) = &mut self.open else { return };
                (open.judgings, open.under_gates) = (open.judgings + 1, Some(snapshot));
            }
            Entry::Undoing => {
                // The claims were about work that is no longer all there.
                let Some(open) = &mut self.open else { return };
                (open.claims, open.under_gates) = (false, None);
            }
            Entry::Judged { judgement, snapshot, accepted, data, ending } => {
                self.cut_calls();
                self.take_in(snapshot, accepted, data, &judgement);
                let Some(Open { attempt, .. }) = self.open.take() else { return };
                self.attempts.push(Attempt { judgement: *judgement, ..attempt });
                self.ending = ending.map(|ending| *ending);
            }
            Entry::Data { name, value } => drop(self.data.insert(name, value)),
            Entry::Waiting(wait) => {
                self.wait = Some(wait);
                let Some(open) = &mut self.open else { return };
                (open.deferrals, open.under_gates) = (open.deferrals + 1, None);
            }
            Entry::Tick | Entry::Paused => {}
            Entry::Stopped(outcome) => {
                self.cut_calls();
                (self.outcome, self.ending) = (Some(*outcome), None);
                let Some(open) = &mut self.open else { return };
                (open.deferrals, open.under_gates) = (0, None);
            }
        }
    }

    fn reopen(&mut self, mut session: Session) {
        self.data.append(&mut session.data);
        if self.records == 1 {
            self.started = self.now;
        }
        self.cut_calls();
        if let Some(open) = self.open.as_mut().filter(|open| !open.agent_ended) {
            let why = "the loop's process ended during this attempt";
            open.attempt.error = Some(AgentError::new(ErrorKind::Interrupted, why));
            open.agent_ended = true;
        }
        let stopped = self.outcome.take().map(|outcome| outcome.status());
        let mended = matches!(stopped, Some(Status::Failed | Status::Stalled | Status::Blocked))
            || (stopped == Some(Status::Limit)
                && self.attempts.last().is_some_and(|last| {
                    last.error_kind() == Some(ErrorKind::Budget) && last.usage == Usage::ZERO
                }));
        if mended || session.agent != self.session.agent {
            (self.recent_from, self.wait) = (self.attempts.len(), None);
            self.ledger.forgive();
        }
        self.session = session;
    }

    fn start_attempt(&mut self, initializer: bool) {
        self.iterations += 1;
        self.wait = None;
        self.ledger.update(0, Usage::default(), CallState::Running);
        let attempt = Attempt {
            number: self.attempts.len() as u32 + 1,
            iteration: self.iterations,
            initializer,
            started: self.now,
            ended: self.now,
            error: None,
            message: String::new(),
            usage: Usage::ZERO,
            overage_until: None,
            judgement: Judgement::default(),
        };
        let (agent_ended, claims, judgings, deferrals, under_gates, left_as) = Default::default();
        self.open =
            Some(Open { attempt, agent_ended, claims, judgings, deferrals, under_gates, left_as });
    }

    fn cut_calls(&mut self) {
        let cut = self.ledger.cut_running();
        self.bill_attempt(cut);
    }

    fn bill_attempt(&mut self, usage: Option<Usage>) {
        if let (Some(open), Some(usage)) = (&mut self.open, usage) {
            open.attempt.usage = open.attempt.usage + usage;
        }
    }

    fn take_in(&mut self, snapshot: Snapshot, accepted: bool, data: Data, found: &Judgement) {
        let trees = self.trees.get_or_insert_with(|| Trees {
            start: snapshot.clone(),
            accepted: snapshot.clone(),
            seen: snapshot.clone(),
        });
        if accepted {
            trees.accepted = snapshot.clone();
        }
        trees.seen = snapshot;
        self.data.extend(data);
        if found.plan.is_some() {
            self.plan.clone_from(&found.plan);
        }
    }
}
