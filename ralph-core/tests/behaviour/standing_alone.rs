//! A run goes on whatever has become of the user's repository, and works in each kind of clone that git does.

use ralph_core::prelude::*;
use ralph_core::process::Environment;

use crate::support::*;

/// Its agent needs two iterations, and a git that works.
fn describe(project: &Project, most: u32) -> LoopBuilder {
    let agent =
        shell(&["git log --all > /dev/null && git fsck --connectivity-only && echo >> count"]);
    let builder = project.in_clone(agent).gate(CommandGate::shell("test $(wc -l < count) = 2"));
    builder.standard_guards().store(project.store()).stop_when(MaxIterations::new(most))
}

async fn half_done() -> Project {
    let project = Project::git("touch count");
    project.sh("git clone -q --bare . ../origin; git checkout -qb old; git commit -q --allow-empty -m Old; git checkout -q main; touch new.rs");
    assert_eq!(finish(describe(&project, 1)).await.reason, Reason::Iterations);
    project
}

const PRUNE: &str =
    "git branch -qD old; git reflog expire --expire=now --all; git gc -q --prune=now";
const CLONE_AGAIN: &str = "rm -rf .git *; git clone -q --no-local ../origin .";
/// As if the state were on another file system.
const NO_LINKS: &str = "rm -rf ../state/worktrees/night.objects/*";

#[tokio::test]
async fn a_run_resumes_after_its_project_was_moved_cloned_again_or_pruned() {
    for (meanwhile, is_moved) in [
        ("", true),
        (CLONE_AGAIN, false),
        (PRUNE, false),
        (NO_LINKS, true),
        (&format!("{NO_LINKS}; {PRUNE}"), false),
    ] {
        let mut project = half_done().await;
        project.sh(meanwhile);
        if is_moved {
            std::fs::rename(&project.dir, project.path("moved")).unwrap();
            project.dir = project.path("moved");
        }
        let outcome = describe(&project, 2).resume(&run()).await.unwrap().run().await.unwrap();
        assert!(outcome.verified, "{meanwhile}: {outcome}");
        describe(&project, 2).merge(&run()).await.unwrap();
        assert_eq!(project.sh("wc -l < count; git fsck --no-dangling; git status -s"), "2");
    }
}

#[tokio::test]
async fn a_run_whose_history_is_gone_is_refused_before_it_spends() {
    let project = half_done().await;
    project.sh(&format!("{NO_LINKS}; {CLONE_AGAIN}"));
    assert_has(
        &describe(&project, 2).resume(&run()).await.unwrap_err().to_string(),
        "no longer has the commits",
    );
    assert_eq!(project.store().state(&run()).await.unwrap().iterations(), 1);
}

#[tokio::test]
async fn a_sparse_checkout_stays_sparse_and_loses_no_file() {
    for (filter, is_linked) in [("", false), ("--filter=blob:none", false), ("", true)] {
        let mut project = Project::git(
            "mkdir here away; echo 1 > here/a; echo 2 > away/b; git config uploadpack.allowFilter true",
        );
        project.sh(&format!("git clone -q --sparse {filter} --no-local . ../sparse; git -C ../sparse sparse-checkout set here"));
        project.dir = project.path("sparse");
        project.sh("echo edited > here/a");
        let agent = shell(&[
            "touch here/c",
            "test ! -e away && touch done && git add -A && git commit -qm Work",
        ]);
        let describe = || {
            let workspace =
                if is_linked { project.linked_worktree() } else { project.private_clone() };
            project
                .on(workspace, agent.clone())
                .gate(CommandGate::shell("test -e done"))
                .standard_guards()
                .store(project.store())
        };
        assert!(finish(describe()).await.verified);
        project.sh("git commit -q --allow-empty -m Mine");
        describe().merge(&run()).await.unwrap();
        let all = "PROMPT.md\naway/b\ndone\nhere/a\nhere/c";
        assert_eq!(
            project.sh("git ls-tree -r --name-only HEAD; git status -s; test ! -e away"),
            all
        );
    }
}

#[tokio::test]
async fn a_partial_clone_fetches_the_commit_to_start_at() {
    for filter in ["blob:none", "tree:0"] {
        let mut project = Project::git("echo old > a; git config uploadpack.allowFilter true");
        project.sh(&format!("git branch old; echo new > a; git commit -qam New; git clone -q --no-local --filter={filter} . ../partial"));
        project.dir = project.path("partial");
        let builder =
            project.on(project.private_clone().start_at("origin/old"), shell(&["cp a done"]));
        assert!(
            finish(builder.gate(CommandGate::shell("grep old done")).standard_guards())
                .await
                .verified
        );
    }
}

#[tokio::test]
async fn a_conditional_include_holds_for_the_agent_only_if_it_does_for_the_user() {
    let project = Project::git("");
    project.sh(
        r#"git config --global user.name Dev; git config --global user.email work@example.invalid
        git config -f ~/private user.email private@example.invalid; git config -f ~/private only.private true
        git config --global 'includeIf.gitdir:**/state/.path' ~/private"#,
    );
    let agent = shell(&["git config only.private || touch done; git add -A; git commit -qm Work"]);
    assert!(
        finish(project.in_clone(agent).gate(CommandGate::shell("test -e done")))
            .await
            .is_completed()
    );
    assert_eq!(project.sh("git log -1 --format=%ae ralph/night"), "work@example.invalid");
}

#[tokio::test]
async fn a_directory_that_the_environment_calls_safe_is_worked_in() {
    let project = Project::git("");
    // Only root could give the directory away, so git is told to take it for another's.
    let git = project.sh("command -v git");
    project.write(
        "../bin/git",
        format!("#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {git} \"$@\"\n"),
    );
    project.sh("chmod +x ../bin/git");
    let describe = |count: &str| {
        let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
        let given = [
            ("PATH", &*path),
            ("GIT_CONFIG_COUNT", count),
            ("GIT_CONFIG_KEY_0", "safe.directory"),
            ("GIT_CONFIG_VALUE_0", "*"),
        ];
        let vars = project
            .vars()
            .into_iter()
            .chain(given.map(|(name, value)| (name.into(), value.into())));
        project
            .in_clone(shell(&["touch done"]))
            .environment(Environment::from_vars(vars))
            .gate(CommandGate::shell("test -e done"))
    };
    assert_has(&refusal(describe("0")).await, "safe.directory");
    assert!(finish(describe("1").standard_guards()).await.verified);
}
