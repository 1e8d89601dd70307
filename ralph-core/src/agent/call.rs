//! One metered call of an agent, the builder's or a reviewer's.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::{Agent, AgentError, AgentEvent, AgentRequest, ErrorKind, Reply};
use crate::context::{Context, Cutoff, Log};
use crate::observer::Event;
use crate::run::{Allowance, CallState, Entry, Money, RunState, Usage, wire};
use crate::{lock, text};

pub(crate) struct Call {
    pub context: Arc<Context>,
    pub state: Arc<RunState>,
    /// 0 for the builder; a review has any other number.
    pub number: u32,
    pub log: Arc<Log>,
}

pub(crate) struct Ended {
    pub result: Result<Reply, AgentError>,
    pub usage: Usage,
    pub state: CallState,
    pub overage_until: Option<SystemTime>,
}

/// Follows a call's events, and cuts it off when they pass its allowance.
pub(super) struct Meter {
    pub call: Call,
    pub cutoff: Cutoff,
    started: Instant,
    readings: Mutex<Readings>,
}

#[derive(Default)]
struct Readings {
    usage: Option<Usage>,
    alive_at: Option<Instant>,
    journalled: u32,
    /// Whether the model was ever heard from.
    worked: bool,
    overage_until: Option<SystemTime>,
    ended: bool,
}

impl Meter {
    pub fn usage(&self) -> Usage {
        lock(&self.readings).usage.unwrap_or_default()
    }

    pub fn take(&self, event: AgentEvent, allowance: Allowance) {
        let mut readings = lock(&self.readings);
        if readings.ended {
            return;
        }
        let now = *readings.alive_at.insert(Instant::now());
        match &event {
            AgentEvent::Activity => return,
            AgentEvent::Text(_) | AgentEvent::Reasoning(_) | AgentEvent::Tool(_) => {
                readings.worked = true
            }
            AgentEvent::Overage(until) => readings.overage_until = Some(*until),
            AgentEvent::Context(size) if allowance.context().is_some_and(|most| *size > most) => {
                self.cutoff
                    .cut(ErrorKind::ContextFull, format!("stopped at {size} tokens of context"));
            }
            AgentEvent::Usage(usage) => {
                let is_news =
                    readings.usage.replace(*usage).map(Usage::so_far) != Some(usage.so_far());
                // No model answers this often, so only a runaway stream is thinned out.
                if is_news
                    && u64::from(readings.journalled) < 100 + 10 * (now - self.started).as_secs()
                {
                    readings.journalled += 1;
                    let (call, usage, state) = (self.call.number, *usage, CallState::Running);
                    self.call.context.outbox.record(Entry::Usage { call, usage, state });
                }
                if usage.partial && allowance.after(*usage).is_spent() {
                    self.cutoff.cut(ErrorKind::Budget, "stopped when the run's cap was reached");
                }
            }
            _ => {}
        }
        drop(readings);
        self.call.context.observers.emit(|| Event::Agent(event));
    }

    async fn silence(&self, longest: Option<Duration>) {
        let longest = longest.unwrap_or(wire::CENTURY).min(wire::CENTURY);
        let deadline = || lock(&self.readings).alive_at.unwrap_or(self.started) + longest;
        while deadline() > Instant::now() {
            sleep_until(deadline()).await;
        }
        self.cutoff.cut(
            ErrorKind::Silence,
            format!("stopped after {} of silence", text::duration(longest)),
        );
    }
}

pub(crate) async fn call(
    agent: &dyn Agent,
    call: Call,
    prompt: Arc<str>,
    allowance: Allowance,
) -> Ended {
    let meter = Arc::new(Meter {
        call,
        cutoff: Cutoff::default(),
        started: Instant::now(),
        readings: Mutex::default(),
    });
    let request = AgentRequest { prompt, allowance, prices: None, meter: Arc::clone(&meter) };

    let span = crate::support::usage_span!("agent", name = agent.name());
    let running = agent.run(request).instrument(span.clone());
    let silence = meter.silence(allowance.silence());
    let result = meter.cutoff.bound(&meter.call.context, allowance.time(), silence, running).await;
    let result = match (result, meter.cutoff.why()) {
        (Some(Ok(reply)), _) => Ok(reply),
        (Some(Err(error)), None) => Err(error),
        // An agent that was stuck retrying knows better than "timed out" what was wrong.
        (Some(Err(error)), Some(cut))
            if error.kind.is_refusal() && cut.kind != ErrorKind::Interrupted =>
        {
            Err(error)
        }
        (_, cut) => {
            Err(cut.cloned().unwrap_or_else(|| AgentError::new(ErrorKind::Interrupted, "")))
        }
    };

    let mut readings = lock(&meter.readings);
    readings.ended = true;
    let kind = result.as_ref().err().map(|error| error.kind);
    let turned_away = !readings.worked
        && kind.is_some_and(|kind| {
            kind.is_refusal() || kind.is_permanent() || kind == ErrorKind::Budget
        });
    let usage = readings.usage.unwrap_or(if turned_away { Usage::ZERO } else { Usage::default() });
    let cut = kind.is_some() && (usage.partial || usage == Usage::default());
    record_usage(&span, usage);
    let state = if cut { CallState::Cut } else { CallState::Done };
    Ended { result, usage, state, overage_until: readings.overage_until }
}

pub(crate) fn record_usage(span: &tracing::Span, usage: Usage) {
    span.record("tokens", usage.tokens.map(|tokens| tokens.total()));
    span.record("cost_usd", usage.cost.amount().map(Money::as_usd));
}
