//! `ralph tell`, `add`, `answer` and `accept`: each leaves a message in a run's inbox.

use std::process::ExitCode;

use clap::Args;
use ralph_core::run::{Message, MessageError, RunId, RunState};
use ralph_core::store::StateStore;

use crate::Result;
use crate::runs::{self, Place};
use crate::term::{self, say};

#[derive(Args)]
pub struct Addressee {
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<RunId>,
    #[command(flatten)]
    pub place: Place,
}

pub async fn send(
    to: &Addressee,
    message: impl FnOnce(&RunState) -> std::result::Result<Message, MessageError>,
) -> Result {
    let runs = to.place.holding(to.run.as_ref()).await?;
    let state = runs.load(to.run.as_ref()).await?;
    runs::refuse_lane(&state)?;
    let (run, message) = (state.id(), message(&state)?);
    runs.store.post(run, &message).await?;
    say(format!("Sent to run {run}: {}", term::brief(&message.to_string(), 200)));
    // Asked after posting, so that a run which ends meanwhile is not said to take the message.
    if runs.store.is_live(run).await? {
        say("It takes effect after the present iteration.");
    } else {
        say(term::field("resume", runs.command("resume", run)));
    }
    Ok(ExitCode::SUCCESS)
}
