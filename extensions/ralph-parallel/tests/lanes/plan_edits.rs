//! What a lane writes in its copy of the plan, and in its notes, reaches the run's.

use ralph_core::agent::Reply;
use ralph_core::prelude::*;
use ralph_core::run::Message;
use ralph_parallel::Parallel;

use crate::rig::*;

impl Call {
    async fn edit_plan(&self, old: &str, new: &str) {
        let plan = self.read(PLAN).await;
        assert_has(&plan, old);
        self.write(PLAN, &plan.replacen(old, new, 1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn new_items_keep_their_place_their_criteria_and_their_status() {
    let rig = Rig::new("# One\n- [ ] a\n- [ ] b\n# Two\n- [ ] release\n");
    let work = |call: Call| async move {
        match &*call.item {
            "a" => call.edit_plan("# Two", "- [ ] c\n  - must hash\n# Two").await,
            "b" => call.edit_plan("# Two", "- [ ] d\n# Two").await,
            "release" => call.append(PLAN, "- [!] migrate").await,
            _ => {}
        }
        call.finish().await
    };
    let outcome = finish(rig.lanes(2, || rig.builder(rig.agent(work)))).await;
    assert_eq!(
        (outcome.reason, rig.calls()),
        (Reason::PlanBlocked, "a@0 b@0 c@10 d@10 release@20".into())
    );
    assert_eq!(
        rig.file(PLAN),
        "# One\n- [x] a\n- [x] b\n- [x] c\n  - must hash\n- [x] d\n# Two\n- [x] release\n- [!] migrate\n"
    );
}

#[tokio::test(start_paused = true)]
async fn json_items_that_two_lanes_add_keep_their_dependencies_in_any_layout() {
    for gap in ["", "\n"] {
        let item = move |title: &str, more: &str| {
            format!("{{{gap}\"id\": \"{title}\",{gap}{more}\"passes\": false{gap}}}")
        };
        let rig = Rig::new(&format!("[\n{},\n{}\n]\n", item("a", ""), item("b", "")));
        let work = move |call: Call| async move {
            let own = format!("\"id\": \"{}\",{gap}", call.item);
            let plan = call.read(PLAN).await;
            let (before, after) = plan.split_once(&own).unwrap();
            call.write(PLAN, &format!("{before}{own}{}", after.replacen("false", "true", 1))).await;
            if let Some((new, awaited)) = match &*call.item {
                "a" => Some(("c", "b")),
                "b" => Some(("d", "c")),
                _ => None,
            } {
                let new = item(new, &format!("\"dependsOn\": [\"{awaited}\"],{gap}"));
                call.edit_plan("\n]\n", &format!(",\n{new}\n]\n")).await;
            }
            minutes(if call.item == "b" { 12 } else { 10 }).await;
            Ok(Reply::new("Done."))
        };
        let outcome = finish(rig.lanes(3, || rig.builder(rig.agent(work)))).await;
        assert_eq!((outcome.reason, rig.calls()), (Reason::Done, "a@0 b@0 c@12 d@22".into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lane_may_take_a_tick_back_but_not_drop_anothers_criterion() {
    let rig = Rig::new("- [x] old\n- [ ] a\n- [ ] b\n  - must hash\n");
    let work = |call: Call| async move {
        if call.item == "a" {
            call.edit_plan("[x] old", "[ ] old").await;
            call.edit_plan("  - must hash\n", "- [!] new\n").await;
        }
        call.finish().await
    };
    let outcome = finish(rig.lanes(1, || rig.builder(rig.agent(work)))).await;
    assert_eq!((outcome.reason, rig.calls()), (Reason::PlanBlocked, "a@0 old@10 b@20".into()));
    assert_eq!(rig.file(PLAN), "- [x] old\n- [x] a\n- [x] b\n  - must hash\n- [!] new\n");
}

#[tokio::test(start_paused = true)]
async fn an_item_that_is_added_survives_a_conflict() {
    let rig = Rig::with_items("ab");
    let work = |call: Call| async move {
        if call.lane() == 2 {
            call.append(PLAN, "- [ ] c").await;
        }
        call.append("shared", &call.item).await;
        call.finish().await
    };
    assert!(finish(rig.lanes(2, || rig.builder(rig.agent(work)))).await.is_completed());
    assert_eq!(rig.file(PLAN), "- [x] a\n- [x] b\n- [x] c\n");
}

#[tokio::test(start_paused = true)]
async fn a_blocked_lanes_reason_and_notes_are_taken_once() {
    let rig = Rig::with_items("ab");
    let work = |call: Call| async move {
        if call.lane() > 1 {
            call.append("progress.txt", &format!("did {}", call.item)).await;
            return call.finish().await;
        }
        call.edit_plan("[ ] a\n", "[!] a\n  - needs a key\n").await;
        call.append("progress.txt", "tried a").await;
        Ok(Reply::new("Stopping."))
    };
    let outcome = finish(rig.lanes(2, || rig.builder(rig.agent(work)))).await;
    assert_has(&outcome.detail, "needs a key; Stopping");
    assert_eq!(rig.file(PLAN), "- [!] a\n  - needs a key\n- [x] b\n");
    assert_eq!(rig.file("progress.txt"), "tried a\ndid b\n");

    let answer = Message::answer(&rig.state().await, "Here it is.").unwrap();
    rig.store.post(&rig.id, &answer).await.unwrap();
    assert!(rig.resume(rig.lanes(2, || rig.builder(rig.agent(work)))).await.is_completed());
    assert_eq!(rig.file(PLAN), "- [x] a\n  - needs a key\n- [x] b\n");
    assert_eq!(rig.file("progress.txt"), "tried a\ndid b\ndid a\n");
}

#[tokio::test(start_paused = true)]
async fn pruning_its_item_from_a_living_plan_ends_a_lane() {
    let rig = Rig::with_items("abc");
    let work = |call: Call| async move {
        call.append(&format!("lane {}", call.lane()), "done").await;
        let plan = call.read(PLAN).await;
        let mut lines: Vec<&str> = plan.split_inclusive('\n').collect();
        lines.remove(call.lane() as usize - 1);
        call.write(PLAN, &lines.concat()).await;
        Ok(Reply::new("Done."))
    };
    let describe = || Ok(rig.builder(rig.agent(work)));
    let outcome = finish(Parallel::items(Plan::file(PLAN).living(), 1, describe)).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 3));
}

#[tokio::test(start_paused = true)]
async fn a_lane_is_told_which_of_two_namesakes_is_its_own() {
    let rig = Rig::with_items("aa");
    let describe = || {
        rig.builder(rig.agent(|call| async move {
            call.edit_plan("[ ]", "[x]").await;
            Ok(Reply::new("Done."))
        }))
    };
    assert_eq!(finish(rig.lanes(1, describe)).await.iterations, 2);
    assert_has(&rig.last_prompt("a"), "with this title, it is number 2");
}

#[tokio::test(start_paused = true)]
async fn an_answer_reaches_best_of_lanes_that_have_blocked_the_plan() {
    let rig = Rig::with_items("a");
    let work = |call: Call| async move {
        let has_answer = call.request.prompt().contains("Use this key.");
        call.mark("a", if has_answer { 'x' } else { '!' }).await;
        Ok(Reply::new("Stopping."))
    };
    let best = || {
        Parallel::best_of(
            2,
            |_| Some(0),
            || Ok(rig.builder(rig.agent(work)).until(Plan::file(PLAN))),
        )
    };
    assert_eq!(finish(best()).await.reason, Reason::Question);
    let answer = Message::answer(&rig.state().await, "Use this key.").unwrap();
    rig.store.post(&rig.id, &answer).await.unwrap();
    assert!(rig.resume(best()).await.is_completed());
}
