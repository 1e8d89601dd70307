//! The attempts of a run and of its lanes as one sequence, and the lanes on a timeline.

use std::time::SystemTime;

use ralph_core::run::{Attempt, RunId, RunState};
use ralph_core::store::StateStore;
use ralph_parallel::Lane;

use crate::wording;
use crate::wording::{brief, span};

/// Of a run with more lanes, only the last are drawn.
const MOST_ROWS: usize = 200;

pub struct RunAttempt {
    /// The journal that has it.
    pub run: RunId,
    /// Set if that is a lane's.
    pub lane: Option<u32>,
    /// With lanes, its iteration counts those of the whole run.
    pub attempt: Attempt,
}

/// One lane on the timeline.
pub struct LaneRow {
    pub name: String,
    pub fate: &'static str,
    pub tone: &'static str,
    pub bars: Vec<Bar>,
}

/// A stretch of time, in hundredths of the run's.
pub struct Bar {
    pub class: &'static str,
    pub start: String,
    pub width: String,
    pub title: String,
}

pub struct Timeline {
    pub attempts: Vec<RunAttempt>,
    pub timeline: Vec<LaneRow>,
}

impl Timeline {
    /// A lane whose journal cannot be read is left out.
    pub async fn of(state: &RunState, store: &dyn StateStore) -> Self {
        let mut lanes: Vec<(Lane, RunState)> = Vec::new();
        for lane in Lane::all(state).unwrap_or_default() {
            if let Ok(of_lane) = store.state(&lane.id).await {
                lanes.push((lane, of_lane));
            }
        }
        let mut attempts: Vec<RunAttempt> = Vec::new();
        for journal in lanes.iter().map(|(_, lane)| lane).chain([state]) {
            let of_journal = journal.attempts().iter().cloned();
            attempts.extend(of_journal.map(|attempt| RunAttempt {
                run: journal.id().clone(),
                lane: journal.parent().and(journal.id().lane_number()),
                attempt,
            }));
        }
        if !lanes.is_empty() {
            attempts.sort_by_key(|one| one.attempt.started);
            let mut used: u32 = 0;
            for RunAttempt { attempt, .. } in &mut attempts {
                attempt.iteration = used + u32::from(attempt.lane.is_none());
                used = attempt.iteration - u32::from(attempt.was_refused());
            }
        }
        let end = lanes.iter().map(|(_, lane)| lane.now()).fold(state.now(), SystemTime::max);
        let shown = lanes.iter().skip(lanes.len().saturating_sub(MOST_ROWS));
        Self {
            attempts,
            timeline: shown.map(|(lane, of_lane)| row(lane, of_lane, state, end)).collect(),
        }
    }
}

fn row(lane: &Lane, of_lane: &RunState, run: &RunState, end: SystemTime) -> LaneRow {
    let since = |from: SystemTime, to: SystemTime| to.duration_since(from).unwrap_or_default();
    let whole = since(run.started(), end).as_secs_f64().max(0.001);
    let bar = |class: &'static str, what: &str, from: SystemTime, to: SystemTime| Bar {
        class,
        start: format!("{:.2}", 100.0 * since(run.started(), from).as_secs_f64() / whole),
        width: format!("{:.2}", (100.0 * since(from, to).as_secs_f64() / whole).max(0.4)),
        title: format!("{what}: {}", span(since(from, to))),
    };
    let mut bars = vec![bar("lane", "the lane", of_lane.started(), of_lane.now())];
    for attempt in of_lane.attempts().iter().filter(|attempt| attempt.lane.is_none()) {
        bars.push(bar("agent", "the agent", attempt.started, attempt.ended));
    }
    let merge = lane.settled_by(run);
    if let Some(merge) = merge {
        let gates: std::time::Duration = merge.judgement.gates.iter().map(|gate| gate.took).sum();
        let judged = merge.ended.checked_add(gates).unwrap_or(end).min(end);
        bars.push(bar("merge", "its merge", merge.started, judged));
    }
    let fate = merge.map_or("not merged", wording::fate);
    let tone = match fate {
        "merged" => "good",
        "rejected" => "bad",
        "blocked" => "mixed",
        _ => "idle",
    };
    let name =
        format!("{} {}", lane.number(), brief(lane.item.as_deref().unwrap_or_default(), 120));
    LaneRow { name, fate, tone, bars }
}
