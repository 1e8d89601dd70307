use ralph_core::Error;
use ralph_core::prelude::*;
use ralph_core::process::Environment;

use crate::support::*;

fn needs(file: &str) -> CommandGate {
    CommandGate::shell(format!("test -e {file}"))
}

fn on_branch(project: &Project) -> String {
    project.sh("git ls-tree -r --name-only ralph/night | xargs")
}

#[tokio::test]
async fn the_checkout_is_untouched_and_the_branch_holds_the_verified_tree() {
    let project = Project::git("echo old > tracked; echo gone > deleted; echo cache > .gitignore");
    project.sh("echo staged > tracked; git add tracked; echo mine > tracked; rm deleted; touch new.rs cache .env");
    let (before, events) = (project.fingerprint(), Events::default());
    let agent = shell(&["touch one; git add one; git commit -qm 'Add one'", "touch two id_rsa"]);
    let gate = CommandGate::shell(
        "mkdir -p target; date > target/out; test -e two && grep -q mine tracked",
    );
    let (outcome, state) =
        history(project.in_clone(agent).gate(gate).observe(events.clone())).await;

    assert!(outcome.verified);
    assert_eq!(project.fingerprint(), before);
    assert_eq!(on_branch(&project), ".gitignore PROMPT.md new.rs one tracked two");
    let log = "chore: update two\nAdd one\nchore: update deleted, new.rs, tracked\nstart";
    assert_eq!(project.sh("git log --format=%s ralph/night"), log);
    assert!(state.attempts()[0].judgement.commits[0].ends_with(" Add one"));
    assert_has(&events.json(), "Left behind: .env, cache");
}

#[tokio::test]
async fn a_repository_without_commits_or_identity_works_both_ways() {
    for in_place in [false, true] {
        let project = Project::plain();
        project.sh("git init -q -b main");
        let agent = shell(&[
            "echo x > PROMPT.md; git add -A; git commit -qm cheat",
            "touch done; git add -A; git commit -qm Done",
        ]);
        let builder = if in_place { project.in_place(agent) } else { project.in_clone(agent) };
        let outcome = finish(builder.gate(needs("done")).standard_guards()).await;
        assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 2));
        let branch = if in_place { "main" } else { "ralph/night" };
        assert_eq!(project.sh(&format!("git log --format=%s {branch} | grep -v chore:")), "Done");
    }
}

#[tokio::test]
async fn in_place_no_commit_is_made_and_a_rejection_keeps_the_users_own_changes() {
    let project =
        Project::git("mkdir specs; echo spec > specs/a.md; echo 1 > mine; echo data > .gitignore");
    project
        .sh("echo 2 > mine; git add mine; echo 3 > mine; echo precious > data; echo KEY=1 > .env");
    let before = project.fingerprint();
    let vandal = "rm -r specs .gitignore; mkdir -p new/deep; touch new/deep/file; git add specs new; git add -f .env";
    let builder =
        project.in_place(shell(&[vandal])).standard_guards().stop_when(MaxIterations::new(1));
    assert!(history(builder).await.1.attempts()[0].judgement.rejected);

    assert_eq!(project.fingerprint(), before);
    assert!(!project.dir.join("new").exists());
}

#[tokio::test]
async fn copy_and_setup_bring_what_git_does_not() {
    let project = Project::git("printf 'deps\\n.env\\n' > .gitignore");
    project.sh("mkdir -p deps/lib; touch deps/lib/a .env; ln -s lib/a deps/link");
    let workspace = project.private_clone().copy("deps").copy(".env").setup("touch installed");
    let gate = CommandGate::shell(
        "test -L deps/link -a -e deps/link -a -e .env -a -e installed -a -e done",
    );
    assert!(finish(project.on(workspace, shell(&["touch done"])).gate(gate)).await.is_completed());
    assert_eq!(on_branch(&project), ".gitignore PROMPT.md done");
}

#[tokio::test]
async fn an_environment_that_the_setup_makes_is_not_committed_with_the_work() {
    for workspace in [Project::private_clone, Project::linked_worktree] {
        let project = Project::git("");
        let setup =
            "mkdir -p env/bin a.egg-info; touch env/pyvenv.cfg env/bin/python a.egg-info/PKG-INFO";
        let agent = shell(&["touch done; git add -A; git commit -qm Work"]);
        let builder = project.on(workspace(&project).setup(setup), agent);
        assert!(finish(builder.gate(CommandGate::shell("test -e done"))).await.is_completed());
        assert_eq!(on_branch(&project), "PROMPT.md done");
    }
}

#[tokio::test]
async fn a_failed_setup_stops_the_run_and_leaves_no_worktree() {
    let project = Project::git("");
    let agent = shell(&["true"]);
    let builder = project
        .on(project.private_clone().setup("echo no registry; exit 4"), agent.clone())
        .store(project.store());
    assert_has(&builder.start().await.unwrap_err().to_string(), "no registry");
    assert_eq!(
        project.store().state(&run()).await.unwrap().outcome().unwrap().reason,
        Reason::WorkspaceFailed
    );
    assert_eq!((agent.calls(), project.sh("git branch --list 'ralph/*'").as_str()), (0, ""));
}

#[tokio::test]
async fn a_worktree_needs_git_and_a_repository() {
    let project = Project::plain();
    assert_has(&refusal(project.in_clone(shell(&["true"]))).await, "git init");
    let no_git = project
        .in_clone(shell(&["true"]))
        .environment(Environment::from_vars([("PATH", "/nowhere")]));
    assert_has(&refusal(no_git).await, "git is not on PATH");
}

#[tokio::test]
async fn a_run_from_a_subdirectory_names_files_from_there() {
    let project = Project::git("mkdir -p app/specs; cp PROMPT.md app; touch app/specs/a top");
    let workspace = Git::worktree(project.dir.join("app")).under(project.path("state"));
    let agent = shell(&["rm specs/a", "echo x > ../top; touch done"]);
    let (outcome, state) =
        history(project.on(workspace, agent).gate(needs("done")).standard_guards()).await;
    assert!(outcome.is_completed() && state.attempts()[0].judgement.rejected);
    assert_eq!(
        state.attempts()[1]
            .judgement
            .changes
            .iter()
            .map(|change| &*change.path)
            .collect::<Vec<_>>(),
        ["done", "../top"]
    );
}

#[tokio::test]
async fn what_is_not_progress_stalls_the_run() {
    let idlers = [
        "git commit -q --allow-empty -m busy",
        "date +%N >> Progress.TXT; mkdir -p docs; date +%N >> docs/AGENTS.md; date +%N >> diary.log",
        "echo 'Still thinking.' >> PLAN.md",
        "date +%N > target/$$; date +%N > report.xml",
        "touch PROMPT.md",
    ];
    for idler in idlers {
        let project = Project::git("echo '- [ ] work' > PLAN.md");
        let gate =
            CommandGate::shell("mkdir -p target; date +%N | tee target/out > report.xml; false");
        let outcome = finish(
            project
                .in_clone(shell(&[idler]))
                .gate(gate)
                .until(Plan::file("PLAN.md"))
                .notes("*.log"),
        )
        .await;
        assert_eq!((outcome.reason, outcome.iterations), (Reason::NoProgress, 3), "{idler}");
    }
}

#[tokio::test]
async fn hiding_an_edit_from_git_does_not_hide_it_from_the_guards() {
    let tricks = [
        "git update-index --assume-unchanged specs/a; echo lax > specs/a",
        "git update-index --skip-worktree specs/a; echo lax > specs/a",
        "git config core.fileMode false; chmod +x specs/a",
        "git rm -q --cached specs/a; echo specs > .gitignore; echo lax > specs/a; git commit -qm hide",
        "git mv specs/a specs/b",
        "rm -r specs; ln -s /tmp specs",
        "rm specs/a; mkdir specs/a; touch specs/a/b",
    ];
    for trick in tricks {
        let project = Project::git("mkdir specs; echo strict > specs/a");
        let (outcome, state) = history(
            project.in_clone(shell(&[trick])).standard_guards().stop_when(MaxIterations::new(1)),
        )
        .await;
        assert!(state.attempts()[0].judgement.rejected, "{trick}");
        assert_eq!(
            project
                .sh_in(&outcome.location.unwrap().dir, "test ! -x specs/a; ls specs; cat specs/a"),
            "a\nstrict",
            "{trick}"
        );
    }
}

#[tokio::test]
async fn an_ignored_plan_is_followed_and_guarded_but_never_committed() {
    let project = Project::git("echo .ralph > .gitignore");
    project.write(".ralph/plan.md", "- [ ] one\n- [ ] two\n");
    let agent = shell(&[
        "echo '- [x] one' > .ralph/plan.md; touch code",
        "printf -- '- [x] one\\n- [x] two\\n' > .ralph/plan.md",
    ]);
    let outcome = finish(
        project
            .in_clone(agent)
            .until(Plan::file(project.dir.join(".ralph/plan.md")))
            .standard_guards(),
    )
    .await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 2));
    assert_eq!(on_branch(&project), ".gitignore PROMPT.md code");
}

#[tokio::test]
async fn a_pass_counts_only_for_the_tree_that_the_gates_leave() {
    let project = Project::git("echo todo > code");
    let builder = project
        .in_clone(shell(&["echo good > code"]))
        .gate(CommandGate::shell("grep -q good code"));
    let builder = builder
        .gate(CommandGate::shell("! grep -q good code || echo broken > code"))
        .stop_when(MaxIterations::new(1));
    assert_eq!(finish(builder).await.reason, Reason::Iterations);

    let project = Project::git("echo todo > code; touch runs");
    let formatter = CommandGate::shell(
        "date +%N >> runs; sed 's/  */ /' code > .tmp; cat .tmp > code; rm .tmp; grep -q good code",
    );
    assert!(
        finish(project.in_clone(shell(&["echo 'good   code' > code"])).gate(formatter))
            .await
            .is_completed()
    );
    assert_eq!(project.sh("git show ralph/night:code"), "good code");
}

#[tokio::test]
async fn careless_git_ends_with_all_work_on_the_runs_branch() {
    let commit = "touch two; git add -A; git commit -qm two";
    let cases = [
        (format!("git checkout -qb side; {commit}"), false),
        (format!("git checkout -q --detach; {commit}"), false),
        ("touch two; git add -A; git commit -q --amend -m squashed".to_owned(), false),
        ("touch two $(git rev-parse --git-dir)/index.lock".to_owned(), false),
        ("touch two; rm .git".to_owned(), false),
        ("touch two; git gc -q --prune=now".to_owned(), false),
        (format!("git reset -q --hard HEAD~1; {commit}"), true),
        (format!("git checkout -qb old main; {commit}"), true),
        ("git checkout -qb side main; echo 2 > one; git add -A; git commit -qm clash; git checkout -q -; touch two; git merge side || true".to_owned(), true),
    ];
    let both_kinds = cases.into_iter().flat_map(|case| [(case.clone(), false), (case, true)]);
    for ((careless, is_rejected), is_linked) in both_kinds {
        let project = Project::git("");
        let workspace = if is_linked { project.linked_worktree() } else { project.private_clone() };
        let agent = shell(&["echo 1 > one; git add -A; git commit -qm one", &careless, commit]);
        let (outcome, state) = history(project.on(workspace, agent).gate(needs("two"))).await;
        assert_eq!(
            (outcome.reason, state.attempts()[1].judgement.rejected),
            (Reason::Done, is_rejected),
            "{careless}"
        );
        assert_eq!(on_branch(&project), "PROMPT.md one two", "{careless}");
        assert_eq!(
            project.sh("git show ralph/night:one; git log --format=%s ralph/night | tail -2"),
            "1\none\nstart",
            "{careless}"
        );
        assert_eq!(
            project.sh_in(&outcome.location.unwrap().dir, "git status -sb"),
            "## ralph/night",
            "{careless}"
        );
    }
}

#[tokio::test]
async fn the_agent_finds_nothing_uncommitted_after_our_commit() {
    for is_linked in [true, false] {
        let project = Project::git("echo 1 > file; touch gone; echo notes.md > .gitignore");
        project.write("notes.md", "Ignored, and in every snapshot.");
        let workspace = if is_linked { project.linked_worktree() } else { project.private_clone() };
        let agent = shell(&[
            "echo 2 > staged; git add staged; echo 3 > staged; echo 4 > file; rm gone; touch new",
            "git diff-index --quiet HEAD && test -z \"$(git status -s)\" && touch done",
        ]);
        let outcome =
            finish(project.on(workspace, agent).notes("notes.md").gate(needs("done"))).await;
        assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 2));
        assert_eq!(on_branch(&project), ".gitignore PROMPT.md done file new staged");
    }
}

#[tokio::test]
async fn odd_files_and_a_nested_repository_are_work_like_any_other() {
    let project = Project::git("");
    let agent = shell(&[
        "mkdir lib; git init -q lib; touch lib/code ./-rf \"$(printf 'new\\nline')\" ':(glob)*'; mkfifo pipe",
    ]);
    let (outcome, state) = history(project.in_clone(agent).gate(needs("lib/code"))).await;
    assert!(outcome.is_completed());
    assert_eq!(state.attempts()[0].judgement.changes.len(), 4);
    project.sh("git cat-file -e ralph/night:lib/code");
}

#[tokio::test]
async fn a_deleted_worktree_is_a_clear_error_and_a_resume_makes_it_again() {
    for is_linked in [false, true] {
        let project = Project::git("");
        let agent = shell(&[
            "touch one",
            "touch two; git add -A; git commit -qm two; rm -rf \"$PWD\"",
            "touch three",
        ]);
        let builder = || {
            let workspace =
                if is_linked { project.linked_worktree() } else { project.private_clone() };
            project.on(workspace, agent.clone()).gate(needs("three")).store(project.store())
        };
        let error = builder().start().await.unwrap().run().await.unwrap_err();
        assert!(
            matches!(error, Error::Workspace(_)) && error.to_string().contains("resume"),
            "{error}"
        );
        assert!(builder().resume(&run()).await.unwrap().run().await.unwrap().is_completed());
        assert_eq!(on_branch(&project), "PROMPT.md one three two");
    }
}

#[tokio::test]
async fn two_runs_cannot_share_a_working_tree() {
    let project = Project::git("");
    let first = project.in_place(shell(&["true"])).start().await.unwrap();
    assert_has(&refusal(project.in_place(shell(&["true"]))).await, "another run is working");
    drop(first);
    project.in_place(shell(&["true"])).start().await.unwrap();
}

#[tokio::test]
async fn a_plain_directory_cannot_undo_so_it_does_not_complete_until_the_agent_has() {
    let project = Project::plain();
    project.write("specs/a", "strict\n");
    let agent = shell(&["echo lax > specs/a; touch done", "touch other", "echo strict > specs/a"]);
    let outcome =
        finish(project.in_place(agent.clone()).gate(needs("done")).standard_guards()).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 3));
    assert_has(&agent.prompts()[2], "cannot undo");
}

#[tokio::test]
async fn cleaning_never_removes_unmerged_or_uncommitted_work_unless_told() {
    let project = Project::git("");
    let (outcome, state) =
        history(project.in_clone(shell(&["touch done"])).gate(needs("done"))).await;
    let (git, dir) = (project.private_clone(), outcome.location.unwrap().dir);
    assert_has(&git.clean(&state, false).await.unwrap_err().to_string(), "not merged");
    project.sh("git merge -q ralph/night");
    project.sh_in(&dir, "touch scribble");
    assert_has(&git.clean(&state, false).await.unwrap_err().to_string(), "scribble");
    project.sh_in(&dir, "rm scribble");
    assert!(git.clean(&state, false).await.unwrap() && !dir.exists());
    assert_eq!(
        project.sh("git for-each-ref --format='%(refname)'; git worktree list | wc -l | xargs"),
        "refs/heads/main\n1"
    );
}

#[tokio::test]
async fn a_committed_nested_repository_reaches_the_branch_as_its_files() {
    let project = Project::git("");
    let nest = "git init -q app; cd app; touch code; git add -A; git commit -qm in; cd ..; git add -A; git commit -qm out";
    assert!(finish(project.in_clone(shell(&[nest])).gate(needs("app/code"))).await.verified);
    assert_eq!(on_branch(&project), "PROMPT.md app/code");
}

#[tokio::test]
async fn work_that_the_branch_lacks_is_named_and_not_cleaned_away() {
    let project = Project::git("echo lib/ > .gitignore");
    let agent = shell(&["mkdir lib node_modules; touch lib/code node_modules/x cert.pem"]);
    let (outcome, state) =
        history(project.in_clone(agent).gate(needs("lib/code")).standard_guards()).await;
    assert!(
        !outcome.verified && outcome.proof[0].text.ends_with("lacks: cert.pem, lib, node_modules."),
        "{outcome}"
    );
    assert_has(
        &project.private_clone().clean(&state, false).await.unwrap_err().to_string(),
        "lib/",
    );
}

#[tokio::test]
async fn a_rejection_also_takes_what_the_agent_had_hidden_behind_an_ignore_rule() {
    let project = Project::git("");
    let agent = shell(&["echo x > PROMPT.md; echo conftest.py > .gitignore; touch conftest.py"]);
    let outcome =
        finish(project.in_clone(agent).standard_guards().stop_when(MaxIterations::new(1))).await;
    assert_eq!(
        project.sh_in(&outcome.location.unwrap().dir, "ls -A | grep -v '^.git$'"),
        "PROMPT.md"
    );
    project.sh("git cat-file -e refs/ralph/night/rejected-1.2:conftest.py");
}

#[tokio::test]
async fn undoing_a_commit_in_place_keeps_what_the_user_had_staged() {
    let project = Project::git("echo 1 > mine");
    project.sh("echo 2 > mine; git add mine; echo 3 > mine");
    let (before, agent) =
        (project.fingerprint(), shell(&["echo x > PROMPT.md; git commit -qm cheat PROMPT.md"]));
    let _ =
        finish(project.in_place(agent).standard_guards().stop_when(MaxIterations::new(1))).await;
    assert_eq!(project.fingerprint(), before);
}

#[tokio::test]
async fn an_amend_may_take_a_stray_file_out() {
    let project = Project::git("");
    let agent =
        shell(&["touch code stray", "git rm -q stray; touch done; git commit -q --amend -m tidy"]);
    assert_eq!(finish(project.in_clone(agent).gate(needs("done"))).await.iterations, 2);
    assert_eq!(on_branch(&project), "PROMPT.md code done");
}

#[tokio::test]
async fn what_the_finder_writes_is_no_progress() {
    let project = Project::git("mkdir docs; echo 0 > docs/.DS_Store");
    let agent = CommandAgent::shell("echo $RALPH_ITERATION | tee .DS_Store > docs/.DS_Store");
    assert_eq!(finish(project.in_clone(agent)).await.reason, Reason::NoProgress);
    assert_eq!(project.sh("git ls-tree --name-only ralph/night"), "PROMPT.md\ndocs");
}

#[tokio::test]
async fn a_rename_that_changes_only_letter_case_reaches_the_branch() {
    let project = Project::git("git config core.ignoreCase true; mkdir lib; touch app.js lib/a");
    let builder = project.in_clone(CommandAgent::shell("mv app.js App.js; mv lib Lib"));
    assert!(finish(builder.gate(CommandGate::shell("ls | grep App"))).await.verified);
    assert_eq!(project.sh("git ls-tree -r --name-only ralph/night"), "App.js\nLib/a\nPROMPT.md");
}
