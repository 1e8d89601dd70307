use ralph_core::prelude::*;
use ralph_forge::testing::Stage;
use ralph_forge::{CheckState, Forge, STATUS_NAME};

use crate::scene::{FIX, Scene, assert_has};

fn builder(scene: &Scene, prompt: &str, git: Git) -> LoopBuilder {
    scene
        .builder(Prompt::text(prompt), git)
        .until(Promise::new("DONE"))
        .stop_when(MaxIterations::new(2))
}

async fn finished(scene: &Scene, prompt: &str, script: &str) -> RunId {
    scene.will(&[script]);
    let run =
        builder(scene, prompt, Git::private(scene.path("project"))).id("night".parse().unwrap());
    assert!(run.start().await.unwrap().run().await.unwrap().verified);
    "night".parse().unwrap()
}

async fn go_on(scene: &Scene, run: &RunId, script: &str) {
    scene.will(&[script]);
    scene.store().post(run, &Message::tell("More.").unwrap()).await.unwrap();
    let resumed = builder(scene, "Work.", Git::private(scene.path("project")))
        .stop_when(MaxIterations::new(9));
    assert!(resumed.resume(run).await.unwrap().run().await.unwrap().verified);
}

async fn refusal(scene: &Scene, run: &RunId) -> String {
    scene.project().send(run).await.unwrap_err().to_string()
}

#[tokio::test]
async fn the_verified_commit_gets_a_pull_request_and_a_status_and_later_work_updates_it() {
    let scene = Scene::new();
    let run = finished(&scene, "Work.", FIX).await;
    let first = scene.project().send(&run).await.unwrap();
    let summary = scene.store().state(&run).await.unwrap().summary(false);
    assert_eq!(
        (summary.pull_request, summary.commit, summary.verified),
        (Some(first.url), Some(first.head.clone()), true)
    );
    assert!(first.body.starts_with("**Completed and verified**\n\n## Proof"), "{}", first.body);
    assert_has(&first.body, "$1.00");
    assert_eq!(scene.forge.pull_requests()[0].0, "Give the answer");

    go_on(&scene, &run, "echo 43 > answer; git commit -qam Again").await;
    scene.project().send(&run).await.unwrap();
    let second = scene.pull_request();
    assert_has(&second.body, &second.head);
    for commit in [first.head, second.head] {
        let checks = scene.forge.checks(&commit).await.unwrap();
        assert_eq!(
            (checks.len(), &*checks[0].name, checks[0].state),
            (1, STATUS_NAME, CheckState::Passed)
        );
    }
    assert_eq!(scene.sh("git -C ../origin show ralph/night:answer main:answer"), "43\n0");
}

#[tokio::test]
async fn nothing_is_sent_of_a_run_that_is_not_verified_or_whose_branch_has_moved() {
    let scene = Scene::new();
    scene.will(&["echo not yet", "echo not yet"]);
    let started =
        builder(&scene, "Work.", Git::private(scene.path("project"))).start().await.unwrap();
    let stopped = started.id().clone();
    assert!(!started.run().await.unwrap().verified);
    assert_has(&refusal(&scene, &stopped).await, "not verified");

    let run = finished(&scene, "Work.", FIX).await;
    scene.sh(
        "git branch -f ralph/night $(git commit-tree -m Late -p ralph/night ralph/night^{tree})",
    );
    assert_has(&refusal(&scene, &run).await, "not verified");
    assert_eq!(
        (scene.sh("git -C ../origin branch --format='%(refname:short)'"), scene.forge.requests()),
        ("main".into(), 0)
    );
}

#[tokio::test]
async fn neither_the_base_nor_somebody_elses_commit_is_overwritten() {
    let scene = Scene::new();
    let run = finished(&scene, "Work.", FIX).await;
    assert_has(
        &scene.project().base("ralph/night").send(&run).await.unwrap_err().to_string(),
        "ever pushed to a base",
    );
    let theirs = scene.forge.push_branch("ralph/night").await;
    assert_has(&refusal(&scene, &run).await, "somebody else has pushed");
    assert_eq!(
        (scene.sh("git -C ../origin rev-parse ralph/night"), scene.forge.pull_requests().len()),
        (theirs, 0)
    );
}

#[tokio::test]
async fn a_refused_push_and_a_closed_pull_request_name_the_cure() {
    let scene = Scene::new();
    let run = finished(&scene, "Work.", FIX).await;
    let hook = "../origin/hooks/pre-receive";
    scene.sh(&format!(
        "printf '#!/bin/sh\\necho protected branch; exit 1' > {hook}; chmod +x {hook}"
    ));
    assert_has(&refusal(&scene, &run).await, "Leave such branches out of that rule");
    scene.sh(&format!("rm {hook}"));
    scene.forge.close(scene.project().send(&run).await.unwrap().number).await;
    assert_has(&refusal(&scene, &run).await, "reopen it");
}

#[tokio::test]
async fn a_commit_message_may_close_only_what_the_owner_has_named() {
    for (prompt, is_sent) in [("Work on #71.", false), ("Work on #7.", true)] {
        let scene = Scene::new();
        let run =
            finished(&scene, prompt, "echo 42 > answer; git commit -qam 'Ask @admin, fixes #7'")
                .await;
        assert_eq!(scene.project().send(&run).await.is_ok(), is_sent);
        assert!(
            scene
                .forge
                .pull_requests()
                .iter()
                .all(|(title, _)| !title.contains("@admin") && !title.contains("#7"))
        );
    }
}

#[tokio::test]
async fn the_owners_uncommitted_work_is_not_published_until_they_commit_it() {
    let scene = Scene::new();
    scene.sh("echo private > draft.py; echo '# Settings' > ralph.toml; git add ralph.toml");
    let run = finished(&scene, "Work.", FIX).await;
    assert_has(&refusal(&scene, &run).await, "uncommitted changes to draft.py, which");
    assert_eq!(scene.sh("git -C ../origin branch --list 'ralph/*'"), "");
    scene.sh("git add draft.py; git commit -qm Draft draft.py");
    scene.project().send(&run).await.unwrap();
}

#[tokio::test]
async fn of_the_uncommitted_documents_only_the_prompt_and_the_plan_are_published() {
    let scene = Scene::new();
    scene.sh("echo 'Read private.md.' > task.txt; echo '- [ ] Fix' > todo.md");
    scene.sh("echo Salaries | tee private.md > PROMPT-ideas.md; git add PROMPT-ideas.md");
    scene.will(&[&format!("{FIX}; echo '- [x] Fix' > todo.md")]);
    let git = Git::private(scene.path("project"));
    let run = scene.builder(Prompt::file("task.txt"), git).until(Plan::file("todo.md"));
    let run = run.start().await.unwrap();
    let id = run.id().clone();
    assert!(run.run().await.unwrap().verified);
    assert_has(&refusal(&scene, &id).await, "changes to PROMPT-ideas.md, private.md, which");
    scene.sh("git add private.md; git commit -qm Documents");
    scene.project().send(&id).await.unwrap();
}

#[tokio::test]
async fn a_base_that_is_no_branch_is_found_before_a_run() {
    let scene = Scene::new();
    scene.project().base("main").check_base().await.unwrap();
    assert_has(
        &scene.project().base("v1").check_base().await.unwrap_err().to_string(),
        "no branch v1",
    );
}
