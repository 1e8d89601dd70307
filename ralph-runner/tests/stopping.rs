#![cfg(target_os = "linux")]
#![allow(missing_docs, clippy::unwrap_used)]

mod common;

use common::{Project, Running, eventually};
use rustix::process::Signal;

/// Leaves a detached child, and does its work only once the test lets it.
const PATIENT: &str = r#"echo waiting; setsid sh -c 'touch "$HOME/started"; sleep 600' &
until [ -f "$HOME/go" ]; do sleep 0.05; done; echo line >> work; echo released"#;

fn at_work(project: &Project) -> Running {
    let running = project.start(PATIENT, "test $(cat work | wc -l) -ge 2", &[]);
    project.wait_for("started");
    running
}

fn assert_nothing_is_left_and_it_resumes(project: &Project) {
    eventually("every process to end", || project.processes() == 0);
    project.release("go");
    project.ralph(&["resume", "--json"]).ends(0, "completed", "done");
}

#[test]
fn the_first_ctrl_c_lets_the_iteration_finish() {
    let project = Project::new();
    let running = at_work(&project);
    running.signal(Signal::INT);
    eventually("the notice", || running.printed("err").contains("after this iteration"));
    project.release("go");
    let summary = running.finish().says("released").ends(130, "interrupted", "signal");
    assert_eq!(summary["iterations"], 1);
    assert_nothing_is_left_and_it_resumes(&project);
}

#[test]
fn the_second_ctrl_c_ends_it_now() {
    let project = Project::new();
    let running = at_work(&project);
    running.signal(Signal::INT);
    eventually("the notice", || running.printed("err").contains("after this iteration"));
    running.signal(Signal::INT);
    running.finish().ends(130, "interrupted", "signal");
    assert_nothing_is_left_and_it_resumes(&project);
}

#[test]
fn sigterm_and_sighup_end_it_now() {
    for signal in [Signal::TERM, Signal::HUP] {
        let project = Project::new();
        let running = at_work(&project);
        running.signal(signal);
        running.finish().ends(130, "interrupted", "signal");
        assert_nothing_is_left_and_it_resumes(&project);
    }
}

#[test]
fn sigkill_leaves_no_orphan_and_a_run_that_shows_as_crashed() {
    let project = Project::new();
    let running = at_work(&project);
    assert!(project.processes() >= 3);
    running.signal(Signal::KILL);
    assert_eq!(running.finish().code, None);
    assert_eq!(project.status()["outcome"], "crashed");
    project.ralph(&["clean"]).exits(0).says("has not finished");
    assert_nothing_is_left_and_it_resumes(&project);
}

#[test]
fn after_a_kill_the_watchdog_runs_no_program_from_the_users_path() {
    let project = Project::new();
    let running = at_work(&project);
    let (grep, mark) = (project.outside("bin/grep"), project.home.join("ran"));
    std::fs::remove_file(&grep).unwrap();
    std::fs::write(&grep, format!("#!/bin/sh\n: > '{}'\n", mark.display())).unwrap();
    std::fs::set_permissions(grep, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    running.signal(Signal::KILL);
    eventually("the end of every process", || project.processes() == 0);
    assert!(!mark.exists());
}

#[test]
fn a_signal_during_the_setup_ends_it() {
    let project = Project::new();
    let running = project.start("true", "false", &[r#"--setup=touch "$HOME/started"; sleep 600"#]);
    project.wait_for("started");
    running.signal(Signal::TERM);
    running.finish().ends(130, "interrupted", "signal");
    eventually("every process to end", || project.processes() == 0);
}

#[test]
fn stop_lets_the_iteration_finish_unless_it_is_to_be_now() {
    let project = Project::new();
    let running = project.start(
        "echo line >> work; touch \"$HOME/started\"",
        "false",
        &["--max-iterations=unlimited"],
    );
    project.wait_for("started");
    project.ralph(&["stop"]).exits(0).says("after this iteration");
    running.finish().ends(130, "interrupted", "requested");
    project.ralph(&["stop"]).exits(0).says("not running");

    let project = Project::new();
    let running = at_work(&project);
    project.ralph(&["stop", "--now"]).exits(0);
    running.finish().ends(130, "interrupted", "requested");
    assert_nothing_is_left_and_it_resumes(&project);
}

#[test]
fn a_live_run_can_be_watched_but_not_taken_over() {
    let project = Project::new();
    let running = at_work(&project);
    assert_eq!(project.status()["outcome"], "running");
    project.ralph(&["status"]).exits(0).says("silent for");
    project.ralph(&["resume"]).exits(2).complains("in use");
    project.ralph(&["clean", "--force"]).exits(0).says("it is running");
    let follower = Running::start(project.command(&["logs", "--follow"]));
    eventually("the first line", || follower.printed("out").contains("waiting"));
    project.release("go");
    running.finish().ends(0, "completed", "done");
    let followed = follower.finish().exits(0).says("Iteration 2").out;
    assert_eq!(followed, project.ralph(&["logs"]).out);
}

#[test]
fn two_runs_cannot_share_a_checkout() {
    let project = Project::new();
    let _first = project.start(PATIENT, "false", &["--in-place"]);
    project.wait_for("started");
    project.run("true", "false", &["--in-place"]).exits(2).complains("another");
}

/// Starts a helper that has no marker, no session of ours and no parent. It keeps `HOME` to be counted.
const DETACH: &str = r#"(env -i HOME="$HOME" "$(command -v setsid)" "$(command -v sleep)" 600 &)"#;

#[test]
fn a_helper_that_cleared_its_environment_and_left_the_session_is_ended() {
    let project = Project::new();
    project.run(&format!("{DETACH}; sleep 0.1; touch done"), "test -f done", &[]).exits(0);
    assert_eq!(project.processes(), 0);

    let agent = format!(r#"{DETACH}; sleep 0.1; touch "$HOME/started"; sleep 600"#);
    let running = project.start(&agent, "false", &[]);
    project.wait_for("started");
    running.signal(Signal::KILL);
    eventually("the end of every process", || project.processes() == 0);
}

#[test]
fn ctrl_z_pauses_the_agent_and_its_time() {
    let project = Project::new();
    let agent = r#"setsid sh -c 'echo $$ > "$HOME/draft"; mv "$HOME/draft" "$HOME/id"
        until test -e "$HOME/go"; do sleep 0.05; done'; touch done"#;
    let running = project.start(agent, "test -f done", &["--iteration-timeout", "4s"]);
    let status = format!("/proc/{}/status", project.wait_for("id").trim());
    running.signal(Signal::TSTP);
    // A shell that was stopped between its fork and its child's start shows as `D`.
    let is_paused = || {
        std::fs::read_to_string(&status)
            .unwrap()
            .lines()
            .any(|line| line.starts_with("State:\tT") || line.starts_with("State:\tD"))
    };
    eventually("the pause", is_paused);
    project.release("go");
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert!(is_paused());

    running.signal(Signal::CONT);
    let ran = running.finish().exits(0);
    assert!(!ran.out.contains("timeout"), "{}", ran.out);
}

#[test]
fn the_machine_is_kept_awake_for_as_long_as_the_run_lasts() {
    let project = Project::new();
    let stand_in = r#"printf '#!/bin/sh\necho "$@" > "$HOME/awake"; exec sleep 600' > ../bin/caffeinate; chmod +x ../bin/caffeinate"#;
    Running::start(project.program("sh", &["-c", stand_in])).finish().exits(0);
    let agent = r#"until test -s "$HOME/awake"; do sleep 0.05; done; touch done"#;
    project.run(agent, "test -f done", &[]).exits(0);
    assert!(project.wait_for("awake").starts_with("-i -w "));
    assert_eq!(project.processes(), 0);
}

#[test]
fn a_crashed_run_is_thrown_away_only_by_its_name() {
    let project = Project::new();
    drop(at_work(&project));
    project.ralph(&["clean", "--force"]).exits(0).says("can be resumed");
    let run = project.status()["run"].as_str().unwrap().to_owned();
    project.ralph(&["clean", &run, "--force"]).exits(0).says("Removed");
}
