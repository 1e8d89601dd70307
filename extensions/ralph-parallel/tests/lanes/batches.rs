//! Merging several lanes at once, and what a merge does with notes, ids and evidence.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use ralph_core::agent::{AgentError, Reply};
use ralph_core::gate::{self, Critic};
use ralph_core::prelude::*;
use ralph_core::run::{Attempt, Evidence, Message};
use ralph_parallel::{Parallel, choose};

use crate::rig::*;

/// Takes two minutes, and counts its runs. In the queue, it fails if there is a file `bad`, or in run number `flake`.
fn slow_check(runs: &Arc<AtomicU32>, flake: u32) -> impl Gate + use<> {
    let runs = Arc::clone(runs);
    gate::from_fn("check", move |tree| {
        let number = runs.fetch_add(1, SeqCst) + 1;
        async move {
            minutes(2).await;
            let is_bad = tree.state().parent().is_none() && tree.read("bad").await?.is_some();
            Ok(Verdict::pass_if(!is_bad && number != flake, "bad"))
        }
    })
}

fn merges(run: &RunState) -> String {
    let describe = |attempt: &Attempt| {
        format!("{}{}", attempt.lanes().count(), if attempt.judgement.rejected { "x" } else { "" })
    };
    run.attempts().iter().map(describe).collect::<Vec<_>>().join(" ")
}

#[tokio::test(start_paused = true)]
async fn lanes_that_end_together_are_checked_once_and_their_slots_do_not_wait() {
    let (rig, runs) = (Rig::with_items("abcdefgh"), Arc::default());
    let describe = || {
        rig.builder(rig.agent(async |call: Call| call.finish().await)).gate(slow_check(&runs, 0))
    };
    assert!(finish(rig.lanes(4, describe)).await.verified);

    assert_eq!(rig.calls(), "a@2 b@2 c@2 d@2 e@14 f@14 g@14 h@14");
    assert_eq!(merges(&rig.state().await), "4 4");
    assert_eq!(runs.load(SeqCst), 1 + 8 + 2, "the start, each lane and each batch");
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_fails_is_bisected_and_only_the_culprit_is_done_again() {
    let work = async |call: Call| -> Result<Reply, AgentError> {
        if call.item == "f" && call.request.prompt().contains("Its merge failed") {
            call.request.remove("bad").await?;
        } else if call.item == "f" {
            call.write("bad", "").await;
        }
        call.finish().await
    };
    let (rig, runs) = (Rig::with_items("abcdefgh"), Arc::default());
    assert!(
        finish(rig.lanes(8, || rig.builder(rig.agent(work)).gate(slow_check(&runs, 0))))
            .await
            .verified
    );

    assert_eq!(rig.calls().matches('@').count(), 9, "{}", rig.calls());
    assert_eq!(merges(&rig.state().await), "8x 4 2x 1 1x 2 1");
    assert_eq!(
        runs.load(SeqCst),
        1 + 10 + 7,
        "the start, the lanes and the merges, of which the first is run twice and the fifth not at all"
    );
    assert_eq!(rig.file(PLAN).matches("[x]").count(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_flaky_check_of_a_batch_undoes_nothing_and_is_named() {
    let (rig, runs) = (Rig::with_items("abc"), Arc::default());
    let describe = || {
        rig.builder(rig.agent(async |call: Call| call.finish().await)).gate(slow_check(&runs, 5))
    };
    assert!(finish(rig.lanes(3, describe)).await.verified);
    let state = rig.state().await;
    assert_eq!((merges(&state), state.summary(false).flaky), ("3".into(), vec!["check".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_batch_ends_before_a_conflict_and_the_lane_is_told_of_each_file_that_was_left_out() {
    let work = async |call: Call| {
        if ["a", "c"].contains(&&*call.item) {
            call.append("one", &call.item).await;
            call.append("two", &call.item).await;
        }
        call.finish().await
    };
    let (rig, runs) = (Rig::with_items("abcd"), Arc::default());
    assert!(
        finish(rig.lanes(4, || rig.builder(rig.agent(work)).gate(slow_check(&runs, 0))))
            .await
            .verified
    );
    assert_eq!((merges(&rig.state().await), rig.file("two")), ("2 1x 1 1".into(), "a\nc\n".into()));
    assert_has(&rig.last_prompt("c"), "```\none\ntwo\n```");
}

#[tokio::test(start_paused = true)]
async fn in_a_batch_each_item_has_the_evidence_of_its_own_lane() {
    let work = async |call: Call| -> Result<Reply, AgentError> {
        match &*call.item {
            "a" => call.write("tests/test_a.py", "def test_a(): pass\n").await,
            "b" => call.write("b.py", "").await,
            _ => {}
        }
        call.mark(&call.item, 'x').await;
        Ok(Reply::new("Done."))
    };
    let (rig, runs) = (Rig::with_items("abc"), Arc::default());
    assert!(
        finish(rig.lanes(3, || rig.builder(rig.agent(work)).gate(slow_check(&runs, 0))))
            .await
            .verified
    );
    let state = rig.state().await;
    let evidence: Vec<Evidence> = state.finished_items().iter().map(|item| item.evidence).collect();
    assert_eq!(
        (merges(&state), evidence),
        ("3".into(), vec![Evidence::Tests, Evidence::Change, Evidence::None])
    );
}

#[tokio::test(start_paused = true)]
async fn a_correction_of_the_notes_stays_whichever_lane_is_first() {
    for plan in ["ab", "ba"] {
        let mut rig = Rig::with_items(plan);
        rig.files = rig
            .files
            .with_file("AGENTS.md", "make old\nTabs.\n")
            .with_file("progress.txt", "1\n2\n3\n");
        let work = async |call: Call| {
            if call.item == "a" {
                call.write("AGENTS.md", "make new\nTabs.\n").await;
                call.write("progress.txt", "1 to 3\n").await;
            } else {
                call.append("AGENTS.md", "b is slow").await;
                call.append("progress.txt", "4").await;
            }
            call.finish().await
        };
        assert!(finish(rig.lanes(2, || rig.builder(rig.agent(work)))).await.is_completed());
        assert_eq!(
            [rig.file("AGENTS.md"), rig.file("progress.txt")],
            ["make new\nTabs.\nb is slow\n", "1 to 3\n4\n"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn two_lanes_that_add_the_same_id_end_with_two_and_keep_their_links() {
    for [one, two, three, four] in
        [["\"US-1\"", "\"US-2\"", "\"US-3\"", "\"US-4\""], ["1", "2", "3", "4"]]
    {
        let story = |id: &str, title: &str, more: &str| {
            format!(
                "{{\"id\": {id}, \"title\": \"{title}\", \"passes\": false, \"priority\": 3{more}}}"
            )
        };
        let rig = Rig::new(&format!("[\n{},\n{}\n]\n", story(one, "a", ""), story(two, "b", "")));
        let work = move |call: Call| async move {
            let new = [
                story(three, &format!("after {}", call.item), ""),
                story(four, &format!("last {}", call.item), &format!(", \"dependsOn\": [{three}]")),
            ];
            let ticked = call.read(PLAN).await.replace(
                &format!("\"{}\", \"passes\": false", call.item),
                &format!("\"{}\", \"passes\": true", call.item),
            );
            call.write(PLAN, &ticked.replace("\n]", &format!(",\n{}\n]", new.join(",\n")))).await;
            call.write(&call.item, "").await;
            Ok(Reply::new("Done."))
        };
        let _ =
            finish(rig.lanes(2, || rig.builder(rig.agent(work)).stop_when(MaxIterations::new(2))))
                .await;
        let items = Plan::file(PLAN).parse(&rig.file(PLAN)).unwrap().items;
        let ids: Vec<&str> = items.iter().map(|item| item.key.trim_start_matches("US-")).collect();
        assert_eq!(ids, ["1", "2", "3", "4", "5", "6"], "{}", rig.file(PLAN));
        assert_eq!((&*items[5].title, &items[5].depends_on[0]), ("last b", &items[4].key));
        assert_eq!(rig.file(PLAN).matches("\"priority\": 3").count(), 6);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_a_crash_cuts_off_in_lanes_are_charged_before_another_starts() {
    let (rig, calls) = (Rig::with_items("abcdefghijkl"), Arc::new(AtomicU32::new(0)));
    let describe = || {
        let calls = Arc::clone(&calls);
        let work = move |call: Call| {
            calls.fetch_add(1, SeqCst);
            async move {
                let reply = call.finish().await;
                call.spend(1);
                reply
            }
        };
        rig.builder(rig.agent(work)).stop_when(MaxCost::usd(7))
    };
    assert!(
        tokio::time::timeout(Duration::from_mins(15), finish(rig.lanes(4, describe)))
            .await
            .is_err()
    );
    minutes(1).await;
    assert_eq!(calls.load(SeqCst), 5);
    assert_eq!(
        (rig.resume(rig.lanes(4, describe)).await.reason, calls.load(SeqCst)),
        (Reason::Cost, 7)
    );
}

#[tokio::test(start_paused = true)]
async fn in_best_of_the_agent_and_the_critic_share_one_reservation() {
    let (rig, spent) = (Rig::new(""), Arc::new(AtomicU32::new(0)));
    let describe = || {
        // Each spends all that it may, and at most three dollars.
        let greedy = |says: &'static str| {
            let spent = Arc::clone(&spent);
            rig.agent(move |call: Call| {
                let most = if spent.load(SeqCst) < 2 { 1 } else { 3 };
                let dollars = (call.request.allowance().cost().unwrap().as_usd() as u32).min(most);
                spent.fetch_add(dollars, SeqCst);
                async move {
                    minutes(10).await;
                    call.spend(dollars);
                    if says.contains("promise") {
                        call.append("code", "more").await;
                    }
                    Ok(Reply::new(says))
                }
            })
        };
        let builder = rig.builder(greedy("<promise>DONE</promise>")).until(Promise::new("DONE"));
        Ok(builder
            .gate(Critic::new(greedy("<verdict>REJECT</verdict>")))
            .stop_when(MaxCost::usd(11)))
    };
    assert!(!finish(Parallel::best_of(3, choose::smallest_diff, describe)).await.is_completed());
    assert!((9..=11).contains(&spent.load(SeqCst)), "{spent:?}");
}

#[tokio::test(start_paused = true)]
async fn best_of_passes_over_a_bare_tick_and_an_answer_costs_no_instruction() {
    let rig = Rig::with_items("a");
    let work = async |call: Call| -> Result<Reply, AgentError> {
        if !call.request.prompt().contains("Use tabs") {
            call.mark("a", '!').await;
            return Ok(Reply::new("Stuck."));
        }
        if call.lane() == 2 {
            call.write("code", "1\n2\n3\n").await;
        }
        call.write(PLAN, "- [x] a\n").await;
        Ok(Reply::new("Done."))
    };
    let best_of = || {
        Parallel::best_of(2, choose::smallest_diff, || {
            Ok(rig.builder(rig.agent(work)).until(Plan::file(PLAN)))
        })
    };
    assert_eq!(finish(best_of()).await.reason, Reason::Question);
    rig.store.post(&rig.id, &Message::answer(&rig.state().await, "Go on").unwrap()).await.unwrap();
    assert_eq!(rig.resume(best_of()).await.reason, Reason::Question);
    rig.store.post(&rig.id, &Message::tell("Use tabs").unwrap()).await.unwrap();
    rig.store
        .post(&rig.id, &Message::answer(&rig.state().await, "Go on now").unwrap())
        .await
        .unwrap();
    assert!(rig.resume(best_of()).await.is_completed());
    assert_eq!(rig.file("code"), "1\n2\n3\n");
}
