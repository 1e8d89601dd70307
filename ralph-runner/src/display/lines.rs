//! What each event leaves on the screen for good.

use std::collections::HashSet;

use console::style;
use ralph_core::observer::{AgentEvent, Event};
use ralph_core::run::{Attempt, GateReport, PlanProgress, Role, Usage};
use ralph_report::wording::{fate, heading, is_telling, verdict};

use super::{ending, limits};
use crate::settings::Settings;
use crate::term::{self, brief, clean};

const WIDTH: usize = 160;
const EVIDENCE_LINES: usize = 6;

/// Turns events into lines of plain text.
#[derive(Default)]
pub struct Lines {
    verbose: bool,
    limits: Option<String>,
    is_offline: bool,
    /// Each iteration repeats these, and once is enough.
    model_and_credential: HashSet<String>,
    /// The agent's latest line, held back until the gates start.
    last_words: Option<String>,
    is_merging: bool,
}

impl Lines {
    /// With `verbose`, the agent's text is shown too.
    pub fn new(verbose: bool) -> Self {
        Self { verbose, ..Self::default() }
    }

    /// For a run whose settings are known. Its start then shows its limits.
    pub(crate) fn with_settings(settings: &Settings, has_default_cap: bool) -> Self {
        Self {
            limits: Some(limits::in_brief(settings, has_default_cap)),
            is_offline: settings.workspace.sandbox_offline,
            ..Self::new(settings.output.verbose)
        }
    }

    /// The lines for `event`. There may be none.
    pub fn of(&mut self, event: &Event) -> Vec<String> {
        match event {
            Event::Started { agent, resumed, summary, .. } => {
                let verb = if *resumed { "Resuming" } else { "Starting" };
                let mut lines =
                    vec![style(format!("{verb} run {}", summary.run)).bold().to_string()];
                lines.push(term::field("agent", brief(agent, WIDTH)));
                lines.extend(summary.workspace.iter().map(|dir| term::field("in", dir.display())));
                lines.extend(self.limits.iter().map(|limits| term::field("limits", limits)));
                let sandbox = match &summary.sandbox {
                    Some(name) if self.is_offline => format!("{name}, offline"),
                    Some(name) => brief(name, WIDTH),
                    None => "none, so the agent can do all that you can".into(),
                };
                lines.push(term::field("sandbox", sandbox));
                lines
            }
            Event::Notice { text, .. } => vec![notice(text)],
            Event::Baseline(found) => {
                let Some(plan) = &found.plan else { return Vec::new() };
                let notes = plan.notes.iter().map(|note| notice(note));
                [format!("  · plan: {}", progress(plan))].into_iter().chain(notes).collect()
            }
            Event::AttemptStarted { iteration, lane, .. } => {
                self.is_merging = lane.is_some();
                vec![String::new(), style(heading(*iteration, lane.as_ref())).bold().to_string()]
            }
            Event::Agent(event) => self.of_agent(event).into_iter().collect(),
            Event::GateStarted { .. } => self.last_words.take().into_iter().collect(),
            Event::GateFinished(report) if self.is_merging => self.of_gate_among_lanes(report),
            Event::GateFinished(report) => {
                // A critic's words are in its verdict.
                self.last_words = None;
                gate(report)
            }
            Event::AttemptFinished { attempt, total, .. } => finished(attempt, *total),
            Event::Waiting(wait) => {
                vec![notice(&format!("Waiting until {}: {}", term::local(wait.until), wait.why))]
            }
            Event::Stopped(summary) => [vec![String::new()], ending::verdict(summary)].concat(),
            _ => Vec::new(),
        }
    }

    /// A check stays red until the last item is merged, so its output is left to the logs.
    pub(crate) fn of_gate_among_lanes(&mut self, report: &GateReport) -> Vec<String> {
        self.last_words = None;
        let mut lines = gate(report);
        if report.role == Role::Check && !self.verbose {
            lines.truncate(1);
        }
        lines
    }

    fn of_agent(&mut self, event: &AgentEvent) -> Option<String> {
        let mut once = |label, value: &str| {
            let line = format!("  · {label}: {}", brief(value, WIDTH));
            self.model_and_credential.insert(line.clone()).then_some(line)
        };
        match event {
            AgentEvent::Model(model) => once("model", model),
            AgentEvent::Credential(credential) => once("credential", credential),
            AgentEvent::Notice(text) => Some(notice(text)),
            AgentEvent::Compacted => Some(notice("The agent's context was compacted.")),
            AgentEvent::Overage(until) => Some(notice(&format!(
                "The subscription is in paid overage until {}.",
                term::local(*until)
            ))),
            AgentEvent::Text(text) if self.verbose && !text.trim().is_empty() => {
                Some(format!("  │ {}", clean(text).replace('\n', "\n  │ ")))
            }
            AgentEvent::Text(text) => {
                self.last_words = Some(format!("  │ {}", brief(term::last_line(text)?, WIDTH)));
                None
            }
            AgentEvent::Tool(call) if self.verbose => {
                Some(style(format!("  > {}", brief(call, WIDTH))).dim().to_string())
            }
            _ => None,
        }
    }
}

pub(crate) fn notice(text: &str) -> String {
    format!("  {} {}", style("!").yellow(), clean(text.trim_end()).replace('\n', "\n    "))
}

pub(crate) fn progress(plan: &PlanProgress) -> String {
    let blocked = if plan.blocked > 0 { format!(", {} blocked", plan.blocked) } else { "".into() };
    format!("{} of {} items done{blocked}", plan.done, plan.total)
}

pub(crate) fn gate(report: &GateReport) -> Vec<String> {
    let mut lines = Vec::new();
    if is_telling(report) {
        let mark = if report.passed() { style("✓").green() } else { style("✗").red() };
        lines.push(format!("  {mark} {}: {}", brief(&report.name, 60), verdict(report)));
    }
    if !report.passed() {
        let evidence: Vec<_> =
            report.evidence.lines().filter(|line| !line.trim().is_empty()).collect();
        // A test run sums up at its end. A guard or a critic starts with what matters.
        let surplus = evidence.len().saturating_sub(EVIDENCE_LINES);
        let shown = evidence.iter().skip(if report.role == Role::Check { surplus } else { 0 });
        let quoted = |line: &&str| style(format!("      {}", brief(line, WIDTH))).dim().to_string();
        lines.extend(shown.take(EVIDENCE_LINES).map(quoted));
    }
    lines.extend(report.notes.iter().map(|note| format!("  · {}", brief(note, 1000))));
    lines
}

/// A merge ends at a failure, so all of the evidence is shown.
pub(crate) fn check_of_merge(report: &GateReport) -> Vec<String> {
    let name = brief(&report.name, 60);
    if report.tolerated {
        return vec![format!("  {} {name}: fails only as it did before", style("✓").yellow())];
    }
    if !report.has_failed() {
        return vec![format!("  {} {name}: {}", style("✓").green(), verdict(report))];
    }
    vec![clean(&report.evidence), format!("  {} {name}: failed", style("✗").red())]
}

fn finished(attempt: &Attempt, total: Usage) -> Vec<String> {
    let found = &attempt.judgement;
    let mut lines = Vec::new();
    if attempt.lane.is_some() && fate(attempt) == "blocked" {
        lines.push(notice(attempt.message.lines().next().unwrap_or_default()));
    }
    let agent_failure = attempt.error.as_ref().map(|error| format!("agent: {error}"));
    if let Some(failure) =
        agent_failure.or(attempt.merge_failure.as_ref().map(|failure| format!("merge: {failure}")))
    {
        lines.push(format!("  {} {}", style("✗").red(), brief(&failure, 400)));
    }
    // A lane's commits have been shown already.
    let commits = found.commits.iter().filter(|_| attempt.lane.is_none());
    lines.extend(commits.map(|commit| format!("  · commit {}", brief(commit, WIDTH))));
    lines.extend(found.saved.iter().map(|place| format!("  · undone work: {}", clean(place))));

    lines.extend(
        found.question.iter().map(|text| format!("  {} {}", style("?").cyan(), brief(text, 1000))),
    );

    let mut facts = vec![fate(attempt).to_owned()];
    facts.extend(ralph_report::wording::batch(attempt));
    facts.extend(found.plan.as_ref().map(progress));
    if found.failures().next().is_none() && !found.waiting_for.is_empty() && attempt.lane.is_none()
    {
        facts.push(format!("not yet done: {}", brief(&found.waiting_for.join(", "), WIDTH)));
    }
    // A merge costs nothing, which says nothing about lanes whose cost is unknown.
    let spent = total.cost.amount().filter(|spent| attempt.lane.is_none() || spent.micros() > 0);
    facts.extend(spent.map(|_| format!("{} so far", total.cost)));
    lines.push(format!("  → {}", facts.join("; ")));
    lines
}
