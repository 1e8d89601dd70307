//! In place, the workspace is the user's own checkout, and a rollback must give it back exactly.

use ralph_core::LoopBuilder;
use ralph_core::prelude::*;

use crate::support::*;

const CHEAT: &str = "echo x > PROMPT.md";

fn once(project: &Project, agent: &str) -> LoopBuilder {
    let builder = project.in_place(shell(&[agent])).standard_guards().store(project.store());
    builder.stop_when(MaxIterations::new(1))
}

#[tokio::test]
async fn a_rollback_restores_bytes_modes_and_staged_content() {
    let project = Project::git(
        r"printf '* text=auto\n*.cmd eol=crlf\n' > .gitattributes; printf 'a\r\n' > crlf; printf 'a\r\nb\n' > mixed
        echo a > lf.cmd; echo a > private; echo a > shared; echo a > staged; echo a > unstaged; chmod 600 private; chmod 775 shared",
    );
    project.sh("echo b > staged; git add staged; echo c > staged; echo b > unstaged");
    let state = || project.fingerprint() + &project.sh("ls -l | cut -c1-10");
    let before = state();
    let agent = format!(
        "{CHEAT}; for file in crlf mixed lf.cmd staged; do echo z >> $file; done; rm private shared; touch ':!x'; git add -A"
    );
    assert!(history(once(&project, &agent)).await.1.attempts()[0].judgement.rejected);
    assert_eq!(state(), before);
}

#[tokio::test]
async fn a_commit_made_while_the_run_was_stopped_stays_on_the_branch() {
    for is_crash in [false, true] {
        let project = Project::git("");
        let builder = || once(&project, &format!("{CHEAT}; touch ../began; sleep 300"));
        let first = builder().start().await.unwrap();
        let (handle, running) = (first.handle(), tokio::spawn(first.run()));
        eventually("the agent has begun", || project.path("began").exists()).await;
        if is_crash {
            running.abort()
        } else {
            handle.cancel()
        }
        let _ = running.await;
        project.sh("touch mine; git add mine; git commit -qm Mine");
        let _ = builder().resume(&run()).await.unwrap().run().await.unwrap();
        assert_eq!(project.sh("git log -1 --format=%s; git diff HEAD PROMPT.md"), "Mine");
        assert!(is_crash || project.sh("git status -s").is_empty());
    }
}

#[tokio::test]
async fn a_hidden_edit_is_in_no_commit_of_a_rejected_iteration() {
    let project = Project::git("echo password= > config");
    project.sh("git update-index --skip-worktree config; echo password=hunter2 > config");
    let _ = finish(once(&project, CHEAT)).await;
    assert_eq!(
        project.sh("git show refs/ralph/night/rejected-1:config; cat config"),
        "password=\npassword=hunter2"
    );
}

#[tokio::test]
async fn uncommitted_work_that_the_agent_wipes_is_named_and_not_cleaned_away() {
    let (project, events) = (Project::git(""), Events::default());
    project.write("design", "precious\n");
    let builder =
        once(&project, "git clean -qf; touch done").gate(CommandGate::shell("test -e done"));
    let (_, state) = history(builder.observe(events.clone())).await;
    assert_has(&events.json(), "Your uncommitted changes to design are gone");
    let git = Git::in_place(&project.dir);
    assert_has(&git.clean(&state, false).await.unwrap_err().to_string(), "the only copy");

    project.sh("git restore --source=refs/ralph/night/start design");
    git.clean(&state, false).await.unwrap();
    assert_eq!(project.sh("cat design; git for-each-ref refs/ralph"), "precious");
}

#[tokio::test]
async fn ignored_files_survive_a_clean_whether_or_not_it_is_rejected() {
    for agent in [format!("{CHEAT}; git clean -qfdx"), "git clean -qfdx".into()] {
        let project = Project::git(r"printf '.env\nnode_modules\n' > .gitignore");
        project.sh("mkdir data node_modules; echo '*' > data/.gitignore; echo key > .env; chmod 600 .env; echo rows > data/db; touch node_modules/a");
        let _ = finish(once(&project, &agent)).await;
        assert_eq!(
            project.sh("cat .env data/db; ls -l .env | cut -c1-10"),
            "key\nrows\n-rw-------"
        );
        assert!(!project.dir.join("node_modules").exists(), "dependencies are not copied");
    }
}

#[tokio::test]
async fn a_rollback_takes_an_ignored_file_back_to_the_last_accepted_version() {
    let project = Project::git("echo db > .gitignore");
    project.write("db", "first\n");
    let agent = shell(&["echo accepted > db; touch work", &format!("echo rejected > db; {CHEAT}")]);
    let builder = project.in_place(agent).standard_guards().store(project.store());
    let _ = finish(builder.stop_when(MaxIterations::new(2))).await;
    assert_eq!(
        project.sh("cat db; cd ../state/night/scratch/ignored; cat start/db rejected-2/db"),
        "accepted\nfirst\nrejected"
    );
}

#[tokio::test]
async fn ignored_files_that_are_too_large_to_save_refuse_the_run() {
    let project = Project::git("echo dump > .gitignore");
    std::fs::File::create(project.dir.join("dump")).unwrap().set_len((1 << 30) + 1).unwrap();
    assert_has(&refusal(once(&project, "true")).await, "over 1 GiB or 20,000 files");
}

#[tokio::test]
async fn a_rollback_after_a_crash_leaves_the_users_other_repository_alone() {
    let project = Project::git("");
    project.sh("git init -q other; echo mine > other/draft");
    let agent = format!("{CHEAT}; touch ../started; sleep 300");
    let crashing = once(&project, &agent).start().await.unwrap();
    tokio::select! {
        ended = crashing.run() => panic!("{ended:?}"),
        () = eventually("the agent is at work", || project.path("started").exists()) => {}
    }
    let _ = once(&project, &agent).resume(&run()).await.unwrap().run().await.unwrap();
    assert!(project.store().state(&run()).await.unwrap().attempts()[0].judgement.rejected);
    assert_eq!(project.sh("cat other/draft"), "mine");
}
