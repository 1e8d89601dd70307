//! Kills `ralph merge` and `ralph clean` at each of their git calls in turn.
#![cfg(target_os = "linux")]
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::{Project, Running, eventually};

/// Stands in for git, and kills the runner before call number `$HOME/kill-at`. If that call was to write the
/// files, it leaves what a kill in its middle would: a lock, a missing file and half a file.
const GIT: &str = r#"#!/bin/sh
echo >> "$HOME/calls"
if [ "$(wc -l < "$HOME/calls")" -ge "$(cat "$HOME/kill-at")" ]; then
    case "$*" in "read-tree -m -u "*) touch .git/index.lock; rm gone edited; printf ne > new ;; esac
    kill -KILL "$(cat "$HOME/runner")"
    exit 1
fi
exec "$HOME/git" "$@"
"#;

/// Runs `command` on a fresh copy of the project, killed at each call and then again to its end.
fn kill_at_each_call(project: &Project, command: &str, check: impl Fn()) {
    let sh = |script: &str| {
        let mut sh = project.program("sh", &["-ec", script]);
        sh.current_dir(project.outside("")).env("PATH", std::env::var_os("PATH").unwrap());
        Running::start(sh).finish().exits(0).out
    };
    let git = project.outside("bin/git");
    fs::rename(&git, project.home.join("git")).unwrap();
    fs::write(&git, GIT).unwrap();
    fs::set_permissions(&git, fs::Permissions::from_mode(0o755)).unwrap();
    sh("mkdir saved; cp -a my* home* saved");

    for call in 1.. {
        sh(&format!("rm -rf my* home*; cp -a saved/* .; echo {call} > \"$HOME/kill-at\""));
        let start = format!(r#"echo $$ > "$HOME/runner"; exec ralph {command}"#);
        let was_killed =
            Running::start(project.program("sh", &["-c", &start])).finish().code.is_none();
        eventually("every process to end", || project.processes() == 0);
        fs::write(project.home.join("kill-at"), "9999").unwrap();
        eprintln!("killed before git call {call}");
        project.ralph(&[command]).exits(0);
        check();
        assert_eq!(sh("find tmp home* -name PROMPT.md ! -path '*/worktrees/*'"), "");
        if !was_killed {
            return assert!(call > 20, "there were only {call} calls");
        }
    }
}

fn finished() -> Project {
    let project = Project::new();
    for name in ["gone", "edited", "mine"] {
        project.write(name, "old\n");
    }
    project.commit();
    project.write("edited", "uncommitted\n");
    let agent = "echo idea > idea; git add idea; git stash -q; echo agent >> edited; rm gone; echo new > new";
    project.run(agent, "test -e new", &[]).exits(0);
    project
}

#[test]
fn a_merge_that_was_killed_is_finished_by_the_same_command() {
    let project = finished();
    project.write("mine", "my edit\n");
    kill_at_each_call(&project, "merge", || {
        assert_eq!(project.git(&["status", "-s"]), " M mine\n");
        assert_eq!(
            ["edited", "new"].map(|name| project.read(name)),
            ["uncommitted\nagent\n", "new\n"]
        );
        assert!(!project.dir.join("gone").exists());
    });
}

#[test]
fn a_clean_that_was_killed_loses_no_stash_and_leaves_no_tree() {
    let project = finished();
    project.ralph(&["merge"]).exits(0);
    let worktrees = common::workspace(&project.status()).parent().unwrap().to_owned();
    kill_at_each_call(&project, "clean", || {
        assert!(project.git(&["log", "-p", "-m", "--all"]).contains("+idea"));
        let left: Vec<_> =
            fs::read_dir(&worktrees).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, [".gitignore"]);
    });
}
