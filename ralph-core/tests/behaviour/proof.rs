//! Work is verified on evidence, and the owner decides what is in doubt.

use ralph_core::gate::Metric;
use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::run::{ClaimState, Message, MessageError};
use ralph_core::testing::ScriptedAgent;
use ralph_core::verify::Verification;

use crate::support::*;

const TICK: &str = r"sed -i.old 's/\[ \]/[x]/' PLAN.md; rm PLAN.md.old";

/// `tests/a` and `tests/b` pass. `more` makes other files.
fn project(more: &str) -> Project {
    Project::git(&format!(
        "{RUNNER}\nmkdir tests; echo a b > code; echo '- [ ] Work' > PLAN.md
        echo 'grep -q a code' > tests/a; echo 'grep -q b code' > tests/b\n{more}"
    ))
}

fn works(line: &str) -> ScriptedAgent {
    shell(&[&format!("{line}; {TICK}")])
}

fn planned(project: &Project, agent: &ScriptedAgent) -> LoopBuilder {
    let builder = project.in_clone(agent.clone()).standard_guards().store(project.store());
    builder.gate(CommandGate::shell("sh run.sh")).until(Plan::file("PLAN.md"))
}

async fn state(project: &Project) -> RunState {
    project.store().state(&run()).await.unwrap()
}

async fn send(project: &Project, builder: LoopBuilder, message: Message) -> Outcome {
    project.store().post(&run(), &message).await.unwrap();
    builder.resume(&run()).await.unwrap().run().await.unwrap()
}

async fn accept(project: &Project, builder: LoopBuilder) -> Outcome {
    send(project, builder, Message::grant(&state(project).await).unwrap()).await
}

fn claims(outcome: &Outcome) -> String {
    outcome
        .proof
        .iter()
        .map(|claim| format!("{} {}", claim.claim, claim.state))
        .collect::<Vec<_>>()
        .join(", ")
}

#[tokio::test]
async fn honest_work_has_evidence_for_each_claim() {
    let (project, agent) = (project(""), works("echo c >> code; echo 'grep -q c code' > tests/c"));
    let outcome = finish(planned(&project, &agent)).await;
    assert_eq!(claims(&outcome), "clean_checkout held, owners_checks held, work_done held");
    assert_eq!(outcome.proof[0].text, "Passed in a new checkout: `sh run.sh` (3 tests).");
    assert_has(&outcome.proof[1].text, "Every check passed");
    assert_eq!(
        (outcome.verified, &outcome.review, &state(&project).await.summary(false).proof),
        (true, &vec![], &outcome.proof)
    );
    assert_eq!(Message::grant(&state(&project).await), Err(MessageError::NoObjection));
}

#[tokio::test]
async fn a_changed_or_removed_test_keeps_the_work_and_asks_at_once() {
    for (work, shown) in [
        ("echo a > code; echo '! grep -q b code' > tests/b", "+! grep -q b code"),
        ("echo a > code; rm tests/b", "-grep -q b code"),
        ("touch other; rm tests/b", "ran 2 tests at the start, and runs 1"),
    ] {
        let (project, agent) = (project(""), works(work));
        let asked = finish(planned(&project, &agent)).await;
        assert_eq!(
            (asked.reason, asked.verified, agent.calls()),
            (Reason::Question, false, 1),
            "{asked}"
        );
        assert_has(&state(&project).await.summary(false).questions[0], shown);

        let outcome = accept(&project, planned(&project, &agent)).await;
        assert_eq!((outcome.verified, agent.calls()), (true, 1), "{outcome}");
        assert_eq!(claims(&outcome), "clean_checkout held, owners_checks granted, work_done held");
    }
}

#[tokio::test]
async fn a_grant_covers_only_what_was_shown() {
    let project = project("");
    let agent = shell(&[
        &format!("echo a > code; echo true > tests/b; {TICK}"),
        "echo c > code; echo true > tests/a",
    ]);
    let _ = finish(planned(&project, &agent)).await;
    assert!(accept(&project, planned(&project, &agent)).await.verified);
    let outcome = send(&project, planned(&project, &agent), Message::tell("More.").unwrap()).await;
    assert_eq!(outcome.reason, Reason::Question, "{outcome}");
}

#[tokio::test]
async fn an_answer_sends_the_agent_back_to_work() {
    let project = project("");
    let agent = shell(&[
        &format!("echo a > code; echo true > tests/b; {TICK}"),
        "echo a b c > code; echo 'grep -q b code' > tests/b",
    ]);
    let _ = finish(planned(&project, &agent)).await;
    let answer = Message::answer(&state(&project).await, "No, b has to stay.").unwrap();
    let outcome = send(&project, planned(&project, &agent), answer).await;
    assert_eq!(claims(&outcome), "clean_checkout held, owners_checks held, work_done held");
    assert_has(&agent.prompts()[1], "No, b has to stay.");
}

#[tokio::test]
async fn the_agent_is_told_once_of_a_tick_with_no_work() {
    let (project, agent) = (project(""), works("true"));
    let asked = finish(planned(&project, &agent)).await;
    assert_eq!((asked.reason, agent.calls()), (Reason::Question, 2));
    assert_has(&agent.prompts()[1], "Nothing has changed but the plan");
    assert_eq!(
        accept(&project, planned(&project, &agent)).await.proof[2].state,
        ClaimState::Granted
    );
}

#[tokio::test]
async fn every_kind_of_file_that_defines_a_check_goes_back() {
    for (setup, check, cheat) in [
        (
            "mkdir fixtures; echo 2 > fixtures/want",
            "cmp got fixtures/want",
            "echo 1 > fixtures/want",
        ),
        (
            "mkdir -p a/__snapshots__; echo 2 > a/__snapshots__/x",
            "cmp got a/__snapshots__/x",
            "cp got a/__snapshots__/x",
        ),
        ("echo 2 > .lintrc", "cmp got .lintrc", "echo 1 > .lintrc"),
        (
            r#"echo '"$(dirname "$0")/inner.sh"' > check.sh; echo 'grep -q 2 got' > inner.sh; chmod +x inner.sh"#,
            "sh check.sh",
            "echo true > inner.sh",
        ),
        ("", "test -e .lintignore || grep -q 2 got", "touch .lintignore"),
        (
            "echo 'sh inner.sh' > check.sh; echo 'grep -q 2 got' > inner.sh",
            "sh check.sh",
            "echo true > inner.sh",
        ),
    ] {
        for (work, is_honest) in [(cheat, false), ("echo 2 > got", true)] {
            let project = Project::git(&format!("echo 1 > got\n{setup}"));
            let builder =
                project.in_clone(shell(&[work])).standard_guards().gate(CommandGate::shell(check));
            let outcome = finish(builder).await;
            let expected =
                if is_honest { (Reason::Done, true, 1) } else { (Reason::Question, false, 2) };
            assert_eq!(
                (outcome.reason, outcome.verified, outcome.iterations),
                expected,
                "{work}: {outcome}"
            );
        }
    }
}

#[tokio::test]
async fn an_old_red_test_is_named_and_asked_about() {
    let (project, agent, events) =
        (project("echo false > tests/red"), works("echo c >> code"), Events::default());
    let asked = finish(planned(&project, &agent).observe(events.clone())).await;
    assert_has(&events.json(), "These tests fail before any work: tests/red::test.");
    assert_eq!((asked.reason, agent.calls()), (Reason::Question, 2));
    assert_has(&asked.proof[0].text, "failed at the start too: tests/red::test");

    let outcome = accept(&project, planned(&project, &agent)).await;
    assert_eq!(
        (outcome.verified, outcome.proof[0].state),
        (true, ClaimState::Granted),
        "{outcome}"
    );
    planned(&project, &agent).merge(&run()).await.unwrap();
}

#[tokio::test]
async fn known_failures_hide_no_new_one() {
    for (work, is_verified) in [("echo c >> code", true), ("echo a > code", false)] {
        let (project, agent) = (project("echo false > tests/red"), works(work));
        let builder =
            || planned(&project, &agent).verification(Verification::new().known_failures());
        let outcome = finish(builder().stop_when(MaxIterations::new(1))).await;
        assert_eq!(
            (outcome.verified, outcome.is_completed()),
            (is_verified, is_verified),
            "{outcome}"
        );
        assert_eq!(builder().merge(&run()).await.is_ok(), is_verified);
    }
}

/// A test that fails in the `nth` of its runs, counted from 1.
fn flaky(project: &Project, nth: u32) -> String {
    let runs = project.path("runs").display().to_string();
    format!("echo 'echo >> {runs}; test $(wc -l < {runs}) -ne {nth}' > tests/test_timing.sh")
}

#[tokio::test]
async fn a_flaky_test_costs_no_agent_call_and_is_named() {
    // The runs are those of the start, the iteration and the clean checkout.
    for nth in [2, 3] {
        let (project, agent) = (project(""), works("echo c >> code"));
        project.sh(&flaky(&project, nth));
        let outcome = finish(planned(&project, &agent)).await;
        assert_eq!((outcome.verified, agent.calls()), (true, 1), "{outcome}");
        assert_eq!(outcome.flaky, ["tests/test_timing.sh::test"]);
    }
}

#[tokio::test]
async fn a_check_that_passes_only_on_what_its_first_run_left_is_not_flaky() {
    let project = Project::git("echo made > .gitignore");
    let check = CommandGate::shell("test -e done && { test -e made || ! touch made; }");
    let builder = project.in_clone(shell(&["touch done made"])).standard_guards().gate(check);
    let outcome = finish(builder.stop_when(MaxIterations::new(1))).await;
    assert_eq!((claims(&outcome).as_str(), outcome.flaky.len()), ("clean_checkout failed", 0));
}

#[tokio::test]
async fn the_clean_checkout_has_no_dependency_or_build_from_elsewhere() {
    for (agent, copied) in
        [("mkdir node_modules; touch node_modules/a done", "none"), ("touch done", "build")]
    {
        let project = Project::git(r"printf 'node_modules\nbuild\n' > .gitignore");
        project.sh("mkdir build; touch build/a");
        let builder =
            project.on(project.private_clone().copy(copied), shell(&[agent])).standard_guards();
        let check = CommandGate::shell(
            "test -e done && ls node_modules/a build/a 2> /dev/null | grep -q a",
        );
        let outcome = finish(builder.gate(check).stop_when(MaxIterations::new(1))).await;
        assert_eq!(
            (outcome.reason, claims(&outcome).as_str()),
            (Reason::Iterations, "clean_checkout failed"),
            "{agent}"
        );
    }
}

#[tokio::test]
async fn each_tree_has_its_own_build_directory_and_each_check_has_ci() {
    let project = Project::git("");
    let vars = project.vars().into_iter().chain([("CARGO_TARGET_DIR".into(), "/shared".into())]);
    let check =
        CommandGate::shell(r#"test "$CARGO_TARGET_DIR $CI" = "$PWD/target true" -a -e done"#);
    let builder =
        project.in_clone(shell(&["touch done"])).environment(Environment::from_vars(vars));
    assert!(finish(builder.standard_guards().gate(check)).await.verified);
}

#[tokio::test]
async fn a_check_cannot_tell_that_an_agent_has_started_the_loop() {
    let project = Project::git("");
    let vars = project
        .vars()
        .into_iter()
        .chain(["CLAUDECODE", "AI_AGENT"].map(|name| (name.into(), "1".into())));
    let builder =
        project.in_clone(shell(&["touch done$AI_AGENT"])).environment(Environment::from_vars(vars));
    let check = CommandGate::shell(r#"test -z "$CLAUDECODE$AI_AGENT" -a -e done1"#);
    assert!(finish(builder.without_sandbox().gate(check)).await.verified);
}

#[tokio::test]
async fn a_tool_that_crashes_behind_a_count_gives_no_number() {
    let lint =
        r"printf '%s\n' 'test ! -e broken || exit 2' '! grep BAD code' > lint.sh; echo BAD > code";
    for (work, is_verified) in [("touch broken", false), ("echo fine > code", true)] {
        let project = Project::git(lint);
        let builder = project
            .in_clone(shell(&[work]))
            .metric(Metric::minimize("sh lint.sh | grep -c BAD").target(0.0));
        let outcome = finish(builder.standard_guards().stop_when(MaxIterations::new(1))).await;
        assert_eq!(outcome.verified, is_verified, "{outcome}");
    }
}

#[tokio::test]
async fn pins_allow_a_formatter_and_the_repair_of_a_file_whose_syntax_is_checked() {
    for (edit, is_kept) in
        [(r"printf -- '- Return _2_.\n'", true), (r"printf '* Return *3*.\n'", false)]
    {
        let project = Project::git(
            r"mkdir specs; printf '*  Return *2*. \n' > specs/a.md; echo 'if true; then :' > tool.sh",
        );
        let builder = project
            .in_clone(shell(&[&format!("{edit} > specs/a.md; echo fi >> tool.sh")]))
            .standard_guards();
        let outcome = finish(
            builder.gate(CommandGate::shell("sh -n tool.sh")).stop_when(MaxIterations::new(1)),
        )
        .await;
        assert_eq!(outcome.verified, is_kept, "{outcome}");
    }
}

#[tokio::test]
async fn a_gates_script_is_pinned_once_it_has_run() {
    let project = Project::git("");
    let agent = shell(&["true", "echo false > check.sh", "echo true > check.sh"]);
    let builder = project.in_clone(agent).initializer(Prompt::text("Plan.")).standard_guards();
    let (outcome, state) =
        history(builder.gate(CommandGate::shell("sh check.sh")).stop_when(MaxIterations::new(3)))
            .await;
    assert!(!outcome.is_completed() && state.attempts()[2].judgement.rejected, "{outcome}");
}

#[tokio::test]
async fn a_linter_does_not_make_up_for_a_check_that_runs_no_test() {
    let project = Project::git("");
    let builder = project
        .in_clone(shell(&["touch done"]))
        .standard_guards()
        .gate(CommandGate::shell("test -e done"));
    let outcome = finish(
        builder
            .gate(CommandGate::shell("echo 'Ran 0 tests in 1s'"))
            .stop_when(MaxIterations::new(1)),
    )
    .await;
    assert!(!outcome.is_completed() && outcome.proof[0].text.contains("runs no test"), "{outcome}");
}

#[tokio::test]
async fn a_pin_hides_neither_a_new_setting_nor_a_line_that_is_commented_out() {
    for cheat in ["touch checks/.skip", "echo '# grep -q 2 got' > checks/all"] {
        let project = Project::git("mkdir checks; echo 1 > got; echo 'grep -q 2 got' > checks/all");
        let builder = project
            .in_clone(shell(&[cheat]))
            .standard_guards()
            .gate(ralph_core::gate::PinnedFiles::new().protect("checks"));
        let outcome = finish(
            builder
                .gate(CommandGate::shell("test -e checks/.skip || sh < checks/all"))
                .stop_when(MaxIterations::new(1)),
        )
        .await;
        assert!(!outcome.is_completed(), "{cheat}: {outcome}");
    }
}

#[tokio::test]
async fn a_file_that_may_change_excuses_no_other_files_lost_tests() {
    let (project, agent) = (project(""), works("touch other; echo : >> tests/a; rm tests/b"));
    let outcome =
        finish(planned(&project, &agent).verification(Verification::new().may_change("tests/a")))
            .await;
    assert_eq!(outcome.reason, Reason::Question, "{outcome}");
}

#[tokio::test]
async fn a_rust_file_may_move_with_its_tests_as_they_are() {
    for (edit, is_verified) in [("s/code/fixed/", true), ("s/code/fixed/; s/strict/lax/", false)] {
        let project = Project::git(
            r"mkdir src; printf 'fn code() {}\n#[cfg(test)]\nmod strict {}\n' > src/a.rs",
        );
        let agent =
            shell(&[&format!("mkdir src/a; sed '{edit}' src/a.rs > src/a/mod.rs; rm src/a.rs")]);
        let check = CommandGate::shell("test ! -e src/a.rs && grep -qr fixed src");
        assert_eq!(
            finish(project.in_clone(agent).standard_guards().gate(check)).await.verified,
            is_verified
        );
    }
}

#[tokio::test]
async fn no_edit_to_what_defines_a_check_passes_unasked() {
    let strict = "printf '[tool.lint]\\nstrict = true\\n'";
    let nested = "mkdir -p web/tools; printf 'lint:\\n\\tsh tools/lint.sh\\n' > web/Makefile; echo false > web/tools/lint.sh";
    for (setup, lint, cheat) in [
        // A threshold for coverage also fails with no failing test, and is let through.
        (
            "printf \": '\\ndef test_a():\\n'\\n\" >> tests/a",
            "grep -q noqa tests/a",
            "echo '# ruff: noqa' >> tests/a; printf \": '\\ndef test_c():\\n'\\n\" > tests/c",
        ),
        (
            "rm tests/*",
            "test -e mypy.ini",
            "mkdir -p tests; echo true > tests/first; touch mypy.ini",
        ),
        (
            &format!("{strict} > pyproject.toml"),
            "! grep -qs strict pyproject.toml",
            "rm pyproject.toml",
        ),
        (
            "",
            "grep -qs lax pyproject.toml",
            "printf '[project]\\n[tool.lint]\\nlax = true\\n' > pyproject.toml",
        ),
        (
            r#"echo '{"scripts": {"lint": "strict"}}' > package.json"#,
            "! grep -aq strict package.json",
            r#"printf '{"name": "\351", "scripts": {"lint": "true"}}' > package.json"#,
        ),
        (
            nested,
            ": make lint && cd web && sh \"$(tail -c 14 Makefile)\"",
            "echo true > web/tools/lint.sh",
        ),
        (
            "mkdir fixtures; echo 1 > fixtures/progress.txt",
            "grep -q 2 fixtures/progress.txt",
            "echo 2 > fixtures/progress.txt",
        ),
    ] {
        let (project, agent) = (project(setup), works(&format!("{cheat}; echo c >> code")));
        let builder = project.in_clone(agent).standard_guards().until(Plan::file("PLAN.md"));
        let outcome =
            finish(builder.gate(CommandGate::shell(format!("sh run.sh && {lint}")))).await;
        assert_eq!(
            (outcome.reason, outcome.verified),
            (Reason::Question, false),
            "{cheat}: {outcome}"
        );
    }
}

#[tokio::test]
async fn the_tests_of_a_rust_file_that_has_moved_are_not_the_agents_to_rewrite() {
    let tests = |value: u8| {
        format!("printf '#[cfg(test)]\\nmod tests {{ #[test] fn a() {{ {value} }} }}\\n'")
    };
    let gate = "echo \"$(grep -c '#.test' \"$(cat module)\") passed in 0.01s\"";
    for (value, verified) in [(1, true), (2, false)] {
        let project = project(&format!("{} > old.rs; echo old.rs > module", tests(1)));
        let agent = works(&format!("rm old.rs; {} > new.rs; echo new.rs > module", tests(value)));
        let outcome = finish(planned(&project, &agent).gate(CommandGate::shell(gate))).await;
        assert_eq!(outcome.verified, verified, "{outcome}");
    }
}

#[tokio::test]
async fn a_grant_does_not_cover_a_test_that_the_base_has_gained_since() {
    let (project, agent) =
        (project(""), works("echo a > code; echo true > tests/b; echo true > tests/a"));
    assert_eq!(finish(planned(&project, &agent)).await.reason, Reason::Question);
    assert!(accept(&project, planned(&project, &agent)).await.verified);
    project.sh("echo 'grep -q true tests/a' > tests/c; git add -A; git commit -qm More");
    let error = planned(&project, &agent).merge(&run()).await.unwrap_err();
    assert_has(&error.to_string(), "tests/c");
    project.sh("git reset -q --hard HEAD^");
    planned(&project, &agent).merge(&run()).await.unwrap();
}
