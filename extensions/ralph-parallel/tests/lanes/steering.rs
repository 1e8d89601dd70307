use std::time::Duration;

use ralph_core::agent::{AgentError, Reply};
use ralph_core::prelude::*;

use crate::rig::*;

async fn honest(call: Call) -> Result<Reply, AgentError> {
    call.spend(1);
    call.finish().await
}

#[tokio::test(start_paused = true)]
async fn instructions_and_new_items_reach_a_live_run() {
    let rig = Rig::with_items("a");
    let work = |call: Call| async move {
        if call.item == "a" && call.request.iteration() == 1 {
            minutes(10).await;
            call.write("draft", "").await;
            return Ok(Reply::new("Half."));
        }
        call.finish().await
    };
    let owner = async {
        minutes(3).await;
        rig.store.post(&rig.id, &Message::tell("Use tabs.").unwrap()).await.unwrap();
        rig.store.post(&rig.id, &Message::add("b").unwrap()).await.unwrap();
    };
    let (outcome, ()) = tokio::join!(finish(rig.lanes(2, || rig.builder(rig.agent(work)))), owner);
    assert_eq!((outcome.reason, rig.calls()), (Reason::Done, "a@0 b@3 a@10".into()));
    for item in ["a", "b"] {
        assert_eq!(rig.last_prompt(item).matches("Use tabs.").count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instruction_that_comes_too_late_for_the_last_lane_still_reaches_an_agent() {
    let rig = Rig::with_items("a");
    let owner = async {
        minutes(3).await;
        rig.store.post(&rig.id, &Message::tell("Use tabs.").unwrap()).await.unwrap();
    };
    let work = |call: Call| async move {
        if call.item.is_empty() { Ok(Reply::new("")) } else { call.finish().await }
    };
    let (outcome, ()) = tokio::join!(finish(rig.lanes(2, || rig.builder(rig.agent(work)))), owner);
    assert!(outcome.is_completed());
    assert_has(&rig.last_prompt(""), "Use tabs.");
}

#[tokio::test(start_paused = true)]
async fn a_question_blocks_its_item_alone_and_the_answer_continues_its_work() {
    let rig = Rig::with_items("abc");
    let work = |call: Call| async move {
        if call.item == "a" && !call.request.prompt().contains("Blue.") {
            call.write("draft", "half").await;
            return Ok(Reply::new("<ask>Which colour?</ask>"));
        }
        assert_eq!(call.read("draft").await == "half", call.item == "a");
        call.finish().await
    };
    let lanes = || rig.lanes(2, || rig.builder(rig.agent(work)));
    assert_eq!(finish(lanes()).await.reason, Reason::Question);
    assert_eq!(rig.file(PLAN), "- [!] a\n- [x] b\n- [x] c\n");
    assert_eq!(rig.state().await.summary(false).questions, ["Which colour?"]);
    assert_eq!(
        (rig.resume(lanes()).await.reason, rig.calls()),
        (Reason::Question, "a@0 b@0 c@0".into())
    );

    rig.store.post(&rig.id, &Message::answer(&rig.state().await, "Blue.").unwrap()).await.unwrap();
    assert!(rig.resume(lanes()).await.is_completed());
    assert_eq!(rig.file("draft"), "half");
}

#[tokio::test(start_paused = true)]
async fn a_stop_merges_what_is_finished_and_a_cancel_leaves_it_for_the_resume() {
    for (is_cancel, minute, done, iterations) in [(false, 10, 2, 4), (true, 3, 0, 6)] {
        let rig = Rig::with_items("abcd");
        let lanes = || rig.lanes(2, || rig.builder(rig.agent(honest)));
        let run = lanes().start().await.unwrap();
        let handle = run.handle();
        let owner = async {
            minutes(3).await;
            if is_cancel { handle.cancel() } else { handle.stop() }
        };
        let (outcome, ()) = tokio::join!(run.run(), owner);
        assert_eq!((outcome.unwrap().reason, rig.minute()), (Reason::Requested, minute));
        assert_eq!(rig.file(PLAN).matches("[x]").count(), done);
        let outcome = rig.resume(lanes()).await;
        assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, iterations));
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_dropped_at_any_time_merges_each_item_once_and_forgets_no_spend() {
    for seconds in (30..3000).step_by(170) {
        let rig = Rig::with_items("abcd");
        let work = |call: Call| async move {
            call.spend(1);
            let reply = call.finish().await;
            call.append("progress.txt", &call.item).await;
            reply
        };
        let slow = || {
            ralph_core::gate::from_fn("slow", |_| async {
                minutes(3).await;
                Ok(Verdict::pass())
            })
        };
        let lanes = || rig.lanes(3, || rig.builder(rig.agent(work)).gate(slow()));
        let _ = tokio::time::timeout(Duration::from_secs(seconds), finish(lanes())).await;
        // The lanes' tasks end when the runtime next gets to them.
        minutes(1).await;
        let calls = || rig.calls().split_whitespace().count() as f64;
        let (crashed, _) =
            ralph_parallel::count_lanes(&rig.store, rig.state().await).await.unwrap();
        assert_eq!(crashed.summary(false).cost_usd, Some(calls()), "after {seconds} s");

        assert!(rig.resume(lanes()).await.verified, "after {seconds} s");
        assert_eq!(rig.state().await.summary(false).cost_usd, Some(calls()));
        let mut notes: Vec<_> = rig.file("progress.txt").lines().map(str::to_owned).collect();
        notes.sort();
        assert_eq!(notes, ["a", "b", "c", "d"], "after {seconds} s");
    }
}
