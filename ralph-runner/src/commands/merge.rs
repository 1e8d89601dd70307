//! `ralph merge`.

use std::process::ExitCode;

use console::style;
use ralph_core::observer::Event;
use ralph_core::run::Status;
use ralph_core::{Handle, MergeError, MergeOptions};

use crate::display::{ending, lines};
use crate::journalled::journalled_settings;
use crate::runs::{self, Which};
use crate::signals::Signals;
use crate::term::{self, say};
use crate::{Result, compose, forge};

pub async fn merge(which: &Which, options: MergeOptions) -> Result {
    let (runs, state, live) = which.load_current().await?;
    runs::refuse_lane(&state)?;
    if !live {
        say(ending::verdict(&runs::summary(&state, live, &runs.merge_status(&state).await))
            .join("\n"));
    }
    let settings = forge::settings_of(&journalled_settings(&state, &runs)?, &state)?;
    let (handle, signals) = (Handle::new(), Signals::install()?);
    let described = compose::describe(&settings, &runs.project, &runs.store)?;
    let merging = described.handle(handle.clone()).observe(show).merge_with(state.id(), options);
    let merged = tokio::select! {
        merged = merging => merged,
        // A merge has no iteration to finish, so the first signal cancels it.
        never = signals.relay(handle.for_signals(), |_| handle.for_signals().cancel()) => match never {},
    };
    match merged {
        Ok(merged) => {
            let done = format!("Merged: {} is now at {:.12}.", merged.branch, merged.commit);
            say(style(term::clean(&done)).green().bold());
            say(term::field("clean", runs.command("clean", state.id())));
            Ok(ExitCode::SUCCESS)
        }
        Err(MergeError::NothingToMerge) => {
            say("There is nothing to merge: your current branch has all of the run's work.");
            Ok(ExitCode::SUCCESS)
        }
        Err(MergeError::Cancelled) => Ok(Status::Interrupted.exit_code().into()),
        Err(error @ (MergeError::NotVerified(_) | MergeError::ResultNotVerified(_))) => {
            term::complain("error", error);
            say(style("Not merged. Nothing was changed.").red().bold());
            let steps =
                ending::next_steps(&state, live, &runs, &runs.merge_status(&state).await).await;
            for (label, step) in
                steps.iter().filter(|(label, _)| ["accept", "answer", "resume"].contains(label))
            {
                say(term::field(label, step));
            }
            say(term::field("anyway", runs.command("merge --unverified", state.id())));
            Ok(ExitCode::FAILURE)
        }
        Err(
            error @ (MergeError::Conflict(_)
            | MergeError::Uncommitted(_)
            | MergeError::SetupFailed(_)
            | MergeError::CheckFailed { .. }),
        ) => {
            term::complain("error", error);
            say(style("Not merged. Nothing was changed.").red().bold());
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error.into()),
    }
}

fn show(event: &Event) {
    match event {
        Event::Notice { text, .. } => drop(say(lines::notice(text))),
        Event::GateFinished(report) => drop(say(lines::check_of_merge(report).join("\n"))),
        _ => {}
    }
}
