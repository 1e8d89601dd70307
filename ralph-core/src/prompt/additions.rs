//! What follows the pinned prompt: the owner's words, and the brief about the loop's rules.

use ralph_support::text;

use crate::run::{Judgement, PlanProgress, Role, RunState};

/// The owner's instructions and answers, as Markdown for a prompt. It is empty if there are none.
pub fn from_owner(state: &RunState) -> String {
    let mut words = String::new();
    for instruction in state.instructions() {
        words += &format!("\n## Instruction\n\n{instruction}\n");
    }
    words + &answers(state)
}

pub(crate) fn answers(state: &RunState) -> String {
    let mut words = String::new();
    for question in state.questions() {
        // An approval that was given is about work that is past.
        if let Some(answer) =
            question.answer.as_ref().filter(|_| question.gate.is_none() || question.is_objection())
        {
            words += &format!("\n## Question\n\n{}\n\n## Answer\n\n{answer}\n", question.text);
        }
    }
    words
}

pub(crate) fn owners_section(state: &RunState) -> String {
    let mut section = from_owner(state);
    if !section.is_empty() {
        let lead = "This is part of the task. Where it differs from what is above, it wins.";
        section = format!("\n\n---\n\n# From the owner\n\n{lead}\n{section}");
    }
    let open = state.open_questions().filter(|question| question.gate.is_none());
    let open: String = open.map(|question| format!("\n- {}", question.text)).collect();
    if !open.is_empty() {
        let lead = "These have been asked, and have no answer yet. Do not ask them again; work on something else.";
        section += &format!("\n\n---\n\n# Open questions\n\n{lead}\n{open}\n");
    }
    section
}

/// What the gates for which `wanted` holds have last advised.
pub(crate) fn advice(state: &RunState, wanted: impl Fn(Role) -> bool) -> Vec<&str> {
    let is_wanted = |gate: &String| {
        state.gates().contains(gate)
            && state.last_kept_report(gate).is_some_and(|report| wanted(report.role))
    };
    state
        .steering
        .advice
        .iter()
        .filter(|(gate, _)| is_wanted(gate))
        .map(|(_, advice)| advice.as_str())
        .collect()
}

/// `last` is the latest judgement of an agent's work, if there is one.
pub(crate) fn brief(
    state: &RunState,
    checks: &[(&str, Option<&str>)],
    last: Option<&Judgement>,
) -> String {
    let mut points: Vec<String> = Vec::new();
    let is_building = !state.awaits_initializer();
    if let Some(error) = state
        .attempts()
        .last()
        .and_then(|last| last.error.as_ref())
        .filter(|error| !error.kind.is_refusal())
    {
        points.push(format!("The last attempt was cut off ({}), so what it left may be half done. Check that before you build on it or commit it.", error.kind));
    }
    if let Some(PlanProgress { next: Some(next), how_to_tick, .. }) =
        state.plan().filter(|_| is_building)
    {
        let until = how_to_tick
            .as_ref()
            .map(|how| format!(" It counts as open until {how}."))
            .unwrap_or_default();
        points.push(format!("The next item is {next:?}.{until}"));
    }
    if !checks.is_empty() && is_building {
        let names = checks.iter().map(|(name, command)| {
            command.map_or(format!("{name} (no command)"), |line| format!("`{line}`"))
        });
        let when = if state.plan().is_some() { " once every item is done" } else { "" };
        points.push(format!(
            "After you stop, these checks are run, and all must pass{when}: {}.",
            text::list(names)
        ));
    }
    points.extend(advice(state, |role| role != Role::Check).into_iter().map(str::to_owned));
    if let Some(last) = last.filter(|last| !last.advice.is_empty()) {
        points.extend(last.advice.iter().cloned());
        if !last.waiting_for.is_empty() {
            points.push(format!("Not yet done: {}.", text::list(&last.waiting_for)));
        }
    }
    points.push(
        "If only the owner can decide something, as when a test contradicts the spec, put `<ask>the question</ask>` on a \
         line of its own in your final message, and mark any plan item that needs the answer as blocked. A later \
         iteration gets the answer."
            .into(),
    );
    let mut brief = String::from("\n\n---\n\n# How this loop works\n\n");
    for point in points {
        brief += &format!("- {point}\n");
    }
    let baseline = state.baseline().filter(|_| last.is_none() && is_building);
    for failure in baseline
        .into_iter()
        .flat_map(Judgement::failures)
        .filter(|gate| gate.role == Role::Check && state.gates().contains(&gate.name))
    {
        let output = text::shorten(&text::without_colours(&failure.evidence), 2048);
        brief += &format!("\n## Fails at the start: {}\n\n{}", failure.name, text::fenced(&output));
    }
    brief
}
