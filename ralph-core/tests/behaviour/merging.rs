//! A described loop merges a run, with its own gates.

use ralph_core::MergeOptions;
use ralph_core::gate;
use ralph_core::prelude::*;

use crate::support::*;

/// No command could stand in for this check, so it shows that the loop's own gates test a merge.
fn has_one_answer() -> impl Gate {
    gate::from_fn("one answer", |tree| async move {
        let answers = [tree.read("answer").await?, tree.read("rival").await?];
        Ok(Verdict::pass_if(answers.iter().flatten().count() == 1, "there must be one answer"))
    })
}

fn without_gates(project: &Project) -> LoopBuilder {
    project.in_clone(shell(&["echo 42 > answer"])).store(project.store())
}

fn describe(project: &Project) -> LoopBuilder {
    without_gates(project).gate(has_one_answer()).standard_guards()
}

async fn finished() -> Project {
    let project = Project::git("");
    assert!(finish(describe(&project)).await.verified);
    project
}

#[tokio::test]
async fn verified_work_is_merged_once_after_the_loops_checks_pass_on_the_result() {
    let project = finished().await;
    project.sh("touch mine; git add mine; git commit -qm Mine");
    let merged = describe(&project).merge(&run()).await.unwrap();
    assert_eq!((merged.branch.as_str(), merged.commit), ("main", project.sh("git rev-parse HEAD")));
    assert_eq!(merged.checks.iter().map(|check| &check.name).collect::<Vec<_>>(), ["one answer"]);
    assert_eq!(project.sh("cat answer mine; git status -s"), "42");
    assert!(matches!(describe(&project).merge(&run()).await, Err(MergeError::NothingToMerge)));
}

#[tokio::test]
async fn each_obstacle_has_its_own_error_and_changes_nothing() {
    let commit = "git add -A; git commit -qm Mine";
    for (meanwhile, expected) in [
        (
            format!("touch rival; {commit}"),
            r#"CheckFailed { name: "one answer", evidence: "there must be one answer" }"#,
        ),
        (format!("echo 7 > answer; {commit}"), r#"Conflict(["answer"])"#),
        ("echo 7 > answer".into(), r#"Uncommitted(["answer"])"#),
        ("git for-each-ref --format='delete %(refname)' 'refs/**/night' refs/ralph | git update-ref --stdin; git gc -q --prune=now".into(), "BranchGone"),
        ("git branch -f ralph/night $(git commit-tree -m Late -p ralph/night ralph/night^{tree})".into(), "NotVerified"),
    ] {
        let project = finished().await;
        project.sh(&meanwhile);
        let before = project.fingerprint();
        assert_has(&format!("{:?}", describe(&project).merge(&run()).await), expected);
        assert_eq!(project.fingerprint(), before, "{meanwhile}");
    }
}

#[tokio::test]
async fn an_unknown_run_a_live_one_and_one_whose_check_is_missing_are_refused() {
    let project = Project::git("");
    assert!(matches!(describe(&project).merge(&run()).await, Err(MergeError::NoSuchRun(_))));
    let live = describe(&project).start().await.unwrap();
    assert!(matches!(describe(&project).merge(&run()).await, Err(MergeError::Running(_))));
    assert!(live.run().await.unwrap().verified);
    let forgetful = without_gates(&project).merge(&run()).await;
    assert!(matches!(forgetful, Err(MergeError::MissingChecks(names)) if names == ["one answer"]));
    assert!(!project.dir.join("answer").exists());
}

#[tokio::test]
async fn a_run_that_stopped_early_is_merged_only_on_request() {
    let project = Project::git("");
    let unfinished =
        || describe(&project).until(Promise::new("DONE")).stop_when(MaxIterations::new(1));
    assert_eq!(finish(unfinished()).await.reason, Reason::Iterations);
    assert!(matches!(unfinished().merge(&run()).await, Err(MergeError::NotVerified(_))));
    let options = MergeOptions::new().allow_unverified(true).squash(true);
    unfinished().merge_with(&run(), options).await.unwrap();
    assert_eq!(project.sh("cat answer; git rev-list --count HEAD"), "42\n2");
}

#[tokio::test]
async fn a_branch_that_moves_while_the_checks_run_is_left_alone() {
    let project = finished().await;
    let commit = "git -c user.name=a -c user.email=a commit -q --allow-empty -m Later";
    let moving = format!("pwd > '{0}/../checkout'; cd '{0}' && {commit}", project.dir.display());
    let merged = describe(&project).gate(CommandGate::shell(moving)).merge(&run()).await;
    assert!(matches!(merged, Err(MergeError::BranchMoved)), "{merged:?}");
    assert_eq!(project.sh("test ! -e \"$(cat ../checkout)\" && ls"), "PROMPT.md");
}

#[tokio::test]
async fn a_check_that_runs_no_test_on_the_merged_result_has_not_passed() {
    let project = Project::git("echo 3 > count");
    let counting =
        || describe(&project).gate(CommandGate::shell("cat count").count_tests(r"(\d+)"));
    assert!(finish(counting()).await.verified);
    project.sh("echo 0 > count; git commit -qam Mine");
    assert_has(&format!("{:?}", counting().merge(&run()).await), "runs none here");
}
