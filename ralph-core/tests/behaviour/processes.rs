use std::time::Duration;

use ralph_core::Hook;
use ralph_core::agent::ErrorKind;
use ralph_core::policy::IterationTimeout;
use ralph_core::prelude::*;
use ralph_core::process::{Command, Environment, Lines, Output, Supervisor};

use crate::support::*;

fn once(builder: ralph_core::LoopBuilder) -> ralph_core::LoopBuilder {
    builder.stop_when(MaxIterations::new(1))
}

#[tokio::test]
async fn children_of_agents_gates_and_hooks_end_with_them_although_they_hold_stdout() {
    let project = Project::plain();
    let lifeline = Lifeline::new(&project);
    let builder = project.in_place(CommandAgent::shell(format!("{}; touch done", lifeline.leak())));
    let builder = builder.gate(CommandGate::shell(format!("{}; test -e done", lifeline.leak())));
    assert!(finish(builder.on_stop(Hook::shell(lifeline.leak()))).await.is_completed());
    lifeline.released().await;
}

#[tokio::test]
async fn a_child_that_detaches_as_its_parent_exits_is_still_found() {
    let project = Project::plain();
    let lifeline = Lifeline::new(&project);
    let detach = "exec 3<> ../lifeline; date +%N > work; $(command -v setsid) nohup env sleep 300 > /dev/null 2>&1 &";
    let builder =
        project.in_place(CommandAgent::shell(detach)).stop_when(ralph_core::policy::Stall::off());
    assert_eq!(finish(builder.stop_when(MaxIterations::new(100))).await.iterations, 100);
    lifeline.released().await;
}

#[tokio::test]
async fn a_timeout_kills_an_agent_that_ignores_the_polite_signal() {
    let project = Project::plain();
    let lifeline = Lifeline::new(&project);
    let agent = CommandAgent::shell(format!("trap '' TERM; {}; sleep 300", lifeline.leak()));
    let (_, state) = history(
        once(project.in_place(agent)).stop_when(IterationTimeout::new(Duration::from_millis(300))),
    )
    .await;
    assert_eq!(state.attempts()[0].error_kind(), Some(ErrorKind::Timeout));
    lifeline.released().await;
}

#[tokio::test]
async fn a_command_gets_the_polite_signal_although_each_read_is_dropped_at_its_first_wait() {
    let project = Project::plain();
    let supervisor = Supervisor::new(&project.dir, Environment::from_vars(project.vars()));
    let script = "trap 'exit 7' TERM; sleep 300 & echo ready; wait";
    let mut child = supervisor.spawn(Command::new("sh").arg("-c").arg(script)).await.unwrap();
    assert!(matches!(child.read(std::future::pending()).await.unwrap(), Output::Stdout(_)));
    let exit = loop {
        tokio::select! {
            biased;
            output = child.read(async {}) => if let Output::Exited(exit) = output.unwrap() {
                break exit;
            },
            () = async {} => tokio::task::yield_now().await,
        }
    };
    assert_eq!(exit.code(), Some(7));
}

#[tokio::test]
async fn dropping_the_future_kills_its_children_and_no_other_loops() {
    let (ours, theirs) = (Project::plain(), Project::plain());
    let mut running = Vec::new();
    for project in [&ours, &theirs] {
        let lifeline = Lifeline::new(project);
        let agent = CommandAgent::shell(format!("{}; touch started; wait", lifeline.leak()));
        running
            .push((tokio::spawn(project.in_place(agent).start().await.unwrap().run()), lifeline));
        eventually("the agent has started", || project.dir.join("started").exists()).await;
    }
    running[0].0.abort();
    running[0].1.released().await;
    assert!(running[1].1.is_held());
    running[1].0.abort();
    running[1].1.released().await;
}

#[tokio::test]
async fn a_panic_in_the_host_leaves_no_child() {
    let project = Project::plain();
    let lifeline = Lifeline::new(&project);
    let agent = CommandAgent::shell(format!("{}; touch ready; wait", lifeline.leak()));
    let (run, ready) = (project.in_place(agent).start().await.unwrap(), project.dir.join("ready"));
    let host = tokio::spawn(async move {
        tokio::select! {
            _ = run.run() => {}
            () = eventually("the agent is ready", || ready.exists()) => panic!("a bug in the host"),
        }
    });
    assert!(host.await.unwrap_err().is_panic());
    lifeline.released().await;
}

#[tokio::test]
async fn a_big_prompt_arrives_whole_at_an_agent_that_writes_before_it_reads() {
    let project = Project::plain();
    let prompt = "é語🦀 and so on\r\n".repeat(20_000);
    project.write("PROMPT.md", &prompt);
    let _ =
        finish(once(project.in_place(CommandAgent::shell("head -c 300000 /dev/zero; cat > got"))))
            .await;
    assert!(std::fs::read_to_string(project.dir.join("got")).unwrap() == prompt);
    assert_eq!(
        history(once(project.in_place(CommandAgent::shell("true")))).await.1.attempts()[0].error,
        None
    );
}

#[tokio::test]
async fn a_huge_line_and_invalid_text_do_not_lose_the_final_message() {
    let project = Project::plain();
    let noise =
        r"printf '\377\376 start\n'; head -c 10000000 /dev/zero | tr '\0' x; printf '\n\303\n'";
    let agent = CommandAgent::shell(format!("{noise}; echo '<promise>DONE</promise>'"));
    let gate = CommandGate::shell(format!("{noise}; echo 'Ran 3 tests in 0.1s'"));
    let (outcome, state) =
        history(project.in_place(agent).gate(gate).until(Promise::new("DONE"))).await;
    assert_eq!((outcome.reason, state.attempts()[0].judgement.tests()), (Reason::Done, Some(3)));
}

#[test]
fn lines_are_the_same_wherever_the_stream_is_cut() {
    let stream = "é語\r\n\n🦀 last".as_bytes();
    for cut in 0..=stream.len() {
        let (mut lines, mut seen) = (Lines::default(), Vec::new());
        [&stream[..cut], &stream[cut..]]
            .iter()
            .for_each(|bytes| lines.push(bytes, |line| seen.push(line.to_owned())));
        lines.finish(|line| seen.push(line.to_owned()));
        assert_eq!(seen, ["é語", "", "🦀 last"]);
    }
}

#[tokio::test]
async fn a_transcript_is_capped_and_keeps_its_end() {
    let project = Project::plain();
    let agent = CommandAgent::shell("head -c 80000000 /dev/zero; echo the end");
    let _ = finish(once(project.in_place(agent)).store(project.store())).await;
    let transcript = "../state/night/attempts/0001/transcript.log";
    assert!(
        project.sh(&format!("wc -c < {transcript}")).trim().parse::<u64>().unwrap() <= 64 << 20
    );
    assert_eq!(project.sh(&format!("tail -c 8 {transcript}")), "the end");
    assert!(project.sh(&format!("ls -l {transcript}")).starts_with("-rw-------"));
}

#[tokio::test]
async fn secrets_are_withheld_listed_by_name_and_never_journalled() {
    let project = Project::plain();
    let secret = [
        "GITHUB_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "SSH_AUTH_SOCK",
        "PGPASSWORD",
        "npm_config__authToken",
        "MODEL_API_KEY",
        "PASSED_KEY",
    ];
    let plain = ["KEYBOARD", "MONKEY", "MAX_THINKING_TOKENS", "EDITOR"];
    let vars = secret.iter().chain(&plain).map(|name| (name.to_string(), "hunter2".to_owned()));
    let vars = vars
        .chain([("DATABASE_URL".into(), "postgres://me:hunter2@db/x".into())])
        .chain(project.vars());
    let events = Events::default();
    let names = "env | grep hunter2 | cut -d= -f1 | LC_ALL=C sort | xargs";
    let builder = project
        .in_place(CommandAgent::shell(format!("{names} > ../agent")).credential("MODEL_API_KEY"));
    let builder = builder
        .gate(CommandGate::shell(format!("{names} > ../gate; false")).named("gate"))
        .store(project.store());
    let _ = finish(
        once(builder)
            .environment(Environment::from_vars(vars).pass("PASSED_KEY"))
            .observe(events.clone()),
    )
    .await;
    assert_eq!(
        project.sh("cat ../agent"),
        "EDITOR KEYBOARD MAX_THINKING_TOKENS MODEL_API_KEY MONKEY PASSED_KEY"
    );
    assert_eq!(project.sh("cat ../gate"), "EDITOR KEYBOARD MAX_THINKING_TOKENS MONKEY PASSED_KEY");
    assert_eq!(events.json().matches("GITHUB_TOKEN").count(), 1);
    assert_eq!(project.sh("grep -rl 'me:hunter2\\|=hunter2\\|\"hunter2' ../state || true"), "");
}

#[tokio::test]
async fn a_missing_program_is_refused_but_one_that_the_agent_is_to_write_is_not() {
    let project = Project::git("echo ./hello > check.sh");
    assert_has(
        &refusal(project.in_place(CommandAgent::shell("no-such-agent --go"))).await,
        "no-such-agent",
    );
    for gate in [
        "no-such-tool test",
        "CI=1 no-such-tool | cat",
        "true && no-such-tool",
        "./absent.sh",
        "sh absent.sh",
    ] {
        assert_has(
            &refusal(project.in_clone(shell(&["true"])).gate(CommandGate::shell(gate))).await,
            "was not found",
        );
        assert_eq!(
            project.sh("git for-each-ref --format='%(refname)'; ls ../state/worktrees"),
            "refs/heads/main"
        );
    }
    for gate in [
        "sh check.sh",
        "test \"$(./hello)\" = hi",
        "if false; then exit 0; fi; exit 1",
        "false && ./built-later",
        "f() { false; }; f",
    ] {
        project.in_place(shell(&["true"])).gate(CommandGate::shell(gate)).dry_run().await.unwrap();
    }
    let initialized =
        project.in_place(shell(&["echo true > made.sh"])).initializer(Prompt::text("Set up."));
    assert!(finish(initialized.gate(CommandGate::shell("sh made.sh"))).await.is_completed());
}

#[tokio::test]
async fn hooks_get_the_summary_on_stdin_and_change_no_outcome() {
    let project = Project::git("");
    let events = Events::default();
    let builder = project
        .in_clone(shell(&["touch one", "touch two"]))
        .gate(CommandGate::shell("test -e two"));
    let builder =
        builder.on_iteration(Hook::shell("cat >> ../../../each; touch hook-made; exit 9"));
    let builder = builder.on_stop(
        Hook::shell("cat > ../../../last; sleep 300").with_timeout(Duration::from_secs(1)),
    );
    assert!(finish(builder.observe(events.clone())).await.is_completed());
    assert_eq!(project.sh("grep -c '\"outcome\":\"running\"' ../each"), "2");
    assert_has(&project.sh("cat ../last"), "\"outcome\":\"completed\"");
    assert_eq!(events.json().matches("failed: ").count(), 3);
    assert_eq!(project.sh("git ls-tree --name-only ralph/night | xargs"), "PROMPT.md one two");
}
