//! Lanes that take their items from a `TaskSource`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ralph_core::agent::{AgentError, Reply};
use ralph_core::prelude::*;
use ralph_core::run::Attempt;
use ralph_core::testing::{FakeCommands, FakeRun, MockGate};
use ralph_parallel::source::{self, PlanFile, Progress, Task};
use ralph_parallel::{Parallel, TaskSource};

use crate::rig::*;

/// `c` waits for `a`. A report takes half a minute.
#[derive(Default)]
struct Tracker {
    open: Mutex<Vec<Task>>,
    heard: Mutex<Vec<(String, Progress)>>,
    is_down: Mutex<bool>,
}

impl Tracker {
    fn with(ids: &str) -> Arc<Self> {
        let task = |id: char| Task::new(id, id).with_details(format!("All about {id}."));
        Arc::new(Self { open: Mutex::new(ids.chars().map(task).collect()), ..Self::default() })
    }

    fn heard_of(&self, id: &str) -> Vec<Progress> {
        self.heard
            .lock()
            .unwrap()
            .iter()
            .filter(|heard| heard.0 == id)
            .map(|heard| heard.1.clone())
            .collect()
    }
}

#[async_trait]
impl TaskSource for Tracker {
    async fn tasks(&self) -> Result<Vec<Task>, BoxError> {
        let open = self.open.lock().unwrap();
        Ok(open
            .iter()
            .map(|task| task.clone().waiting(task.id == "c" && open[0].id == "a"))
            .collect())
    }

    async fn report(&self, _: &RunId, id: &str, progress: &Progress) -> Result<(), BoxError> {
        if *progress != Progress::Started {
            tokio::time::sleep(Duration::from_secs(30)).await;
            if *self.is_down.lock().unwrap() {
                return Err("it is down".into());
            }
            self.open.lock().unwrap().retain(|task| task.id != id);
        }
        self.heard.lock().unwrap().push((id.into(), progress.clone()));
        Ok(())
    }
}

async fn work(call: Call) -> Result<Reply, AgentError> {
    minutes(10).await;
    if call.item == "q" && !call.request.prompt().contains("Blue.") {
        return Ok(Reply::new("<ask>Which colour?</ask>"));
    }
    call.write(&call.item, "done").await;
    Ok(Reply::new("<promise>DONE</promise>"))
}

fn lanes<'a>(rig: &'a Rig, tracker: &Arc<Tracker>) -> Parallel<'a> {
    let commands = FakeCommands::new().on("fails", [FakeRun::exit(1)]);
    Parallel::tasks(Arc::clone(tracker), 2, move || {
        Ok(rig.builder(rig.agent(work)).gate(MockGate::passing()).fake_commands(commands.clone()))
    })
}

#[tokio::test(start_paused = true)]
async fn tasks_are_done_in_the_sources_order_and_it_hears_of_each() {
    let (rig, tracker) = (Rig::new(""), Tracker::with("abc"));
    let add = async {
        minutes(15).await;
        tracker.open.lock().unwrap().push(Task::new("d", "d"));
    };
    let (outcome, ()) = tokio::join!(finish(lanes(&rig, &tracker)), add);
    assert!(outcome.verified, "{outcome}");
    assert_eq!(rig.calls(), "a@0 b@0 c@11 d@15");
    assert_has(&rig.last_prompt("b"), "All about b.");
    assert_eq!(tracker.heard_of("d"), [Progress::Started, Progress::Merged]);
    assert_eq!(rig.files.files().into_keys().collect::<String>(), "PLAN.mdabcd");
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_at_any_time_no_task_is_lost_or_merged_twice() {
    for seconds in (5..23 * 60).step_by(20) {
        let (rig, tracker) = (Rig::new(""), Tracker::with("abc"));
        let _ =
            tokio::time::timeout(Duration::from_secs(seconds), finish(lanes(&rig, &tracker))).await;
        minutes(1).await;
        assert!(rig.resume(lanes(&rig, &tracker)).await.verified, "{seconds}");
        let state = rig.state().await;
        assert_eq!(
            (state.lanes().len(), state.attempts().iter().flat_map(Attempt::lanes).count()),
            (3, 3),
            "{seconds}"
        );
        assert_eq!(
            (tracker.open.lock().unwrap().len(), rig.files.files().len()),
            (0, 4),
            "{seconds}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_blocks_its_task_in_the_source_until_that_lists_it_again() {
    let (rig, tracker) = (Rig::new(""), Tracker::with("qb"));
    assert_eq!(finish(lanes(&rig, &tracker)).await.reason, Reason::PlanBlocked);
    assert!(
        matches!(&tracker.heard_of("q")[..], [Progress::Started, Progress::Blocked(why)] if why.ends_with("Which colour?"))
    );
    tracker.open.lock().unwrap().push(Task::new("q", "q").with_details("Blue."));
    assert!(rig.resume(lanes(&rig, &tracker)).await.verified);
    assert_eq!(tracker.heard_of("q").pop(), Some(Progress::Merged));
}

#[tokio::test(start_paused = true)]
async fn a_task_whose_check_fails_is_not_merged() {
    let (rig, tracker) = (Rig::new(""), Tracker::with("b"));
    tracker.open.lock().unwrap().push(Task::new("x", "x").with_check("fails"));
    assert_eq!(finish(lanes(&rig, &tracker)).await.reason, Reason::PlanBlocked);
    assert_eq!((rig.file("b"), rig.file("x")), ("done".into(), String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_keeps_failing_stops_the_run_and_hears_the_rest_on_a_resume() {
    for tasks in ["a", "ac"] {
        let (rig, tracker) = (Rig::new(""), Tracker::with(tasks));
        *tracker.is_down.lock().unwrap() = true;
        let ended = lanes(&rig, &tracker).start().await.unwrap().run().await;
        assert_has(
            &ended.map_or_else(|error| error.to_string(), |outcome| outcome.detail),
            "the task source has failed: it is down",
        );
        *tracker.is_down.lock().unwrap() = false;
        assert!(rig.resume(lanes(&rig, &tracker)).await.verified);
        assert_eq!(
            (rig.calls().matches('@').count(), tracker.heard_of("a").pop()),
            (tasks.len(), Some(Progress::Merged))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_changes_meanwhile_is_done_again_and_one_that_is_withdrawn_costs_no_call() {
    let (rig, tracker) = (Rig::new(""), Tracker::with("abc"));
    let edit = async {
        minutes(5).await;
        tracker.open.lock().unwrap()[1].details = "Make it red.".into();
        minutes(10).await;
        tracker.open.lock().unwrap().retain(|task| task.id != "c");
    };
    let (outcome, ()) = tokio::join!(finish(lanes(&rig, &tracker)), edit);
    assert!(outcome.verified, "{outcome}");
    assert_has(&rig.last_prompt("b"), "Make it red.");
    assert_eq!(
        (rig.calls().matches('@').count(), rig.file("b"), rig.file("c")),
        (4, "done".into(), String::new())
    );
}

#[tokio::test(start_paused = true)]
async fn the_run_follows_what_the_source_lists_after_its_last_merge() {
    for (tasks, is_verified) in [("a", false), ("ac", true)] {
        let (rig, tracker) = (Rig::new(""), Tracker::with(tasks));
        let edit = async {
            tokio::time::sleep(Duration::from_secs(610)).await;
            let mut open = tracker.open.lock().unwrap();
            if is_verified { open.truncate(1) } else { open.push(Task::new("d", "d")) }
        };
        let describe = || {
            Ok(rig
                .builder(rig.agent(work))
                .gate(MockGate::passing())
                .stop_when(MaxIterations::new(1)))
        };
        let (outcome, ()) =
            tokio::join!(finish(Parallel::tasks(Arc::clone(&tracker), 2, describe)), edit);
        assert_eq!((outcome.verified, rig.calls()), (is_verified, "a@0".into()), "{outcome}");
    }
}

#[tokio::test]
async fn a_plan_file_keeps_the_contract_and_a_source_that_forgets_does_not() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("plan.md");
    std::fs::write(&file, "\u{feff}- [ ] a\r\n- [ ] b\r\n# Later\r\n- [ ] c\r\n").unwrap();
    let open = async || Ok(PlanFile::new(Plan::file(&file)));
    source::check(open().await.unwrap(), open).await.unwrap();
    assert_eq!(
        std::fs::read_to_string(&file).unwrap(),
        "\u{feff}- [x] a\r\n- [!] b\r\n# Later\r\n- [ ] c\r\n"
    );

    tokio::time::pause();
    let forgetful = source::check(Tracker::with("abc"), async || Ok(Tracker::with("abc"))).await;
    assert_has(&forgetful.unwrap_err().to_string(), "outlasts the process");
}
