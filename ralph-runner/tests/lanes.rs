//! `--parallel` and `--best-of`, with real git and real processes.
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use common::{Project, Running, eventually};
use serde_json::Value;

const TICK: &str = r#"sed "s/\[ \] $RALPH_ITEM$/[x] $RALPH_ITEM/" PLAN.md > new && mv new PLAN.md"#;
/// The first try of each item waits until three lanes are at work.
const MEET: &str = r#"touch "$HOME/met-$RALPH_LANE"; until [ -e "$HOME/met-1" -a -e "$HOME/met-2" -a -e "$HOME/met-3" ]; do sleep 0.05; done"#;
const PARALLEL: [&str; 4] = ["--plan", "PLAN.md", "--parallel", "3"];

fn project() -> Project {
    let project = Project::new();
    project.write("PLAN.md", "- [ ] a\n- [ ] b\n- [ ] c\n");
    project.write("shared", "start\n");
    project.commit();
    project
}

fn delivered(project: &Project, summary: &Value, file: &str) -> String {
    project.git(&["show", &format!("{}:{file}", summary["branch"].as_str().unwrap())])
}

fn sorted(text: &str) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines.join(" ")
}

#[test]
fn lanes_work_at_once_and_conflicts_are_done_again_on_the_merged_code() {
    let project = project();
    let agent = format!(
        r#"{MEET}; cat > "$HOME/prompt-$RALPH_ITEM"; echo $RALPH_RUN > $RALPH_ITEM; echo $RALPH_ITEM >> shared
        grep -qsx $RALPH_ITEM progress.txt || echo $RALPH_ITEM >> progress.txt
        {TICK}; git add -A; git commit -qm "Do $RALPH_ITEM"; echo "Did $RALPH_ITEM""#
    );
    let flags = [&PARALLEL[..], &["--require-commit", "--require-verified"]].concat();
    let ran = project.run(&agent, "test -e a -a -e b -a -e c", &flags).says(r#""type":"lane""#);
    let summary = ran.ends(0, "completed", "done");
    assert_eq!((&summary["verified"], &summary["iterations"]), (&true.into(), &5.into()));
    assert_eq!(sorted(&delivered(&project, &summary, "shared")), "a b c start");
    assert_eq!(sorted(&delivered(&project, &summary, "progress.txt")), "a b c");
    assert_eq!(delivered(&project, &summary, "a").trim(), summary["run"]);
    let prompts = ["a", "b", "c"].map(|item| project.wait_for(&format!("prompt-{item}")));
    assert_eq!(
        prompts.iter().filter(|prompt| prompt.contains("merged first, in shared")).count(),
        2
    );
    assert!(!project.git(&["log", "-p", "-m", "--branches"]).contains("<<<<<<<"));

    assert_eq!(project.git(&["for-each-ref", "refs/heads"]).lines().count(), 2);
    assert_eq!(project.ralph(&["list", "--json"]).out.lines().count(), 1);
    project.ralph(&["logs"]).exits(0).says("lane 2 │ Did b").says("Merge of lane 5");
    let lane = format!("{}--lane-1", summary["run"].as_str().unwrap());
    project.ralph(&["logs", &lane, "--iteration", "1"]).exits(0).says("Did a");
    project.ralph(&["resume", &lane]).exits(2).complains("is a lane");
    project
        .ralph(&["report", "--html", "-"])
        .exits(0)
        .says(r#"class="timeline""#)
        .says("Lane 3: Do c");
    project.ralph(&["merge"]).exits(0);
    project.ralph(&["clean"]).exits(0).says("Removed");
    assert_eq!(
        std::fs::read_dir(common::workspace(&summary).parent().unwrap()).unwrap().count(),
        1
    );
    let refs = project.git(&["for-each-ref", "--format=%(refname)", "refs/ralph"]);
    assert!(!refs.lines().any(|name| name.ends_with("/work")), "{refs}");
    eventually("every process to end", || project.processes() == 0);
}

#[test]
fn an_item_that_breaks_the_checks_is_blocked_and_its_work_is_kept() {
    let project = project();
    let agent = format!("echo $RALPH_ITEM > $RALPH_ITEM; {TICK}");
    let summary = project.run(&agent, "! test -e a -a -e b", &PARALLEL).ends(5, "blocked", "plan");
    let plan = delivered(&project, &summary, "PLAN.md");
    assert!(
        ["- [x] a\n- [!] b\n- [x] c\n", "- [!] a\n- [x] b\n- [x] c\n"].contains(&&*plan),
        "{plan}"
    );
    let kept =
        summary["detail"].as_str().unwrap().rsplit(' ').next().unwrap().trim_end_matches('.');
    assert_eq!(project.git(&["show", &format!("{kept}:a"), &format!("{kept}:b")]), "a\nb\n");
}

#[test]
fn an_ignored_plan_in_a_subdirectory_is_ticked_and_stays_out_of_git() {
    let mut project = Project::new();
    project.write(".gitignore", "prd.json\n");
    project.dir = project.dir.join("app");
    std::fs::create_dir(&project.dir).unwrap();
    project.write("PROMPT.md", "Go.");
    project.commit();
    project.write(
        "prd.json",
        "[\n{\"title\": \"a\", \"passes\": false},\n{\"title\": \"b\", \"passes\": false}\n]",
    );
    let agent = r#"touch $RALPH_ITEM; sed "/\"$RALPH_ITEM\"/s/false/true/" prd.json > new; mv new prd.json"#;
    let flags = ["--plan", "prd.json", "--parallel", "2"];
    let summary = project.run(agent, "test -e a -a -e b", &flags).ends(0, "completed", "done");
    assert_eq!(
        project.git(&["ls-tree", "--name-only", summary["branch"].as_str().unwrap()]),
        "PROMPT.md\na\nb\n"
    );
}

#[test]
fn a_file_that_meets_a_directory_never_removes_what_was_merged() {
    let (file, dir) = ("echo file > x", "mkdir x; echo dir > x/y");
    for (first, second, kept) in [(file, dir, "x"), (dir, file, "x/y")] {
        let project = project();
        let agent = format!(
            r#"cat > "$HOME/prompt-$RALPH_ITEM"; {MEET}; case $RALPH_ITEM in
            a) {first};;
            b) [ -e x ] || {{ until [ -e "$HOME/merged" ]; do sleep 0.05; done; {second}; }};;
            esac; {TICK}"#
        );
        let gate = r#"[ -z "$RALPH_ITEM" -a -e x ] && touch "$HOME/merged"; true"#;
        let summary = project.run(&agent, gate, &PARALLEL).ends(0, "completed", "done");
        let files =
            project.git(&["ls-tree", "-r", "--name-only", summary["branch"].as_str().unwrap()]);
        assert_eq!(files.lines().filter(|file| file.starts_with('x')).collect::<Vec<_>>(), [kept]);
        assert!(project.wait_for("prompt-b").contains("merged first, in x\n"));
    }
}

#[test]
fn notes_that_git_ignores_pass_from_lane_to_lane() {
    let project = project();
    project.write(".gitignore", "progress.txt\n");
    project.commit();
    let agent = format!("echo $RALPH_ITEM >> progress.txt; cat progress.txt > seen; {TICK}");
    let flags = ["--plan", "PLAN.md", "--parallel", "1"];
    let summary = project.run(&agent, "true", &flags).ends(0, "completed", "done");
    assert_eq!(delivered(&project, &summary, "seen"), "a\nb\nc\n");
    assert!(!project.git(&["ls-tree", summary["branch"].as_str().unwrap()]).contains("progress"));
}

#[test]
fn notes_that_git_ignores_are_delivered_with_the_best_lane() {
    let project = Project::new();
    project.write(".gitignore", "progress.txt\n");
    project.commit();
    project.write("progress.txt", "earlier\n");
    let agent = "seq $RALPH_LANE > work; echo lane $RALPH_LANE >> progress.txt";
    let summary = project.run(agent, "test -e work", &["--best-of=2"]).ends(0, "completed", "done");
    let notes = std::fs::read_to_string(common::workspace(&summary).join("progress.txt")).unwrap();
    assert_eq!(notes, "earlier\nlane 1\n");
    assert!(!project.git(&["ls-tree", summary["branch"].as_str().unwrap()]).contains("progress"));
}

#[test]
fn a_suite_that_only_now_gets_its_turn_has_not_been_broken() {
    let project = project();
    let gate = r#"suite() {
        if [ -e $1 ]; then echo "1 passed in 0.1s"; return; fi
        echo "FAILED test_$1.py::test_it"; echo "1 failed in 0.1s"; return 1
    }; suite a && suite b"#;
    let agent = format!("touch $RALPH_ITEM; {TICK}");
    let flags = ["--plan", "PLAN.md", "--parallel", "1"];
    assert_eq!(project.run(&agent, gate, &flags).ends(0, "completed", "done")["iterations"], 3);
}

#[test]
fn a_dependency_that_a_lane_adds_is_installed_for_its_merge() {
    let project = project();
    project.write(".gitignore", "installed\n");
    project.write("requirements.txt", "");
    project.commit();
    let agent = format!(
        "[ $RALPH_ITEM = b ] && echo lib > requirements.txt && echo lib > installed; {TICK}"
    );
    let flags = [&PARALLEL[..], &["--setup", "cat requirements.txt > installed"]].concat();
    let summary =
        project.run(&agent, r#"[ "$(cat installed)" = "$(cat requirements.txt)" ]"#, &flags);
    assert_eq!(summary.ends(0, "completed", "done")["iterations"], 3);
}

#[test]
fn a_live_run_shows_its_lanes_and_can_be_stopped_and_resumed() {
    let project = project();
    let agent = format!(
        r#"touch $RALPH_ITEM; {MEET}; touch "$HOME/all"; [ -e "$HOME/go" ] || sleep 600; {TICK}"#
    );
    let running = project.start(&agent, "true", &[&PARALLEL[..], &["--serial-gates"]].concat());
    project.wait_for("all");
    project.ralph(&["status"]).exits(0).says("b: working for").says("3 iterations");
    project.ralph(&["stop", "--now"]).exits(0);
    let summary = running.finish().ends(130, "interrupted", "requested");
    eventually("every process to end", || project.processes() == 0);
    project.ralph(&["clean", summary["run"].as_str().unwrap()]).exits(1).says("uncommitted files");

    project.release("go");
    let summary = Running::start(project.command(&["resume", "--json"])).finish().ends(
        0,
        "completed",
        "done",
    );
    assert_eq!(summary["iterations"], 6);
}

#[test]
fn best_of_delivers_by_the_metric_and_keeps_the_others_under_refs() {
    let project = project();
    let agent = format!("{MEET}; echo $RALPH_LANE > number");
    let flags = ["--best-of", "3", "--maximize", "cat number || echo 0", "--stall", "1"];
    let summary =
        project.run(&agent, "! grep -qs 3 number", &flags).ends(4, "stalled", "no_progress");
    assert_eq!(delivered(&project, &summary, "number"), "2\n");
    let kept = format!("refs/ralph/{}/lane-1/work:number", summary["run"].as_str().unwrap());
    assert_eq!(project.git(&["show", &kept]), "1\n");
}

#[test]
fn what_cannot_work_in_lanes_is_refused_with_the_reason() {
    let project = project();
    project.write(
        "cycle.json",
        r#"[{"id": 1, "done": false, "dependsOn": [2]}, {"id": 2, "dependsOn": [1]}]"#,
    );
    for (flags, why) in [
        ("--parallel 2", "name one with --plan"),
        ("--parallel 2 --plan PLAN.md --in-place", "--in-place"),
        ("--best-of 2 --in-place", "--in-place"),
        ("--parallel 2 --plan cycle.json", "dependency cycle"),
        ("--parallel 0 --plan PLAN.md", "1..=64"),
        ("--parallel 2 --best-of 2", "cannot be used with"),
    ] {
        project
            .run("touch \"$HOME/called\"", "false", &flags.split(' ').collect::<Vec<_>>())
            .exits(2)
            .complains(why);
    }
    assert!(!project.home.join("called").exists());
    assert_eq!(project.git(&["for-each-ref"]).lines().count(), 1);
}

#[test]
fn a_slot_keeps_its_dependencies_and_build_output_and_nothing_else_of_an_item() {
    let project = Project::new();
    project.write("PLAN.md", "- [ ] a\n- [ ] b\n- [ ] c\n- [ ] d\n");
    project.write(".gitignore", "node_modules\nvendor/gem\ntarget\n*.log\n.env\nmade\n");
    project.write("package.json", "{}");
    std::fs::create_dir(project.dir.join("vendor")).unwrap();
    project.write("vendor/.keep", "");
    project.commit();
    project.write(".env", "owner's\n");
    let agent = r#"echo $RALPH_ITEM: $(ls -d node_modules/* target/* *.log made 2> /dev/null; cat vendor/gem/a .env made 2>&1; git stash list) >> "$HOME/seen"
        pwd >> "$HOME/dirs"; ls -l --full-time PROMPT.md >> "$HOME/times"
        mkdir -p target; touch target/$RALPH_ITEM $RALPH_ITEM.log; echo mine > .env; echo 1 > x; git stash -uq
        touch $RALPH_ITEM; sed -i "s/\[ ] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md
        case $RALPH_ITEM in b) echo '{"a": 1}' > package.json;; c) echo changed > made; esac"#;
    let setup = r#"--setup=mkdir -p node_modules/dep vendor/gem; touch vendor/gem/a; echo new > made; echo lane $RALPH_LANE $(grep -c x] PLAN.md) >> "$HOME/setups""#;
    let summary = project
        .run(agent, "true", &["--plan=PLAN.md", "--parallel=1", "--copy=.env", setup])
        .ends(0, "completed", "done");

    let seen = "a: made node_modules/dep owner's new\nb: made node_modules/dep target/a owner's new\n\
                c: made node_modules/dep target/a target/b owner's new\nd: made node_modules/dep target/a target/b target/c owner's new\n";
    assert_eq!(project.wait_for("seen"), seen);
    let setups = project.wait_for("setups");
    assert_eq!(
        setups.lines().filter_map(|line| line.strip_prefix("lane 1 ")).collect::<String>(),
        "023"
    );
    for file in ["dirs", "times"] {
        let lines = project.wait_for(file);
        assert!(lines.lines().all(|line| lines.starts_with(line)), "{lines}");
    }
    let left = std::fs::read_dir(common::workspace(&summary).parent().unwrap()).unwrap();
    assert_eq!(
        left.flatten().filter(|entry| entry.file_name().to_string_lossy().contains("lane")).count(),
        0
    );
}

#[test]
fn notes_that_a_lane_makes_a_link_stay_a_link_and_what_checks_write_is_no_work() {
    let project = Project::new();
    project.write("PLAN.md", "- [ ] a\n");
    project.write("CLAUDE.md", "Rules\n");
    project.commit();
    let agent = r"echo 1 > results.xml; git mv CLAUDE.md rules; ln -s rules AGENTS.md; sed -i 's/\[ ]/[x]/' PLAN.md";
    let mut run = project.command(&[
        "run",
        "--json",
        "--agent-cmd",
        agent,
        "--gate=echo 1 > results.xml",
        "--plan=PLAN.md",
        "--parallel=2",
    ]);
    run.env("PATH", "/usr/bin:/bin");
    let summary = common::Running::start(run).finish().ends(0, "completed", "done");
    let files = project.git(&[
        "ls-tree",
        "--format=%(objectmode) %(path)",
        summary["branch"].as_str().unwrap(),
    ]);
    assert!(files.contains("120000 AGENTS.md") && !files.contains("results.xml"), "{files}");
}
