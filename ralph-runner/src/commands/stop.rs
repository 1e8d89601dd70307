//! `ralph stop`.

use std::process::ExitCode;

use ralph_core::store::StateStore;

use crate::Result;
use crate::runs::{self, Which};
use crate::term::say;

pub async fn stop(which: &Which, now: bool) -> Result {
    for runs in which.place.all().await? {
        let candidates = match &which.run {
            Some(run) => vec![run.clone()],
            None => runs.store.runs().await?,
        };
        for run in candidates.iter().rev() {
            if runs.store.is_live(run).await? {
                if let Ok(state) = runs.store.state(run).await {
                    runs::refuse_lane(&state)?;
                }
                runs.store.request_stop(run, now).await?;
                let when =
                    if now { "now" } else { "after this iteration; --now does not wait for it" };
                say(format!("Asked run {run} to stop {when}."));
                return Ok(ExitCode::SUCCESS);
            }
        }
    }
    let (_, state) = which.load().await?;
    runs::refuse_lane(&state)?;
    say(format!("Run {} is not running.", state.id()));
    Ok(ExitCode::SUCCESS)
}
