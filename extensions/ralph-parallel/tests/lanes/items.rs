use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ralph_core::agent::Reply;
use ralph_core::gate;
use ralph_core::policy::GateTimeout;
use ralph_core::prelude::*;
use ralph_core::results::{TestResults, TestStatus};
use ralph_core::testing::MockGate;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn ready_items_run_together_and_each_starts_from_all_that_was_merged() {
    let rig = Rig::new("# One\n- [ ] a\n- [ ] b\n- [ ] c\n# Two\n- [ ] d\n");
    let work = |call: Call| async move {
        if call.item == "d" {
            assert_eq!(
                call.read("a").await + &call.read("b").await + &call.read("c").await,
                "donedonedone"
            );
        }
        call.append("progress.txt", &format!("did {}", call.item)).await;
        call.finish().await
    };
    let outcome =
        finish(rig.lanes(2, || rig.builder(rig.agent(work)).gate(MockGate::needs_file("d")))).await;
    assert!(outcome.verified, "{outcome}");
    assert_eq!((outcome.iterations, rig.calls()), (4, "a@0 b@0 c@10 d@20".into()));
    assert_eq!(rig.file(PLAN), "# One\n- [x] a\n- [x] b\n- [x] c\n# Two\n- [x] d\n");
    assert_eq!(rig.file("progress.txt"), "did a\ndid b\ndid c\ndid d\n");
    assert_eq!(rig.store.runs().await.unwrap(), std::slice::from_ref(&rig.id));
}

#[tokio::test(start_paused = true)]
async fn of_a_lanes_plan_only_its_item_its_steps_and_new_items_are_taken() {
    let rig = Rig::new("- [ ] a\n  - [ ] step\n  - [ ] rest\n- [ ] b\n");
    let work = |call: Call| async move {
        if call.item == "a" {
            call.mark("step", 'x').await;
            call.mark("b", 'x').await;
            call.append(PLAN, "- [ ] new").await;
        }
        call.finish().await
    };
    assert!(finish(rig.lanes(1, || rig.builder(rig.agent(work)))).await.is_completed());
    assert_eq!(rig.calls(), "a@0 rest@10 b@20 new@30");
    assert_has(&rig.last_prompt("a"), "And its step: rest");
}

#[tokio::test(start_paused = true)]
async fn a_conflict_goes_back_with_the_work_and_never_counts_against_the_item() {
    let rig = Rig::with_items("abcde");
    let work = |call: Call| async move {
        assert_eq!(
            call.read(&call.item).await == "done",
            call.lane() > 5,
            "what fits is carried over"
        );
        call.append("shared", &call.item).await;
        call.finish().await
    };
    let outcome = finish(rig.lanes(5, || rig.builder(rig.agent(work)))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 9), "{}", rig.calls());
    assert_eq!(rig.file("shared"), "a\nb\nc\nd\ne\n");
    assert_has(&rig.last_prompt("e"), "merged first, in shared");
    assert_has(&rig.last_prompt("e"), "\n+e\n");
}

/// `old` passes until both `a` and `b` exist, unless `fix` does. `later` needs `z`.
fn suite() -> impl Gate {
    gate::from_fn("suite", |tree| async move {
        let has = async |path| tree.read(path).await.unwrap().is_some();
        let tests = [
            ("old", !(has("a").await && has("b").await) || has("fix").await),
            ("later", has("z").await),
        ];
        let failing: Vec<_> = tests.iter().filter(|test| !test.1).map(|test| test.0).collect();
        let results = TestResults::new(2 - failing.len() as u64, failing.len() as u64);
        let results =
            failing.iter().fold(results, |all, name| all.with_test(*name, TestStatus::Failed));
        Ok(Verdict::pass_if(failing.is_empty(), format!("FAILED {failing:?}"))
            .with_results(results))
    })
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_shows_only_after_merging_goes_back_while_other_tests_stay_red() {
    let rig = Rig::with_items("abz");
    let work = |call: Call| async move {
        if call.request.prompt().contains("these did not fail before: old") {
            call.write("fix", "").await;
        }
        minutes(if call.item == "z" { 4 } else { 0 }).await;
        call.finish().await
    };
    let outcome = finish(rig.lanes(3, || rig.builder(rig.agent(work)).gate(suite()))).await;
    assert!(outcome.verified, "{outcome}");
    assert_eq!(rig.calls(), "a@0 b@0 z@0 b@10");
}

#[tokio::test(start_paused = true)]
async fn an_item_that_keeps_breaking_something_is_blocked_and_the_others_go_on() {
    let rig = Rig::with_items("abz");
    let work = |call: Call| async move {
        call.append(&format!("{} busy", call.item), "more").await;
        call.finish().await
    };
    let outcome = finish(rig.lanes(2, || rig.builder(rig.agent(work)).gate(suite()))).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::PlanBlocked, 6));
    assert_eq!(
        (rig.file(PLAN), rig.file("b")),
        ("- [x] a\n- [!] b\n- [x] z\n".into(), String::new())
    );
    assert_has(&outcome.detail, "b: 3 tries left something broken");
    assert_has(&outcome.detail, "refs/ralph/night/lane-");
}

#[tokio::test(start_paused = true)]
async fn an_item_whose_merge_is_rejected_three_times_by_its_own_fault_is_blocked() {
    let rig = Rig::with_items("a");
    let only_in_lanes = || {
        gate::from_fn("picky", |tree| async move {
            let is_in_lane = tree.state().parent().is_some();
            Ok(Verdict::pass_if(is_in_lane || tree.read("a").await?.is_none(), "not here"))
        })
    };
    let describe = || {
        rig.builder(rig.agent(|call| async move { call.finish().await }))
            .gate(only_in_lanes().with_role(Role::Guard))
    };
    let outcome = finish(rig.lanes(2, describe)).await;
    assert_eq!((outcome.reason, rig.calls()), (Reason::PlanBlocked, "a@0 a@10 a@20".into()));
    assert_has(&outcome.detail, "3 merges were rejected. The last: not here");
    assert_eq!(rig.files.files().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn conflict_markers_never_leave_a_lane() {
    let rig = Rig::with_items("a");
    let work = |call: Call| async move {
        if call.request.iteration() == 1 {
            call.write("code", "<<<<<<< HEAD\n1\n=======\n2\n>>>>>>> theirs\n").await;
        }
        call.finish().await
    };
    let outcome = finish(rig.lanes(1, || rig.builder(rig.agent(work)))).await;
    assert_eq!(
        (outcome.reason, outcome.iterations, rig.files.file("code")),
        (Reason::Done, 2, None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_belongs_to_no_item_goes_to_an_ordinary_iteration() {
    let rig = Rig::with_items("ab");
    let work = |call: Call| async move {
        if call.item.is_empty() {
            call.write("rest", "").await;
            return Ok(Reply::new(""));
        }
        call.finish().await
    };
    let review = MockGate::passing().named("critic").with_role(Role::Review);
    let describe =
        || rig.builder(rig.agent(work)).gate(MockGate::needs_file("rest")).gate(review.clone());
    assert!(finish(rig.lanes(2, describe)).await.verified);
    assert_eq!((rig.calls(), review.calls()), ("a@0 b@0 @10".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn serial_checks_take_turns_and_the_wait_is_not_their_time() {
    for (is_serial, expected) in [(true, 1), (false, 4)] {
        let (rig, now, most) =
            (Rig::with_items("abcd"), Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
        let describe = || {
            let (now, most) = (now.clone(), most.clone());
            let check = gate::from_fn("port", move |_| {
                let now = now.clone();
                most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
                async move {
                    minutes(2).await;
                    now.fetch_sub(1, SeqCst);
                    Ok(Verdict::pass())
                }
            });
            let builder =
                rig.builder(rig.agent(|call| async move { call.finish().await })).gate(check);
            builder.serial_checks(is_serial).stop_when(GateTimeout::new(Duration::from_mins(3)))
        };
        let outcome = finish(rig.lanes(4, describe)).await;
        assert_eq!((outcome.verified, outcome.iterations, most.load(SeqCst)), (true, 4, expected));
    }
}

#[tokio::test]
async fn a_cycle_or_a_wrong_number_of_lanes_is_refused_and_leaves_nothing() {
    let cycle = r#"[{"id": "x", "done": false, "dependsOn": ["y"]}, {"id": "y", "dependsOn": ["x"]}, {"id": "z"}]"#;
    for (plan, lanes, why) in [(cycle, 2, "never be ready: x, y"), ("- [ ] a", 0, "from 1 to 64")] {
        let rig = Rig::new(plan);
        let parallel =
            rig.lanes(lanes, || rig.builder(rig.agent(|call| async move { call.finish().await })));
        assert_has(&parallel.start().await.unwrap_err().to_string(), why);
        assert_eq!(rig.store.runs().await.unwrap(), []);
    }
}
