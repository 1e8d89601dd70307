//! What a run takes from the user's checkout.

use ralph_core::prelude::*;

use crate::support::*;

async fn run_in(project: &Project, agent: &str) -> String {
    let events = Events::default();
    let builder = project.in_clone(shell(&[agent])).gate(CommandGate::shell("test -e done"));
    assert!(finish(builder.observe(events.clone())).await.is_completed());
    events.json()
}

fn delivered(project: &Project) -> String {
    project.sh("git ls-tree -r --name-only ralph/night").replace('\n', " ")
}

#[tokio::test]
async fn of_untracked_files_a_run_takes_those_of_the_project_and_names_the_rest() {
    let project = Project::git("echo 1 > tracked.txt");
    project.sh(
        "mkdir src tests docs; echo 2 > tracked.txt; touch staged.csv; git add staged.csv; echo See docs/design.md >> PROMPT.md
        touch src/new.rs tests/data.json package.json docs/design.md
        for file in customers.csv dump.sql deploy_key client_secret.json db.ini .dev.vars docs/diary.md; do echo PRIVATE > $file; done",
    );
    let said = run_in(&project, "touch done; git add -A; git commit -qm Work").await;
    let taken =
        "PROMPT.md docs/design.md package.json src/new.rs staged.csv tests/data.json tracked.txt";
    assert_eq!(delivered(&project).replace(" done", ""), taken);
    assert!(!project.has_object_with("PRIVATE"));
    assert_has(&said, &format!("starts with your uncommitted {}.", taken.replace(' ', ", ")));
    assert_has(
        &said,
        "Left behind: .dev.vars, client_secret.json, customers.csv, db.ini, deploy_key, docs/diary.md, dump.sql.",
    );
}

#[tokio::test]
async fn an_edit_with_a_secret_stays_behind_and_a_prompt_with_one_is_refused() {
    let project = Project::git("echo 'key = None' > settings.py");
    project.sh(&format!(
        "echo 'key = {0}' | tee settings.py > new.py; truncate -s 51M large.py",
        token()
    ));
    assert_has(&run_in(&project, "touch done").await, "settings.py:1 (a secret)");
    assert_eq!(delivered(&project), "PROMPT.md done settings.py");
    assert!(!project.has_object_with(&token()));

    let project = Project::git("");
    project.write("PROMPT.md", format!("Log in with {}", token()));
    assert_has(&refusal(project.in_clone(shell(&[""]))).await, "PROMPT.md:1 (a secret)");
}

#[tokio::test]
async fn a_repository_with_no_commit_gives_all_that_passes_the_screen() {
    let project = Project::plain();
    project.sh(&format!("git init -q -b main; touch data.csv; echo {} > key", token()));
    run_in(&project, "touch done").await;
    assert_eq!(delivered(&project), "PROMPT.md data.csv done");
}

#[tokio::test]
async fn what_worktreeinclude_names_is_copied_and_never_committed() {
    for patterns in ["# Local files\n*.local\ndata/\n", "\u{feff}*.local \r\n\r\ndata/"] {
        let project = Project::git("echo '*.local' > .gitignore");
        project.write(".worktreeinclude", patterns);
        project.sh("mkdir app data; touch app/a.local 'data/rows [1].csv' other.csv");
        run_in(&project, "ls app/a.local data/rows* && ! ls other.csv && touch done; git add -A; git commit -qm Work").await;
        assert_eq!(delivered(&project), ".gitignore .worktreeinclude PROMPT.md done");
    }
}

#[tokio::test]
async fn a_secret_file_that_a_check_loads_is_copied_and_is_in_no_object() {
    let project = Project::git("");
    project.write(".env", "DB_PASSWORD=dummy-4-tests\n");
    let check = CommandGate::shell(". ./.env && test -e done");
    let agent = shell(&["touch done; git add -A; git commit -qm Work"]);
    assert!(finish(project.in_clone(agent).gate(check).standard_guards()).await.verified);
    assert!(!project.has_object_with("dummy-4-tests"));
}

#[tokio::test]
async fn a_copied_file_is_not_committed_even_if_it_looks_like_source() {
    let project = Project::git("");
    project.sh("echo 'DB_PASSWORD = \"dummy-4-tests\"' | tee one.py > two.py; echo two.py > .worktreeinclude");
    let agent = shell(&["ls one.py two.py && touch done; git add -A; git commit -qm Work"]);
    let builder = project.on(project.private_clone().copy("one.py"), agent);
    assert!(finish(builder.gate(CommandGate::shell("test -e done"))).await.is_completed());
    assert_eq!(delivered(&project), ".worktreeinclude PROMPT.md done");
}

#[tokio::test]
async fn a_document_is_taken_only_if_the_prompt_names_its_whole_path() {
    let project = Project::git(
        "echo 'See docs/release-notes.md, docs/a.md and ./b.md, /c.md or' $PWD/d.md >> PROMPT.md",
    );
    project.sh("touch notes.md release-notes.md a.md b.md c.md d.md");
    run_in(&project, "touch done").await;
    assert_eq!(delivered(&project), "PROMPT.md b.md c.md d.md done");
}

#[tokio::test]
async fn a_file_that_is_lent_to_a_failing_check_has_its_secrets_masked() {
    let project = Project::git("echo .env > .gitignore; echo 'cat .env; false' > check.sh");
    project.write(".env", "DB_PASSWORD=dummy-4-tests\n");
    let builder = project.in_clone(shell(&["true"])).gate(CommandGate::shell("sh check.sh"));
    let _ =
        finish(builder.standard_guards().store(project.store()).stop_when(MaxIterations::new(1)))
            .await;
    assert_eq!(project.sh("grep -rh DB_PASSWORD ../state/night/attempts"), "DB_PASSWORD=[secret]");
}
