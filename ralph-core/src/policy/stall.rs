use ralph_support::text;
use serde::{Deserialize, Serialize};

use super::{Decision, StopPolicy, settings};
use crate::Remedy;
use crate::run::{Attempt, Escalation, Reason, RunState};

/// Stops after a number of iterations in a row without [progress](crate::run::Judgement::progress).
/// The default is 3.
///
/// A check that fails the same way for thirty productive iterations is no stall.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall(u32);

impl Stall {
    /// Stops after `iterations` without progress. 0 is the same as [`off`](Self::off).
    pub fn after(iterations: u32) -> Self {
        Self(iterations)
    }

    /// Never stops.
    pub fn off() -> Self {
        Self(0)
    }
}

impl Default for Stall {
    fn default() -> Self {
        Self(3)
    }
}

fn why_none(attempt: &Attempt) -> String {
    let judgement = &attempt.judgement;
    let undone = || {
        text::list(
            judgement
                .failures()
                .filter(|gate| gate.action != crate::run::Action::Keep)
                .map(|gate| &gate.name),
        )
    };
    let what = if judgement.rejected {
        format!("rejected by {}", undone())
    } else if judgement.gates.iter().any(|gate| gate.metric.is_some()) {
        "the metric did not improve".into()
    } else if !judgement.changes.is_empty() {
        format!(
            "{} not kept or not committed",
            text::list(judgement.changes.iter().map(|change| &change.path))
        )
    } else if !judgement.saved.is_empty() {
        format!("undone by {}", undone())
    } else {
        "nothing changed beyond notes".into()
    };
    format!("iteration {}: {what}", attempt.iteration)
}

impl StopPolicy for Stall {
    fn decide(&self, state: &RunState) -> Decision {
        let fruitless =
            state.recent().iter().rev().take_while(|attempt| !attempt.judgement.progress);
        let counts = |attempt: &&Attempt| {
            attempt.had_its_turn() && attempt.escalation != Some(Escalation::Available)
        };
        let stalled: Vec<&Attempt> = fruitless.filter(counts).take(self.0 as usize).collect();
        if self.0 == 0 || stalled.len() < self.0 as usize {
            return Decision::Continue;
        }
        let evidence: Vec<String> = stalled.iter().copied().take(10).rev().map(why_none).collect();
        let mut detail = format!("no progress in {} iterations ({})", self.0, evidence.join("; "));
        if stalled.iter().any(|attempt| attempt.judgement.rejected) {
            detail += &format!(". If that work was wanted, {}", Remedy::AcceptRejection);
        }
        Decision::stop_for(Reason::NoProgress, detail)
    }

    fn settings(&self) -> serde_json::Value {
        settings::to_json(self)
    }
}
