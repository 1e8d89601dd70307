//! The words in which reports speak of a run, for a program that shows runs in its own way too.

use std::time::SystemTime;

use ralph_core::run::{Action, Attempt, GateReport, Money, Role, RunId, Status, Summary};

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

/// `text` without escape sequences, control characters and overrides of the writing direction.
pub fn clean(text: &str) -> String {
    let is_harmless = |c: &char| {
        !c.is_control() && !matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    // Line by line, so that a sequence which never ends hides no more than its own.
    let lines = text.lines().map(|line| {
        let line = strip_ansi_escapes::strip_str(line.replace('\t', "    ").replace('\r', " "));
        line.chars().filter(is_harmless).collect::<String>()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// `text` with nothing that a forge would take for a mention or a link to an issue. A mention notifies someone, and
/// `Fixes #1` closes an issue. A backslash does not stop those, and a joiner of no width does.
pub fn defuse(text: &str) -> String {
    let mut defused = String::new();
    for letter in text.chars() {
        let is_number = letter.is_ascii_digit()
            && ["!", "gh-", "/issues/", "/pull/", "/pulls/"].iter().any(|start| {
                let end = defused.len().checked_sub(start.len()).and_then(|at| defused.get(at..));
                end.is_some_and(|end| end.eq_ignore_ascii_case(start))
            });
        defused.extend(is_number.then_some('\u{2060}'));
        defused.push(letter);
        defused.extend(matches!(letter, '@' | '#').then_some('\u{2060}'));
    }
    defused
}

/// `text`, cleaned, on one line of at most `width` columns.
pub fn brief(text: &str, width: usize) -> String {
    let line = clean(text).split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(&line, width, "…").into_owned()
}

/// The last line of `text` that is not blank.
pub fn last_line(text: &str) -> Option<&str> {
    text.lines().rfind(|line| !line.trim().is_empty())
}

/// Such as `1 test` and `2 tests`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// `time` in the user's time zone.
pub fn local(time: SystemTime) -> String {
    let time = jiff::ZonedDateTime::try_from(time);
    time.map(|time| time.strftime("%Y-%m-%d %H:%M %Z").to_string()).unwrap_or_default()
}

/// `time` in whole seconds.
pub fn span(time: std::time::Duration) -> String {
    ralph_core::text::duration(std::time::Duration::from_secs(time.as_secs()))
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
