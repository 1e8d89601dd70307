//! The lines at the bottom of a terminal that say how the run stands now.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use console::{Term, style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use ralph_core::observer::{AgentEvent, Event};
use ralph_core::run::{Money, PlanProgress, RunId};
use ralph_parallel::Lane;

use super::activity::Activity;
use super::lanes::Lanes;
use super::limits;
use crate::settings::Limit;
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
    /// What each lane's call in progress has reported so far.
    spending_in_lanes: HashMap<RunId, Spend>,
    activity: Activity,
    lanes: Lanes,
    pub pending: Vec<String>,
}

impl Panel {
    pub fn new(limits: &Limits, verbose: bool) -> Self {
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
            spending_in_lanes: HashMap::new(),
            activity: Activity::new(),
            lanes: Lanes::new(verbose),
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
            Event::AttemptStarted { iteration, lane: None, .. } => self.iteration = *iteration,
            Event::Agent(AgentEvent::Usage(usage)) => self.spending = Spend::of(usage),
            Event::GateStarted { .. } => {
                self.spent = self.spent.and(std::mem::take(&mut self.spending))
            }
            Event::AttemptFinished { attempt, total, .. } => {
                // The total lacks what lanes have finished during a merge, which is counted here already.
                if attempt.lane.is_none() {
                    (self.spent, self.spending) = (Spend::of(total), Spend::default());
                }
                self.plan = attempt.judgement.plan.clone().or(self.plan.take());
            }
            _ => {}
        }
        self.activity.observe(event);
    }

    pub fn observe_lane(&mut self, lane: &Lane, event: &Event) {
        match event {
            Event::AttemptStarted { lane: None, .. } => self.iteration += 1,
            Event::Agent(AgentEvent::Usage(usage)) => {
                self.spending_in_lanes.insert(lane.id.clone(), Spend::of(usage));
            }
            Event::GateStarted { .. } | Event::AttemptFinished { .. } => {
                self.spent =
                    self.spent.and(self.spending_in_lanes.remove(&lane.id).unwrap_or_default());
            }
            _ => {}
        }
        if matches!(event, Event::AttemptFinished { attempt, .. } if attempt.was_refused()) {
            self.iteration = self.iteration.saturating_sub(1);
        }
        let lines = self.lanes.observe(lane, event);
        self.print(&lines);
    }

    pub fn draw(&self) {
        if self.bar.is_hidden() {
            return;
        }
        let width = usize::from(Term::stdout().size().1);
        let lanes = self.lanes.panel_lines(width);
        let mut lines = vec![self.gauges().join("  ·  ")];
        let room = width.saturating_sub(10).max(1);
        let item =
            self.plan.as_ref().and_then(|plan| plan.next.as_ref()).filter(|_| lanes.is_empty());
        lines.extend(item.map(|title| format!("{} {}", style("item").dim(), brief(title, room))));
        let pending = self.pending.iter().take(3);
        lines.extend(
            pending.map(|what| format!("{} {}", style("pending").yellow(), brief(what, room))),
        );
        let doing = match self.activity.is_idle() && !lanes.is_empty() {
            true => "waiting for a lane to merge".into(),
            false => self.activity.line(width.saturating_sub(2)),
        };
        lines.extend(lanes);
        self.bar.set_prefix(lines.join("\n"));
        self.bar.set_message(doing);
        self.bar.tick();
    }

    fn gauges(&self) -> Vec<String> {
        fn of(used: impl ToString, limit: Option<impl ToString>) -> String {
            let limit = limit.map(|limit| format!("/{}", limit.to_string())).unwrap_or_default();
            used.to_string() + &style(limit).dim().to_string()
        }
        let (limits, Spend(cost, tokens)) = (
            &self.limits,
            self.spending_in_lanes
                .values()
                .fold(self.spent.and(self.spending), |sum, more| sum.and(*more)),
        );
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
        let max_cost = limits.max_cost.and_then(Limit::most);
        if let Some(cost) = cost.or(max_cost.map(|_| Money::ZERO)) {
            gauges.push(of(cost, max_cost));
        }
        if limits.max_tokens.is_some() || (cost.is_none() && tokens.is_some()) {
            gauges.push(of(tokens.unwrap_or(0), limits.max_tokens) + " tokens");
        }
        gauges
    }
}
