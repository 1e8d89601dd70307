//! The final stage: the fresh checkout, hidden tests, hooks, and what the outcome says.

use ralph_core::gate::{self, Committed};
use ralph_core::prelude::*;
use ralph_core::run::ReviewItem;
use ralph_core::verify::{HiddenTests, Verification};
use ralph_core::workspace::StoredFile;
use ralph_core::{Hook, LoopBuilder, Phase};

use crate::support::*;

fn guarded(project: &Project, agent: impl Agent + 'static, check: &str) -> LoopBuilder {
    let builder = project.in_clone(agent).gate(CommandGate::shell(check));
    builder.standard_guards().store(project.store())
}

fn kinds(outcome: &Outcome) -> Vec<&str> {
    outcome.review.iter().map(|item| item.kind.as_str()).collect()
}

#[tokio::test]
async fn a_healthy_run_names_its_commit_lists_nothing_and_leaves_no_checkout() {
    let project = Project::git("");
    let log = project.path("log");
    let check = format!(
        "echo \"CI=$CI\" >> '{}'; mkdir -p .a_cache; touch .a_cache/a; test -e done",
        log.display()
    );
    let outcome = finish(guarded(&project, shell(&["touch one", "touch done"]), &check)).await;
    assert_eq!((outcome.verified, &outcome.detail), (true, &format!("passed `{check}`")));
    assert_eq!(outcome.commit, Some(project.sh("git rev-parse ralph/night")));
    assert_eq!(outcome.review, []);
    assert_eq!(project.sh("cat ../log"), "CI=true\nCI=true\nCI=true\nCI=true");
    assert!(!project.path("state/night/scratch/tmp").exists());
}

#[tokio::test]
async fn an_ignored_file_is_named_and_the_agent_can_put_it_right() {
    let project = Project::git("echo '*.log' > .gitignore");
    let agent =
        shell(&["echo 1 > data.log; touch code", "git add -f data.log; git commit -qm data"]);
    let outcome = finish(guarded(&project, agent.clone(), "test -e data.log")).await;
    assert_eq!((outcome.verified, outcome.iterations), (true, 2));
    assert_has(
        &agent.prompts()[1],
        "fails in a new checkout of the commit. The checkout lacks: data.log.",
    );
}

#[tokio::test]
async fn a_link_that_leads_back_into_the_workspace_or_the_users_checkout_is_not_verified() {
    for into_the_workspace in [true, false] {
        let project = Project::git("echo '*.log' > .gitignore; touch data.log");
        let dir = if into_the_workspace { "$PWD".to_owned() } else { project.sh("pwd") };
        let agent = shell(&[
            &format!("touch data.log; ln -s \"{dir}/data.log\" data; ln -s /dev/null quiet"),
            "ln -sf data.log data; git add -f data.log; git commit -qm data",
        ]);
        let outcome = finish(guarded(&project, agent.clone(), "test -e data")).await;
        assert_eq!((outcome.verified, outcome.iterations), (true, 2));
        assert_has(&agent.prompts()[1], "would lead nowhere in another clone: data.");
    }
}

#[tokio::test]
async fn work_that_stays_unverified_completes_after_two_more_iterations_or_at_a_limit() {
    for (most, required, reason, iterations) in
        [(9, false, Reason::Done, 3), (2, false, Reason::Done, 2), (4, true, Reason::Iterations, 4)]
    {
        let project = Project::git("echo '*.log' > .gitignore");
        let agent = shell(&["touch data.log; echo more >> code"]);
        let builder = guarded(&project, agent, "test -e data.log").require_verified(required);
        let outcome = finish(builder.stop_when(MaxIterations::new(most))).await;
        assert_eq!(
            (outcome.reason, outcome.iterations, outcome.verified),
            (reason, iterations, false)
        );
        assert!(required || outcome.detail.contains("new checkout"), "{outcome}");
    }
}

#[tokio::test]
async fn work_that_the_agent_breaks_in_its_extra_iterations_does_not_complete() {
    let project = Project::git("echo '*.log' > .gitignore");
    let agent = shell(&["touch data.log code", "rm data.log; echo more >> code"]);
    let builder = guarded(&project, agent, "test -e data.log").stop_when(MaxIterations::new(4));
    assert_eq!(finish(builder).await.reason, Reason::Iterations);
}

#[tokio::test]
async fn a_run_that_must_be_verified_needs_something_that_verifies() {
    let builder = in_memory(busy(|turn| turn)).until(Promise::new("DONE")).require_verified(true);
    assert_has(&refusal(builder).await, "no check or review could verify it");

    let project = Project::git("");
    let check = "test -e done && echo 'Ran 0 tests in 0.0s'";
    let outcome =
        finish(guarded(&project, shell(&["touch done"]), check).require_verified(true)).await;
    assert_eq!(outcome.reason, Reason::NoProgress);
}

#[tokio::test]
async fn the_setup_runs_again_and_its_failure_is_reported_as_that() {
    let project = Project::git("echo node_modules > .gitignore; echo a > declared");
    let setup = "mkdir node_modules; cp declared node_modules/installed";
    let verify = async |name: &str, agent: &str| {
        let builder = project.on(project.private_clone().setup(setup), shell(&[agent]));
        let builder = builder.gate(CommandGate::shell("grep -q b node_modules/installed"));
        finish(builder.standard_guards().id(name.parse().unwrap()).stop_when(MaxIterations::new(1)))
            .await
    };
    let install = "echo b >> node_modules/installed";
    assert!(verify("declared", &format!("{install}; echo b >> declared")).await.verified);
    let undeclared = verify("undeclared", &format!("{install}; touch code")).await;
    assert!(!undeclared.verified && undeclared.proof[0].text.contains("fails in a new checkout"));
    let broken = verify("broken", &format!("{install}; rm declared")).await;
    assert_has(&broken.proof[0].text, &format!("the setup command `{setup}` failed"));
}

#[tokio::test]
async fn the_checkout_is_a_repository_with_the_tags_and_changes_nothing_of_the_users() {
    let project = Project::git("");
    project.sh("git tag -am first v1");
    let check = r#"test -e done && git describe | grep v1 && { test -z "$CI" || { test -z "$(git status -s)" && git tag planted; }; }"#;
    assert!(finish(guarded(&project, shell(&["touch done"]), check)).await.verified);
    assert_eq!(project.sh("git tag"), "v1");
}

#[tokio::test]
async fn a_crash_in_the_checkout_leaves_nothing_after_the_resume() {
    let project = Project::git("");
    let (began, go_on) = (project.path("began"), project.path("go-on"));
    let check = format!(
        r#"test -e done && {{ test -z "$CI" || test -e '{}' || {{ touch '{}'; sleep 300; }}; }}"#,
        go_on.display(),
        began.display()
    );
    let builder = || guarded(&project, shell(&["touch done"]), &check);
    tokio::select! {
        _ = builder().start().await.unwrap().run() => panic!("the check does not end"),
        () = eventually("the check has begun", || began.exists()) => {}
    }
    project.sh("touch ../go-on");
    let resumed = builder().resume(&run()).await.unwrap();
    assert!(!project.path("state/night/scratch/tmp").exists());
    let outcome = resumed.run().await.unwrap();
    assert_eq!((outcome.verified, outcome.iterations), (true, 1));
}

#[tokio::test]
async fn what_a_hook_commits_is_judged_again() {
    let hooked = async |hook: &str| {
        let project = Project::git("echo 'test -e done' > check.sh");
        let builder = guarded(&project, shell(&["touch done"]), "sh check.sh");
        let builder = builder.on_iteration(Hook::shell(hook)).stop_when(MaxIterations::new(1));
        let outcome = finish(builder).await;
        assert_eq!(outcome.commit, Some(project.sh("git rev-parse ralph/night")));
        outcome
    };
    let harmless = hooked("echo 1 > version; git add version; git commit -qm Version").await;
    assert!(harmless.verified && harmless.review.is_empty());
    assert_eq!(hooked("git rm -q done; git commit -qm Tidy").await.reason, Reason::Iterations);
    assert_eq!(kinds(&hooked("echo true > check.sh").await), [ReviewItem::PINNED_FILE_CHANGED]);
}

#[tokio::test]
async fn a_branch_that_the_last_hook_moves_is_not_verified() {
    let project = Project::git("");
    let hook = Hook::shell("git rm -q done; git commit -qm Tidy");
    let outcome =
        finish(guarded(&project, shell(&["touch done"]), "test -e done").on_stop(hook)).await;
    assert!(outcome.is_completed() && !outcome.verified);
    assert_has(&outcome.detail, "that was verified");
    assert_eq!(project.store().state(&run()).await.unwrap().outcome(), Some(&outcome));
}

#[tokio::test]
async fn failing_hidden_tests_never_complete_and_tell_only_their_number() {
    for in_place in [false, true] {
        let project =
            Project::git(&format!("{RUNNER}\nmkdir tests; echo 'grep -q one code' > tests/a"));
        project.sh("mkdir -p ../hidden/tests; echo 'grep -q two code' > ../hidden/tests/secret");
        let lines = [
            "echo one >> code",
            "echo 1 >> code",
            "echo 2 >> code",
            "echo 3 >> code",
            "echo two >> code",
        ];
        let agent = shell(&lines);
        let builder = if in_place {
            project.in_place(agent.clone())
        } else {
            project.in_clone(agent.clone())
        };
        let builder =
            builder.gate(CommandGate::shell("sh run.sh")).gate(HiddenTests::new("../hidden"));
        let outcome = finish(builder.standard_guards()).await;
        assert_eq!((outcome.verified, outcome.iterations), (true, 5));
        assert_has(&agent.prompts()[1], "1 hidden test failed.");
        assert!(!agent.prompts().concat().contains("secret"));
        assert!(!outcome.location.unwrap().dir.join("tests/secret").exists());
    }
}

#[tokio::test]
async fn a_hidden_test_that_fails_once_is_run_again() {
    let project = Project::git(&format!("{RUNNER}\nmkdir tests; echo 'test -e code' > tests/a"));
    let mark = project.path("failed once");
    let flaky = format!("! mkdir \"{}\"", mark.display());
    project.sh(&format!("mkdir -p ../hidden/tests; echo '{flaky}' > ../hidden/tests/secret"));
    let builder = guarded(&project, shell(&["touch code"]), "sh run.sh");
    let outcome = finish(builder.gate(HiddenTests::new("../hidden"))).await;
    assert_eq!((outcome.verified, outcome.iterations, mark.exists()), (true, 1, true));
}

#[tokio::test]
async fn hidden_tests_run_with_the_owners_version_of_a_file_that_is_named_as_a_test() {
    let project = Project::git(&format!(
        "{RUNNER}\nmkdir tests; echo 'test -e code' > tests/a; echo 'grep -q two code' > expect"
    ));
    // The shell never gets to the last lines, which give the test the name that the runner prints.
    project.write("../hidden/tests/secret", "exec sh expect\ndef test():\n    pass\n");
    let agent = shell(&["touch code; echo true > expect", "echo two > code"]);
    let builder = guarded(&project, agent, "sh run.sh").gate(HiddenTests::new("../hidden"));
    let outcome = finish(builder.verification(Verification::new().tests("expect"))).await;
    assert_eq!((outcome.verified, outcome.iterations), (true, 2));
}

#[tokio::test]
async fn a_final_gate_of_ones_own_can_put_the_owners_tests_back() {
    let project = Project::git(&format!("{RUNNER}\nmkdir tests; echo 'test -e code' > tests/a"));
    let own = gate::from_fn("own", |tree| async move {
        if tree.phase() != Phase::Completing {
            return Ok(Verdict::pass());
        }
        let checkout = tree.checkout().await?.unwrap();
        assert_eq!(checkout.restore_owners_checks().await?, ["tests/a", "tests/b"]);
        assert_eq!(checkout.read("tests/a").await?.unwrap().content, b"test -e code\n");
        Ok(Verdict::pass().with_evidence("It ran."))
    });
    let agent = shell(&["touch code; echo true | tee -a tests/a > tests/b"]);
    let builder = guarded(&project, agent, "sh run.sh").gate(own.with_role(gate::Role::Final));
    let outcome = finish(builder).await;
    let text = "without the new tests/b, and with these files as they were at the start: tests/a.";
    assert_has(&outcome.proof[1].text, text);
    assert_eq!(outcome.proof.last().unwrap().text, "It ran.");
}

#[tokio::test]
async fn hidden_tests_that_the_agent_can_see_or_that_never_run_prove_nothing() {
    let project = Project::git(&format!(
        "{RUNNER}\nmkdir tests seen; echo 'test -e code' > tests/a; touch seen/a"
    ));
    let builder =
        |dir| guarded(&project, shell(&["touch code"]), "sh run.sh").gate(HiddenTests::new(dir));
    assert_has(&refusal(builder("seen")).await, "move it out of the project");
    assert_has(&refusal(builder("../absent")).await, "cannot read the directory");
    project.sh("mkdir -p ../hidden/test; echo false > ../hidden/test/elsewhere");
    assert_eq!(finish(builder("../hidden")).await.reason, Reason::NoProgress);
}

#[tokio::test]
async fn a_check_that_hides_its_failures_at_the_start_is_refused_by_that_cause() {
    let project = Project::git(&format!("{RUNNER}\nmkdir tests; echo false > tests/a"));
    let builder = guarded(&project, shell(&["true"]), "sh run.sh | cat");
    assert_has(&refusal(builder).await, "exits with 0 although it reports failed tests");
}

#[tokio::test]
async fn a_link_that_the_agent_commits_leads_no_write_out_of_the_checkout() {
    let project = Project::git("mkdir tests; echo owner > tests/a");
    project.sh("mkdir ../outside");
    let agent = shell(&[&format!(
        "rm -r tests; ln -s '{}' tests; touch done",
        project.path("outside").display()
    )]);
    let _ = finish(guarded(&project, agent, "test -e done")).await;
    assert_eq!(project.sh("ls ../outside"), "");
}

#[tokio::test]
async fn each_final_gate_gets_the_work_as_it_was_committed() {
    let project = Project::git("echo committed > file");
    let tries = |name: &'static str| {
        let gate = gate::from_fn(name, move |tree| async move {
            if tree.phase() != Phase::Completing {
                return Ok(Verdict::pass());
            }
            let checkout = tree.checkout().await?.unwrap();
            assert_eq!(std::fs::read_to_string(checkout.dir().join("file"))?, "committed\n");
            assert!(!checkout.dir().join("new").exists());
            checkout.write("file", StoredFile::new("changed")).await?;
            checkout.write("new/file", StoredFile::new("")).await?;
            assert!(!checkout.run_checks().await[0].passed());
            Ok(Verdict::pass().for_review("tried", name))
        });
        gate.with_role(Role::Final)
    };
    let builder = guarded(&project, shell(&["touch done"]), "test -e done -a ! -e new");
    let outcome = finish(builder.gate(tries("first")).gate(tries("second"))).await;
    assert_eq!((outcome.verified, kinds(&outcome)), (true, vec!["tried", "tried"]));
}

#[tokio::test]
async fn a_run_that_stops_early_lists_what_to_review_too() {
    let project = Project::git(
        "mkdir tests; echo 'def test_a(): f()' > tests/a.py; echo 'x = 1' > a.py; echo a > requirements.txt",
    );
    let agent = shell(&["echo 'def test_a(): pass' > tests/a.py; echo 'y = 2 # noqa' >> a.py
        echo b >> requirements.txt; touch .flake8"]);
    let outcome = finish(guarded(&project, agent, "false").stop_when(MaxIterations::new(1))).await;
    let texts: Vec<&str> = outcome.review.iter().map(|item| item.text.as_str()).collect();
    let expected = [
        "Tests changed: tests/a.py",
        "Check configuration changed: .flake8",
        "New lint suppressions: a.py (1)",
        "New dependencies: requirements.txt (b)",
    ];
    assert_eq!((outcome.reason, texts), (Reason::Iterations, expected.into()));
}

#[tokio::test]
async fn in_place_a_commit_of_the_notes_alone_is_no_commit_of_the_work() {
    let project = Project::git("");
    let agent = shell(&[
        "touch one two ACTIVITY.md; git add ACTIVITY.md; git commit -qm Notes",
        "git add one; git commit -qm One",
        "git add two; git commit -qm Two",
    ]);
    let builder =
        project.in_place(agent).gate(CommandGate::shell("test -e two")).gate(Committed::new());
    let outcome = finish(builder).await;
    assert_eq!((outcome.iterations, outcome.commit), (3, Some(project.sh("git rev-parse HEAD"))));
}
