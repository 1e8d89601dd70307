//! `ralph replay`.

use std::process::ExitCode;

use console::style;
use ralph_core::policy;
use ralph_core::run::RunState;
use ralph_core::store::StateStore;
use serde_json::json;

use crate::runs::Which;
use crate::settings::Limits;
use crate::term::{self, field, say, span};
use crate::{Result, compose};

pub async fn replay(which: &Which, limits: &Limits, json: bool) -> Result {
    let (runs, recorded) = which.load().await?;
    let replay = policy::replay(runs.store.load(recorded.id()).await?, compose::policies(limits))?;
    let (outcome, summary) = (replay.outcome.as_ref(), replay.state.summary(false));
    let ends_first = "the record ends before these limits would have stopped the run";
    let detail = outcome.map_or(ends_first, |outcome| &outcome.detail);
    if json {
        term::say_json(&json!({
            "type": "replay",
            "run": summary.run,
            "outcome": outcome.map(|outcome| outcome.status()),
            "reason": outcome.map(|outcome| outcome.reason.as_str()),
            "detail": detail,
            "record_ended": outcome.is_none(),
            "iterations": summary.iterations,
            "cost_usd": summary.cost_usd,
            "cost_exact": summary.cost_exact,
            "tokens": summary.tokens,
        }));
        return Ok(ExitCode::SUCCESS);
    }
    let headline = match outcome {
        Some(outcome) if outcome.is_completed() => "It would have completed all the same".into(),
        Some(outcome) => {
            format!("It would have stopped: {} ({})", outcome.status(), outcome.reason.as_str())
        }
        None => "There is no telling where it would have stopped".into(),
    };
    let used = |state: &RunState| {
        format!("{}, {}", ralph_report::wording::used(&state.summary(false)), span(state.elapsed()))
    };
    say(style(headline).bold());
    say(field("why", detail));
    say(field("replayed", used(&replay.state)));
    say(field("recorded", used(&recorded)));
    Ok(ExitCode::SUCCESS)
}
