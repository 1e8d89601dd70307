use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ralph_support::{CENTURY, FileKinds, opaque_debug, tags, text};
use sha1_smol::Sha1;

use super::Turn;
use super::scripted::Act;
use crate::agent::{AgentEvent, EndedCall, Reply};
use crate::gate::{Phase, Verdict};
use crate::judge::Assessment;
use crate::policy::{IdleTimeout, StopPolicy};
use crate::run::{
    AgentError, Allowance, Entry, ErrorKind, PlanProgress, Record, Remembered, Role, RunId,
    RunState, Session, Snapshot, Usage, wire,
};
use crate::workspace::{Diff, Listing};

/// Builds a [`RunState`], so that a policy can be tested with no engine.
///
/// Its records are made by the engine's own code, so a policy gets the same facts here as in a run, and
/// no more: a passing check has no evidence, and only failing tests are named. No policy is asked, so no
/// limit cuts a turn off.
///
/// ```
/// use ralph_core::policy::{MaxCost, StopPolicy};
/// use ralph_core::testing::{History, Turn};
///
/// let turn = Turn::new().spend(0.60);
/// assert!(!MaxCost::usd(1).decide(&History::new().turn(turn.clone()).state()).is_stop());
/// assert!(MaxCost::usd(1).decide(&History::new().turns(2, turn).state()).is_stop());
/// ```
#[derive(Clone)]
#[must_use]
pub struct History {
    start: SystemTime,
    entries: Vec<(Duration, Entry)>,
    elapsed: Duration,
    /// The files as the last attempt found them, and as it has left them.
    accepted: Listing,
    files: Listing,
    /// The index of the last judgement in `entries`, and what it is made from.
    judged_at: usize,
    assessment: Assessment,
    /// Set if the last agent could not start and changed nothing, in which case no gate runs.
    skips_gates: bool,
}

opaque_debug!(History);

/// 2025-01-01, midnight UTC.
const START: Duration = Duration::from_secs(1_735_689_600);

impl History {
    /// A run that starts at midnight UTC and has made no attempt.
    pub fn new() -> Self {
        Self::starting_at(UNIX_EPOCH + START)
    }

    /// A run that starts at `start` and has made no attempt.
    pub fn starting_at(start: SystemTime) -> Self {
        let session =
            Session { agent: "scripted agent".into(), ..Session::blank(RunId::starting_at(start)) };
        let history = Self {
            start,
            entries: vec![
                (Duration::ZERO, Entry::Opened(Box::new(session))),
                (Duration::ZERO, Entry::Tick),
            ],
            elapsed: Duration::ZERO,
            accepted: Listing::new(),
            files: Listing::new(),
            judged_at: 1,
            assessment: Assessment::new(Phase::Baseline, Snapshot::new(""), false),
            skips_gates: false,
        };
        history.with_judgement()
    }

    /// Adds an attempt in which the agent did as `turn` says. Its edits are progress as they would be
    /// in a run. Shell commands and ticks are passed over.
    pub fn turn(mut self, turn: Turn) -> Self {
        self.entries.push((self.elapsed, Entry::agent_started(false)));
        self.accepted.clone_from(&self.files);
        let call = self.play(turn);

        let mut work = Diff::between(&self.accepted, &self.files).changes;
        let error_kind = call.result.as_ref().err().map(|error| error.kind);
        self.skips_gates = work.is_empty()
            && error_kind.is_some_and(|kind| kind.is_refusal() || kind.is_permanent());
        work.retain(|change| FileKinds::default().is_work(&change.path));
        self.assessment = Assessment::new(Phase::Iteration, Snapshot::new(""), false);
        self.assessment.subject.work = work.into();
        self.assessment.question =
            call.result.as_ref().ok().and_then(|reply| tags::question(&reply.message));

        self.entries.extend([(self.elapsed, call.into_entry()), (self.elapsed, Entry::Tick)]);
        self.judged_at = self.entries.len() - 1;
        self.with_judgement()
    }

    /// Does to the files and the time what a [`ScriptedAgent`](super::ScriptedAgent) would.
    fn play(&mut self, turn: Turn) -> EndedCall {
        let mut call = EndedCall {
            result: Ok(Reply::default()),
            reported: None,
            model_answered: false,
            overage_until: None,
            agent: None,
            model: None,
            escalation: None,
        };
        let mut usage = Usage::default();
        for act in turn.0 {
            act.add_to(&mut usage);
            match act {
                Act::Say(message) => call.result = Ok(Reply::new(message)),
                Act::Echo => call.result = Ok(Reply::default()),
                Act::Edit(path, content) => {
                    call.model_answered = true;
                    match content {
                        Some(content) => self.files.insert(path, Sha1::from(content).hexdigest()),
                        None => self.files.remove(&path),
                    };
                }
                Act::Tick(_)
                | Act::Shell(_)
                | Act::Emit(AgentEvent::Text(_) | AgentEvent::Reasoning(_) | AgentEvent::Tool(_)) => {
                    call.model_answered = true
                }
                Act::Emit(AgentEvent::Model(model)) => call.model = Some(model),
                Act::Emit(AgentEvent::Overage(until)) => call.overage_until = Some(until),
                Act::Emit(AgentEvent::Usage(reported)) => call.reported = Some(reported),
                Act::Emit(_) => {}
                Act::Spend(_) | Act::Tokens(_) => call.reported = Some(usage.so_far()),
                Act::Take(Duration::MAX) => {
                    let silence = IdleTimeout::default()
                        .allow(&self.state(), Allowance::default())
                        .silence()
                        .unwrap_or_default();
                    self.pass(silence);
                    call.result = Err(AgentError::new(
                        ErrorKind::Silence,
                        format!("stopped after {} of silence", text::duration(silence)),
                    ));
                    return call;
                }
                Act::Take(time) => self.pass(time),
                Act::Fail(kind, reset) => {
                    let reset = reset
                        .map(|reset| wire::later(wire::later(self.start, self.elapsed), reset));
                    call.result = Err(AgentError::new(kind, "as scripted").until(reset));
                    break;
                }
            }
        }
        if usage != Usage::default() {
            call.reported = Some(usage);
        }
        call
    }

    /// Adds `count` attempts alike.
    pub fn turns(self, count: usize, turn: Turn) -> Self {
        std::iter::repeat_n(turn, count).fold(self, Self::turn)
    }

    /// Lets time pass.
    pub fn wait(mut self, time: Duration) -> Self {
        self.pass(time);
        self
    }

    fn pass(&mut self, time: Duration) {
        self.elapsed = self.elapsed.saturating_add(time).min(CENTURY);
        self.entries.push((self.elapsed, Entry::Tick));
    }

    /// Adds a check's verdict to the last attempt, or before any attempt to the baseline.
    ///
    /// As in a run, a rejection undoes the attempt's edits and drops what verdicts remember. Otherwise that
    /// is journalled under `gate:NAME`. No check runs after a rejection, or after an agent that was turned
    /// away and changed nothing.
    pub fn verdict(mut self, gate: &str, verdict: Verdict) -> Self {
        if let Some((_, Entry::Opened(session))) = self.entries.first_mut()
            && !session.gates.iter().any(|known| known == gate)
        {
            session.gates.push(gate.to_owned());
        }
        if self.skips_gates || self.assessment.is_rejected() {
            return self;
        }
        if let Some(value) = verdict.remembered() {
            self.assessment.data.insert(format!("gate:{gate}"), value.clone());
        }
        let report = verdict.report(gate, Role::Check);
        let blamed = report.paths.clone();
        self.assessment.add_verdict(verdict, report);

        let (to_restore, is_rejected) =
            (std::mem::take(&mut self.assessment.to_restore), self.assessment.is_rejected());
        self.assessment.discount(&to_restore);
        for change in Diff::between(&self.accepted, &self.files).changes {
            let is_kept_note = change.after.is_some()
                && FileKinds::default().is_note(&change.path)
                && !blamed.contains(&change.path);
            if to_restore.contains(&change.path) || (is_rejected && !is_kept_note) {
                match change.before {
                    Some(content) => self.files.insert(change.path, content),
                    None => self.files.remove(&change.path),
                };
            }
        }
        self.with_judgement()
    }

    /// Says how far the plan had come after the last attempt.
    pub fn plan(mut self, plan: PlanProgress) -> Self {
        self.assessment.plan = Some(plan);
        self.with_judgement()
    }

    /// Journals `value` under `name`.
    pub fn data(mut self, name: &str, value: impl serde::Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.entries.push((self.elapsed, Entry::Data { name: name.into(), value }));
        self
    }

    /// Writes the last judgement again, from all that is now known about it.
    fn with_judgement(mut self) -> Self {
        let found = &self.assessment;
        let snapshot = Snapshot::new(Sha1::from(format!("{:?}", self.files)).hexdigest());
        let judgement =
            Box::new(found.to_judgement(found.is_progress(!found.subject.work.is_empty())));
        let remembered = Remembered { data: found.data_to_keep(), ..Remembered::default() };
        self.entries[self.judged_at].1 = match found.subject.phase {
            Phase::Baseline => {
                Entry::Baseline { snapshot, judgement, remembered, parts: Vec::new(), ending: None }
            }
            _ => Entry::Judged { judgement, snapshot, accepted: true, remembered, ending: None },
        };
        self
    }

    /// The journal of this run.
    pub fn records(&self) -> Vec<Record> {
        let record = |((elapsed, entry), seq): (&(Duration, Entry), u64)| {
            Record::new(seq, wire::later(self.start, *elapsed), *elapsed, entry.clone())
        };
        self.entries.iter().zip(0..).map(record).collect()
    }

    /// The run's state now.
    #[expect(clippy::expect_used, reason = "the records are in order by construction")]
    pub fn state(&self) -> RunState {
        RunState::from_records(self.records()).expect("a history is a valid journal")
    }
}

impl Default for History {
    fn default() -> Self {
        Self::new()
    }
}
