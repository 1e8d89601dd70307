//! From `init` to `merge`, on the user's side.
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::{Project, Running};

#[test]
fn merge_tests_the_merged_work_and_only_then_moves_the_branch() {
    let project = Project::new();
    project.run("touch done", "test -e done -a ! -e clash", &[]).ends(0, "completed", "done");
    project.write("clash", "");
    project.commit();
    project.ralph(&["status"]).says("your current branch has 1 commit that the run lacks");
    let before = project.git(&["rev-parse", "HEAD"]);
    project.ralph(&["merge"]).exits(1).says("Not merged");
    assert_eq!(
        (project.git(&["rev-parse", "HEAD"]), project.git(&["status", "-s"])),
        (before, String::new())
    );

    fs::remove_file(project.dir.join("clash")).unwrap();
    project.commit();
    project.ralph(&["merge", "--squash"]).exits(0).says("Merged: main");
    assert_eq!(project.git(&["log", "-1", "--format=%an", "--name-only"]), "Test\n\ndone\n");
    project.ralph(&["status"]).says("your current branch has this work");
    project.ralph(&["merge"]).exits(0).says("nothing to merge");
    project.ralph(&["clean"]).exits(0).says("Removed");
    assert_eq!(fs::read_dir(project.outside("tmp")).unwrap().count(), 0);
}

#[test]
fn a_conflict_exits_with_1_and_names_the_file() {
    let project = Project::new();
    project.run("echo agent > done", "test -e done", &[]).ends(0, "completed", "done");
    project.write("done", "mine");
    project.commit();
    project.ralph(&["merge"]).exits(1).complains("conflict in: done");
}

#[test]
fn runs_are_found_from_any_directory_of_the_repository() {
    let project = Project::new();
    for dir in ["api", "web"] {
        fs::create_dir(project.dir.join(dir)).unwrap();
        project.write(&format!("{dir}/PROMPT.md"), "Work.");
    }
    let from = |dir: &str, args: &[&str]| {
        let mut command = project.command(args);
        command.current_dir(project.dir.join(dir));
        Running::start(command).finish()
    };
    let start = [
        "run",
        "--json",
        "--agent-cmd",
        common::WORKER,
        "--gate",
        common::THREE_LINES,
        "--max-iterations=1",
    ];
    let run =
        from("api", &start).ends(3, "limit", "iterations")["run"].as_str().unwrap().to_owned();
    from(".", &["list"]).exits(0).says("api:").says(&run);
    from("web", &["resume", "--max-iterations=3"]).exits(0);
    from(".", &["merge", &run]).exits(0);
    assert_eq!(project.read("api/work").lines().count(), 3);
    from("web", &["clean"]).exits(0).says("Removed");
}

#[test]
fn the_description_has_the_verdict_the_plan_and_the_changes_as_text() {
    let project = Project::new();
    project.write("PLAN.md", "- [ ] Tell @all of <b>|#1\n");
    let agent = "sed -i 's/ ]/x]/' PLAN.md; seq 2 > a_b; echo x > requirements.txt";
    project.run(agent, "true", &["--plan", "PLAN.md"]).ends(0, "completed", "done");
    project.ralph(&["merge"]).exits(0);
    project.ralph(&["clean"]).exits(0);
    project.ralph(&["report", "--markdown", "pr.md", "--html", "pr.html"]).exits(0);
    let text = project.read("pr.md");
    assert!(text.starts_with("**Completed and verified**"), "{text}");
    for part in [
        "## Proof\n\n- clean\\_checkout held: ",
        "- New dependencies: requirements.txt",
        "- [x] Tell @\u{2060}all of \\<b\\>\\|#\u{2060}1",
        "3 files, +4 −1",
        "| a\\_b | +2 −0 |",
    ] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
    let page = project.read("pr.html");
    assert!(
        page.contains("Tell @all of")
            && page.contains("3 files, +4 −1")
            && !page.contains("of <b>")
    );
}

#[test]
fn init_writes_the_commands_of_the_projects_own_package_manager() {
    let test = r#"{"scripts": {"test": "jest"}}"#;
    let groups = "[build-system]\n[dependency-groups]\ntests = ['pytest']";
    let cases = [
        (("package.json", test), "package-lock.json", "npm test", "npm ci"),
        (("package.json", test), "pnpm-lock.yaml", "pnpm test", "pnpm install --frozen-lockfile"),
        (("package.json", test), "yarn.lock", "yarn test", "yarn install --frozen-lockfile"),
        (
            ("package.json", r#"{"packageManager": "yarn@4.1.0"}"#),
            "yarn.lock",
            "yarn test",
            "yarn install --immutable",
        ),
        (("package.json", "{}"), "bun.lock", "bun test", "bun install --frozen-lockfile"),
        (
            ("pyproject.toml", groups),
            "uv.lock",
            "uv run --group tests python -m pytest",
            "uv sync --group tests",
        ),
        (
            ("pyproject.toml", groups),
            "poetry.lock",
            "poetry run python -m pytest",
            "poetry install --with tests",
        ),
        (
            ("pyproject.toml", groups),
            "requirements.txt",
            ".venv/bin/python -m pytest",
            "-r requirements.txt --group tests -e .",
        ),
    ];
    for ((manifest, content), lock, gate, setup) in cases {
        let project = Project::without_git();
        project.write(manifest, content);
        project.write(lock, "");
        project.ralph(&["init"]).exits(0);
        let written = project.read("ralph.toml");
        assert!(
            written.contains(&format!("\ngate = \"{gate}\""))
                && written.contains(&format!("{setup}\"\n")),
            "{written}"
        );
    }
}

#[test]
fn init_uses_a_plan_that_is_already_there() {
    let project = Project::without_git();
    project.write("prd.json", r#"{"userStories": [{"title": "Log in", "passes": false}]}"#);
    project.ralph(&["init"]).exits(0).says("prd.json");
    assert!(project.read("ralph.toml").contains("\nplan = \"prd.json\""));
    assert!(
        !project.read("PROMPT.md").contains("PLAN.md") && !project.dir.join("PLAN.md").exists()
    );
}

#[test]
fn doctor_objects_to_a_missing_tool_a_key_that_cannot_sign_and_an_old_git() {
    let project = Project::new();
    let doctor = |gate| project.ralph(&["doctor", "--agent-cmd=true", "--gate", gate]);
    doctor("sh -c no-such-runner").exits(2).says("not installed");

    project.git(&["config", "commit.gpgSign", "true"]);
    doctor("false").exits(2).says("could not be signed");

    let git = project.outside("bin/git");
    fs::remove_file(&git).unwrap();
    fs::write(&git, "#!/bin/sh\necho git version 2.25.1\n").unwrap();
    fs::set_permissions(&git, fs::Permissions::from_mode(0o755)).unwrap();
    doctor("false").exits(2).says("2.25.1 is too old");
}

#[test]
fn work_that_is_not_verified_is_merged_only_on_request_and_if_the_gates_pass() {
    let project = Project::new();
    project
        .run("echo line >> work", "test -e work", &["--promise", "DONE", "--max-iterations", "1"])
        .exits(3);
    let refused = project.ralph(&["merge"]).exits(1).complains("not verified");
    assert!(refused.suggested("anyway").starts_with("ralph merge --unverified "));
    assert!(!project.dir.join("work").exists());
    project.ralph(&["merge", "--unverified"]).exits(0);
    assert_eq!(project.read("work"), "line\n");
}

#[test]
fn a_secret_that_the_agent_prints_in_pieces_is_in_no_report_log_or_output() {
    let project = Project::new();
    let agent =
        "printf '<ask>Is PLANTED-in-'; touch work; sleep 0.1; echo 'a-variable right?</ask>'";
    let mut run = project.command(&[
        "run",
        "--agent-cmd",
        agent,
        "--gate",
        "echo $TOKEN; false",
        "--env",
        "TOKEN",
    ]);
    run.env("TOKEN", "PLANTED-in-a-variable");
    let mut texts =
        vec![common::Running::start(run).finish().exits(5).says("Is [secret] right?").out];
    project.ralph(&["report", "--html", "page", "--markdown", "text"]).exits(0);
    texts.extend([
        project.read("page"),
        project.read("text"),
        project.status().to_string(),
        project.ralph(&["logs"]).out,
    ]);
    assert!(texts.iter().all(|text| !text.contains("PLANTED-in-a")), "{texts:?}");
}
