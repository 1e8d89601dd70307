//! Several lanes do the whole task, and the best of them is merged.

use ralph_core::Error;
use ralph_core::run::{GateReport, Message, Outcome, Reason, Role, RunState, Status};
use ralph_core::scheduler::{MergeScope, Scope};
use ralph_core::workspace::{LineKind, PatchLine, patch_lines};

use crate::Chooser;
use crate::choose::Candidate;
use crate::crew::{Crew, POLL};
use crate::lane::{Lane, settled_lanes};
use crate::merging::merge_of;

pub(crate) async fn run(crew: &mut Crew<'_>, chooser: &Chooser) -> Result<Outcome, Error> {
    crew.catch_up().await?;
    // The work may be done already, or may have to be set up first.
    while crew.run.state().lanes().is_empty() {
        let needs_initializer = crew.run.state().awaits_initializer();
        let ended = if needs_initializer { crew.step().await? } else { crew.prepare().await? };
        if let Some(outcome) = ended {
            return Ok(outcome);
        }
        if !needs_initializer {
            break;
        }
    }
    let mut unfinished: Option<Outcome> = None;
    if !has_delivered(crew.run.state()) {
        let lanes = work(crew).await?;
        let is_held_up =
            crew.reason_to_stop().is_some_and(|reason| reason.status() != Status::Limit);
        let chosen = if is_held_up { None } else { deliver(crew, &lanes, chooser).await? };
        let Some(chosen) = chosen else { return give_up(crew, &lanes).await };
        unfinished = chosen.outcome().filter(|outcome| !outcome.is_completed()).cloned();
    }
    for lane in crew.run.state().lanes() {
        crew.run.remove_lane(&lane).await;
    }
    // With a metric, the best lane may have gone on until it stalled. The run need not stall again.
    if let Some(outcome) = unfinished {
        return crew.run.stop_for(outcome.reason, &outcome.detail).await;
    }
    loop {
        if let Some(outcome) = crew.step().await? {
            return Ok(outcome);
        }
    }
}

fn has_delivered(run: &RunState) -> bool {
    run.attempts().iter().any(|attempt| {
        settled_lanes(attempt).next().is_some()
            && !attempt.judgement.rejected
            && attempt.judgement.question.is_none()
    })
}

/// Runs every lane that has not completed, and returns them all.
async fn work(crew: &mut Crew<'_>) -> Result<Vec<(Lane, RunState)>, Error> {
    let known = Lane::all(crew.run.state())?;
    let mut lanes: Vec<(Lane, Option<RunState>)> = Vec::new();
    for slot in 1..=crew.lanes.max(known.len() as u32) {
        let run = crew.run.state();
        let (id, attempts_before) = (run.id().lane(slot), run.attempts().len());
        let new = Lane { id, slot, item: None, key: String::new(), attempts_before };
        let lane = known.get(slot as usize - 1).cloned().unwrap_or(new);
        let state = crew.recall(&lane).await?;
        lanes.push((lane, state));
    }
    crew.catch_up().await?;

    let mut ended: Vec<(Lane, RunState)> = Vec::new();
    for (lane, state) in lanes {
        match state {
            Some(state) if state.outcome().is_some_and(Outcome::is_completed) => {
                ended.push((lane, state))
            }
            _ if !crew.may_start_lanes() => ended.extend(state.map(|state| (lane, state))),
            _ => {
                if let Some(state) = &state {
                    pass_on_answer(crew.run.state(), crew.run.store(), state).await?;
                }
                let builder = crew.describe(&lane, Scope::Whole).await?;
                crew.spawn(lane, builder, state, None, None);
            }
        }
    }
    while !crew.is_idle() {
        if let Some((lane, state)) = crew.wait(POLL).await? {
            let has_completed =
                |state: &RunState| state.outcome().is_some_and(Outcome::is_completed);
            if has_completed(&state) && !ended.iter().any(|(_, other)| has_completed(other)) {
                crew.budget.keep_for_review();
            }
            ended.push((lane, state));
        }
        crew.catch_up().await?;
    }
    ended.sort_by_key(|(lane, _)| lane.slot);
    Ok(ended)
}

async fn pass_on_answer(
    run: &RunState,
    store: impl ralph_core::store::StateStore,
    lane: &RunState,
) -> Result<(), Error> {
    let is_lanes = |text: &String| match lane.open_questions().next() {
        Some(_) => lane.open_questions().any(|question| question.text == *text),
        None => question_of(lane).is_some(),
    };
    let asked = run.questions().iter().rfind(|question| is_lanes(&question.text));
    let answer = asked.and_then(|question| Message::answer(lane, question.answer.as_ref()?).ok());
    if let Some(answer) = answer
        && store.inbox(lane.id(), lane.messages_taken()).await?.is_empty()
    {
        store.post(lane.id(), &answer).await?;
    }
    Ok(())
}

/// What the lane needs of the owner: an answer, or help with a blocked item.
fn question_of(lane: &RunState) -> Option<&str> {
    let blocked = lane.outcome().filter(|outcome| outcome.reason == Reason::PlanBlocked);
    let asked = lane.open_questions().next().map(|question| &question.text);
    asked.or(blocked.map(|outcome| &outcome.detail)).map(String::as_str)
}

fn kept_reports(lane: &RunState) -> impl Iterator<Item = &GateReport> {
    lane.gates().iter().filter_map(|gate| lane.last_kept_report(gate))
}

/// 3 if the lane is verified, 2 if it has completed, 1 if it has improved a metric while every other
/// check passes, and otherwise 0. Only the lanes of the highest rank compete.
fn rank(lane: &RunState) -> u8 {
    let has_metric = kept_reports(lane).any(|report| report.metric.is_some());
    let mut others =
        kept_reports(lane).filter(|report| report.role == Role::Check && report.metric.is_none());
    let has_improved = lane.attempts().iter().any(|attempt| attempt.judgement.progress);
    match lane.outcome() {
        Some(outcome) if outcome.verified => 3,
        Some(outcome) if outcome.is_completed() => 2,
        _ => u8::from(has_metric && has_improved && others.all(GateReport::passed)),
    }
}

/// Merges the lane that `chooser` picks, or if that is rejected its next choice. Returns the lane that was kept.
async fn deliver(
    crew: &mut Crew<'_>,
    lanes: &[(Lane, RunState)],
    chooser: &Chooser,
) -> Result<Option<RunState>, Error> {
    let mut ranked: Vec<((bool, u8), Candidate)> = Vec::new();
    for (lane, state) in lanes.iter().filter(|(_, state)| rank(state) > 0) {
        let Some((start, work)) = state.start().zip(state.accepted()) else { continue };
        let diff = crew.run.diff(start, work).await?;
        // A lane that has only ticked the plan would have the smallest diff.
        let has_work = diff.changes.iter().any(|change| crew.run.is_work(&change.path));
        let patch = diff.patch.unwrap_or_default();
        let is_change = |line: &PatchLine| matches!(line.kind, LineKind::Added | LineKind::Removed);
        ranked.push((
            (has_work, rank(state)),
            Candidate {
                lane: lane.clone(),
                state: state.clone(),
                metric: kept_reports(state).find_map(|report| report.metric),
                changed_lines: patch_lines(&patch).filter(is_change).count(),
            },
        ));
    }
    let best @ (_, best_rank) = ranked.iter().map(|(rank, _)| *rank).max().unwrap_or_default();
    let mut candidates: Vec<Candidate> =
        ranked.into_iter().filter(|(rank, _)| *rank == best).map(|(_, one)| one).collect();
    while crew.may_merge() && !candidates.is_empty() {
        let Some(index) = chooser(&candidates).filter(|index| *index < candidates.len()) else {
            break;
        };
        let Candidate { lane, state, .. } = candidates.remove(index);
        let subject = format!("merge lane {}, the best of {}", lane.number(), lanes.len());
        // A promise that the lane has kept holds for the run too.
        let last = state.attempts().last().filter(|_| best_rank > 1);
        let message = last.map_or(subject.clone(), |attempt| attempt.message.clone());
        let merge = merge_of(&crew.run, &state, MergeScope::All, &subject).await?;
        crew.merge(&[merge.message(message)]).await?;
        if has_delivered(crew.run.state()) {
            return Ok(Some(state));
        }
    }
    Ok(None)
}

/// No lane has been delivered. They all stay as they are, for a resume to go on with.
async fn give_up(crew: &mut Crew<'_>, lanes: &[(Lane, RunState)]) -> Result<Outcome, Error> {
    if let Some(outcome) = crew.stop_if_due().await? {
        return Ok(outcome);
    }
    let asking = lanes.iter().find_map(|(_, state)| Some((state, question_of(state)?)));
    if let Some((state, question)) = asking {
        let merge = merge_of(&crew.run, state, MergeScope::GivenFiles, "a question").await?;
        crew.merge(&[merge
            .message(question)
            .ask(question.split_whitespace().collect::<Vec<_>>().join(" "))])
            .await?;
    }
    // This finds a limit that the lanes have reached together.
    if let Some(outcome) = crew.prepare().await? {
        return Ok(outcome);
    }
    let mut detail = String::from("no lane has work that passes and was chosen");
    let mut reason: Option<Reason> = asking.map(|_| Reason::Question);
    for (lane, outcome) in lanes.iter().filter_map(|(lane, state)| Some((lane, state.outcome()?))) {
        detail += &format!("\n{}: {}", lane.kept_as(crew.run.state().id()), outcome.detail);
        if !outcome.is_completed() {
            reason.get_or_insert(outcome.reason);
        }
    }
    crew.run.stop_for(reason.unwrap_or(Reason::NoProgress), &detail).await
}
