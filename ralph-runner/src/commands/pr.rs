//! `ralph pr`.

use std::process::ExitCode;

use clap::Args;
use console::style;
use ralph_forge::Kind;

use crate::display::ending;
use crate::journalled::journalled_settings;
use crate::runs::{self, Which};
use crate::term::{self, say};
use crate::{Result, compose, forge};

#[derive(Args)]
pub struct Options {
    /// The kind of forge that origin is on. Only github.com needs none
    #[arg(long, value_name = "github|gitea")]
    forge: Option<Kind>,
    /// The branch that it is for [default: your current one, if origin has that]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Print the run's summary object
    #[arg(long)]
    json: bool,
}

pub async fn send(which: &Which, options: Options) -> Result {
    let (runs, state, live) = which.load_current().await?;
    runs::refuse_lane(&state)?;
    let summary = runs::summary(&state, live, &runs.merge_status(&state).await);
    if !summary.verified {
        term::complain(
            "error",
            format!(
                "run {} is {}; only verified work is sent",
                state.id(),
                ending::in_brief(&summary)
            ),
        );
        return Ok(ExitCode::FAILURE);
    }
    let layer =
        runs::settings_if_readable(&runs.project).under(journalled_settings(&state, &runs)?);
    let mut settings = layer.parse()?;
    settings.forge.forge = options.forge.or(settings.forge.forge);
    settings.forge.base = options.base.or(settings.forge.base);
    let plan = compose::plan(&journalled_settings(&state, &runs)?.parse()?);
    let sent =
        forge::project(&settings, &runs).await?.send_with_plan(state.id(), plan.as_ref()).await?;
    if options.json {
        term::say_json(&runs.load(Some(state.id())).await?.summary(false));
    } else {
        say(style(term::clean(&format!("Sent {:.12} for {}.", sent.head, sent.base)))
            .green()
            .bold());
        say(term::field("review", sent.url));
    }
    Ok(ExitCode::SUCCESS)
}
