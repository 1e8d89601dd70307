//! One metered call of an agent, which does the work or reviews it.

use std::sync::Arc;
use std::time::SystemTime;

use ralph_support::{lock, tags, text};
use tracing::Instrument;

use super::meter::{Call, Meter};
use super::{Agent, AgentError, AgentRequest, ErrorKind, Reply, overage};
use crate::run::{Allowance, CallState, Entry, Escalation, Money, Usage};
use crate::span::usage_span;

pub(crate) struct EndedCall {
    /// A reply is without what it only repeats of its prompt.
    pub result: Result<Reply, AgentError>,
    /// The last of what was reported, if anything was.
    pub reported: Option<Usage>,
    /// Whether the model said or did anything, which then has cost something.
    pub model_answered: bool,
    pub overage_until: Option<SystemTime>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub escalation: Option<Escalation>,
}

/// How much of a final message an attempt shows.
const LONGEST_MESSAGE: usize = 8 << 10;

/// How much of it the journal keeps for the detectors.
const LONGEST_WHOLE_MESSAGE: usize = 2 << 20;

impl EndedCall {
    /// What the call has used, and whether that is all of it.
    pub fn usage(&self) -> (Usage, CallState) {
        let error_kind = self.result.as_ref().err().map(|error| error.kind);
        let usage = match self.reported {
            Some(reported) => reported,
            None if !self.model_answered && error_kind.is_some_and(is_free) => Usage::ZERO,
            None => Usage::default(),
        };
        let is_cut = error_kind.is_some() && (usage.partial || usage == Usage::default());
        (usage, if is_cut { CallState::Cut } else { CallState::Done })
    }

    /// The journal's record of a call that did the work.
    pub fn into_entry(self) -> Entry {
        let (usage, state) = self.usage();
        let message = self.result.as_ref().map_or("", |reply| &reply.message);
        let shortened = message.len() > LONGEST_MESSAGE;
        Entry::AgentEnded {
            message: text::shorten(message, LONGEST_MESSAGE),
            shortened,
            whole_message: shortened.then(|| text::shorten(message, LONGEST_WHOLE_MESSAGE).into()),
            error: self.result.err(),
            overage_until: self.overage_until,
            usage,
            state,
            agent: self.agent,
            model: self.model,
            escalation: self.escalation,
        }
    }
}

pub(crate) async fn call(
    agent: &dyn Agent,
    call: Call,
    prompt: Arc<str>,
    allowance: Allowance,
) -> EndedCall {
    let run = Arc::clone(&call.context.run);
    let prompt: Arc<str> = run.outbox.screen.mask(&prompt).into();
    let meter = Arc::new(Meter::new(call));
    let request = AgentRequest::new(Arc::clone(&prompt), allowance, Arc::clone(&meter));

    let span = usage_span!("agent", name = agent.name());
    let running = request.pass_to(agent).instrument(span.clone());
    let other_reason = async {
        tokio::select! {
            biased;
            reason = run.outbox.journal_failed() => reason,
            reason = meter.silence(allowance.silence()) => reason,
        }
    };
    let returned = meter.cutoff.run(running, &run.handle, allowance.time(), other_reason).await;
    let mut result = result_of(returned, meter.cutoff.why());

    let mut readings = lock(&meter.readings);
    readings.ended = true;
    if let Ok(reply) = &mut result
        && meter.call.number == 0
    {
        // The agent may also have printed the prompt's file, which lacks the feedback.
        let changed = readings.changed_prompts.iter().rev().map(|changed| &**changed);
        for prompt in changed.chain([&*prompt, meter.call.state.prompt()]) {
            reply.message = tags::without_echo(std::mem::take(&mut reply.message), prompt);
        }
    }
    if let Some(until) = readings.overage_until {
        overage::remember(&run, readings.agent.as_deref().unwrap_or(agent.name()), until);
    }
    let ended = EndedCall {
        result,
        reported: readings.accounts.total(),
        model_answered: readings.model_answered,
        overage_until: readings.overage_until,
        agent: readings.agent.take(),
        model: readings.model.take(),
        escalation: readings.escalation,
    };
    record_usage(&span, ended.usage().0);
    ended
}

/// Whether a call that ends with this error, before the model has answered, has cost nothing.
fn is_free(kind: ErrorKind) -> bool {
    kind.is_refusal() || kind.is_permanent() || kind == ErrorKind::Budget
}

/// Chooses between what the agent returned, if it did, and why it was cut off, if it was.
fn result_of(
    returned: Option<Result<Reply, AgentError>>,
    cut: Option<&AgentError>,
) -> Result<Reply, AgentError> {
    match (returned, cut) {
        (Some(Ok(reply)), _) => Ok(reply),
        (Some(Err(error)), None) => Err(error),
        // An agent that was stuck retrying knows better than "timed out" what was wrong.
        (Some(Err(error)), Some(cut))
            if error.kind.is_refusal() && cut.kind != ErrorKind::Interrupted =>
        {
            Err(error)
        }
        (_, Some(cut)) => Err(cut.clone()),
        (None, None) => Err(AgentError::new(ErrorKind::Interrupted, "")),
    }
}

pub(crate) fn record_usage(span: &tracing::Span, usage: Usage) {
    span.record("tokens", usage.tokens.map(|tokens| tokens.total()));
    span.record("cost_usd", usage.cost.amount().map(Money::as_usd));
}
