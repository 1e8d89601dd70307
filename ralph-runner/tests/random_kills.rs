//! Runs, lanes and merges that get SIGKILL at random instants. Among the system tests, they have the default sandbox.
#![cfg(target_os = "linux")]
#![allow(missing_docs, clippy::unwrap_used)]

mod common;
#[path = "common/kills.rs"]
mod kills;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use common::{Project, Ran, Running, eventually};
use kills::Kills;
use rustix::process::Signal;
use serde_json::Value;

/// Each iteration claims to be done, leaves a detached child, and notes its commit outside.
const SETTINGS: &str = r#"
agent-cmd = '''
setsid sleep 600 &
echo line >> work && git add work && git commit -qm Work && git rev-parse HEAD >> "$HOME/commits"
echo '<promise>DONE</promise>'
'''
gate = "test $(cat work | wc -l) -ge 4"
promise = "DONE"
max-iterations = "unlimited"
json = true
"#;

/// The agents note what they have done in two files of the home, which the sandbox has to let them write.
fn project_with(settings: &str) -> Project {
    let project = Project::new();
    let notes = ["commits", "calls"].map(|name| project.home.join(name));
    notes.iter().for_each(|path| std::fs::write(path, "").unwrap());
    let writable = format!("sandbox-write = ['{}', '{}']", notes[0].display(), notes[1].display());
    let writable = if cfg!(feature = "system") { &writable } else { "" };
    project.write("ralph.toml", format!("{settings}{writable}"));
    project
}

fn project() -> Project {
    let project = project_with(SETTINGS);
    project.commit();
    project
}

fn start(project: &Project, command: &str) -> Running {
    let mut ralph = project.command(&[command]);
    if cfg!(feature = "system") {
        let path = format!("{}:/usr/bin:/bin", project.outside("bin").display());
        ralph.env_remove("RALPH_SANDBOX").env("PATH", path);
    }
    Running::start(ralph)
}

/// What the command printed, if it ended before its kill. Either way, it must leave no process.
fn race(kills: &mut Kills, project: &Project, command: &str) -> Option<Ran> {
    let running = start(project, command);
    if kills.await_next() {
        running.signal(Signal::KILL);
    }
    let ran = running.finish();
    eventually("every process to end", || project.processes() == 0);
    kills.count(ran.code.is_none());
    ran.code.is_some().then_some(ran)
}

fn assert_all_work_is_there(project: &Project, summary: &Value) {
    let branch = summary["branch"].as_str().unwrap();
    let work = project.git(&["show", &format!("{branch}:work")]);
    assert!(work.lines().count() >= 4, "a false success: {summary}");
    let history = project.git(&["rev-list", branch]);
    for commit in project.wait_for("commits").lines() {
        assert!(history.contains(commit), "{commit} is lost: {summary}");
    }
}

/// Runs one new project after another to its end, with kills on the way, and has `check` look at each.
fn kill_at_random(default_kills: u64, project: fn() -> Project, check: fn(&Project, &Value)) {
    let mut kills = Kills::new(default_kills);
    while kills.are_left() {
        let (project, mut command) = (project(), "run");
        let summary = loop {
            if let Some(ran) = race(&mut kills, &project, command) {
                let is_spent =
                    ran.code == Some(3) && project.read("ralph.toml").contains("max-cost");
                break if is_spent {
                    ran.ends(3, "limit", "cost")
                } else {
                    ran.ends(0, "completed", "done")
                };
            }
            let listed = project.ralph(&["list", "--json"]).exits(0);
            assert_eq!(listed.err, "", "a journal is unreadable");
            match listed.summary()["outcome"].as_str() {
                None => assert_eq!(command, "run", "the run is gone"),
                Some("crashed" | "completed" | "limit") => command = "resume",
                Some(other) => panic!("a killed run shows as {other}"),
            }
        };
        check(&project, &summary);
    }
}

#[test]
fn a_kill_at_any_instant_loses_nothing_and_leaves_nothing() {
    kill_at_random(15, project, assert_all_work_is_there);
}

#[test]
fn a_kill_of_a_merge_loses_neither_side_and_leaves_nothing() {
    let mut kills = Kills::new(8);
    while kills.are_left() {
        let project = project();
        start(&project, "run").finish().exits(0);
        project.write("mine", "committed\n");
        project.commit();
        project.write("mine", "edited\n");
        let before = project.git(&["rev-parse", "main"]);
        let merged = loop {
            if let Some(ran) = race(&mut kills, &project, "merge") {
                break ran;
            }
            assert_eq!(project.read("mine"), "edited\n");
        };
        merged.exits(0);
        assert_eq!(project.git(&["status", "-s"]), " M mine\n");
        assert_eq!(project.read("work"), "line\n".repeat(4));
        assert_eq!(project.git(&["rev-parse", "main^1"]), before, "there is one merge");
        let history = project.git(&["rev-list", "main"]);
        assert!(project.wait_for("commits").lines().all(|commit| history.contains(commit)));
    }
}

/// Stands in for Claude Code, so that each call has a cost. Items `a` and `b` conflict.
const AGENT_IN_LANE: &str = r#"#!/bin/sh
[ "$1" = --version ] && echo 'a script' && exit
echo "$RALPH_ITEM" >> "$HOME/calls"
setsid sleep 600 &
add() { grep -qsx "$RALPH_ITEM" "$1" || echo "$RALPH_ITEM" >> "$1"; }
add "$RALPH_ITEM.txt"; add progress.txt
case $RALPH_ITEM in a | b) add shared; esac
sed "s/\[ \] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md > .git-plan && mv .git-plan PLAN.md
git add -A && git commit -qm "Do $RALPH_ITEM"
echo '{"type":"result","subtype":"success","is_error":false,"result":"Done.","total_cost_usd":1}'
"#;

fn project_with_plan(settings: &str, items: &str, script: &str) -> Project {
    let common = "agent = 'claude'\nplan = 'PLAN.md'\nmax-iterations = 'unlimited'\njson = true\n";
    let project = project_with(&format!("{common}{settings}\n"));
    project.write(".gitignore", ".git-plan\n");
    project
        .write("PLAN.md", items.chars().map(|item| format!("- [ ] {item}\n")).collect::<String>());
    project.commit();
    let agent = project.outside("bin/claude");
    std::fs::write(&agent, script).unwrap();
    std::fs::set_permissions(agent, Permissions::from_mode(0o755)).unwrap();
    project
}

fn project_with_lanes() -> Project {
    project_with_plan("parallel = 3\ngate = 'test -e e.txt'", "abcde", AGENT_IN_LANE)
}

fn assert_each_item_is_merged_once(project: &Project, summary: &Value) {
    assert_eq!(summary["verified"], true, "{summary}");
    let branch = summary["branch"].as_str().unwrap();
    let sorted = |args: &[&str]| {
        let mut lines: Vec<String> = project.git(args).lines().map(str::to_owned).collect();
        lines.sort();
        lines.concat()
    };
    assert_eq!(sorted(&["show", &format!("{branch}:progress.txt")]), "abcde");
    assert_eq!(sorted(&["show", &format!("{branch}:shared")]), "ab");
    assert_eq!(sorted(&["grep", "-h", "", branch, "--", "?.txt"]), "abcde");
    let merges = sorted(&["log", "--first-parent", "--format=%s", &format!("main..{branch}")]);
    assert_eq!(merges.replace("chore: ", ""), "abcde");

    let lanes = (1..).map(|number| format!("{}--lane-{number}", summary["run"].as_str().unwrap()));
    let lanes = lanes.map(|lane| project.ralph(&["status", &lane, "--json"]).summary());
    let costs = lanes.take_while(Value::is_object).filter_map(|lane| lane["cost_usd"].as_f64());
    assert_eq!(summary["cost_usd"].as_f64().unwrap_or(0.0), costs.sum::<f64>());
    assert!(
        summary["iterations"].as_u64().unwrap() >= project.wait_for("calls").lines().count() as u64
    );
    assert!(
        !common::workspace(summary)
            .with_file_name(format!("{}--lane-1", summary["run"].as_str().unwrap()))
            .exists()
    );
}

#[test]
fn a_kill_of_a_parallel_run_loses_no_item_or_spend_and_merges_nothing_twice() {
    kill_at_random(10, project_with_lanes, assert_each_item_is_merged_once);
}

/// Each call costs a dollar. The first try at `c` passes in its lane, and breaks the merged result.
const AGENT_IN_BATCH: &str = r#"#!/bin/sh
[ "$1" = --version ] && echo 'a script' && exit
echo "$RALPH_ITEM" >> "$HOME/calls"
setsid sleep 600 &
echo "$RALPH_ITEM" > "$RALPH_ITEM.txt"
if grep -q 'Its merge failed: nothing broken'; then rm -f bad; touch mended; elif [ "$RALPH_ITEM" = c -a ! -e mended ]; then touch bad; fi
sed "s/\[ \] $RALPH_ITEM/[x] $RALPH_ITEM/" PLAN.md > .git-plan && mv .git-plan PLAN.md
echo '{"type":"result","subtype":"success","is_error":false,"result":"Done.","total_cost_usd":1}'
"#;

/// The gate is slow enough in the queue for lanes to gather.
fn project_with_batches() -> Project {
    let settings = "parallel = 4\nmax-cost = 16\n\
                    gate = '[ -n \"$RALPH_LANE\" ] || { sleep 0.3; test ! -e bad; }'";
    project_with_plan(settings, "abcdef", AGENT_IN_BATCH)
}

fn assert_ticks_have_their_work_and_the_cap_holds(project: &Project, summary: &Value) {
    assert!(project.wait_for("calls").lines().count() <= 16, "{summary}");
    let branch = summary["branch"].as_str().unwrap();
    let (plan, files) = (
        project.git(&["show", &format!("{branch}:PLAN.md")]),
        project.git(&["ls-tree", "--name-only", branch]),
    );
    let merges = project.git(&["log", "--first-parent", "--format=%s", branch]);
    for item in ["a", "b", "c", "d", "e", "f"] {
        let is_ticked = plan.contains(&format!("[x] {item}"));
        assert_eq!(files.contains(&format!("{item}.txt")), is_ticked, "{plan}{files}");
        assert_eq!(
            merges.lines().filter(|line| *line == format!("chore: {item}")).count(),
            usize::from(is_ticked),
            "{merges}"
        );
        assert!(is_ticked || summary["reason"] == "cost", "{summary}");
    }
    for commit in project.git(&["rev-list", "--first-parent", branch]).lines() {
        assert!(
            !project.git(&["ls-tree", "--name-only", commit]).contains("bad"),
            "a broken merge is on the branch"
        );
    }
}

#[test]
fn a_kill_during_batches_and_bisection_loses_no_work_and_passes_no_cap() {
    kill_at_random(10, project_with_batches, assert_ticks_have_their_work_and_the_cap_holds);
}
