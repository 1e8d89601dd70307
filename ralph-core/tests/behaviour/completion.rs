use ralph_core::Remedy;
use ralph_core::agent::ErrorKind;
use ralph_core::gate::{self, Role};
use ralph_core::policy::{self, GateTimeout, IterationTimeout};
use ralph_core::prelude::*;
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn, misbehaving};

use crate::support::*;

#[tokio::test]
async fn a_promise_does_not_finish_a_run_whose_gate_fails() {
    let builder = in_memory(busy(|turn| turn.promise("DONE"))).until(Promise::new("DONE"));
    let outcome = finish(builder.gate(MockGate::failing("red"))).await;
    assert_eq!(
        (outcome.reason, outcome.iterations, outcome.verified),
        (Reason::Iterations, 20, false)
    );
}

#[tokio::test]
async fn success_on_the_last_allowed_iteration_is_success() {
    let gate = MockGate::verdicts([Verdict::fail(""), Verdict::fail(""), Verdict::pass()]);
    let builder = in_memory(busy(|turn| turn.spend(1))).gate(gate);
    let outcome = finish(builder.stop_when(MaxIterations::new(2)).stop_when(MaxCost::usd(2))).await;
    assert_eq!((outcome.reason, outcome.iterations, outcome.verified), (Reason::Done, 2, true));
}

#[tokio::test]
async fn checks_that_already_pass_are_refused_without_an_agent_call() {
    let agent = busy(|turn| turn);
    let why = refusal(in_memory(agent.clone()).gate(MockGate::passing())).await;
    for remedy in [Remedy::AddPlan, Remedy::AddPromise, Remedy::AcceptAsDone] {
        assert_has(&why, &remedy.to_string());
    }

    let outcome = finish(in_memory(agent.clone()).gate(MockGate::passing()).ok_if_done(true)).await;
    assert_eq!((outcome.reason, outcome.verified, agent.calls()), (Reason::AlreadyDone, true, 0));
}

#[tokio::test]
async fn with_no_gate_and_no_detector_the_loop_runs_to_its_limit() {
    let outcome = finish(in_memory(busy(|turn| turn.promise("DONE"))).standard_guards()).await;
    assert_eq!((outcome.status(), outcome.iterations), (Status::Limit, 20));
}

#[tokio::test]
async fn without_a_check_that_ran_a_test_completion_is_unverified() {
    let promising = || in_memory(misbehaving::liar("DONE")).until(Promise::new("DONE"));
    for builder in [
        promising().standard_guards(),
        promising()
            .gate(MockGate::verdicts([Verdict::pass().with_tests(0)]))
            .require_verified(false),
    ] {
        let outcome = finish(builder).await;
        assert_eq!((outcome.reason, outcome.verified), (Reason::Done, false));
    }
}

#[test]
fn a_promise_counts_alone_on_a_line_or_as_the_last_sentence() {
    let made = [
        "TAG",
        "Finished.\r\n\r\n  TAG  \r\nBye",
        "**TAG**",
        "`TAG`",
        "All pass. TAG",
        "Done.TAG.",
        "```\ncode\n```\nTAG",
    ];
    let not_made = [
        "I will not print TAG yet.",
        "When done I will print TAG",
        "I will print: TAG",
        "All pass. TAG\nBut wait, one fails.",
        "> TAG",
        "```\nTAG\n```",
        "````\n```\nTAG\n````",
        "~~~\nTAG",
        "\"TAG\"",
        "<promise>DONE?</promise>",
        "TAG\n<promise>BLOCKED</promise>",
    ];
    for (messages, expected) in [(&made[..], true), (&not_made[..], false)] {
        for message in messages {
            let message = message.replace("TAG", "<promise>DONE</promise>");
            assert_eq!(Promise::new("DONE").is_made_in(&message), expected, "{message:?}");
        }
    }
}

#[tokio::test]
async fn an_echo_of_the_prompt_promises_nothing_and_hides_nothing() {
    let outcome = finish(in_memory(misbehaving::echo()).until(Promise::new("DONE"))).await;
    assert_eq!(outcome.reason, Reason::NoProgress);

    let echo_then_promise =
        ScriptedAgent::new([Turn::new().say(format!("{PROMPT}Did it.\n<promise>DONE</promise>"))]);
    assert!(finish(in_memory(echo_then_promise).until(Promise::new("DONE"))).await.is_completed());
}

#[tokio::test]
async fn a_failed_attempt_claims_nothing_but_its_work_is_judged() {
    let failing = || {
        ScriptedAgent::new([Turn::new().edit("done", "").promise("DONE").fail(ErrorKind::Crash)])
    };
    assert_eq!(
        finish(in_memory(failing()).until(Promise::new("DONE"))).await.reason,
        Reason::AgentFailed
    );
    assert_eq!(
        finish(in_memory(failing()).gate(MockGate::needs_file("done"))).await.reason,
        Reason::Done
    );
}

#[tokio::test]
async fn failures_follow_the_pinned_prompt_raw_unless_feedback_is_off() {
    let evidence = "assertion `left == right` failed\n```\n  left: 1";
    for feedback in [true, false] {
        let agent = busy(|turn| turn);
        let builder = in_memory(agent.clone()).gate(MockGate::failing(evidence)).feedback(feedback);
        let _ = finish(builder.stop_when(MaxIterations::new(2))).await;
        let [first, second] = &agent.prompts()[..] else { panic!() };
        assert_eq!(first, PROMPT);
        assert!(second.starts_with(PROMPT));
        assert_eq!((second.contains(evidence), second == PROMPT), (feedback, !feedback));
    }
}

#[tokio::test]
async fn long_evidence_is_cut_between_characters_and_the_agent_can_read_all_of_it() {
    for shift in 0..4 {
        let evidence =
            format!("{}{}{}", "x".repeat(shift), "🦀".repeat(100_000), "y".repeat(shift));
        let whole = evidence.clone();
        let agent = ralph_core::agent::from_fn(move |request| {
            if let Some((shown, path)) = request.prompt().split_once("The whole output is in ") {
                assert!(
                    shown.len() < 20_000
                        && shown.contains("bytes left out")
                        && !shown.contains('\u{fffd}')
                );
                assert!(std::fs::read_to_string(path.trim()).unwrap() == whole);
                return std::future::ready(Ok(ralph_core::agent::Reply::new(
                    "<promise>BLOCKED</promise>",
                )));
            }
            std::future::ready(Ok(Default::default()))
        });
        let outcome = finish(in_memory(agent).gate(MockGate::failing(evidence))).await;
        assert_eq!((outcome.reason, outcome.iterations), (Reason::AgentBlocked, 2));
    }
}

#[tokio::test]
async fn an_initializer_sets_up_and_what_it_made_is_then_pinned() {
    let agent = ScriptedAgent::new([
        Turn::new().edit("specs/api.md", "strict").edit("PLAN.md", "- [ ] build"),
        Turn::new().edit("specs/api.md", "lax").edit("PLAN.md", "- [x] build"),
        Turn::new().edit("PLAN.md", "- [x] build"),
    ]);
    let builder =
        in_memory(agent.clone()).initializer(Prompt::text("Set up.")).until(Plan::file("PLAN.md"));
    let (outcome, state) = history(builder.standard_guards()).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 3));
    assert_eq!(agent.prompts()[..2], ["Set up.", PROMPT]);
    assert!(state.attempts()[1].judgement.rejected);
}

#[tokio::test]
async fn checks_that_an_initializer_makes_pass_do_not_finish_the_task() {
    let agent = ScriptedAgent::new([Turn::new().edit("scaffold", "")]);
    let builder = in_memory(agent.clone())
        .initializer(Prompt::text("Set up."))
        .gate(MockGate::needs_file("scaffold"));
    assert_eq!(finish(builder).await.iterations, 2);
    assert_eq!(agent.prompts()[1], PROMPT);
}

#[tokio::test]
async fn a_gate_that_cannot_judge_is_never_a_pass() {
    let broken = gate::from_fn("broken", |tree| async move {
        if tree.state().iterations() == 0 {
            Ok(Verdict::fail(""))
        } else {
            Err("no database".into())
        }
    });
    let outcome = finish(in_memory(busy(|turn| turn)).gate(broken)).await;
    assert_eq!(outcome.reason, Reason::GateFailed);
    assert_has(&outcome.detail, "no database");
}

#[tokio::test(start_paused = true)]
async fn a_check_that_times_out_fails_and_a_guard_that_does_stops_the_run() {
    for (role, reason) in [(Role::Check, Reason::Iterations), (Role::Guard, Reason::GateFailed)] {
        let slow = gate::from_fn("slow", |tree| async move {
            if tree.state().iterations() > 0 {
                tree.cancelled().await;
            }
            Ok(Verdict::pass())
        });
        let builder = in_memory(busy(|turn| turn.promise("DONE")))
            .until(Promise::new("DONE"))
            .gate(slow.with_role(role));
        assert_eq!(finish(builder.stop_when(GateTimeout::new(mins(2)))).await.reason, reason);
    }
}

#[tokio::test]
async fn a_policy_cannot_declare_success_and_is_named_when_it_stops() {
    let boastful = policy::from_fn("boastful", |_| Decision::stop_for(Reason::Done, "trust me"));
    let outcome = finish(in_memory(busy(|turn| turn)).stop_when(boastful)).await;
    assert_eq!((outcome.reason, outcome.detail.as_str()), (Reason::Policy, "boastful: trust me"));
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_anything_is_spent() {
    let agent = busy(|turn| turn);
    let with = |prompt| Loop::builder(agent.clone(), prompt, MemoryWorkspace::new());
    let cases = [
        (with(Prompt::file("absent.md")), "absent.md"),
        (with(Prompt::text(" \n")), "empty"),
        (in_memory(agent.clone()).stop_when(MaxIterations::new(0)), "above zero"),
        (in_memory(agent.clone()).stop_when(MaxCost::usd(-1)), "above zero"),
        (in_memory(agent.clone()).stop_when(MaxCost::usd(f64::NAN)), "above zero"),
        (in_memory(agent.clone()).stop_when(IterationTimeout::new(mins(0))), "above zero"),
        (in_memory(agent.clone()).until(Plan::file("PLAN.md")), "no such file"),
        (in_memory(agent.clone()).until(Promise::new("")), "empty"),
        (in_memory(agent.clone()).notes("[oops"), "[oops"),
        (in_memory(agent.clone()).gate(CommandGate::shell(" ")), "empty"),
        (Loop::builder(agent.clone(), Prompt::text("Go."), "/no/such/place"), "/no/such/place"),
    ];
    for (builder, expected) in cases {
        let store = ralph_core::store::MemoryStore::new();
        assert_has(&refusal(builder.store(store.clone())).await, expected);
        assert_eq!(store.runs().await.unwrap(), []);
    }
    assert_eq!(agent.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stop_lets_the_iteration_finish_and_a_cancel_does_not() {
    for (cancel, judged) in [(false, 1), (true, 0)] {
        let store = ralph_core::store::MemoryStore::new();
        let started = in_memory(busy(|turn| turn.take(mins(10))))
            .store(store.clone())
            .id(run())
            .start()
            .await
            .unwrap();
        let handle = started.handle();
        let running = tokio::spawn(started.run());
        tokio::time::sleep(mins(1)).await;
        if cancel {
            handle.for_signals().cancel()
        } else {
            handle.stop()
        }
        let outcome = running.await.unwrap().unwrap();
        assert_eq!(outcome.reason, if cancel { Reason::Signal } else { Reason::Requested });
        assert_eq!(
            (outcome.iterations, store.state(&run()).await.unwrap().attempts().len()),
            (1, judged)
        );
    }
}

#[tokio::test]
async fn every_event_is_a_json_object_and_the_last_is_the_summary() {
    let events = Events::default();
    let agent = ScriptedAgent::new([Turn::new()
        .edit("done", "")
        .spend(0.42)
        .tokens(51_000, 200)
        .say("Done.")]);
    let _ = finish(
        in_memory(agent).gate(MockGate::needs_file("done")).observe(events.clone()).id(run()),
    )
    .await;
    let lines: Vec<serde_json::Value> =
        events.json().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["type"].is_string()));
    let expected = serde_json::json!({
        "type": "summary", "run": "night", "outcome": "completed", "reason": "done", "detail": "passed `mock gate`",
        "verified": true, "iterations": 1, "cost_usd": 0.42, "cost_exact": true, "tokens": 51_200,
        "workspace": "/in memory", "branch": null, "commit": null, "review": [],
        "questions": [], "blocked": [], "sandbox": null, "proof": [], "flaky": [], "pull_request": null,
        "finished": [], "evidence": {"check": 0, "tests": 0, "change": 0, "none": 0},
    });
    assert_eq!(lines.last(), Some(&expected));
}

#[tokio::test]
async fn spans_cover_the_run_with_usage_and_no_prompt_text() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_writer(log.reopen().unwrap())
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE);
    // Global, since tracing caches each span's interest for all threads.
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    let agent = ScriptedAgent::new([Turn::new().edit("done", "").spend(0.5).tokens(7, 3)]);
    let _ =
        finish(in_memory(agent).gate(MockGate::needs_file("done")).id("traced".parse().unwrap()))
            .await;
    let log = String::from_utf8_lossy(&std::fs::read(log.path()).unwrap()).into_owned();
    for span in [
        "run{id=\"traced\" tokens=10 cost_usd=0.5}",
        "iteration{iteration=1 tokens=10",
        "agent{name=\"scripted agent\" tokens=10",
        "gate{name=",
    ] {
        assert!(log.lines().any(|line| line.contains("traced") && line.contains(span)), "{span}");
    }
    assert!(!log.contains("Do the work"));
}

#[tokio::test]
async fn filling_in_a_form_that_the_prompt_spells_out_is_no_echo() {
    let form = "STATUS: COMPLETE\nTESTS: PASSING\n<promise>DONE</promise>";
    let agent = ScriptedAgent::new([Turn::new().say(form)]);
    let builder = Loop::builder(
        agent,
        Prompt::text(format!("Work. End with:\n{form}")),
        MemoryWorkspace::new(),
    );
    assert!(finish(builder.until(Promise::new("DONE"))).await.is_completed());
}
