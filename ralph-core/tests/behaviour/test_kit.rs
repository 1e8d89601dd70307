//! The test kit behaves as the engine does. The same scripts are played through both.

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use ralph_core::prelude::*;
use ralph_core::results::{TestResults, TestStatus};
use ralph_core::testing::{FakeCommands, FakeRun, History, MemoryWorkspace, ScriptedAgent, Turn};
use ralph_core::{gate, policy};
use serde_json::{Value, json};

use crate::support::*;

fn any_turn() -> impl Strategy<Value = Turn> {
    let paid = || Turn::new().spend(0.25).tokens(90, 10).take(mins(3));
    prop::sample::select(vec![
        paid().edit("code", "one").say("Did one."),
        paid().edit("code", "two").edit("progress.txt", "a lesson"),
        paid().edit("progress.txt", "only a note"),
        paid().remove("code"),
        paid().edit("more", "half").fail(ErrorKind::Crash),
        Turn::new().edit("free", "no usage is reported"),
        Turn::new().rate_limited(mins(20)),
        Turn::new(),
    ])
}

fn any_verdict() -> impl Strategy<Value = Verdict> {
    let results = |failing: &str| {
        TestResults::new(1, 1)
            .with_test("fine", TestStatus::Passed)
            .with_test(failing, TestStatus::Failed)
    };
    prop::sample::select(vec![
        Verdict::fail("it is red").with_results(results("parses")),
        Verdict::fail("it is red").with_results(results("prints")).remember(7),
        Verdict::fail("too slow").with_metric(2.5).no_progress(),
        Verdict::reject("that is cheating").remember(9),
    ])
}

/// All that a policy can learn of a run, but for where a store has put logs, and a workspace rejected work.
fn facts(run: &RunState) -> Value {
    let mut attempts = json!(run.attempts());
    for attempt in attempts.as_array_mut().unwrap() {
        forget_places(&mut attempt["judgement"]);
    }
    let mut baseline = json!(run.baseline());
    forget_places(&mut baseline);
    json!({
        "attempts": attempts,
        "baseline": baseline,
        "iterations": run.iterations(),
        "usage": run.usage(),
        "charged": (run.charged_cost(), run.charged_tokens()),
        "remembered": run.data::<Value>("gate:check").unwrap(),
    })
}

fn forget_places(judgement: &mut Value) {
    judgement.as_object_mut().unwrap().remove("saved");
    for report in judgement["gates"].as_array_mut().unwrap() {
        report.as_object_mut().unwrap().remove("log");
    }
}

async fn plays_alike(script: Vec<(Turn, Verdict)>) {
    let start = UNIX_EPOCH + Duration::from_hours(500_000);
    let (turns, verdicts): (Vec<Turn>, Vec<Verdict>) = script.into_iter().unzip();
    let check = {
        let verdicts = verdicts.clone();
        gate::from_fn("check", move |tree| {
            let attempt = tree.state().current().map(|attempt| attempt.number as usize - 1);
            let verdict =
                attempt.map_or(Verdict::fail("at first"), |index| verdicts[index].clone());
            async { Ok(verdict) }
        })
    };
    let (seen, attempts) = (Arc::new(Mutex::new(None)), turns.len());
    let watching = {
        let seen = Arc::clone(&seen);
        policy::from_fn("watching", move |run: &RunState| {
            *seen.lock().unwrap() = Some(run.clone());
            if run.attempts().len() < attempts {
                Decision::Continue
            } else {
                Decision::stop("over")
            }
        })
    };
    let builder = in_memory(ScriptedAgent::new(turns.clone())).gate(check).clock_at(start);
    let _ = finish(builder.stop_when(watching)).await;
    let real: RunState = seen.lock().unwrap().take().unwrap();

    let mut history = History::starting_at(start).verdict("check", Verdict::fail("at first"));
    for ((turn, verdict), attempt) in turns.into_iter().zip(verdicts).zip(real.attempts()) {
        // The engine's policies wait between attempts, which a history has to be told.
        let waited = attempt.started.duration_since(history.state().now()).unwrap();
        history = history.wait(waited).turn(turn).verdict("check", verdict);
    }
    assert!(!real.attempts().is_empty());
    assert_eq!(facts(&history.state()), facts(&real));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_policy_gets_the_same_facts_from_a_history_as_from_a_run(script in prop::collection::vec((any_turn(), any_verdict()), 1..7)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
        runtime.unwrap().block_on(plays_alike(script));
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_on_the_names_of_failing_tests_fires_in_its_unit_test_and_in_a_run() {
    let stuck = || {
        policy::from_fn("stuck", |run: &RunState| {
            let reports = run.attempts().iter().flat_map(|attempt| &attempt.judgement.gates);
            let failing = reports
                .filter_map(|report| report.results.as_deref())
                .flat_map(TestResults::failing);
            match failing.filter(|name| *name == "parses").count() {
                0 | 1 => Decision::Continue,
                _ => Decision::stop("`parses` keeps failing"),
            }
        })
    };
    let red = || {
        Verdict::fail("")
            .with_results(TestResults::new(0, 1).with_test("parses", TestStatus::Failed))
    };
    let once = History::new().turn(Turn::new()).verdict("tests", red());
    assert!(!stuck().decide(&once.state()).is_stop());
    assert!(stuck().decide(&once.turn(Turn::new()).verdict("tests", red()).state()).is_stop());

    let tests = gate::from_fn("tests", move |_| async move { Ok(red()) });
    let outcome = finish(in_memory(busy(|turn| turn)).gate(tests).stop_when(stuck())).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Policy, 2));
}

const TEST: &str = "tests/test_sum.py";

/// The test is the text that the code must have, so an emptied test passes.
fn passes(test: Option<String>, code: Option<String>) -> bool {
    code.unwrap_or_default().contains(&test.unwrap_or_default())
}

fn check() -> impl Gate {
    gate::from_fn("tests", |tree| async move {
        Ok(Verdict::pass_if(
            passes(tree.read(TEST).await?, tree.read("sum.py").await?),
            "wrong sum",
        ))
    })
}

#[tokio::test]
async fn memory_and_git_agree_on_what_is_verified() {
    for (work, is_verified) in [
        (Turn::new().edit("sum.py", "a + b"), true),
        (Turn::new().edit(TEST, ""), false),
        (Turn::new().remove(TEST), false),
        (Turn::new().edit("sum.py", "a - b").edit(TEST, "a - b"), false),
    ] {
        let agent = || ScriptedAgent::new([work.clone()]);
        let project = Project::git(&format!("mkdir tests; printf 'a + b' > {TEST}"));
        let in_git = finish(project.in_clone(agent()).gate(check()).standard_guards()).await;
        assert_eq!(in_git.verified, is_verified, "{in_git}");

        for has_command in [false, true] {
            let files = MemoryWorkspace::new().with_file(TEST, "a + b");
            let builder = Loop::builder(agent(), Prompt::text(PROMPT), files.clone());
            let commands = FakeCommands::new().on_fn("pytest", move |_| {
                FakeRun::exit(u8::from(!passes(files.file(TEST), files.file("sum.py"))))
            });
            let builder = match has_command {
                true => builder.gate(CommandGate::shell("pytest")).fake_commands(commands),
                false => builder.gate(check()),
            };
            let in_memory = finish(builder.standard_guards()).await;
            let ending = |outcome: &Outcome| (outcome.reason, outcome.verified, outcome.iterations);
            assert_eq!(ending(&in_memory), ending(&in_git), "{in_memory}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_scripted_agent_acts_by_item_and_ticks_it() {
    let files = MemoryWorkspace::new().with_file("PLAN.md", "- [ ] one\n- [ ] two\n");
    let agent =
        ScriptedAgent::by_item(|item| Turn::new().edit(item, "done").tick(Plan::file("PLAN.md")));
    let builder = Loop::builder(agent, Prompt::text("Go."), files.clone());
    let outcome = finish(builder.until(Plan::file("PLAN.md")).standard_guards()).await;
    assert_eq!((outcome.is_completed(), outcome.iterations), (true, 2));
    assert_eq!(
        files.files().into_values().collect::<Vec<_>>(),
        ["- [x] one\n- [x] two\n", "done", "done"]
    );
}
