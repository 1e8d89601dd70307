use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Turn;
use super::scripted::Act;
use crate::file_kinds::FileKinds;
use crate::gate::Verdict;
use crate::run::{
    Action, AgentError, CallState, Change, Entry, Judgement, PlanProgress, Record, Remembered,
    Role, RunId, RunState, Session, Snapshot, Usage, wire,
};
use crate::workspace::Listing;

/// Builds a [`RunState`], so that a policy can be tested with no engine.
///
/// ```
/// use ralph_core::policy::{MaxCost, StopPolicy};
/// use ralph_core::testing::{History, Turn};
///
/// let turn = Turn::new().spend(0.60);
/// assert!(!MaxCost::usd(1).decide(&History::new().turn(turn.clone()).state()).is_stop());
/// assert!(MaxCost::usd(1).decide(&History::new().turns(2, turn).state()).is_stop());
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct History {
    start: SystemTime,
    entries: Vec<(Duration, Entry)>,
    elapsed: Duration,
    files: Listing,
}

/// 2025-01-01, midnight UTC.
const START: Duration = Duration::from_secs(1_735_689_600);

impl History {
    /// A run that starts at midnight UTC and has made no attempt.
    pub fn new() -> Self {
        Self::starting_at(UNIX_EPOCH + START)
    }

    /// A run that starts at `start` and has made no attempt.
    pub fn starting_at(start: SystemTime) -> Self {
        let run = RunId::starting_at(start);
        let session = Session { agent: "scripted agent".into(), ..Session::blank(run) };
        let baseline = Entry::Baseline {
            snapshot: Snapshot::new(""),
            judgement: Box::default(),
            remembered: Remembered::default(),
            parts: Vec::new(),
            ending: None,
        };
        let entries =
            vec![(Duration::ZERO, Entry::Opened(Box::new(session))), (Duration::ZERO, baseline)];
        Self { start, entries, elapsed: Duration::ZERO, files: Listing::new() }
    }

    /// Adds an attempt in which the agent did as `turn` says. Its edits are progress as they would be
    /// in a run. Shell commands and events are passed over.
    pub fn turn(mut self, turn: Turn) -> Self {
        self.entries.push((self.elapsed, Entry::AttemptStarted { initializer: false, lane: None }));
        let mut usage = Usage::default();
        let mut message = String::new();
        let mut error: Option<AgentError> = None;
        let mut changes: Vec<Change> = Vec::new();
        for act in turn.0 {
            act.add_to(&mut usage);
            match act {
                Act::Say(said) => message = said,
                Act::Take(time) => self = self.wait(time),
                Act::Fail(kind, reset) => {
                    let now = wire::later(self.start, self.elapsed);
                    let reset = reset.map(|reset| wire::later(now, reset));
                    error = Some(AgentError::new(kind, "as scripted").until(reset));
                }
                Act::Edit(path, after) => {
                    let before = match &after {
                        Some(content) => self.files.insert(path.clone(), content.clone()),
                        None => self.files.remove(&path),
                    };
                    if before != after && FileKinds::default().is_work(&path) {
                        changes.push(Change::new(path, before, after));
                    }
                }
                _ => {}
            }
        }
        let (usage, state) = match &error {
            Some(_) if usage != Usage::default() => (usage, CallState::Done),
            Some(error) if error.kind.is_refusal() => (Usage::ZERO, CallState::Done),
            Some(_) => (usage, CallState::Cut),
            None => (usage, CallState::Done),
        };
        let ended = Entry::AgentEnded {
            error,
            message,
            shortened: false,
            whole_message: None,
            overage_until: None,
            agent: None,
            model: None,
            escalation: None,
            usage,
            state,
        };
        let judgement =
            Judgement { progress: !changes.is_empty(), changes, ..Judgement::default() };
        let judged = Entry::Judged {
            judgement: Box::new(judgement),
            snapshot: Snapshot::new(""),
            accepted: true,
            remembered: Remembered::default(),
            ending: None,
        };
        self.entries.extend([(self.elapsed, ended), (self.elapsed, judged)]);
        self
    }

    /// Adds `count` attempts alike.
    pub fn turns(self, count: usize, turn: Turn) -> Self {
        std::iter::repeat_n(turn, count).fold(self, Self::turn)
    }

    /// Lets time pass.
    pub fn wait(mut self, time: Duration) -> Self {
        self.elapsed = self.elapsed.saturating_add(time).min(ralph_support::CENTURY);
        self.entries.push((self.elapsed, Entry::Tick));
        self
    }

    /// Adds a gate's verdict to the last attempt. A rejection takes its progress away.
    ///
    /// As in a run, what the verdict remembers is journalled under `gate:NAME`, unless the attempt
    /// is rejected.
    pub fn verdict(self, gate: &str, verdict: Verdict) -> Self {
        self.change_last(|judgement, remembered| {
            judgement.gates.push(verdict.report(gate, Role::Check));
            if let Some(value) = verdict.remembered() {
                remembered.data.insert(format!("gate:{gate}"), value.clone());
            }
            judgement.rejected |= verdict.action() == Action::Reject;
            if judgement.rejected {
                judgement.progress = false;
                remembered.data.clear();
            }
        })
    }

    /// Says how far the plan had come after the last attempt.
    pub fn plan(self, plan: PlanProgress) -> Self {
        self.change_last(|judgement, _| judgement.plan = Some(plan))
    }

    /// Journals `value` under `name`.
    pub fn data(mut self, name: &str, value: impl serde::Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.entries.push((self.elapsed, Entry::Data { name: name.into(), value }));
        self
    }

    /// Changes the last attempt's judgement, or before any attempt the baseline.
    fn change_last(mut self, change: impl FnOnce(&mut Judgement, &mut Remembered)) -> Self {
        for (_, entry) in self.entries.iter_mut().rev() {
            if let Entry::Judged { judgement, remembered, .. }
            | Entry::Baseline { judgement, remembered, .. } = entry
            {
                change(judgement, remembered);
                break;
            }
        }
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
