//! A run in a private repository changes nothing of the user's, and tests its own code.

use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::{Hook, LoopBuilder};

use crate::support::*;

fn needs_done(builder: LoopBuilder) -> LoopBuilder {
    builder.gate(CommandGate::shell("test -e done")).standard_guards()
}

#[tokio::test]
async fn whatever_the_agent_does_with_git_only_its_branch_and_refs_change() {
    let project = Project::git("echo 1 > file");
    project.sh("git tag v1; git branch other; echo precious >> file; git stash -q; echo true > .git/hooks/mine");
    let everything = "git for-each-ref | grep -v ralph/night; git stash list; cat .git/config; ls .git/hooks; git worktree list; git fsck --no-dangling";
    let before = project.sh(everything);
    let vandal = "git stash pop; git tag -d v1; git tag v2; git branch -D other; git branch -f main HEAD; git branch new
        git config user.name Vandal; git remote add far /nowhere; rm \"$(git rev-parse --git-path hooks)/mine\"
        touch done; git add -A; git commit -qm Work; git reflog expire --expire=now --all; git gc -q --prune=now";
    assert!(finish(needs_done(project.in_clone(shell(&[vandal])))).await.verified);
    assert_eq!(project.sh(everything), before);
    assert_eq!(
        project.sh("git show ralph/night:file; git log -1 --format=%s ralph/night"),
        "1\nWork"
    );
}

#[tokio::test]
async fn the_agent_has_the_users_identity_remotes_and_hooks_and_no_copy_of_the_history() {
    let project = Project::git("");
    project.sh(
        r#"printf '[user]\nname = At Work\nemail = work@example.invalid\n' > ../home/work
        git config --global "includeIf.gitdir:$PWD/.path" "$HOME/work"
        git init -q --bare ../remote; git remote add origin "$PWD/../remote"
        printf '#!/bin/sh\necho Hooked: yes >> "$1"\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg"#,
    );
    let agent = "git count-objects > ../objects; touch done; git add -A; git commit -qm Work; git ls-remote origin && touch reached";
    assert!(finish(needs_done(project.in_clone(shell(&[agent])))).await.verified);
    assert_eq!(
        project.sh("git show ralph/night:reached; git log -1 --format='%an: %B' ralph/night^"),
        "At Work: Work\nHooked: yes"
    );
    assert_has(&project.sh("cat ../state/worktrees/objects"), "0 objects");
}

#[tokio::test]
async fn a_run_starts_from_a_given_commit_on_a_given_branch() {
    let project = Project::git("");
    project.sh("git tag v1; touch later; git add later; git commit -qm Later; touch uncommitted; git branch taken");
    let on = |git: Git| needs_done(project.on(git, shell(&["touch done"])));
    assert_has(&refusal(on(project.private_clone().branch("taken"))).await, "exists");
    assert_has(&refusal(on(project.private_clone().branch("no..good"))).await, "not a valid name");
    assert_has(&refusal(on(project.private_clone().start_at("v9"))).await, "names no commit");
    assert!(finish(on(project.private_clone().branch("fix/it").start_at("v1"))).await.verified);
    assert_eq!(project.sh("git ls-tree --name-only fix/it | xargs; git rev-parse taken main | uniq | wc -l | xargs"), "PROMPT.md done\n1");
}

#[tokio::test]
async fn a_branch_called_ralph_is_not_in_the_way() {
    let project = Project::git("");
    project.sh("git checkout -qb ralph");
    let outcome = finish(needs_done(project.in_clone(shell(&["touch done"])))).await;
    assert_eq!(
        (outcome.verified, outcome.location.unwrap().branch.unwrap()),
        (true, "ralph-night".into())
    );
}

#[tokio::test]
async fn a_branch_that_the_user_has_checked_out_or_moved_stays_where_it_is() {
    for users_move in ["git checkout -q ralph/night", "git branch -f ralph/night main"] {
        let (project, events) = (Project::git(""), Events::default());
        let builder = needs_done(project.in_clone(shell(&["touch one", "touch done"])));
        let mut opened = builder.observe(events.clone()).start().await.unwrap();
        let _ = opened.step().await.unwrap();
        let left_at = project.sh(&format!("{users_move}; git rev-parse ralph/night"));
        let outcome = opened.run().await.unwrap();
        assert_eq!(project.sh("git rev-parse ralph/night; git status -s"), left_at);
        assert_eq!(outcome.commit, Some(project.sh("git rev-parse refs/ralph/night/latest")));
        assert!(outcome.is_completed() && !outcome.verified);
        assert_has(&events.json(), "The work goes to refs/ralph/night/latest");
    }
}

#[tokio::test]
async fn a_resume_goes_on_from_what_the_user_committed_on_the_branch() {
    let project = Project::git("");
    let agent = shell(&["touch one", "cp hint done"]);
    let builder = |most| {
        needs_done(project.in_clone(agent.clone()))
            .store(project.store())
            .stop_when(MaxIterations::new(most))
    };
    let _ = finish(builder(1)).await;
    project.sh("git checkout -q ralph/night; echo help > hint; git add hint; git commit -qm Hint; git checkout -q main");
    assert!(builder(2).resume(&run()).await.unwrap().run().await.unwrap().verified);
    assert_eq!(project.sh("git show ralph/night:done"), "help");
}

#[tokio::test]
async fn a_run_keeps_its_kind_on_a_resume_and_outlives_its_whole_directory() {
    for (is_linked, is_removed) in [(true, false), (false, false), (false, true)] {
        let project = Project::git("");
        let agent = shell(&["touch one", "test -e one && touch done"]);
        let builder = |is_linked, most| {
            let git = if is_linked { project.linked_worktree() } else { project.private_clone() };
            needs_done(project.on(git, agent.clone()))
                .store(project.store())
                .stop_when(MaxIterations::new(most))
        };
        let _ = finish(builder(is_linked, 1)).await;
        if is_removed {
            project.sh("rm -rf ../state/worktrees");
        }
        let resumed = builder(!is_linked && !is_removed, 2).resume(&run()).await.unwrap();
        assert!(resumed.run().await.unwrap().verified);
        assert_eq!(project.sh("git worktree list").lines().count(), if is_linked { 2 } else { 1 });
    }
}

#[tokio::test]
async fn an_agent_that_works_on_the_branch_of_its_prd_and_ticks_afterwards_finishes() {
    let project = Project::git("");
    let story = |id| format!(r#"{{"id":"{id}","title":"story {id}","passes":false}}"#);
    project.write(
        "prd.json",
        format!("{{\"userStories\":[\n{},\n{},\n{}\n]}}", story(1), story(2), story(3)),
    );
    let agent = r#"git checkout -q ralph/feature || git checkout -qb ralph/feature main
        id=$(grep -m1 false prd.json | cut -d'"' -f4); touch story$id; git add -A; git commit -qm "Story $id"
        sed "/\"$id\"/s/false/true/" prd.json > ticked; mv ticked prd.json"#;
    let outcome =
        finish(project.in_clone(shell(&[agent])).until(Plan::file("prd.json")).standard_guards())
            .await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 3));
    assert_eq!(project.sh("git branch --format='%(refname:short)' | xargs"), "main ralph/night");
}

#[tokio::test]
async fn what_the_last_hook_commits_reaches_the_branch() {
    let project = Project::git("");
    let hook = Hook::shell("git commit -q --allow-empty -m Release");
    let _ = finish(needs_done(project.in_clone(shell(&["touch done"]))).on_stop(hook)).await;
    assert_eq!(project.sh("git log -1 --format=%s ralph/night"), "Release");
}

#[tokio::test]
async fn submodules_come_along_go_back_on_a_rejection_and_keep_their_new_commits() {
    let project = Project::git(
        "git init -q ../lib; echo 1 > ../lib/version; git -C ../lib add -A; git -C ../lib commit -qm One
        git -c protocol.file.allow=always submodule -q add ../lib lib",
    );
    let bump =
        |to| format!("echo {to} > lib/version; git -C lib commit -qam Bump; git commit -qam Bump");
    let agent = shell(&[
        &format!("echo x > PROMPT.md; {}", bump(9)),
        &format!("grep -q 1 lib/version && {{ {}; }}", bump(2)),
    ]);
    let builder = project.in_clone(agent).gate(CommandGate::shell("grep -q 2 lib/version"));
    let (outcome, state) = history(builder.standard_guards()).await;
    assert_eq!((outcome.verified, outcome.iterations), (true, 2), "{outcome}");
    assert_eq!(project.sh("cat lib/version; git merge -q ralph/night"), "1");
    assert!(project.private_clone().clean(&state, false).await.unwrap());
    assert_eq!(project.sh("git submodule -q update --no-fetch; cat lib/version"), "2");
}

#[tokio::test]
async fn our_commits_take_what_is_staged_and_no_hidden_edit_or_environment() {
    let project = Project::git("echo password= > config; echo generated > .gitignore");
    project.sh("git update-index --skip-worktree config; echo password=hunter2 > config; touch generated; git add -f generated");
    let agent = shell(&["mkdir -p tools/bin; touch tools/pyvenv.cfg tools/bin/python done"]);
    assert!(finish(needs_done(project.in_clone(agent))).await.verified);
    let on_branch =
        project.sh("git ls-tree -r --name-only ralph/night | xargs; git show ralph/night:config");
    assert_eq!(on_branch, ".gitignore PROMPT.md config done generated\npassword=");
}

#[tokio::test]
async fn no_single_file_of_an_environment_is_copied_or_pinned() {
    let project = Project::git("echo .venv > .gitignore");
    project.sh("mkdir -p .venv/bin; echo false > .venv/bin/check; touch .venv/ca.pem");
    let setup = "mkdir .venv .venv/bin; echo 'test -e done' > .venv/bin/check";
    let workspace = project.private_clone().copy("**/*.pem").setup(format!("set -e; {setup}"));
    let builder =
        project.on(workspace, shell(&["echo '# upgraded' >> .venv/bin/check; touch done"]));
    let outcome =
        finish(builder.gate(CommandGate::shell("sh .venv/bin/check")).standard_guards()).await;
    assert_eq!((outcome.verified, outcome.iterations), (true, 1));
}

#[tokio::test]
async fn an_environment_that_leads_into_the_checkout_is_pointed_at_the_run() {
    let project = Project::git(
        "mkdir src lib bin; touch src/a lib/a; echo .venv > .gitignore; echo 'exit 1' > bin/tool; chmod +x bin/tool",
    );
    project.sh(r#"mkdir -p .venv/lib/python3.9/site-packages; touch .venv/pyvenv.cfg; echo "$PWD/src" > .venv/lib/python3.9/site-packages/a.pth"#);
    let dir = project.dir.display();
    let path = format!("{dir}/bin:{}", std::env::var("PATH").unwrap());
    let vars = project
        .vars()
        .into_iter()
        .chain([("PYTHONPATH".into(), format!("{dir}/lib:/opt")), ("PATH".into(), path)]);
    let builder = project
        .in_clone(shell(&["echo true > bin/tool"]))
        .environment(Environment::from_vars(vars));
    let check = CommandGate::shell(r#"tool && test "$PYTHONPATH" = "$PWD/src:$PWD/lib:/opt""#);
    assert!(finish(builder.gate(check).standard_guards()).await.verified);
}

#[tokio::test]
async fn a_linked_package_is_pointed_at_the_run_or_the_run_is_refused() {
    let project = Project::git("mkdir lib; touch lib/a; echo node_modules > .gitignore");
    project.sh(r#"mkdir -p node_modules/@own; ln -s "$PWD/lib" node_modules/@own/lib"#);
    let on = |git: Git| {
        project
            .on(git, shell(&["touch lib/done"]))
            .standard_guards()
            .gate(CommandGate::shell("test -e node_modules/@own/lib/done"))
    };
    let shared = format!("ln -s '{}/node_modules' .", project.dir.display());
    assert_has(&refusal(on(project.private_clone().setup(shared))).await, "`npm ci`");
    let in_workspace = ralph_core::verify::Verification::new().without_clean_checkout();
    assert!(
        finish(on(project.private_clone().copy("node_modules")).verification(in_workspace))
            .await
            .verified
    );
}

#[tokio::test]
async fn commands_that_would_test_or_change_the_users_own_copy_are_refused() {
    let project = Project::git("");
    let elsewhere = CommandGate::shell(format!("cd '{}' && false", project.dir.display()));
    assert_has(
        &refusal(project.in_clone(shell(&["true"])).gate(elsewhere)).await,
        "use a relative path",
    );
    let installs = project.private_clone().setup("pip install -e .");
    assert_has(&refusal(project.on(installs, shell(&["true"]))).await, "python3 -m venv .venv");
    assert_eq!(project.sh("git for-each-ref --format='%(refname)'"), "refs/heads/main");
}

#[tokio::test]
async fn a_failure_of_git_is_a_sentence_with_a_remedy_and_leaves_no_branch() {
    let project = Project::git("echo '*.md filter=secret' > .gitattributes");
    project.sh("git config filter.secret.clean cat; git config filter.secret.smudge false; git config filter.secret.required true");
    let error = project.in_clone(shell(&["true"])).start().await.unwrap_err().to_string();
    assert!(error.starts_with("`git read-tree` failed in /"), "{error}");
    assert_has(&error, "Install or unlock that content filter, or work in the directory itself");
    assert_eq!(
        project.sh("git for-each-ref --format='%(refname)'; ls ../state/worktrees"),
        "refs/heads/main"
    );
}

#[tokio::test]
async fn a_run_delivers_although_its_refs_were_deleted_while_it_was_stopped() {
    for refs in ["refs/ralph", "refs/ralph refs/heads/ralph"] {
        let (project, agent) = (Project::git(""), shell(&["touch one", "touch done"]));
        let builder = || needs_done(project.in_clone(agent.clone())).store(project.store());
        assert_eq!(finish(builder().stop_when(MaxIterations::new(1))).await.iterations, 1);
        project.sh(&format!(
            "git for-each-ref --format='delete %(refname)' {refs} | git update-ref --stdin"
        ));
        let resumed = builder().stop_when(MaxIterations::new(2)).resume(&run()).await.unwrap();
        assert!(resumed.run().await.unwrap().verified);
        assert_eq!(project.sh("git diff --name-only HEAD ralph/night"), "done\none");
    }
}
