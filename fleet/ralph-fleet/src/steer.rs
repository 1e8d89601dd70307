//! The commands that change a run's course: `stop`, `resume`, and those that send a message.

use std::process::ExitCode;

use ralph_core::run::{Message, MessageError, RunId, RunState};
use ralph_core::store::StateStore;
use ralph_runner::settings::Layer;
use ralph_runner::term::{self, field, say};
use ralph_runner::{REFUSED, Result};
use ralph_temporal::Stop;

use crate::connect::connect;
use crate::job::{self, Request};
use crate::overview::{Overview, Stage, with_advice};

pub async fn stop(runs: &[RunId], now: bool) -> Result {
    let fleet = connect().await?;
    let when = if now { Stop::Now } else { Stop::AfterIteration };
    let mut exit_code = ExitCode::SUCCESS;
    for run in runs {
        match fleet.stop(run, when).await {
            Ok(false) => say(format!("Run {run} has already stopped.")),
            Ok(true) if now => say(format!("Run {run} stops now.")),
            Ok(true) => say(format!("Run {run} stops once its iteration has been judged.")),
            // One mistyped name must not leave the other runs spending.
            Err(error) => {
                term::complain(
                    "error",
                    format!("run {run} was not stopped: {}", with_advice(error)),
                );
                exit_code = REFUSED.into();
                continue;
            }
        };
    }
    Ok(exit_code)
}

pub async fn resume(run: &RunId, flags: Layer) -> Result {
    job::refuse_what_a_fleet_cannot_do(&flags.parse()?)?;
    let (flags, fleet) = (flags.split().0, connect().await?);
    let overview = Overview::of(&fleet, run).await?;
    // An answer has resumed the run by itself, and `ralph` has taught its users to resume after one.
    let has_stopped = overview.state.as_ref().and_then(RunState::outcome).is_some();
    let is_going_on = overview.stage == Stage::Queued || overview.is_active && !has_stopped;
    if overview.is_paused {
        return Err(format!("run {run} is paused in Temporal; use `{}`", overview.unpause()).into());
    }
    if is_going_on && flags.is_empty() {
        say(format!("Run {run} is already going on."));
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(state) = overview.state.as_ref().filter(|_| overview.is_completed())
        && fleet.store().inbox(run, state.messages_taken()).await?.is_empty()
    {
        say(format!("Run {run} has completed. To go on, use `add` or `tell`, and then resume."));
        return Ok(ExitCode::SUCCESS);
    }
    let change = |mut request: Request| {
        request.flags = request.flags.under(flags.clone());
        request.flags.parse()?;
        Ok(request)
    };
    fleet.resume_changing(run, change).await?;
    say(format!("Run {run} is queued again."));
    Ok(ExitCode::SUCCESS)
}

pub async fn send(
    run: &RunId,
    message: impl FnOnce(&RunState) -> std::result::Result<Message, MessageError>,
) -> Result {
    let fleet = connect().await?;
    let overview = Overview::of(&fleet, run).await?;
    let state = overview.started()?;
    let message = message(state)?;
    fleet.send(run, &message).await?;
    say(format!("Sent to run {run}: {}", term::brief(&message.to_string(), 200)));
    if fleet.is_active(run).await? {
        say("It takes effect at the next iteration.");
    } else if state.open_questions().next().is_some() && !message.is_answer() {
        say(field("answer", format!("ralph-fleet answer --run {run} 'TEXT'")));
    } else {
        say(field("resume", format!("ralph-fleet resume {run}")));
    }
    Ok(ExitCode::SUCCESS)
}
