//! Choosing among lanes that have done the same task. Each function here can be given to
//! [`Parallel::best_of`](crate::Parallel::best_of).

use std::cmp::Ordering;

use ralph_core::run::RunState;

use crate::Lane;

/// A lane whose work passes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Candidate {
    /// The lane.
    pub lane: Lane,
    /// Its journal.
    pub state: RunState,
    /// What the run's [`Metric`](ralph_core::gate::Metric) last measured in it.
    pub metric: Option<f64>,
    /// The lines that it has added and removed.
    pub changed_lines: usize,
}

/// The one that has changed the fewest lines.
pub fn smallest_diff(candidates: &[Candidate]) -> Option<usize> {
    best(candidates, |_, _| Ordering::Equal)
}

/// The one with the lowest metric, and of equals the smallest diff.
pub fn lowest_metric(candidates: &[Candidate]) -> Option<usize> {
    best(candidates, |one, other| one.total_cmp(&other))
}

/// The one with the highest metric, and of equals the smallest diff.
pub fn highest_metric(candidates: &[Candidate]) -> Option<usize> {
    best(candidates, |one, other| other.total_cmp(&one))
}

fn best(candidates: &[Candidate], better_first: fn(f64, f64) -> Ordering) -> Option<usize> {
    let compare = |one: &Candidate, other: &Candidate| {
        let by_metric = match (one.metric, other.metric) {
            (Some(one), Some(other)) => better_first(one, other),
            (one, other) => one.is_none().cmp(&other.is_none()),
        };
        by_metric.then(one.changed_lines.cmp(&other.changed_lines))
    };
    (0..candidates.len()).min_by(|one, other| compare(&candidates[*one], &candidates[*other]))
}
