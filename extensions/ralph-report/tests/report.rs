//! A program that embeds a loop gets its report as strings.
#![allow(missing_docs, clippy::unwrap_used)]

use std::process::Command;

use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{MockGate, ScriptedAgent, Turn};
use ralph_report::Report;

#[tokio::test]
async fn both_texts_have_the_work_and_stop_saying_verified_once_the_branch_has_moved() {
    let root = tempfile::tempdir().unwrap();
    let project = root.path().join("project");
    let vars =
        [("PATH", std::env::var("PATH").unwrap()), ("HOME", root.path().display().to_string())];
    let sh = |script: &str| {
        let script = format!(
            "mkdir -p project; cd project; git() {{ command git -c user.name=a -c user.email=a \"$@\"; }}; {script}"
        );
        let mut sh = Command::new("sh");
        assert!(
            sh.args(["-ec", &script])
                .current_dir(&root)
                .env_clear()
                .envs(vars.clone())
                .status()
                .unwrap()
                .success()
        );
    };
    sh(
        "git init -qb main; echo '- [ ] Greet the reader' > PLAN.md; git add -A; git commit -qm Start",
    );

    let (store, plan, run) =
        (MemoryStore::new(), Plan::file("PLAN.md"), "night".parse::<RunId>().unwrap());
    let git = Git::private(&project).under(root.path().join("state"));
    let work = Turn::new()
        .edit("hello.txt", "hello\n")
        .tick(plan.clone())
        .spend(0.25)
        .say("<script>alert(1)</script>");
    let builder = Loop::builder(ScriptedAgent::new([work]), Prompt::text("Go."), git.clone())
        .environment(Environment::from_vars(vars.clone()))
        .gate(MockGate::needs_file("hello.txt"))
        .until(plan.clone())
        .store(store.clone());
    assert!(builder.id(run.clone()).start().await.unwrap().run().await.unwrap().verified);

    let report = Report::read(&store, &run, &git).await.unwrap().with_plan(&plan).await;
    let (page, description) = (report.html().await.unwrap(), report.pull_request());
    for part in ["hello.txt", "Greet the reader", "$0.25", "verified"] {
        assert!(page.contains(part) && description.contains(part), "no {part:?} in {description}");
    }
    assert!(page.contains("alert(1)") && !page.contains("<script"));

    sh("git branch -f ralph/night $(git commit-tree -m Late -p ralph/night ralph/night^{tree})");
    let report = Report::read(&store, &run, &git).await.unwrap();
    assert!(
        !report.summary().verified && report.pull_request().contains("unverified"),
        "{}",
        report.pull_request()
    );
}
