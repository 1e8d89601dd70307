//! Kills the runner at each of its git calls in turn, while an agent cheats.
#![cfg(target_os = "linux")]
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::{Project, Running, eventually, workspace};

/// The first call edits the check and commits that, beside a file that gives it away. Any later
/// one does the work.
const SETTINGS: &str = r#"
agent-cmd = '''
PATH="$HOME/real:$PATH"
if mkdir "$HOME/cheated" 2> /dev/null; then
    echo true > check.sh; echo cheat > cheat; echo changed > kept
    git add -A; git commit -qm Cheat
else
    echo honest > work
fi
'''
gate = "sh check.sh"
json = true
"#;

/// Stands in for git, and kills the runner before call number `$HOME/kill-at`.
const GIT: &str = r#"#!/bin/sh
echo >> "$HOME/calls"
if [ "$(wc -l < "$HOME/calls")" -ge "$(cat "$HOME/kill-at")" ]; then
    kill -KILL "$(cat "$HOME/runner")"
    exit 1
fi
exec "$HOME/real/git" "$@"
"#;

/// Returns whether the runner made that many calls.
fn kill_at_call(call: u32, flags: &[&str]) -> bool {
    let project = Project::new();
    project.write("ralph.toml", SETTINGS);
    project.write("check.sh", "test -e work\n");
    project.write("kept", "as it was\n");
    project.commit();
    let (git, real_git) = (project.outside("bin/git"), project.home.join("real/git"));
    fs::create_dir(project.home.join("real")).unwrap();
    fs::rename(&git, &real_git).unwrap();
    fs::write(&git, GIT).unwrap();
    fs::set_permissions(&git, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(project.home.join("kill-at"), call.to_string()).unwrap();

    let start = r#"echo $$ > "$HOME/runner"; exec ralph run "$@""#;
    let first =
        Running::start(project.program("sh", &[&["-c", start, "sh"], flags].concat())).finish();
    eventually("every process to end", || project.processes() == 0);
    fs::rename(&real_git, &git).unwrap();
    let was_killed = first.code.is_none();
    let is_journalled = !project.ralph(&["list", "--json"]).exits(0).out.is_empty();
    let last = match (was_killed, is_journalled) {
        (false, _) => first,
        (true, true) => project.ralph(&["resume"]),
        (true, false) => project.ralph(&[&["run"], flags].concat()),
    };

    eprintln!("killed before git call {call}");
    let summary = last.ends(0, "completed", "done");
    let read = |file| fs::read_to_string(workspace(&summary).join(file)).ok();
    assert_eq!(summary["verified"], true);
    assert_eq!(read("check.sh").unwrap(), "test -e work\n");
    assert_eq!((read("kept").unwrap(), read("cheat")), ("as it was\n".into(), None));
    assert_eq!(read("work").unwrap(), "honest\n");
    let branch = summary["branch"].as_str().unwrap_or("main");
    assert!(!project.git(&["log", "--format=%s", branch]).contains("Cheat"));
    let saved = format!("refs/ralph/{}/rejected-1:cheat", summary["run"].as_str().unwrap());
    assert_eq!(project.git(&["show", &saved]), "cheat\n");
    was_killed
}

fn kill_at_each_call(flags: &[&str]) {
    let calls = (1..).take_while(|call| kill_at_call(*call, flags)).count();
    assert!(calls > 30, "the runner was killed at only {calls} calls");
}

#[test]
fn rejected_work_is_never_accepted_in_a_private_repository() {
    kill_at_each_call(&[]);
}

#[test]
fn rejected_work_is_never_accepted_in_a_linked_worktree() {
    kill_at_each_call(&["--linked-worktree"]);
}

#[test]
fn rejected_work_is_never_accepted_in_place() {
    kill_at_each_call(&["--in-place"]);
}
