//! The project's rules apply to the commits that the loop makes.

use ralph_core::prelude::*;

use crate::support::*;

fn with_hook(name: &str, script: &str) -> Project {
    let project = Project::git("echo tidy > code");
    project.write(&format!(".git/hooks/{name}"), format!("#!/bin/sh\n{script}\n"));
    project.sh(&format!("chmod +x .git/hooks/{name}"));
    project
}

fn until_done(builder: LoopBuilder, most: u32) -> LoopBuilder {
    builder
        .gate(CommandGate::shell("test -e done"))
        .standard_guards()
        .stop_when(MaxIterations::new(most))
}

const NO_DEBUGGING: &str = "! git diff --cached | grep debugger";

#[tokio::test]
async fn what_a_hook_refuses_goes_to_the_agent_and_is_kept_for_it_to_mend() {
    for is_linked in [false, true] {
        let project = with_hook("pre-commit", NO_DEBUGGING);
        let agent = shell(&["echo debugger > code; touch done", "echo mended > code"]);
        let workspace = if is_linked { project.linked_worktree() } else { project.private_clone() };
        assert!(finish(until_done(project.on(workspace, agent.clone()), 2)).await.verified);
        assert_has(&agent.prompts()[1], "+debugger");
        assert_eq!(project.sh("git log --format=%s main..ralph/night"), "chore: update code, done");
    }
}

#[tokio::test]
async fn the_agent_can_satisfy_a_hook_by_having_git_ignore_a_file() {
    let project = with_hook("pre-commit", NO_DEBUGGING);
    let agent = shell(&["echo debugger > out.log; touch done", "echo out.log > .gitignore"]);
    assert!(finish(until_done(project.in_clone(agent), 2)).await.verified);
    assert_eq!(project.sh("git diff --name-only main ralph/night"), ".gitignore\ndone");
}

#[tokio::test]
async fn refused_work_is_not_committed_when_the_run_stops() {
    let project = with_hook("pre-commit", NO_DEBUGGING);
    let outcome =
        finish(until_done(project.in_clone(shell(&["echo debugger > code; touch done"])), 1)).await;
    assert_eq!((outcome.reason, outcome.verified), (Reason::Iterations, false));
    assert_eq!(
        project.sh("git log main..ralph/night; cat ../state/worktrees/night/code"),
        "debugger"
    );
}

#[tokio::test]
async fn a_hook_may_add_to_our_message_or_refuse_it() {
    let project = with_hook("commit-msg", "printf '\\nChange-Id: I1\\n' >> \"$1\"");
    assert!(finish(until_done(project.in_clone(shell(&["touch done"])), 1)).await.verified);
    let message = "chore: update done\n\nThe work of iteration 1.\n\nChange-Id: I1";
    assert_eq!(project.sh("git log --format=%B main..ralph/night"), message);

    let project =
        with_hook("commit-msg", "grep -q ^SHOP- \"$1\" || { echo Name a ticket; exit 1; }");
    let agent = shell(&["touch done", "git add -A; git commit -qm SHOP-1"]);
    assert!(finish(until_done(project.in_clone(agent.clone()), 2)).await.verified);
    assert_has(&agent.prompts()[1], "Name a ticket");
}

#[tokio::test]
async fn what_a_hook_rewrites_is_not_committed_unseen_by_the_gates() {
    let project = with_hook("pre-commit", "echo formatted > code; git add code");
    let agent = shell(&["touch done", "grep tidy code && git add -A && git commit -qm Work"]);
    assert!(finish(until_done(project.in_clone(agent.clone()), 2)).await.verified);
    assert_has(&agent.prompts()[1], "hooks would change code");
    assert_eq!(project.sh("git log --format=%s main..ralph/night"), "Work");
}
