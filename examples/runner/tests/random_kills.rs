//! `RALPH_KILLS` sets how many times the runner is killed, and `RALPH_SEED` at which instants.
#![cfg(target_os = "linux")]
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use std::time::Duration;

use common::{Project, Running, eventually};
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

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn project() -> Project {
    let project = Project::new();
    project.write("ralph.toml", SETTINGS);
    project.commit();
    project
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

#[test]
fn a_kill_at_any_instant_loses_nothing_and_leaves_nothing() {
    let mut random = fastrand::Rng::with_seed(number("RALPH_SEED", 1));
    // The kills are spread over this time, which follows the machine's speed and load.
    let mut window = Duration::from_millis(500);
    let mut kills_left = number("RALPH_KILLS", 15);
    while kills_left > 0 {
        let (project, mut command) = (project(), "run");
        let summary = loop {
            let running = Running::start(project.command(&[command]));
            if kills_left > 0 {
                std::thread::sleep(window.mul_f64(random.f64()));
                running.signal(Signal::KILL);
            }
            let ran = running.finish();
            eventually("every process to end", || project.processes() == 0);
            window = window.mul_f64(if ran.code.is_some() { 0.8 } else { 1.08 });
            if ran.code.is_some() {
                break ran.ends(0, "completed", "done");
            }
            kills_left -= 1;
            let listed = project.ralph(&["list", "--json"]).exits(0);
            assert_eq!(listed.err, "", "a journal is unreadable");
            match listed.summary()["outcome"].as_str() {
                None => assert_eq!(command, "run", "the run is gone"),
                Some("crashed" | "completed") => command = "resume",
                Some(other) => panic!("a killed run shows as {other}"),
            }
        };
        assert_all_work_is_there(&project, &summary);
    }
}
