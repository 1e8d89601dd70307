//! Merging a run's work, and cleaning up after it.

use ralph_core::prelude::*;
use ralph_core::process::{Environment, Supervisor};
use ralph_core::workspace::{MergeStyle, PreparedMerge, Workspace};

use crate::support::*;

async fn after(project: &Project, agent: &str) -> RunState {
    let builder = project.in_clone(shell(&[agent])).gate(CommandGate::shell("test -e done"));
    history(builder).await.1
}

async fn prepare(
    project: &Project,
    state: &RunState,
    style: MergeStyle,
) -> Result<Box<dyn PreparedMerge>, MergeError> {
    let supervisor = Supervisor::new(&project.dir, Environment::from_vars(project.vars()));
    project.private_clone().prepare_merge(state.into(), style, &supervisor).await
}

async fn merge(project: &Project, state: &RunState) -> Result<(), MergeError> {
    prepare(project, state, MergeStyle::Commits).await?.finish().await
}

#[tokio::test]
async fn a_run_that_started_from_uncommitted_files_merges_and_other_edits_stay() {
    for meanwhile in
        ["true", "touch other; git add other; git commit -qm Other other", "git commit -qm Plan"]
    {
        let project = Project::git("echo 1 > tracked; echo 1 > unrelated");
        project.sh("echo 2 > tracked; echo todo > plan; git add plan");
        let state = after(&project, "echo ticked > plan; touch done").await;
        project.sh(&format!("{meanwhile}; echo 2 > unrelated"));
        merge(&project, &state).await.unwrap();
        assert_eq!(
            project.sh("cat plan tracked done; git status -s"),
            "ticked\n2\n M unrelated",
            "{meanwhile}"
        );
        assert!(project.private_clone().merge_status(&state).await.unwrap().is_merged);
        assert!(matches!(merge(&project, &state).await, Err(MergeError::NothingToMerge)));
    }
}

#[tokio::test]
async fn work_that_differs_from_the_users_only_in_indentation_is_not_taken_for_merged() {
    let project = Project::git(r"printf 'if a:\n    b()\n' > app.py");
    let state = after(&project, "echo '    c()' >> app.py; touch done").await;
    project.sh("echo 'c()' >> app.py; touch done; git add -A; git commit -qm Mine");
    assert!(!project.private_clone().merge_status(&state).await.unwrap().is_merged);
    assert_has(
        &project.private_clone().clean(&state, false).await.unwrap_err().to_string(),
        "not merged",
    );
}

#[tokio::test]
async fn a_conflict_or_an_edit_in_the_way_changes_nothing() {
    for (meanwhile, said) in [
        ("echo 3 > file; git commit -qam Three", "conflict in: file"),
        ("echo 3 > file", "uncommitted changes to file"),
        ("echo 3 > file; git add file; echo 1 > file", "uncommitted changes to file"),
        ("echo mine > done", "uncommitted changes to done"),
    ] {
        let project = Project::git("echo 1 > file");
        let state = after(&project, "echo 2 > file; touch done").await;
        project.sh(meanwhile);
        let before = project.fingerprint();
        assert_has(&merge(&project, &state).await.unwrap_err().to_string(), said);
        assert_eq!(project.fingerprint(), before);
    }
}

#[tokio::test]
async fn an_ignored_or_untracked_file_in_the_way_is_never_deleted() {
    for (agent, mine, said) in [
        ("ln -s elsewhere data", "mkdir data; echo mine > data/db", "data/db"),
        ("rm -r cfg; touch cfg", "echo mine > cfg/my.local", "cfg/my.local"),
        (": > .gitignore; mkdir out; touch out/x", "echo mine > out", "out"),
        (": > .gitignore; mkdir out; touch out/x", "ln -s cfg out", "out"),
        ("touch new", "mkdir new; echo mine > new/file", "new/file"),
    ] {
        let project =
            Project::git(r"printf 'data/\n*.local\nout\n' > .gitignore; mkdir cfg; touch cfg/a");
        project.sh("touch notes");
        let state = after(&project, &format!("{agent}; touch done")).await;
        project.sh(mine);
        let before = project.fingerprint();
        let refusal = merge(&project, &state).await.unwrap_err().to_string();
        assert_has(&refusal, &format!("changes to {said};"));
        assert_eq!(project.fingerprint(), before);
    }
}

#[tokio::test]
async fn a_tracked_directory_may_become_a_file_and_a_file_a_directory() {
    let project = Project::git("mkdir a; touch a/x b");
    let state = after(&project, "rm -r a b; mkdir b; touch a b/x done").await;
    merge(&project, &state).await.unwrap();
    assert_eq!(project.sh("git status -s; git ls-files a b | xargs"), "a b/x");
}

#[tokio::test]
async fn uncommitted_changes_that_were_thrown_away_since_do_not_come_back() {
    let commit = "touch other; git add -A; git commit -qm Later";
    for (at_start, since, expected) in [
        (
            "sed -i '1s/.*/debug/; 9s/.*/good/' n",
            format!("sed -i 1s/debug/1/ n; {commit}"),
            "1 good",
        ),
        ("rm n", "git checkout -q n".into(), "1 9"),
        ("touch scratch", format!("rm scratch; {commit}"), "1 9"),
        ("sed -i 1s/1/one/ n", "sed -i 1s/one/two/ n".into(), "two 9"),
    ] {
        let project = Project::git("seq 9 > n");
        project.sh(at_start);
        let state = after(&project, "touch done").await;
        project.sh(&since);
        merge(&project, &state).await.unwrap();
        let found = project.sh("test -e done -a ! -e scratch && sed -n '1p;9p' n | xargs");
        assert_eq!(found, expected, "{at_start}");
    }
}

#[tokio::test]
async fn a_run_is_cleaned_after_a_squash_or_a_rebase_and_later_edits() {
    let later = "echo later > done; git commit -qam Later";
    for way in [
        "ours",
        "git merge -q --squash ralph/night; git commit -qm Squashed",
        "git cherry-pick main..ralph/night",
    ] {
        let project = Project::git("");
        let state =
            after(&project, "echo 1 > one; git add one; git commit -qm One; echo 2 > done").await;
        project.sh("touch mine; git add mine; git commit -qm Mine");
        assert!(project.private_clone().clean(&state, false).await.is_err());
        if way == "ours" {
            prepare(&project, &state, MergeStyle::Squash).await.unwrap().finish().await.unwrap();
            assert_eq!(project.sh("git log --format=%s | xargs"), "chore: one Mine start");
        } else {
            project.sh(way);
        }
        project.sh(later);
        assert!(project.private_clone().clean(&state, false).await.unwrap(), "{way}");
        assert_eq!(
            project.sh("git for-each-ref --format='%(refname)'; ls ../state/worktrees"),
            "refs/heads/main"
        );
    }
}

#[tokio::test]
async fn caches_do_not_keep_a_merged_run_and_the_agents_stash_is_kept_under_a_ref() {
    let project =
        Project::git("printf '.eslintcache\\n.husky\\ndist\\n' > .gitignore; echo 1 > file");
    let workspace = project.private_clone().setup("mkdir .husky; touch .husky/hook");
    let builder = project.on(workspace, shell(&["echo idea > file; git stash -q; touch done"]));
    let check = "touch .eslintcache; test -e done && mkdir -p dist && touch dist/app report.xml";
    let (_, state) = history(builder.gate(CommandGate::shell(check))).await;
    merge(&project, &state).await.unwrap();
    assert!(project.private_clone().clean(&state, false).await.unwrap());
    assert_eq!(
        project.sh("git show $(git for-each-ref --format='%(refname)' refs/ralph):file"),
        "idea"
    );
}

#[tokio::test]
async fn cleaning_keeps_a_submodules_edits_a_late_commit_and_a_branch_in_use() {
    for (in_run, in_checkout, said) in [
        ("echo 2 > lib/version", "true", "its submodule lib has uncommitted files: version"),
        (
            "git -C lib checkout -qb idea; git -C lib commit -q --allow-empty -m Idea; git -C lib checkout -q -",
            "true",
            "exist nowhere else",
        ),
        ("git commit -q --allow-empty -m Late", "true", "not merged"),
        ("true", "git worktree add -q ../review ralph/night", "is checked out in"),
    ] {
        let project = Project::git(
            "git init -q ../lib; echo 1 > ../lib/version; git -C ../lib add -A; git -C ../lib commit -qm One
            git -c protocol.file.allow=always submodule -q add ../lib lib",
        );
        let state = after(&project, "touch done").await;
        merge(&project, &state).await.unwrap();
        project.sh_in(&state.location().unwrap().dir, in_run);
        project.sh(in_checkout);
        assert_has(
            &project.private_clone().clean(&state, false).await.unwrap_err().to_string(),
            said,
        );
    }
}
