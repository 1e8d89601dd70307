//! What makes a lane one for a single item: its prompt, its gates, and when it gives up.

use ralph_core::policy::{self, Decision};
use ralph_core::run::{Attempt, Reason, RunState};
use ralph_core::scheduler::Scope;
use ralph_core::{Error, LoopBuilder, text};

use super::list::{Assignment, List};
use super::progress::{ItemHistory, MOST_TRIES};
use crate::crew::Crew;
use crate::gates::{NoConflictMarkers, NothingBroken, OwnCheck};
use crate::lane::{self, Lane, settled_lanes};
use crate::worker::Earlier;

const LONGEST_PATCH: usize = 24 << 10;

/// Returns the lane's loop, and the work that it is to start with.
pub(super) async fn describe(
    crew: &mut Crew<'_>,
    list: &mut dyn List,
    lane: &Lane,
    history: Option<&ItemHistory>,
) -> Result<(LoopBuilder, Option<Earlier>), Error> {
    let mut earlier: Option<(&ItemHistory, RunState)> = None;
    if let Some(history) = history {
        earlier = lane::state_of(&*crew.run.store(), &history.last_lane)
            .await?
            .map(|state| (history, state));
    }
    // What a blocked lane wrote in the plan was taken when it was blocked.
    let rejected = earlier.as_ref().filter(|(history, _)| history.why_blocked.is_none());
    let Assignment { mut prompt, done, check, plan } =
        list.assign(crew, lane, rejected.map(|(_, state)| state)).await?;
    let mut patch = String::new();
    if let Some((history, state)) = &earlier {
        prompt += &about_earlier_work(history, state);
        if let Some((start, work)) = state.start().zip(state.accepted()) {
            let whole = crew.run.diff(start, work).await.ok().and_then(|diff| diff.patch);
            patch = text::fenced(&text::shorten(&whole.unwrap_or_default(), LONGEST_PATCH));
        }
    }
    let mut builder = (crew.describe(lane, Scope::Part).await?)
        .env("RALPH_ITEM", text::shorten(lane.item.as_deref().unwrap_or_default(), 4096))
        .add_to_prompt(move |lane| Some(prompt.clone() + &about_what_is_left_out(lane, &patch)))
        .gate(NoConflictMarkers)
        .gate(NothingBroken)
        .until(done)
        .stop_when(policy::from_fn("tries", give_up_if_it_keeps_breaking));
    if let Some(check) = check {
        builder = builder.gate(OwnCheck(check));
    }
    Ok((builder, earlier.map(|(_, state)| Earlier { state, plan })))
}

fn about_earlier_work(history: &ItemHistory, earlier: &RunState) -> String {
    let mut words = String::from(
        "\n## Earlier work on this item\n\nIt was not merged. What fits the latest code has been brought \
         into your files. Go on from there, and finish the item again.\n",
    );
    for (gate, evidence) in &history.setbacks {
        words += &format!("\nIts merge failed: {gate}\n\n{}", text::fenced(evidence));
    }
    if let Some((start, work)) = earlier.start().zip(earlier.accepted())
        && let Some((start, work)) = start.commit().zip(work.commit())
    {
        words += &format!("\nAll of it is in `git diff {start:.12} {work:.12}`.\n");
    }
    words
}

/// `patch` is all of the earlier work.
fn about_what_is_left_out(lane: &RunState, patch: &str) -> String {
    match lane.attempts().iter().find(|attempt| settled_lanes(attempt).next().is_some()) {
        Some(merge) if merge.judgement.rejected => {
            format!(
                "\nNone of it could be brought in after all. This is what it changed:\n\n{patch}"
            )
        }
        Some(merge) if !merge.left_out.is_empty() => format!(
            "\nThe files that conflict are as the latest code has them:\n\n{}\nMake this change in them again, and keep \
             what the others did:\n\n{patch}",
            text::fenced(&merge.left_out.join("\n"))
        ),
        _ => String::new(),
    }
}

/// An agent that says again and again that the item is done, and leaves something broken, changes files
/// each time. It would never stall, and would use up the iterations of all other items.
fn give_up_if_it_keeps_breaking(lane: &RunState) -> Decision {
    let breakage = |attempt: &Attempt| -> Option<String> {
        let judgement = &attempt.judgement;
        let is_ticked =
            judgement.waiting_for.is_empty() && !judgement.rejected && !attempt.was_refused();
        let broken = judgement
            .failures()
            .find(|gate| [NothingBroken::NAME, OwnCheck::NAME].contains(&&*gate.name))?;
        is_ticked.then(|| broken.evidence.clone())
    };
    match lane.recent().iter().filter_map(breakage).nth(MOST_TRIES - 1) {
        Some(broken) => Decision::stop_for(
            Reason::NoProgress,
            format!("{MOST_TRIES} tries left something broken. {broken}"),
        ),
        None => Decision::Continue,
    }
}
