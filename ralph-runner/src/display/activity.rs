//! What a run or a lane is doing now, and since when.

use std::time::{Instant, SystemTime};

use console::style;
use ralph_core::observer::{AgentEvent, Event};
use ralph_core::run::Wait;

use crate::term::{self, brief, span};

pub struct Activity {
    doing: String,
    since: Instant,
    wait: Option<Wait>,
}

impl Activity {
    pub fn new() -> Self {
        Self { doing: "getting ready".into(), since: Instant::now(), wait: None }
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::AttemptStarted { lane: Some(_), .. } => self.set("merging"),
            Event::AttemptStarted { .. } => self.set("the agent is starting"),
            Event::Agent(AgentEvent::Reasoning(_)) => self.set("thinking"),
            Event::Agent(AgentEvent::Tool(call)) => self.set(call),
            Event::Agent(AgentEvent::Text(text)) => {
                self.set(term::last_line(text).unwrap_or("working"))
            }
            Event::GateStarted { name, .. } => self.set(&format!("gate: {name}")),
            Event::Baseline(_) | Event::AttemptFinished { .. } => self.set("between iterations"),
            Event::Waiting(wait) => self.wait = Some(wait.clone()),
            _ => {}
        }
    }

    fn set(&mut self, doing: &str) {
        self.doing = doing.chars().take(400).collect();
        (self.since, self.wait) = (Instant::now(), None);
    }

    pub fn is_idle(&self) -> bool {
        self.doing == "between iterations" && self.wait.is_none()
    }

    pub fn line(&self, width: usize) -> String {
        let (doing, time) = match &self.wait {
            Some(wait) => {
                let left = wait.until.duration_since(SystemTime::now()).unwrap_or_default();
                (&wait.why, format!("{} to wait", span(left)))
            }
            None => (&self.doing, span(self.since.elapsed())),
        };
        let doing = brief(doing, width.saturating_sub(time.len() + 4).max(1));
        format!("{doing} {}", style(format!("({time})")).dim())
    }
}
