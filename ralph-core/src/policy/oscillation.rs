use std::collections::{BTreeMap, HashSet};

use ralph_support::text;
use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::run::{Attempt, Reason, RunState};

/// Stops when a file keeps returning to contents that it had before, even while other files
/// change, or a plan item keeps being reopened. The default is 3 times within 12 iterations, so one
/// or two honest reverts are no thrash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Oscillation {
    returns: u32,
    within: u32,
}

impl Oscillation {
    /// Stops at `returns` returns `within` the last so many iterations.
    pub fn new(returns: u32, within: u32) -> Self {
        Self { returns, within }
    }

    /// Never stops.
    pub fn off() -> Self {
        Self::new(0, 0)
    }

    /// Names those of `returns` that happened too often, each with its iterations.
    fn too_often(&self, returns: BTreeMap<&str, Vec<u32>>) -> Option<String> {
        let often = returns.into_iter().filter(|(_, when)| when.len() >= self.returns as usize);
        let describe = |(what, when): (&str, Vec<u32>)| {
            format!("{what} (iterations {})", text::list(when.iter().map(u32::to_string)))
        };
        Some(text::list(often.map(describe))).filter(|list| !list.is_empty())
    }
}

impl Default for Oscillation {
    fn default() -> Self {
        Self::new(3, 12)
    }
}

fn has_returned(window: &[&Attempt]) -> bool {
    let Some((last, earlier)) = window.split_last() else { return false };
    let reopened = last.judgement.plan.as_ref().is_some_and(|plan| !plan.reopened.is_empty());
    let earlier = || earlier.iter().flat_map(|attempt| &attempt.judgement.changes);
    reopened
        || last
            .judgement
            .changes
            .iter()
            .any(|now| earlier().any(|then| then.before == now.after && then.path == now.path))
}

impl StopPolicy for Oscillation {
    fn decide(&self, state: &RunState) -> Decision {
        let worked = state
            .recent()
            .iter()
            .rev()
            .filter(|attempt| !attempt.was_refused() || attempt.judgement.progress);
        let mut window: Vec<&Attempt> = Vec::with_capacity(16);
        window.extend(
            worked.take(self.within as usize).filter(|attempt| !attempt.judgement.rejected),
        );
        window.reverse();
        if self.returns == 0 || !has_returned(&window) {
            return Decision::Continue;
        }
        let (mut files, mut items) =
            (BTreeMap::<&str, Vec<u32>>::new(), BTreeMap::<&str, Vec<u32>>::new());
        let mut held: HashSet<(&str, Option<&str>)> = HashSet::new();
        for attempt in window {
            for change in &attempt.judgement.changes {
                held.insert((&change.path, change.before.as_deref()));
                if held.contains(&(&change.path, change.after.as_deref())) {
                    files.entry(&change.path).or_default().push(attempt.iteration);
                }
            }
            for item in attempt.judgement.plan.iter().flat_map(|plan| &plan.reopened) {
                items.entry(item).or_default().push(attempt.iteration);
            }
        }
        let files = self
            .too_often(files)
            .map(|files| format!("kept going back to earlier contents: {files}"));
        let thrash = files
            .or_else(|| self.too_often(items).map(|items| format!("kept being reopened: {items}")));
        thrash.map_or(Decision::Continue, |detail| Decision::stop_for(Reason::Oscillation, detail))
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }
}
