//! Watching a loop as it runs.

use std::sync::Arc;
use std::time::SystemTime;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::run::{Attempt, GateReport, Judgement, RunId, RunState, Summary, Usage, Wait, wire};

/// Gets every [`Event`] of a loop, in order. Any `Fn(&Event)` is one, and so is a channel's sender.
///
/// # Contract
///
/// It is called on the loop's own task, so it must return quickly. It cannot affect the run, not even by
/// a panic. Text in
/// events comes from agents and gates as it is: escape it before it reaches a terminal or a page.
pub trait Observer: Send + Sync {
    /// Takes the next event.
    fn observe(&self, event: &Event);
}

impl<F: Fn(&Event) + Send + Sync> Observer for F {
    fn observe(&self, event: &Event) {
        self(event);
    }
}

impl Observer for Box<dyn Observer> {
    fn observe(&self, event: &Event) {
        (**self).observe(event);
    }
}

ralph_support::forward! { @for Arc<T>, Observer { fn observe(&self, event: &Event); } }

macro_rules! senders_observe {
    ($($Sender:ty),*) => {$(
        impl Observer for $Sender {
            fn observe(&self, event: &Event) {
                let _ = self.send(event.clone());
            }
        }
    )*};
}
senders_observe!(
    tokio::sync::mpsc::UnboundedSender<Event>,
    tokio::sync::broadcast::Sender<Event>,
    std::sync::mpsc::Sender<Event>
);

/// Something that happened in a loop. As JSON, it is an object whose `type` is the variant's name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The run's workspace is open.
    #[non_exhaustive]
    Started {
        /// The agent's name.
        agent: String,
        /// Whether the run had started before.
        resumed: bool,
        /// The run's name and place, and what it has used so far.
        summary: Box<Summary>,
        /// How long it has run so far.
        #[serde(rename = "elapsed_ms", with = "wire::millis")]
        elapsed: std::time::Duration,
    },
    /// Something that the user should know, and that changes nothing.
    #[non_exhaustive]
    Notice {
        /// One or a few sentences.
        text: String,
    },
    /// The gates have looked at the tree that the agent will start from.
    Baseline(Box<Judgement>),
    /// The agent is about to be called.
    #[non_exhaustive]
    AttemptStarted {
        /// The attempt's number.
        number: u32,
        /// The iteration that it is an attempt at.
        iteration: u32,
        /// Set if no agent is called, and the work of this lane is merged instead.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lane: Option<RunId>,
        /// The plan item of that lane, or else the one that the agent is to [work on](crate::run::RunState::item).
        #[serde(default, skip_serializing_if = "Option::is_none")]
        item: Option<String>,
    },
    /// The agent, or a reviewing agent, did something.
    Agent(AgentEvent),
    /// A gate is about to judge.
    #[non_exhaustive]
    GateStarted {
        /// The gate's name.
        name: String,
    },
    /// A gate has judged.
    GateFinished(Box<GateReport>),
    /// An attempt has been judged and journalled.
    #[non_exhaustive]
    AttemptFinished {
        /// All about it.
        attempt: Box<Attempt>,
        /// What the whole run has used.
        total: Usage,
    },
    /// The run does nothing until a given time.
    Waiting(Wait),
    /// The run has stopped. This is the last event, and its `type` is `summary`.
    #[serde(untagged)]
    Stopped(Box<Summary>),
}

impl Event {
    /// Announces the attempt that `state` has open.
    pub(crate) fn for_open_attempt(state: &RunState) -> Option<Self> {
        let Attempt { number, iteration, lane, item, .. } = state.current()?.clone();
        let item = if lane.is_some() { item } else { state.item().map(str::to_owned) };
        Some(Self::AttemptStarted { number, iteration, lane, item })
    }
}

/// An [`Event`] with its run and its time, for a program that has several runs or passes events to
/// another process. Get them with [`observe_stamped`](crate::LoopBuilder::observe_stamped).
///
/// As JSON, it is the event's object with `run`, `at` and for a lane `parent` added.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StampedEvent {
    /// The run, or the lane, in which it happened.
    pub run: RunId,
    /// For a lane, the run that it works for.
    pub parent: Option<RunId>,
    /// When it happened, by the run's clock.
    pub at: SystemTime,
    /// What happened.
    pub event: Event,
}

#[derive(Serialize, Deserialize)]
struct Stamp {
    /// A summary has this field already, so it is not written twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<RunId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parent: Option<RunId>,
    #[serde(with = "wire::time")]
    at: SystemTime,
}

impl Serialize for StampedEvent {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct EventFirst<'a> {
            #[serde(flatten)]
            event: &'a Event,
            #[serde(flatten)]
            stamp: Stamp,
        }

        let run = (!matches!(self.event, Event::Stopped(_))).then(|| self.run.clone());
        let stamp = Stamp { run, parent: self.parent.clone(), at: self.at };
        EventFirst { event: &self.event, stamp }.serialize(to)
    }
}

impl<'de> Deserialize<'de> for StampedEvent {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(from)?;
        let Stamp { run, parent, at } = Stamp::deserialize(&json).map_err(D::Error::custom)?;
        let run = run.ok_or_else(|| D::Error::missing_field("run"))?;
        Ok(Self { run, parent, at, event: Event::deserialize(&json).map_err(D::Error::custom)? })
    }
}

/// What an agent reports while it runs. Each one counts as a sign of life.
///
/// As JSON, `event` is the variant's name and `data` its content.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgentEvent {
    /// The model that is in use.
    Model(String),
    /// The credential that is in use, by its name or kind. Never its value.
    Credential(String),
    /// The model's words, final or not.
    Text(String),
    /// The model's reasoning.
    Reasoning(String),
    /// A tool call, as the tool's name and its main argument.
    Tool(String),
    /// All that the agent has used so far in this call. It replaces that agent's report before it.
    /// Observers get the sum for all agents in the call.
    Usage(Usage),
    /// The tokens now in the context window.
    Context(u64),
    /// The conversation was summarised to make room.
    Compacted,
    /// A subscription has run into paid overage, until this time.
    Overage(#[serde(with = "wire::time")] SystemTime),
    /// Something that the user should know, such as a retry or a denied permission.
    Notice(String),
    /// A sign of life with nothing to show, such as a tool's result. Observers do not get it.
    Activity,
}
