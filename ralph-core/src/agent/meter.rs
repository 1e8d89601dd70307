//! Following the events of one call, and cutting it off when they pass its allowance.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use ralph_support::spending::{Account, Accounts};
use ralph_support::{lock, text};

use super::{AgentError, AgentEvent, ErrorKind};
use crate::context::{Cutoff, Log, TreeContext};
use crate::observer::Event;
use crate::process::Stopwatch;
use crate::run::{Allowance, CallState, Entry, RunState, Usage};

/// Where and for whom an agent is called.
pub(crate) struct Call {
    pub context: Arc<TreeContext>,
    pub state: Arc<RunState>,
    /// 0 for the agent that does the work. A review has any other number.
    pub number: u32,
    pub log: Arc<Log>,
}

pub(super) struct Meter {
    pub call: Call,
    pub cutoff: Cutoff,
    started: Stopwatch,
    pub readings: Mutex<Readings>,
    pub scratch: OnceLock<io::Result<tempfile::TempDir>>,
}

#[derive(Default)]
pub(super) struct Readings {
    pub accounts: Accounts,
    /// The prompts that wrappers have put in the place of the engine's.
    pub changed_prompts: Vec<Arc<str>>,
    pub model_answered: bool,
    /// The agent that a wrapper has chosen, and the model that it has named.
    pub agent: Option<String>,
    pub model: Option<String>,
    pub escalation: Option<crate::run::Escalation>,
    pub overage_until: Option<SystemTime>,
    /// Events that arrive after the call, as from a task that it left behind, are ignored.
    pub ended: bool,
    /// How long the call had run at its last event.
    last_event: Duration,
    usage_records: u64,
}

impl Meter {
    pub fn new(call: Call) -> Self {
        Self {
            call,
            cutoff: Cutoff::default(),
            started: Stopwatch::start(),
            readings: Mutex::default(),
            scratch: OnceLock::new(),
        }
    }

    pub fn observe(&self, mut event: AgentEvent, account: Account, allowance: Allowance) {
        let mut readings = lock(&self.readings);
        if readings.ended {
            return;
        }
        readings.last_event = self.started.elapsed();
        match &mut event {
            AgentEvent::Activity => return,
            AgentEvent::Text(_) | AgentEvent::Reasoning(_) | AgentEvent::Tool(_) => {
                readings.model_answered = true;
            }
            AgentEvent::Model(model) => readings.model = Some(format!("{model:.200}")),
            AgentEvent::Overage(until) => readings.overage_until = Some(*until),
            AgentEvent::Context(size) if allowance.context().is_some_and(|most| *size > most) => {
                let why = format!("stopped at {size} tokens of context");
                self.cutoff.cut(ErrorKind::ContextFull, why);
            }
            AgentEvent::Usage(usage) => {
                let total = self.add_usage(&mut readings, account, *usage);
                // An agent that gives its final report is ending anyway.
                if usage.partial && allowance.after(total).is_spent() {
                    self.cutoff.cut(ErrorKind::Budget, "stopped at the most that it may spend");
                }
                *usage = total;
            }
            _ => {}
        }
        drop(readings);
        self.call.context.run.observers.emit(Event::Agent(event));
    }

    /// Journals the call's new total, and returns it.
    fn add_usage(&self, readings: &mut Readings, account: Account, usage: Usage) -> Usage {
        let before = readings.accounts.total();
        readings.accounts.report(account, usage);
        let total = readings.accounts.total().unwrap_or(usage);

        // No model answers this often, so only a runaway stream has reports left out of the journal.
        let most_records = 100 + 10 * self.started.elapsed().as_secs();
        let has_changed = before.map(Usage::so_far) != Some(total.so_far());
        if has_changed && readings.usage_records < most_records {
            readings.usage_records += 1;
            self.call.context.run.outbox.record(Entry::Usage {
                call: self.call.number,
                usage: total,
                state: CallState::Running,
            });
        }
        total
    }

    /// Resolves when the agent has given no sign of life for `longest`.
    pub async fn silence(&self, longest: Option<Duration>) -> AgentError {
        let longest = longest.unwrap_or(ralph_support::CENTURY).min(ralph_support::CENTURY);
        let deadline = || lock(&self.readings).last_event + longest;
        while deadline() > self.started.elapsed() {
            self.started.reach(deadline()).await;
        }
        let why = format!("stopped after {} of silence", text::duration(longest));
        AgentError::new(ErrorKind::Silence, why)
    }
}
