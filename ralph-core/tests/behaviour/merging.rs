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

#[tokio::test]
async fn a_commit_that_the_user_has_dropped_does_not_come_back() {
    let amend = "git rm -q dump.sql; git commit -q --amend --allow-empty -m Feature";
    for drop in [
        amend,
        "git reset -q --hard HEAD^",
        &format!("git tag old; {amend}"),
        &format!("{amend}; git reflog expire --expire=now --all"),
    ] {
        let project = Project::git("");
        project.sh("echo customers > dump.sql; git add -A; git commit -qm Feature; touch new.rs");
        assert!(finish(describe(&project)).await.verified);
        let dropped = project.sh("git rev-parse HEAD");
        project.sh(drop);
        describe(&project).merge(&run()).await.unwrap();
        assert_eq!(
            project.sh("git ls-files; git status -s"),
            "PROMPT.md\nanswer\nnew.rs",
            "{drop}"
        );
        assert!(!project.sh("git rev-list HEAD").contains(&dropped));
    }
}

#[tokio::test]
async fn a_run_from_another_branch_brings_that_branch_along() {
    let project = Project::git("");
    project.sh("git checkout -qb feature; touch feature; git add -A; git commit -qm Feature");
    assert!(finish(describe(&project)).await.verified);
    project.sh("git checkout -q main");
    describe(&project).merge(&run()).await.unwrap();
    assert_eq!(project.sh("git ls-files"), "PROMPT.md\nanswer\nfeature");
}

#[tokio::test]
async fn a_locked_branch_or_index_changes_nothing_and_the_next_merge_works() {
    for lock in [".git/refs/heads/main.lock", ".git/index.lock", ".git/HEAD.lock"] {
        let project = finished().await;
        let before = project.fingerprint();
        // The index is then out of date, so that git writes it at the first chance.
        project.sh("touch -t 202001010000 PROMPT.md");
        project.write(lock, "");
        assert_has(&describe(&project).merge(&run()).await.unwrap_err().to_string(), ".lock");
        project.sh(&format!("rm {lock}"));
        assert_eq!(project.fingerprint(), before);
        describe(&project).merge(&run()).await.unwrap();
        assert_eq!(project.sh("cat answer; git status -s"), "42");
    }
}

#[tokio::test]
async fn the_merged_result_must_pass_the_branchs_checks_as_they_are_there() {
    let project = Project::git(&format!(
        "{RUNNER}\nmkdir tests fixtures; echo true > tests/old; echo 1 > fixtures/limit"
    ));
    let agent = shell(&["echo 42 > answer; echo 99 > fixtures/limit"]);
    let describe = || {
        project
            .in_clone(agent.clone())
            .store(project.store())
            .gate(has_one_answer())
            .gate(CommandGate::shell("sh run.sh"))
            .standard_guards()
    };
    assert!(finish(describe()).await.verified);
    project.sh("echo 'test $(cat answer || echo 0) -le $(cat fixtures/limit)' > tests/new; git add -A; git commit -qm Limit");
    let refused = describe().merge(&run()).await;
    assert!(
        matches!(&refused, Err(MergeError::ResultNotVerified(why)) if why.contains("fixtures/limit")),
        "{refused:?}"
    );
    describe().merge_with(&run(), MergeOptions::new().allow_unverified(true)).await.unwrap();
}

#[tokio::test]
async fn hidden_tests_run_on_the_merged_result() {
    let project = Project::git(&format!(
        "{RUNNER}\nmkdir tests ../hidden ../hidden/tests; echo true > tests/old; echo 'test ! -e mine' > ../hidden/tests/new"
    ));
    let hidden = || ralph_core::verify::HiddenTests::new("../hidden");
    let describe = || describe(&project).gate(CommandGate::shell("sh run.sh")).gate(hidden());
    assert!(finish(describe()).await.verified);
    project.sh("touch mine; git add -A; git commit -qm Mine");
    assert_has(&describe().merge(&run()).await.unwrap_err().to_string(), "1 hidden test failed");
    project.sh("git mv mine ours; git commit -qm Ours");
    describe().merge(&run()).await.unwrap();
}

#[tokio::test]
async fn our_messages_are_conventional_and_say_what_changed() {
    let long = "Very long ".repeat(20);
    for (subjects, squashed) in [
        (vec![], "chore: update answer, new.rs"),
        (vec!["Add the answer."], "chore: add the answer"),
        (vec!["API for answers"], "chore: work on API for answers"),
        (vec!["docs: say why", &long, "feat(core): Answer", "fix: it"], "feat(core): answer"),
    ] {
        let project = Project::git("");
        project.sh("touch new.rs");
        let commits: String = subjects
            .iter()
            .map(|subject| format!("; git commit -q --allow-empty -m '{subject}'"))
            .collect();
        let agent = shell(&[&format!("echo 42 > answer{commits}")]);
        let describe =
            || project.in_clone(agent.clone()).store(project.store()).gate(has_one_answer());
        assert!(finish(describe()).await.verified);
        assert_eq!(
            project.sh("git log --author=ralph --grep=^chore --format=%s ralph/night"),
            "chore: update answer\nchore: update new.rs"
        );
        describe().merge_with(&run(), MergeOptions::new().squash(true)).await.unwrap();
        let message = project.sh("git log -1 --format=%B");
        assert_eq!(message.lines().next(), Some(squashed));
        assert!(message.lines().all(|line| line.len() <= 100), "{message}");
    }
}
