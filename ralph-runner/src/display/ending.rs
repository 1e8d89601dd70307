//! The last lines: why the run stopped, whether that was verified, and what to do next.

use console::style;
use ralph_core::run::{Message, Reason, RunState, Snapshot, Status, Summary};
use ralph_core::store::StateStore;
use ralph_core::workspace::MergeStatus;
use ralph_report::wording::{caveat, headline, used};

use crate::runs::{self, Runs};
use crate::term::{self, count, quote};

/// The lines that say how a run ended, and what to look at.
pub fn verdict(summary: &Summary) -> Vec<String> {
    let headline = style(headline(summary)).bold();
    let headline = match summary.outcome {
        Status::Completed if summary.verified => headline.green(),
        Status::Failed | Status::Crashed => headline.red(),
        _ => headline.yellow(),
    };
    let mut lines = vec![headline.to_string()];
    lines.extend(summary.questions.iter().map(|text| term::field("question", text)));
    lines.extend(summary.blocked.iter().map(|item| term::field("blocked", item)));
    lines.extend(
        ralph_report::wording::finished(summary).into_iter().map(|item| term::field("done", item)),
    );
    lines.extend(summary.proof.iter().map(|claim| term::field("proof", claim)));
    lines.extend(summary.flaky.iter().map(|name| term::field("flaky", name)));
    lines.extend(summary.review.iter().map(|item| term::field("look at", item)));
    lines.extend((!summary.detail.is_empty()).then(|| term::field("why", &summary.detail)));
    lines.extend(caveat(summary).map(|caveat| term::field("beware", caveat)));
    lines.extend(summary.commit.iter().map(|commit| term::field("commit", commit)));
    lines.push(term::field("used", used(summary)));
    lines
}

/// Where the work is, and commands to paste, each under a label.
pub(crate) async fn next_steps(
    state: &RunState,
    live: bool,
    runs: &Runs,
    merge_status: &MergeStatus,
) -> Vec<(&'static str, String)> {
    let command = |verb| runs.command(verb, state.id());
    let mut steps = Vec::new();
    let is_completed = state.status(live) == Status::Completed;
    if merge_status.is_merged {
        steps.push(("merged", "your current branch has this work".into()));
    } else if merge_status.behind > 0 {
        let commits = count(merge_status.behind, "commit");
        steps.push((
            "base",
            format!("has moved: your current branch has {commits} that the run lacks"),
        ));
    }
    // `ralph clean` may have removed it, with its branch.
    if let Some(location) = state.location().filter(|location| location.dir.exists()) {
        steps.push(("work", location.dir.display().to_string()));
        let start = state.start().and_then(Snapshot::commit);
        match (&location.branch, start) {
            (Some(_), _) if merge_status.is_merged && !live => {
                steps.push(("clean", command("clean")))
            }
            (Some(branch), Some(start)) => {
                steps.push(("review", format!("git log -p {start:.12}..{}", quote(branch))));
                let is_verified = runs::summary(state, live, merge_status).verified;
                steps.extend(is_completed.then(|| {
                    ("merge", command(if is_verified { "merge" } else { "merge --unverified" }))
                }));
                let url = state.summary(live).pull_request;
                let is_for_forge =
                    url.is_some() || ralph_forge::Task::of(state).is_ok_and(|task| task.is_some());
                steps.extend(url.map(|url| ("sent", url)));
                steps.extend((is_verified && is_for_forge).then(|| ("send", command("pr"))));
            }
            (None, Some(start)) => steps.push(("review", format!("git diff {start:.12}"))),
            (_, None) => {}
        }
    }
    if !is_completed && !live && Message::grant(state).is_ok() {
        steps.push(("accept", runs.message_command("accept", state.id(), "").trim_end().into()));
    }
    if needs_answer(state, runs).await {
        steps.push(("answer", runs.message_command("answer", state.id(), "'TEXT'")));
    }
    if live {
        steps.extend([("watch", command("logs") + " --follow"), ("stop", command("stop"))]);
        return steps;
    }
    steps.push(("report", command("report")));
    let rejected = state.recent().iter().rev().take_while(|attempt| !attempt.judgement.progress);
    let mut rejected = rejected.filter(|attempt| Message::accept(state, attempt.iteration).is_ok());
    if let (false, Some(last)) = (is_completed, rejected.next()) {
        steps.push((
            "accept",
            runs.message_command("accept", state.id(), &last.iteration.to_string()),
        ));
    }
    if !is_completed {
        steps.push(("resume", command("resume") + &flag_to_raise(state)));
    }
    steps
}

/// Whether the run has a question or a blocked item, and no answer is waiting in its inbox.
async fn needs_answer(state: &RunState, runs: &Runs) -> bool {
    let is_blocked = state.plan().is_some_and(|plan| plan.blocked > 0);
    if !is_blocked && state.open_questions().next().is_none() {
        return false;
    }
    let pending = runs.store.inbox(state.id(), state.messages_taken()).await.unwrap_or_default();
    !pending.iter().any(Message::is_answer)
}

/// What to add to `resume` so that the limit which stopped the run does not stop it again.
pub fn flag_to_raise(state: &RunState) -> String {
    match state.outcome().map(|outcome| outcome.reason) {
        Some(Reason::Iterations) => {
            format!(" --max-iterations {}", state.iterations().saturating_mul(2))
        }
        Some(Reason::Time) => " --max-time MORE".into(),
        Some(Reason::Cost) => " --max-cost MORE".into(),
        Some(Reason::Tokens) => " --max-tokens MORE".into(),
        _ => String::new(),
    }
}

/// The outcome in a few words, for a list of runs.
pub fn in_brief(summary: &Summary) -> String {
    match (summary.outcome, summary.reason) {
        (Status::Completed, _) if summary.verified => "completed (verified)".into(),
        (Status::Completed, _) => "completed (unverified)".into(),
        (status, Some(reason)) => format!("{status} ({reason})"),
        (status, None) => status.to_string(),
    }
}
