//! Applying journal records to a [`RunState`], one after another.

use std::time::{Duration, SystemTime};

use ralph_support::{tags, text};

use super::{RunState, Snapshots, Unverified};
use crate::run::{
    Attempt, CallState, Entry, ErrorKind, FormatError, Judgement, LaneTotals, MergeFailure,
    Message, OpenAttempt, Reason, Record, Remembered, Role, Rollback, RunId, Session, Snapshot,
    Stage, Status, Usage, review,
};

/// In format 2, these gates made up the verification. It still keeps its data under the name of the first.
const OLD_VERIFICATION: [&str; 4] =
    ["starting tests", "printed failures", "fresh checkout", "change review"];

impl RunState {
    /// Folds a whole journal.
    pub fn from_records(records: impl IntoIterator<Item = Record>) -> Result<Self, FormatError> {
        Self::fold_while(records, |_, _| true)
    }

    /// Folds records for as long as `go_on` returns true. It gets the state before each record.
    pub(crate) fn fold_while(
        records: impl IntoIterator<Item = Record>,
        mut go_on: impl FnMut(&mut Self, &Record) -> bool,
    ) -> Result<Self, FormatError> {
        let mut records = records.into_iter().peekable();
        let Some(Record { at, entry: Entry::Opened(session), .. }) = records.peek() else {
            return Err(FormatError::Damaged("it does not start with an `opened` record".into()));
        };
        let mut state = Self::new(Session::clone(session), *at);
        for record in records {
            if record.seq() != state.records {
                let (seq, expected) = (record.seq(), state.records);
                return Err(FormatError::Damaged(format!(
                    "record {seq} stands in place {expected}"
                )));
            }
            if !go_on(&mut state, &record) {
                break;
            }
            state.apply(record)?;
        }
        Ok(state)
    }

    pub(crate) fn apply(&mut self, record: Record) -> Result<(), FormatError> {
        self.records += 1;
        self.keep_length_of_call(&record);
        self.set_time(record.at, record.elapsed);
        self.paused = matches!(record.entry, Entry::Paused);
        let parent = record.parent();
        match record.entry {
            Entry::Opened(session) => self.reopen(Session { parent, ..*session }),
            Entry::Located(location) => self.location = Some(location),
            Entry::Prompt { text, initializer } => {
                self.prompt = Some(text);
                self.initializer = initializer;
                self.ending = None;
            }
            Entry::Baseline { snapshot, judgement, remembered, parts, ending } => {
                self.steering.add_judgement(&judgement, &snapshot);
                // Other gates do not answer what the agent has asked, and an edit may.
                let is_same_tree =
                    self.accepted().is_some_and(|accepted| accepted.tree == snapshot.tree);
                self.steering.awaits_owner &=
                    is_same_tree && self.open_questions().any(|question| question.gate.is_none());
                if self.steering.to_rejudge.take().is_some() {
                    self.steering.rejudged = Some(Judgement::clone(&judgement));
                }
                self.accept_snapshot(snapshot);
                self.keep_findings(&judgement, remembered)?;
                self.baseline.get_or_insert(*judgement);
                self.baseline_parts = parts;
                self.baseline_parts.retain(|part| {
                    !OLD_VERIFICATION[1..]
                        .iter()
                        .any(|gate| part.strip_prefix("gate:") == Some(gate))
                });
                self.ending = ending.map(|ending| *ending);
            }
            Entry::Moved(snapshot) => match &mut self.open {
                Some(open) => open.leave_as(snapshot),
                None => self.accept_snapshot(snapshot),
            },
            Entry::AttemptStarted { initializer, lane, item } => {
                self.start_attempt(initializer, lane, item)?
            }
            Entry::TaskChanged => {
                (self.ending, self.unverified) = (None, None);
                self.steering.to_rejudge = Some(self.attempt_number());
            }
            Entry::LargestCall(call) => self.ledger.learn(call),
            Entry::Merged { message, question, failure, batch, left_out } => {
                let attempt = &mut self.open_attempt()?.attempt;
                (attempt.batch, attempt.left_out) = (batch, left_out);
                self.end_merge(message, question, failure, record.at)?;
            }
            // Format 2 wrote the end of a merge as that of an agent, with any question in its message.
            Entry::AgentEnded { error, message, .. } if self.is_merging() => {
                let failure = error.map(|error| match error.kind {
                    ErrorKind::Interrupted => MergeFailure::Interrupted,
                    _ => MergeFailure::Failed(error.message),
                });
                self.end_merge(message.clone(), tags::question(&message), failure, record.at)?;
            }
            Entry::Lane(totals) => self.update_lane(*totals),
            Entry::Usage { call, usage, state } => self.add_usage(call, usage, state),
            Entry::AgentEnded {
                error,
                message,
                shortened,
                whole_message,
                overage_until,
                usage,
                state,
                agent,
                model,
                escalation,
            } => {
                self.add_usage(0, usage, state);
                let open = self.open_attempt()?;
                open.stage = Stage::Ended;
                open.message = match (&error, shortened) {
                    (Some(_), _) => None,
                    (None, true) => whole_message,
                    (None, false) => Some(message.as_str().into()),
                };
                open.question = open.message.as_deref().and_then(tags::question);
                if let Some(agent) = agent {
                    open.attempt.agent = agent;
                }
                open.attempt.model = model;
                open.attempt.escalation = escalation;
                open.attempt.error = error;
                open.attempt.message = message;
                open.attempt.ended = record.at;
                open.attempt.overage_until = overage_until;
                // An attempt that a rate limit or an outage refused uses no iteration.
                self.iterations = open.attempt.iteration - u32::from(open.attempt.was_refused());
            }
            Entry::Judging(snapshot) => self.open_attempt()?.start_judging(snapshot),
            Entry::ClaimsVoided => {
                let open = self.open_attempt()?;
                open.message = None;
                open.stage = Stage::Suspended;
            }
            Entry::RollingBack { rollback, judgement } => {
                let open = self.open_attempt()?;
                // A merge that is rejected goes back to a lane, and is not for the owner to accept.
                let is_rejection = judgement.rejected && open.attempt.lane.is_none();
                let number = open.attempt.number;
                open.attempt.judgement = *judgement;
                open.stage = Stage::RollingBack(Rollback::clone(&rollback));
                if is_rejection {
                    self.steering.rejections.entry(number).or_insert(*rollback);
                }
            }
            Entry::RolledBack { snapshot, saved } => {
                let open = self.open_attempt()?;
                open.attempt.judgement.saved.extend(saved);
                open.stage = Stage::Judging(snapshot);
            }
            Entry::Judged { judgement, snapshot, accepted, remembered, ending } => {
                self.end_running_calls();
                let open = self.open.take().ok_or_else(|| out_of_order(self.records))?;
                self.steering.add_judgement(&judgement, &snapshot);
                if open.attempt.had_its_turn() {
                    self.steering.instructions_shown = self.steering.instructions.len();
                    self.steering.rejudged = None;
                }
                match &mut self.snapshots {
                    Some(snapshots) if !accepted => snapshots.latest = snapshot,
                    _ => self.accept_snapshot(snapshot),
                }
                self.keep_findings(&judgement, remembered)?;
                self.attempts.push(Attempt { judgement: *judgement, ..open.attempt });
                self.ending = ending.map(|ending| *ending);
            }
            Entry::Data { name, value } => {
                self.data.insert(name, value);
            }
            Entry::Taken(message) => self.take_message(message),
            Entry::Waiting(wait) => {
                self.wait = Some(wait);
                if let Some(open) = &mut self.open {
                    open.deferrals += 1;
                    open.suspend();
                }
            }
            Entry::Tick | Entry::Paused => {}
            Entry::Stopped(outcome) => {
                self.end_running_calls();
                self.steering.awaits_owner = outcome.reason == Reason::Question;
                self.outcome = Some(*outcome);
                self.ending = None;
                if let Some(open) = &mut self.open {
                    open.deferrals = 0;
                    open.suspend();
                }
            }
        }
        Ok(())
    }

    /// The clock may be corrected while an agent is at work. The attempt's start then moves with it.
    fn keep_length_of_call(&mut self, record: &Record) {
        let Some(OpenAttempt { attempt, stage: Stage::Running, .. }) = &mut self.open else {
            return;
        };
        let so_far = self.now.duration_since(attempt.started).unwrap_or_default();
        let length = so_far.saturating_add(record.elapsed.saturating_sub(self.elapsed));
        let Some(started) = record.at.checked_sub(length) else { return };
        let moved = started.duration_since(attempt.started).unwrap_or_else(|back| back.duration());
        if moved > Duration::from_secs(1) && !matches!(record.entry, Entry::Opened(_)) {
            (attempt.started, attempt.ended) = (started, started);
        }
    }

    pub(super) fn update_lane(&mut self, totals: LaneTotals) {
        let shown = &mut self.steering.instructions_shown;
        *shown = totals.instructions_shown.max(*shown).min(self.steering.instructions.len());
        self.iterations = self.iterations.saturating_add(totals.iterations);
        if let Some(replaced) = self.lanes.update(totals) {
            self.iterations = self.iterations.saturating_sub(replaced.iterations);
        }
    }

    /// The owner has changed the task or has helped, so what the run had concluded no longer holds.
    fn take_message(&mut self, message: Option<Message>) {
        self.steering.taken += 1;
        let Some(message) = message else { return };
        let last_attempt = self.attempt_number();
        self.steering.take(message, self.plan.as_ref(), last_attempt);
        self.ending = None;
        self.unverified = None;
        self.recent_from = self.attempts.len();
    }

    fn open_attempt(&mut self) -> Result<&mut OpenAttempt, FormatError> {
        self.open.as_mut().ok_or_else(|| out_of_order(self.records))
    }

    fn reopen(&mut self, mut session: Session) {
        session.gates.retain(|gate| !OLD_VERIFICATION.contains(&&**gate));
        self.data.append(&mut session.data);
        self.sessions += 1;
        if self.sessions == 1 {
            self.started = self.now;
        }
        self.end_running_calls();
        if let Some(open) = &mut self.open {
            open.reopen();
        }
        // After a stop, the user may have put right what kept the work from being verified.
        if self.outcome.is_some() {
            self.unverified = None;
        }
        // Someone who resumes after one of these stops has dealt with its cause, so the attempts
        // that led to it must not stop the run again at once.
        let user_stepped_in = match self.outcome.take().map(|outcome| outcome.status()) {
            Some(Status::Failed | Status::Stalled | Status::Blocked) => true,
            Some(Status::Limit) => self.attempts.last().is_some_and(Attempt::hit_outside_budget),
            _ => false,
        };
        if user_stepped_in || session.agent != self.session.agent {
            self.recent_from = self.attempts.len();
            self.wait = None;
            self.ledger.forget_missing_figures();
            self.lanes.forget_missing_figures();
        }
        self.session = session;
    }

    fn start_attempt(
        &mut self,
        initializer: bool,
        lane: Option<RunId>,
        item: Option<String>,
    ) -> Result<(), FormatError> {
        if self.open.is_some() || self.snapshots.is_none() {
            return Err(out_of_order(self.records));
        }
        if lane.is_none() {
            self.iterations = self.iterations.saturating_add(1);
            self.ledger.update(0, Usage::default(), CallState::Running);
        }
        self.steering.to_rejudge = None;
        self.wait = None;
        self.open = Some(OpenAttempt::new(Attempt {
            number: self.attempts.len() as u32 + 1,
            iteration: self.iterations,
            initializer,
            agent: if lane.is_none() { self.session.agent.clone() } else { String::new() },
            lane,
            item,
            batch: Vec::new(),
            left_out: Vec::new(),
            merge_failure: None,
            model: None,
            escalation: None,
            started: self.now,
            ended: self.now,
            error: None,
            message: String::new(),
            usage: Usage::ZERO,
            overage_until: None,
            judgement: Judgement::default(),
        }));
        Ok(())
    }

    fn end_merge(
        &mut self,
        message: String,
        question: Option<String>,
        failure: Option<MergeFailure>,
        at: SystemTime,
    ) -> Result<(), FormatError> {
        let open = self.open_attempt()?;
        open.stage = Stage::Ended;
        open.message = failure.is_none().then(|| message.as_str().into());
        open.question = question.map(|question| text::shorten(&question, 4096));
        open.attempt.message = message;
        open.attempt.merge_failure = failure;
        open.attempt.ended = at;
        Ok(())
    }

    fn add_usage(&mut self, call: u32, usage: Usage, state: CallState) {
        if let Some(final_usage) = self.ledger.update(call, usage, state) {
            self.bill_open_attempt(final_usage);
        }
    }

    /// Calls that are still running at this point will never report again.
    fn end_running_calls(&mut self) {
        if let Some(usage) = self.ledger.cut_running() {
            self.bill_open_attempt(usage);
        }
    }

    fn bill_open_attempt(&mut self, usage: Usage) {
        if let Some(open) = &mut self.open {
            open.attempt.usage = open.attempt.usage + usage;
        }
    }

    fn accept_snapshot(&mut self, snapshot: Snapshot) {
        let start = match self.snapshots.take() {
            Some(snapshots) => snapshots.start,
            None => snapshot.clone(),
        };
        self.snapshots = Some(Snapshots { start, accepted: snapshot.clone(), latest: snapshot });
    }

    fn keep_findings(
        &mut self,
        judgement: &Judgement,
        remembered: Remembered,
    ) -> Result<(), FormatError> {
        if judgement.plan.is_some() {
            self.plan.clone_from(&judgement.plan);
        }
        if !judgement.rejected {
            for report in &judgement.gates {
                self.kept_reports.insert(report.name.clone(), report.clone());
                if report.role != Role::Final {
                    review::add_new(&mut self.review, &report.review);
                }
            }
            self.flaky.extend(judgement.gates.iter().flat_map(|report| report.flaky.clone()));
            // An attempt that was cut off before it changed anything leaves the claims as they were.
            if !judgement.gates.is_empty() {
                self.proof = crate::run::attempt::claims_in(&judgement.gates);
                self.is_initializer_held =
                    judgement.gates.iter().any(|report| report.holds_initializer);
            }
            self.follow_unverified_work(judgement);
        }
        remembered.apply_to(&mut self.data).map_err(|name| {
            let seq = self.records - 1;
            FormatError::Damaged(format!("record {seq} does not fit what `{name}` held"))
        })
    }

    /// Work that was done and not verified stays so until the agent changes it, or a gate fails.
    fn follow_unverified_work(&mut self, judgement: &Judgement) {
        if judgement.is_only_unverified() {
            let since = self.unverified.as_ref().map_or(self.iterations, |earlier| earlier.since);
            self.unverified = Some(Unverified { since, reports: judgement.gates.clone() });
            return;
        }
        let has_run_final_gates = judgement.gates.iter().any(|report| report.role == Role::Final);
        if has_run_final_gates || judgement.progress || judgement.failures().next().is_some() {
            self.unverified = None;
        }
    }
}

/// The error for the last of `records` records.
fn out_of_order(records: u64) -> FormatError {
    FormatError::Damaged(format!("record {} is out of order", records - 1))
}
