//! The words in which reports speak of a run, for a program that shows runs in its own way too.

mod quantities;
mod untrusted;

use ralph_core::run::{Action, Attempt, GateReport, Money, Role, RunId, Status, Summary};

pub use self::quantities::{count, local, span};
pub use self::untrusted::{brief, clean, defuse, last_line};

/// How a run stands, such as `Completed and verified`.
pub fn headline(summary: &Summary) -> String {
    match (summary.outcome, summary.reason) {
        (Status::Completed, _) if summary.verified => "Completed and verified".into(),
        (Status::Completed, _) => "Completed, but unverified".into(),
        (Status::Limit, Some(limit)) => format!("Not done: stopped at a limit ({limit})"),
        (status, Some(reason)) => format!("Not done: {status} ({})", reason.replace('_', " ")),
        (status, None) => format!("Not finished: {status}"),
    }
}

/// What must be added to a headline that could be taken for more than it is.
pub fn caveat(summary: &Summary) -> Option<&'static str> {
    (summary.outcome == Status::Completed && !summary.verified)
        .then_some("The work is not confirmed. Check it yourself.")
}

/// What a run has cost, such as `at least $1.20`.
pub fn cost(summary: &Summary) -> String {
    match summary.cost_usd.map(Money::usd) {
        Some(cost) if summary.cost_exact => cost.to_string(),
        Some(cost) => format!("at least {cost}"),
        None => "unknown".into(),
    }
}

/// The iterations, the cost and the tokens of a run.
pub fn used(summary: &Summary) -> String {
    let tokens = summary.tokens.map(|tokens| format!(", {}", count(tokens, "token")));
    let iterations = count(summary.iterations, "iteration");
    format!("{iterations}, cost {}{}", cost(summary), tokens.unwrap_or_default())
}

/// The heading of an attempt, such as `Iteration 3`.
pub fn heading(iteration: u32, merged_lane: Option<&RunId>) -> String {
    match merged_lane.and_then(RunId::lane_number) {
        Some(number) => format!("Merge of lane {number}"),
        None => format!("Iteration {iteration}"),
    }
}

/// Such as `together with lanes 2, 3`, for the merge of several.
pub fn batch(attempt: &Attempt) -> Option<String> {
    let others: Vec<String> = attempt
        .lanes()
        .skip(1)
        .filter_map(RunId::lane_number)
        .map(|number| number.to_string())
        .collect();
    let lanes = if others.len() == 1 { "lane" } else { "lanes" };
    (!others.is_empty()).then(|| format!("together with {lanes} {}", others.join(", ")))
}

/// A gate's verdict in a few words.
pub fn verdict(report: &GateReport) -> String {
    let verdict = match (report.action, report.role) {
        (Action::Pass, Role::Review) => "approved",
        (Action::Pass, _) => "passed",
        (Action::Reject, _) => "rejected the iteration",
        (Action::Restore, _) => "restored files",
        (_, Role::Review) => "did not approve",
        _ if report.question.is_some() => "asks you",
        _ if report.may_complete => "could not verify the work",
        _ => "failed",
    };
    if let Some(value) = report.metric {
        return if report.action == Action::Reject {
            format!("{value}, which is worse")
        } else {
            value.to_string()
        };
    }
    report.tests.map_or(verdict.into(), |tests| format!("{verdict}, {} run", count(tests, "test")))
}

/// Whether a gate's verdict is news. That a guard passed proves nothing.
pub fn is_telling(report: &GateReport) -> bool {
    match report.role {
        Role::Check | Role::Review => true,
        // A final gate that had nothing to run passes without a word.
        Role::Final => !report.passed() || !report.evidence.is_empty(),
        _ => !report.passed(),
    }
}

/// What became of an attempt, in a word or two.
pub fn fate(attempt: &Attempt) -> &'static str {
    match &attempt.judgement {
        judgement if judgement.rejected => "rejected",
        judgement if attempt.lane.is_some() => {
            let has_blocked =
                judgement.plan.as_ref().is_some_and(|plan| !plan.newly_blocked.is_empty());
            if has_blocked || judgement.question.is_some() { "blocked" } else { "merged" }
        }
        _ if attempt.was_refused() => "turned away",
        judgement if judgement.progress => "kept",
        _ => "no progress",
    }
}

/// A line for each finished item, with its evidence. Of more than 30, those with the least come first, and the rest are counted.
pub fn finished(summary: &Summary) -> Vec<String> {
    const MOST: usize = 30;
    let mut items: Vec<_> = summary.finished.iter().collect();
    if items.len() > MOST {
        items.sort_by_key(|item| item.evidence);
    }
    let more = items
        .len()
        .checked_sub(MOST)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    items
        .iter()
        .take(MOST)
        .map(|item| format!("{} ({})", brief(&item.title, 120), item.evidence))
        .chain(more)
        .collect()
}
