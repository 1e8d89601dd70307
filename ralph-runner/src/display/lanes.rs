//! What the lanes of a run are doing: lines that stay, and one line of the panel for each.

use std::collections::BTreeMap;

use console::style;
use ralph_core::observer::Event;
use ralph_parallel::Lane;

use super::activity::Activity;
use super::lines::Lines;
use crate::term::brief;

struct Shown {
    lane: Lane,
    lines: Lines,
    activity: Activity,
    /// Until its first iteration, a lane only repeats what the run has said at its own start.
    has_begun: bool,
}

pub struct Lanes {
    verbose: bool,
    /// By slot, so a lane gives way to the next in its place.
    shown: BTreeMap<u32, Shown>,
}

impl Lanes {
    pub fn new(verbose: bool) -> Self {
        Self { verbose, shown: BTreeMap::new() }
    }

    /// Returns the lines that `event` leaves on the screen.
    pub fn observe(&mut self, lane: &Lane, event: &Event) -> Vec<String> {
        let new = || Shown {
            lane: lane.clone(),
            lines: Lines::new(self.verbose),
            activity: Activity::new(),
            has_begun: false,
        };
        let shown = self.shown.entry(lane.slot).or_insert_with(new);
        if shown.lane.id != lane.id {
            *shown = new();
        }
        shown.activity.observe(event);
        shown.has_begun |= matches!(event, Event::AttemptStarted { .. } | Event::Waiting(_));
        let mut lines = match event {
            Event::Started { .. } => {
                vec![brief(lane.item.as_deref().unwrap_or("The whole task"), 160)]
            }
            Event::Stopped(summary) => {
                self.shown.remove(&lane.slot);
                let why = summary.detail.lines().next().unwrap_or_default();
                vec![format!("{}: {}", summary.outcome, brief(why, 300))]
            }
            Event::AttemptStarted { lane: Some(earlier), .. } => {
                let number = earlier.lane_number().unwrap_or(0);
                vec![format!("Going on from the files of lane {number} that do not conflict")]
            }
            Event::AttemptFinished { attempt, .. }
                if attempt.lane.is_some() && attempt.merge_failure.is_none() =>
            {
                Vec::new()
            }
            Event::GateFinished(report) if shown.has_begun && lane.item.is_some() => {
                shown.lines.of_gate_among_lanes(report)
            }
            _ if shown.has_begun => shown.lines.of(event),
            _ => Vec::new(),
        };
        lines.retain(|line| !line.is_empty());
        let prefix = style(format!("lane {} │", lane.number())).dim();
        lines.iter().flat_map(|text| text.lines()).map(|line| format!("{prefix} {line}")).collect()
    }

    /// One line for each lane that is at work, of at most `width` columns.
    pub fn panel_lines(&self, width: usize) -> Vec<String> {
        let line = |shown: &Shown| {
            let name = format!("lane {}", shown.lane.number());
            let item = shown.lane.item.as_ref().map(|item| brief(item, width / 3) + "  ·  ");
            let item = item.unwrap_or_default();
            let room = width.saturating_sub(name.len() + console::measure_text_width(&item) + 1);
            format!("{} {item}{}", style(name).cyan(), shown.activity.line(room))
        };
        self.shown.values().map(line).collect()
    }
}
