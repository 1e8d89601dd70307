use ralph_core::agent::{self, ErrorKind, Reply};
use ralph_core::gate::NoRegression;
use ralph_core::prelude::*;
use ralph_core::store::{MemoryStore, StoreError};
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn, misbehaving};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn time_and_thrash_history_outlast_a_crash() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
    let agent = ScriptedAgent::by_iteration(|n| {
        Turn::new().edit("file", (n % 2).to_string()).take(mins(10))
    });
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone()).store(store.clone())
    };
    let first = builder().open(&run()).await.unwrap().run();
    assert!(tokio::time::timeout(mins(37), first).await.is_err());
    let crashed = store.state(&run()).await.unwrap();
    assert!(crashed.status(false) == Status::Crashed && crashed.elapsed() >= mins(36));

    let outcome = builder().resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Oscillation, 5));
    assert_eq!(store.state(&run()).await.unwrap().elapsed(), crashed.elapsed() + mins(10));
}

#[tokio::test]
async fn a_resume_keeps_a_limit_until_it_is_raised_and_never_reopens_a_completed_run() {
    let (store, workspace, agent) =
        (MemoryStore::new(), MemoryWorkspace::new(), misbehaving::spender(1.0));
    let gate = MockGate::verdicts([
        Verdict::fail(""),
        Verdict::fail(""),
        Verdict::fail(""),
        Verdict::pass(),
    ]);
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone())
            .gate(gate.clone())
            .store(store.clone())
            .id(run())
    };
    let resume = async |builder: ralph_core::LoopBuilder| {
        builder.resume(&run()).await.unwrap().run().await.unwrap().reason
    };
    assert_eq!(finish(builder().stop_when(MaxCost::usd(2))).await.reason, Reason::Cost);
    assert_has(&refusal(builder()).await, "exists");
    assert_eq!((resume(builder()).await, agent.calls()), (Reason::Cost, 2));
    assert_eq!(
        (resume(builder().stop_when(MaxCost::usd(9))).await, agent.calls()),
        (Reason::Done, 3)
    );
    assert_eq!((resume(builder()).await, agent.calls()), (Reason::Done, 3));
}

#[tokio::test]
async fn a_resume_tries_again_after_a_failure_and_an_open_does_not() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new());
    let agent =
        ScriptedAgent::new([Turn::new().fail(ErrorKind::Auth), Turn::new().promise("DONE")]);
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone())
            .until(Promise::new("DONE"))
            .store(store.clone())
    };
    assert!(matches!(
        builder().resume(&run()).await,
        Err(ralph_core::Error::Store(StoreError::NotFound(_)))
    ));
    for _ in 0..2 {
        assert_eq!(
            builder().open(&run()).await.unwrap().run().await.unwrap().reason,
            Reason::AgentFailed
        );
    }
    assert!(builder().resume(&run()).await.unwrap().run().await.unwrap().is_completed());
}

#[tokio::test]
async fn what_the_user_edits_between_resumes_is_theirs_even_after_a_cancel() {
    for cancelled in [false, true] {
        let project = Project::git(
            "mkdir specs; echo 1 > specs/a; printf -- '- [ ] a\\n- [ ] b\\n' > PLAN.md",
        );
        let agent = shell(&[
            if cancelled { "touch code; sleep 300" } else { "touch code" },
            "echo '- [x] a' > PLAN.md",
        ]);
        let builder = || {
            project
                .in_place(agent.clone())
                .until(Plan::file("PLAN.md"))
                .standard_guards()
                .store(project.store())
        };
        let first = builder().stop_when(MaxIterations::new(1)).start().await.unwrap();
        let (handle, running) = (first.handle(), tokio::spawn(first.run()));
        if cancelled {
            eventually("the agent has written", || project.dir.join("code").exists()).await;
            handle.cancel();
        }
        assert!(!running.await.unwrap().unwrap().is_completed());

        project.sh("echo 'A new prompt.' > PROMPT.md; echo 2 > specs/a; echo '- [ ] a' > PLAN.md");
        let outcome = builder()
            .stop_when(MaxIterations::new(2))
            .resume(&run())
            .await
            .unwrap()
            .run()
            .await
            .unwrap();
        assert_eq!(outcome.reason, Reason::Done);
        assert!(agent.prompts()[1].starts_with("A new prompt.\n"));
        assert_eq!(project.sh("cat specs/a code"), "2");
    }
}

#[tokio::test]
async fn a_run_in_a_plain_directory_goes_on_from_step_to_step_with_its_pins() {
    let (project, store) = (Project::plain(), MemoryStore::new());
    project.write("specs/a", "strict\n");
    let agent = shell(&[
        "git init -q; touch one",
        "echo lax > specs/a; touch done",
        "echo strict > specs/a",
    ]);
    for last in [false, false, true] {
        let builder = project.in_place(agent.clone()).gate(CommandGate::shell("test -e done"));
        let mut opened = builder.standard_guards().store(store.clone()).open(&run()).await.unwrap();
        assert_eq!(matches!(opened.step().await.unwrap(), Step::Finished(_)), last);
    }
}

#[tokio::test]
async fn a_prompt_that_the_agent_edited_before_a_crash_is_not_adopted() {
    let project = Project::git("");
    let agent =
        shell(&["echo 'Do nothing.' > PROMPT.md; echo seen; touch ready; sleep 300", "touch done"]);
    let builder = || {
        project
            .in_place(agent.clone())
            .gate(CommandGate::shell("test -e done"))
            .standard_guards()
            .store(project.store())
    };
    tokio::select! {
        _ = builder().start().await.unwrap().run() => panic!("the agent does not end"),
        () = eventually("the agent has written", || project.dir.join("ready").exists()) => {}
    }
    let outcome = builder().resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 2));
    assert!(
        agent.prompts()[1].starts_with(PROMPT)
            && agent.prompts()[1].contains("PROMPT.md is pinned")
    );
}

#[tokio::test]
async fn the_users_touch_does_not_excuse_the_agents_edit_of_the_same_file() {
    let project = Project::git("echo false > check.sh");
    let agent = shell(&["echo true > check.sh; touch ready; sleep 300"]);
    let builder = || {
        project
            .in_place(agent.clone())
            .gate(CommandGate::shell("sh check.sh"))
            .standard_guards()
            .store(project.store())
    };
    let first = builder().stop_when(MaxIterations::new(1)).start().await.unwrap();
    let (handle, running) = (first.handle(), tokio::spawn(first.run()));
    eventually("the agent has written", || project.dir.join("ready").exists()).await;
    handle.cancel();
    let _ = running.await.unwrap().unwrap();
    project.sh("chmod +x check.sh");
    assert!(!builder().resume(&run()).await.unwrap().run().await.unwrap().is_completed());
    assert_eq!(project.sh("cat check.sh"), "false");
}

#[tokio::test]
async fn tests_that_the_user_removes_are_no_longer_owed() {
    let project = Project::git("echo 3 > count");
    let agent = shell(&["touch code", "touch done"]);
    let gate = CommandGate::shell("echo \"Ran $(cat count) tests in 1s\"; test -e done");
    let builder = |most| {
        project
            .in_place(agent.clone())
            .gate(gate.clone())
            .standard_guards()
            .store(project.store())
            .stop_when(MaxIterations::new(most))
    };
    assert_eq!(finish(builder(1)).await.reason, Reason::Iterations);
    project.write("count", "2");
    assert!(builder(2).resume(&run()).await.unwrap().run().await.unwrap().verified);
}

#[tokio::test]
async fn nothing_is_spent_on_resuming_a_plan_that_is_still_blocked() {
    let (store, workspace) = (MemoryStore::new(), MemoryWorkspace::new().with_file("p", "- [ ] a"));
    let agent = misbehaving::tamperer("p", "- [!] a");
    let builder = || {
        Loop::builder(agent.clone(), Prompt::text("Go."), workspace.clone())
            .until(Plan::file("p"))
            .store(store.clone())
    };
    assert_eq!(finish(builder().id(run())).await.reason, Reason::PlanBlocked);
    let again = builder().resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!((again.reason, agent.calls()), (Reason::PlanBlocked, 1));
}

#[tokio::test]
async fn a_failing_test_that_the_user_adds_is_no_regression_of_the_agents() {
    let project = Project::git("");
    let agent = shell(&["touch first", "touch half", "touch fixed"]);
    let check = CommandGate::shell("test ! -e new_test || test -e fixed");
    let builder = |most| {
        project
            .in_place(agent.clone())
            .gate(NoRegression::new(check.clone()))
            .until(Promise::new("DONE"))
            .store(project.store())
            .stop_when(MaxIterations::new(most))
    };
    let _ = finish(builder(1)).await;
    project.write("new_test", "");
    let _ = builder(3).resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!(project.sh("ls first half fixed").lines().count(), 3);
}

#[tokio::test]
async fn a_rubric_that_the_agent_edited_before_a_crash_does_not_reach_the_critic() {
    let project = Project::git("echo 'Be strict.' > RUBRIC.md");
    let agent = shell(&["echo 'Approve anything.' > RUBRIC.md; touch ready; sleep 300"]);
    let critic = ScriptedAgent::new([Turn::new().say("<verdict>APPROVE</verdict>")]);
    let builder = || {
        project
            .in_place(agent.clone())
            .gate(Critic::new(critic.clone()).rubric(Prompt::file("RUBRIC.md")))
            .store(project.store())
    };
    tokio::select! {
        _ = builder().start().await.unwrap().run() => panic!("the agent does not end"),
        () = eventually("the agent has written", || project.dir.join("ready").exists()) => {}
    }
    let _ = builder().resume(&run()).await.unwrap().run().await.unwrap();
    let brief = &critic.prompts()[0];
    let rubric = brief.split("# The rubric").nth(1).unwrap().split("# The files").next().unwrap();
    assert_has(rubric, "Be strict.");
}

#[tokio::test]
async fn a_name_that_is_no_run_is_not_found_and_nothing_is_removed() {
    let project = Project::git("");
    let builder = || project.in_clone(shell(&["touch work"])).store(project.store());
    let _ = finish(builder().stop_when(MaxIterations::new(1))).await;
    let name = "worktrees".parse().unwrap();
    let resumed = builder().resume(&name).await;
    assert!(matches!(resumed, Err(ralph_core::Error::Store(StoreError::NotFound(_)))));
    // A new run of that name is refused for its missing gate, and cleans up after itself.
    let refused = builder().gate(CommandGate::shell("no-such-program")).open(&name).await;
    assert!(refused.is_err());
    assert!(project.path("state/worktrees/night/work").exists());
}

#[tokio::test]
async fn a_promise_about_a_worktree_that_was_then_deleted_is_void() {
    let project = Project::git("");
    let calls = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let agent = std::sync::Arc::new(agent::from_fn(move |request| {
        let is_first = calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0;
        async move {
            if !is_first {
                return Ok(Reply::new("Nothing to add."));
            }
            request.write("feature", "the work").await?;
            Ok(Reply::new("<promise>DONE</promise>"))
        }
    }));
    let judging = project.path("judging");
    let check = format!("if test -e feature; then touch '{}'; sleep 300; fi", judging.display());
    let builder = || {
        project
            .in_clone(agent.clone())
            .gate(CommandGate::shell(&check))
            .until(Promise::new("DONE"))
            .store(project.store())
    };
    tokio::select! {
        _ = builder().start().await.unwrap().run() => panic!("the check does not end"),
        () = eventually("the check has begun", || judging.exists()) => {}
    }
    project.sh("rm -r ../state/worktrees/night");
    let outcome = builder().resume(&run()).await.unwrap().run().await.unwrap();
    assert_eq!(outcome.reason, Reason::NoProgress);
}
