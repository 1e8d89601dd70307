//! `ralph tell`, `add`, `drop`, `answer` and `accept`: each leaves a message in a run's inbox.

use std::collections::BTreeSet;
use std::process::ExitCode;

use clap::Args;
use ralph_core::run::{Message, MessageError, RunId, RunState};
use ralph_core::store::StateStore;
use ralph_core::text;

use crate::journalled::journalled_settings;
use crate::runs::{self, Place};
use crate::term::{self, say};
use crate::{Result, compose};

#[derive(Args)]
pub struct Addressee {
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<RunId>,
    #[command(flatten)]
    pub place: Place,
}

/// The title is made exact here, so that the owner hears at once if it names no item or several.
pub async fn drop(to: &Addressee, title: &str) -> Result {
    let runs = to.place.holding(to.run.as_ref()).await?;
    let state = runs.load(to.run.as_ref()).await?;
    let plan = compose::plan(&journalled_settings(&state, &runs)?.parse()?)
        .ok_or("the run has no plan")?;
    let dir = &state.location().ok_or("the run has not opened its plan yet")?.dir;
    let list = plan
        .load(dir)
        .map_err(|error| format!("cannot read {}: {error}", plan.path().display()))?;
    let open: BTreeSet<&str> = list
        .items
        .iter()
        .filter(|item| item.status.needs_work())
        .map(|item| &*item.title)
        .collect();
    let wanted = title.trim();
    let has_part =
        |other: &&str| !wanted.is_empty() && other.to_lowercase().contains(&wanted.to_lowercase());
    let found: Vec<&str> = if open.contains(wanted) {
        vec![wanted]
    } else {
        open.iter().copied().filter(has_part).collect()
    };
    match found[..] {
        [exact] => send(to, |_| Message::drop(exact)).await,
        [] => Err(format!("no open item has that title; there are: {}", text::list(open)).into()),
        _ => {
            Err(format!("several open items have that in their title: {}", text::list(found))
                .into())
        }
    }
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
