use serde::{Deserialize, Serialize};

use super::failures::had_its_turn;
use super::{Decision, StopPolicy};
use crate::run::{Attempt, Reason, RunState};
use crate::text;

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
        let stalled: Vec<&Attempt> =
            fruitless.filter(|attempt| had_its_turn(attempt)).take(self.0 as usize).collect();
        if self.0 == 0 || stalled.len() < self.0 as usize {
            return Decision::Continue;
        }
        let evidence: Vec<String> = stalled.into_iter().take(10).rev().map(why_none).collect();
        Decision::stop_for(
            Reason::NoProgress,
            format!("no progress in {} iterations ({})", self.0, evidence.join("; ")),
        )
    }

    fn settings(&self) -> serde_json::Value {
        super::settings(self)
    }
}
