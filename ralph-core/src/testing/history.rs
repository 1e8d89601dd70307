use std::time::{Duration, UNIX_EPOCH};

use super::Turn;
use super::scripted::Act;
use crate::inspection::Files;
use crate::run::{
    Action, AgentError, CallState, Change, Data, Entry, GateReport, Judgement, PlanProgress,
    Record, Role, RunId, RunState, Session, Snapshot, Usage, wire,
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
    entries: Vec<(Duration, Entry)>,
    elapsed: Duration,
    files: Listing,
}

/// 2025-01-01, midnight UTC.
const START: Duration = Duration::from_secs(1_735_689_600);

impl History {
    /// A run that starts at midnight UTC and has made no attempt.
    pub fn new() -> Self {
        let run = RunId::starting_at(UNIX_EPOCH + START);
        let session = Session { agent: "scripted agent".into(), ..Session::blank(run) };
        let baseline = Entry::Baseline {
            snapshot: Snapshot::new(""),
            judgement: Box::default(),
            data: Data::new(),
            parts: Vec::new(),
        };
        let entries =
            vec![(Duration::ZERO, Entry::Opened(Box::new(session))), (Duration::ZERO, baseline)];
        Self { entries, elapsed: Duration::ZERO, files: Listing::new() }
    }

    /// Adds an attempt in which the agent did as `turn` says. Its edits are progress as they would be
    /// in a run. Shell commands and events are passed over.
    pub fn turn(mut self, turn: Turn) -> Self {
        self.entries.push((self.elapsed, Entry::AttemptStarted { initializer: false }));
        let (mut usage, mut message, mut error, mut changes) =
            (Usage::default(), String::new(), None, Vec::new());
        for act in turn.0 {
            act.add_to(&mut usage);
            match act {
                Act::Say(said) => message = said,
                Act::Take(time) => self = self.wait(time),
                Act::Fail(kind, reset) => {
                    let reset =
                        reset.map(|reset| wire::later(UNIX_EPOCH + START + self.elapsed, reset));
                    error = Some(AgentError::new(kind, "as scripted").until(reset));
                }
                Act::Edit(path, after) => {
                    let before = self.files.remove(&path);
                    self.files.extend(after.clone().map(|content| (path.clone(), content)));
                    changes.extend(
                        (before != after && Files::default().is_work(&path))
                            .then(|| Change::new(path, before, after)),
                    );
                }
                _ => {}
            }
        }
        let refused = error.as_ref().is_some_and(|error| error.kind.is_refusal())
            && usage == Usage::default();
        let state = if error.is_some() && !refused && usage == Usage::default() {
            CallState::Cut
        } else {
            CallState::Done
        };
        let usage = if refused { Usage::ZERO } else { usage };
        let judgement =
            Box::new(Judgement { progress: !changes.is_empty(), changes, ..Judgement::default() });
        let ended = Entry::AgentEnded {
            error,
            message,
            shortened: false,
            overage_until: None,
            usage,
            state,
        };
        let judged = Entry::Judged {
            judgement,
            snapshot: Snapshot::new(""),
            accepted: true,
            data: Data::new(),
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
        self.elapsed = self.elapsed.saturating_add(time).min(wire::CENTURY);
        self.entries.push((self.elapsed, Entry::Tick));
        self
    }

    /// Adds a gate's verdict to the last attempt. A rejection takes its progress away.
    pub fn verdict(self, gate: &str, verdict: crate::gate::Verdict) -> Self {
        self.judged(|judgement| {
            judgement.rejected |= verdict.action == Action::Reject;
            judgement.progress &= !judgement.rejected;
            let report = GateReport::new(gate, Role::Check, verdict.action, verdict.evidence);
            judgement.gates.push(GateReport {
                tests: verdict.tests,
                paths: verdict.paths,
                notes: verdict.notes,
                ..report
            });
        })
    }

    /// Says how far the plan had come after the last attempt.
    pub fn plan(self, plan: PlanProgress) -> Self {
        self.judged(|judgement| judgement.plan = Some(plan))
    }

    /// Journals `value` under `name`.
    pub fn data(mut self, name: &str, value: impl serde::Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.entries.push((self.elapsed, Entry::Data { name: name.into(), value }));
        self
    }

    /// Changes the last attempt's judgement, or before any attempt the baseline.
    fn judged(mut self, change: impl FnOnce(&mut Judgement)) -> Self {
        let last = self.entries.iter_mut().rev().find_map(|(_, entry)| match entry {
            Entry::Judged { judgement, .. } | Entry::Baseline { judgement, .. } => Some(judgement),
            _ => None,
        });
        if let Some(judgement) = last {
            change(judgement);
        }
        self
    }

    /// The journal of this run.
    pub fn records(&self) -> Vec<Record> {
        let record = |((elapsed, entry), seq): (&(Duration, Entry), u64)| {
            Record::new(seq, UNIX_EPOCH + START + *elapsed, *elapsed, entry.clone())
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
