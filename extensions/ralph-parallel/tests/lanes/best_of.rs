use ralph_core::agent::{AgentError, Reply};
use ralph_core::gate;
use ralph_core::prelude::*;
use ralph_parallel::choose::{self, Candidate};
use ralph_parallel::{Lane, Parallel};

use crate::rig::*;

/// Lane 1 writes the least, and is wrong. Lane 2 writes three lines, and lane 3 two.
async fn by_lane(call: Call) -> Result<Reply, AgentError> {
    call.spend(1);
    minutes(10).await;
    call.write(
        "code",
        ["", "wrong\n", "right\nand\nlong\n", "right\nshort\n"][call.lane() as usize],
    )
    .await;
    Ok(Reply::new("<promise>DONE</promise>"))
}

fn is_right() -> impl Gate {
    gate::from_fn("right", |tree| async move {
        Ok(Verdict::pass_if(
            tree.read("code").await?.is_some_and(|code| code.starts_with("right")),
            "wrong",
        ))
    })
}

#[tokio::test(start_paused = true)]
async fn the_smallest_diff_that_passes_is_delivered_and_all_lanes_are_counted() {
    let rig = Rig::new("");
    let describe =
        || Ok(rig.builder(rig.agent(by_lane)).gate(is_right()).until(Promise::new("DONE")));
    let outcome = finish(Parallel::best_of(3, choose::smallest_diff, describe)).await;
    assert_eq!((outcome.verified, rig.file("code")), (true, "right\nshort\n".into()));
    assert_eq!((outcome.iterations, outcome.usage.cost.amount()), (6, Some(Money::usd(6))));
    assert_eq!(Lane::all(&rig.state().await).unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_chooser_of_your_own_sees_only_the_lanes_that_pass() {
    let rig = Rig::new("");
    let longest = |candidates: &[Candidate]| {
        let seen: Vec<_> =
            candidates.iter().map(|one| (one.lane.slot, one.changed_lines)).collect();
        assert_eq!(seen, [(2, 3), (3, 2)]);
        Some(0)
    };
    let outcome = finish(Parallel::best_of(3, longest, || {
        Ok(rig.builder(rig.agent(by_lane)).gate(is_right()))
    }))
    .await;
    assert_eq!((outcome.verified, rig.file("code")), (true, "right\nand\nlong\n".into()));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_delivered_if_no_lane_passes() {
    for (iterations, reason) in [(20, Reason::NoProgress), (2, Reason::Iterations)] {
        let rig = Rig::new("");
        let describe = || {
            Ok(rig
                .builder(rig.agent(by_lane))
                .gate(is_right())
                .stop_when(MaxIterations::new(iterations)))
        };
        let outcome = finish(Parallel::best_of(1, choose::smallest_diff, describe)).await;
        assert_eq!((outcome.reason, rig.files.file("code")), (reason, None));
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_reaches_every_lane_that_asked() {
    let rig = Rig::new("");
    let work = |call: Call| async move {
        if call.request.prompt().contains("Blue.") {
            call.write("code", "right").await;
            return Ok(Reply::new(""));
        }
        Ok(Reply::new("<ask>Which colour?</ask>"))
    };
    let lanes = || {
        Parallel::best_of(2, choose::smallest_diff, || {
            Ok(rig.builder(rig.agent(work)).gate(is_right()))
        })
    };
    assert_eq!(finish(lanes()).await.reason, Reason::Question);
    rig.store.post(&rig.id, &Message::answer(&rig.state().await, "Blue.").unwrap()).await.unwrap();
    let outcome = rig.resume(lanes()).await;
    assert_eq!((outcome.verified, outcome.iterations), (true, 4), "{outcome}");
}

#[tokio::test(start_paused = true)]
async fn an_item_that_is_added_meanwhile_survives_the_delivery() {
    let rig = Rig::with_items("a");
    let work = |mut call: Call| async move {
        call.item = if call.lane() == 0 { "b" } else { "a" }.into();
        call.finish().await
    };
    let owner = async {
        minutes(3).await;
        rig.store.post(&rig.id, &Message::add("b").unwrap()).await.unwrap();
    };
    let describe = || Ok(rig.builder(rig.agent(work)).until(Plan::file(PLAN)));
    let (outcome, ()) =
        tokio::join!(finish(Parallel::best_of(2, choose::smallest_diff, describe)), owner);
    assert_eq!((outcome.reason, rig.file(PLAN)), (Reason::Done, "- [x] a\n- [x] b\n".into()));
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_never_finishes_leaves_enough_for_the_review_of_the_winner() {
    let rig = Rig::new("");
    let work = |call: Call| async move {
        minutes(10).await;
        call.append("code", if call.lane() == 1 { "right" } else { "wrong" }).await;
        call.spend(1);
        Ok(Reply::new(""))
    };
    let review = |call: Call| async move {
        call.spend(1);
        Ok(Reply::new("<verdict>APPROVE</verdict>"))
    };
    let describe = || {
        let builder = rig.builder(rig.agent(work)).stop_when(MaxCost::usd(10));
        Ok(builder.gate(is_right()).gate(gate::Critic::new(rig.agent(review))))
    };
    let outcome = finish(Parallel::best_of(2, choose::smallest_diff, describe)).await;
    assert_eq!((outcome.verified, rig.file("code")), (true, "right\n".into()), "{outcome}");
    assert!(outcome.iterations > 5, "{outcome}");
    assert!(outcome.usage.cost.amount() <= Some(Money::usd(10)), "{outcome}");
}
