//! `ralph merge`: merges in a fresh checkout, runs the gates there, and only then moves the branch.

use std::process::ExitCode;
use std::time::Duration;

use console::style;
use ralph_core::Handle;
use ralph_core::process::{Command, Environment, Supervisor};
use ralph_core::results::ResultsReader;
use ralph_core::run::{RunState, Status};
use ralph_core::workspace::{Dependencies, Merge, MergeError, MergeStyle};

use super::run::journalled_settings;
use crate::display::{ending, lines};
use crate::runs::{self, Runs, Which};
use crate::settings::Settings;
use crate::signals::Signals;
use crate::term::{self, say};
use crate::{Result, compose};

const GATE_TIMEOUT: Duration = Duration::from_mins(30);

pub async fn merge(which: &Which, squash: bool) -> Result {
    let (runs, state) = which.load().await?;
    runs::refuse_lane(state.id())?;
    if runs.store.is_live(state.id()).await? {
        return Err(format!("run {} is still running; wait for it, or stop it", state.id()).into());
    }
    let settings = journalled_settings(&state, &runs)?.parse()?;
    let summary = runs::summary(&state, false, &runs.merge_status(&state).await);
    say(ending::verdict(&summary).join("\n"));

    // Dropping the work ends its commands and removes its checkout.
    let (handle, signals) = (Handle::new(), Signals::install()?);
    let (interrupt, mut interrupted) = tokio::sync::mpsc::unbounded_channel();
    let tested = tokio::select! {
        tested = prepare_and_test(&runs, &state, &settings, squash) => tested,
        never = signals.relay(handle.for_signals(), |_| _ = interrupt.send(())) => match never {},
        _ = interrupted.recv() => return Ok(Status::Interrupted.exit_code().into()),
    };
    let merged = match tested {
        Ok(Some(merge)) => {
            let done = format!("{} is now at {:.12}.", merge.branch(), merge.commit_id());
            merge.finish().await.map(|()| Some(done))
        }
        other => other.map(|_| None),
    };
    match merged {
        Ok(Some(done)) => {
            say(style(format!("Merged: {}", term::clean(&done))).green().bold());
            say(term::field("clean", runs.command("clean", state.id())));
            return Ok(ExitCode::SUCCESS);
        }
        Ok(None) => {}
        Err(MergeError::NothingToMerge) => {
            say("There is nothing to merge: your current branch has all of the run's work.");
            return Ok(ExitCode::SUCCESS);
        }
        Err(MergeError::Other(error)) => return Err(error),
        Err(error) => term::complain("error", error),
    }
    say(style("Not merged. Nothing was changed.").red().bold());
    Ok(ExitCode::FAILURE)
}

/// Returns `None` if the merged work fails its setup or a gate.
async fn prepare_and_test(
    runs: &Runs,
    state: &RunState,
    settings: &Settings,
    squash: bool,
) -> std::result::Result<Option<Merge>, MergeError> {
    let mut supervisor =
        Supervisor::new(&runs.project, compose::environment(settings, Environment::inherit()));
    if let Some(sandbox) = compose::sandbox(settings, &runs.project, runs.store.dir())? {
        supervisor = supervisor.with_sandbox(sandbox);
    }
    let style =
        if squash { MergeStyle::Squash(squash_message(state)) } else { MergeStyle::Commits };
    let git = compose::repository(settings, &runs.project, &runs.store);
    let merge = git.merge(state, style, &supervisor).await?;
    if settings.task.gate.is_empty() {
        say(lines::notice("The run has no --gate, so nothing tests the merge."));
        return Ok(Some(merge));
    }

    say(format!("\nTesting the merge with {} in a fresh checkout", term::clean(merge.branch())));
    let checkout = merge.check_out().await?;
    match &checkout.dependencies {
        Dependencies::Failed(why) => {
            term::complain("error", why);
            return Ok(None);
        }
        Dependencies::BorrowedAfterFailure(_) => {
            say(lines::notice(
                "The setup failed in the sandbox, so the run's dependencies are borrowed.",
            ));
        }
        Dependencies::Borrowed(dirs) if !dirs.is_empty() => {
            say(lines::notice(&format!(
                "There is no --setup, so this borrows {}.",
                dirs.join(", ")
            )));
        }
        _ => {}
    }
    let timeout = settings.bounds.gate_timeout.unwrap_or(GATE_TIMEOUT);
    for gate in &settings.task.gate {
        // A gate that has asked the owner gets the same answer again, and runs the rest of its checks.
        let asked = state.questions().iter().rfind(|question| question.gate.as_ref() == Some(gate));
        let answer = asked.and_then(|question| question.answer.as_deref());
        if !passes(&checkout.supervisor, gate, answer, timeout).await? {
            return Ok(None);
        }
    }
    Ok(Some(merge))
}

async fn passes(
    supervisor: &Supervisor,
    gate: &str,
    answer: Option<&str>,
    timeout: Duration,
) -> Result<bool> {
    let mut command = Command::shell(gate).merge_stderr();
    if let Some(answer) = answer {
        command = command.env("RALPH_ANSWER", answer.replace('\0', ""));
    }
    let ran = supervisor.run(command, tokio::time::sleep(timeout)).await?;
    let mut reader = ResultsReader::new();
    ran.stdout.lines().for_each(|line| reader.push_line(line));
    let name = term::brief(gate, 60);
    if ran.exit.success() && reader.finish().is_none_or(|results| !results.has_failures()) {
        say(format!("  {} {name}: passed", style("✓").green()));
        return Ok(true);
    }
    say(format!(
        "{}\n  {} {name}: failed ({})",
        term::clean(&ran.stdout),
        style("✗").red(),
        ran.exit
    ));
    Ok(false)
}

/// The subjects of the agent's commits that were kept.
fn squash_message(state: &RunState) -> String {
    let kept = state.attempts().iter().filter(|attempt| !attempt.judgement.rejected);
    let commits = kept.flat_map(|attempt| &attempt.judgement.commits);
    let subjects: Vec<&str> =
        commits.filter_map(|commit| Some(commit.split_once(' ')?.1)).collect();
    match subjects[..] {
        [only] => only.to_owned(),
        _ => {
            let list: String = subjects.iter().map(|subject| format!("\n- {subject}")).collect();
            format!("The work of run {}\n{list}", state.id()).trim_end().to_owned()
        }
    }
}
