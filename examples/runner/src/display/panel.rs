//! The lines at the bottom of a terminal that say how the run stands now.

use std::time::{Duration, Instant, SystemTime};

use console::{Term, style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use ralph_core::observer::{AgentEvent, Event};
use ralph_core::run::{Money, PlanProgress, Wait};

use super::limits;
use crate::settings::Limits;
use crate::term::{self, brief, span};

const BAR: usize = 20;

/// Money and tokens, as far as they are known.
#[derive(Clone, Copy, Default)]
struct Spend(Option<Money>, Option<u64>);

impl Spend {
    fn of(usage: &ralph_core::run::Usage) -> Self {
        Self(usage.cost.amount(), usage.tokens.map(|tokens| tokens.total()))
    }

    fn and(self, other: Self) -> Self {
        let cost = self.0.into_iter().chain(other.0).reduce(|one, two| one + two);
        Self(cost, self.1.into_iter().chain(other.1).reduce(u64::saturating_add))
    }
}

/// Anywhere but on a terminal, it is hidden.
pub struct Panel {
    bar: ProgressBar,
    limits: Limits,
    opened: Instant,
    elapsed_before: Duration,
    iteration: u32,
    plan: Option<PlanProgress>,
    spent: Spend,
    /// What the call in progress has reported so far.
    spending: Spend,
    doing: String,
    since: Instant,
    wait: Option<Wait>,
    pub pending: Vec<String>,
}

impl Panel {
    pub fn new(limits: &Limits) -> Self {
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout());
        if let Ok(style) = ProgressStyle::with_template("\n{prefix}\n{spinner:.cyan} {msg}") {
            bar.set_style(style);
        }
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            limits: limits.clone(),
            opened: Instant::now(),
            elapsed_before: Duration::ZERO,
            iteration: 0,
            plan: None,
            spent: Spend::default(),
            spending: Spend::default(),
            doing: "getting ready".into(),
            since: Instant::now(),
            wait: None,
            pending: Vec::new(),
        }
    }

    /// Prints lines that stay, above the panel.
    pub fn print(&self, lines: &[String]) {
        if !lines.is_empty() {
            self.bar.suspend(|| term::say(lines.join("\n")));
        }
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Started { summary, elapsed, .. } => {
                (self.opened, self.elapsed_before) = (Instant::now(), *elapsed);
                self.iteration = summary.iterations;
                if summary.iterations > 0 {
                    self.spent = Spend(summary.cost_usd.map(Money::usd), summary.tokens);
                }
            }
            Event::Baseline(found) => self.plan.clone_from(&found.plan),
            Event::AttemptStarted { iteration, .. } => {
                self.iteration = *iteration;
                self.now("the agent is starting");
            }
            Event::Agent(AgentEvent::Usage(usage)) => self.spending = Spend::of(usage),
            Event::Agent(AgentEvent::Reasoning(_)) => self.now("thinking"),
            Event::Agent(AgentEvent::Tool(call)) => self.now(call),
            Event::Agent(AgentEvent::Text(text)) => {
                self.now(term::last_line(text).unwrap_or("working"));
            }
            Event::GateStarted { name, .. } => {
                self.spent = self.spent.and(std::mem::take(&mut self.spending));
                self.now(&format!("gate: {name}"));
            }
            Event::AttemptFinished { attempt, total, .. } => {
                (self.spent, self.spending) = (Spend::of(total), Spend::default());
                self.plan = attempt.judgement.plan.clone().or(self.plan.take());
                self.now("between iterations");
            }
            Event::Waiting(wait) => self.wait = Some(wait.clone()),
            _ => {}
        }
    }

    fn now(&mut self, doing: &str) {
        self.doing = doing.chars().take(400).collect();
        (self.since, self.wait) = (Instant::now(), None);
    }

    pub fn draw(&self) {
        if self.bar.is_hidden() {
            return;
        }
        let width = usize::from(Term::stdout().size().1);
        let (doing, time) = match &self.wait {
            Some(wait) => {
                let left = wait.until.duration_since(SystemTime::now()).unwrap_or_default();
                (&wait.why, format!("{} to wait", span(left)))
            }
            None => (&self.doing, span(self.since.elapsed())),
        };
        let doing = brief(doing, width.saturating_sub(time.len() + 6).max(1));
        let mut lines = vec![self.gauges().join("  ·  ")];
        let room = width.saturating_sub(10).max(1);
        let item = self.plan.as_ref().and_then(|plan| plan.next.as_ref());
        lines.extend(item.map(|title| format!("{} {}", style("item").dim(), brief(title, room))));
        let pending = self.pending.iter().take(3);
        lines.extend(
            pending.map(|what| format!("{} {}", style("pending").yellow(), brief(what, room))),
        );
        self.bar.set_prefix(lines.join("\n"));
        self.bar.set_message(format!("{doing} {}", style(format!("({time})")).dim()));
        self.bar.tick();
    }

    fn gauges(&self) -> Vec<String> {
        fn of(used: impl ToString, limit: Option<impl ToString>) -> String {
            let limit = limit.map(|limit| format!("/{}", limit.to_string())).unwrap_or_default();
            used.to_string() + &style(limit).dim().to_string()
        }
        let (limits, Spend(cost, tokens)) = (&self.limits, self.spent.and(self.spending));
        let mut gauges =
            vec![format!("iteration {}", of(self.iteration, limits::iterations(limits)))];
        gauges.extend(self.plan.as_ref().map(|plan| {
            let full = (plan.done * BAR).checked_div(plan.total).unwrap_or(0).min(BAR);
            let (done, open) =
                (style("█".repeat(full)).green(), style("░".repeat(BAR - full)).dim());
            format!("{done}{open} {}", of(plan.done, Some(plan.total)))
        }));
        gauges
            .push(of(span(self.elapsed_before + self.opened.elapsed()), limits.max_time.map(span)));
        if let Some(cost) = cost.or(limits.max_cost.map(|_| Money::ZERO)) {
            gauges.push(of(cost, limits.max_cost));
        }
        if limits.max_tokens.is_some() || (cost.is_none() && tokens.is_some()) {
            gauges.push(of(tokens.unwrap_or(0), limits.max_tokens) + " tokens");
        }
        gauges
    }
}
