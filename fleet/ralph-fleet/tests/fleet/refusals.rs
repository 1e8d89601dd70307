//! What cannot work is refused with a reason, and costs nothing.

use crate::cluster::{Cluster, Ran, eventually};

#[tokio::test]
async fn an_option_that_a_fleet_cannot_honour_is_refused_by_name() {
    let cluster = Cluster::start().await;
    let repo = cluster.repo("app", "echo 'best-of = 2' >> ralph.toml");
    let help = cluster.fleet(&["submit", "--help"]).exits(0).says("--max-cost").out;
    assert!(!help.contains("--in-place"), "{help}");
    for flag in [
        "--in-place",
        "--linked-worktree",
        "--copy=.env",
        "--parallel=2",
        "--best-of=2",
        "--serial-gates",
        "--hidden-tests=hidden",
        "--state-dir=state",
        "--verbose",
        "--env=RALPH_DATABASE_URL",
        "--hook-env=TEMPORAL_API_KEY",
    ] {
        let name = flag.split('=').next().unwrap();
        cluster.fleet(&["submit", "--repo", &repo, flag]).refuses(&format!("cannot honour {name}"));
    }
    let with_login =
        cluster.fleet(&["submit", "--repo", &repo, "https://me:hunter2@127.0.0.1:1/a"]);
    assert!(!with_login.refuses("has a login").err.contains("hunter2"));
    cluster.fleet(&["submit", "--repo", &repo, ""]).refuses("empty");
    cluster.fleet(&["list"]).says("No run has been submitted");

    let _worker = cluster.worker("first", &[]);
    let run = cluster.submit(&repo, &[]);
    cluster.fleet(&["wait", &run]).exits(2).says("cannot honour --best-of").says("ralph.toml");
    cluster.fleet(&["resume", &run, "--in-place"]).refuses("cannot honour --in-place");
    let run = cluster.submit(&repo, &["--no-config", "--agent=claude", "--gate=sh check.sh"]);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
}

#[tokio::test]
async fn a_missing_repository_or_prompt_is_named_and_the_run_can_be_resumed() {
    let cluster = Cluster::start().await;
    let _worker = cluster.worker("first", &[]);
    let url = cluster.path("remotes/app").display().to_string();
    let run = cluster.submit(&url, &[]);
    cluster.fleet(&["wait", &run]).exits(2).says(&format!("cannot clone {url}"));
    cluster.fleet(&["list"]).says("1 refused");
    cluster.fleet(&["tell", "--run", &run, "Hurry."]).refuses("has not started");

    cluster.repo("app", "mv PROMPT.md TASK.md");
    cluster.fleet(&["resume", &run]).exits(0);
    let summary = cluster.wait(&run, 2);
    assert!(summary["problem"].as_str().unwrap().contains("PROMPT.md"), "{summary}");
    assert_eq!(
        cluster.sh("remotes/app", "git for-each-ref --format='%(refname)'"),
        "refs/heads/main"
    );

    cluster.fleet(&["resume", &run, "--prompt=TASK.md"]).exits(0);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
}

#[tokio::test]
async fn a_wrong_password_or_run_or_directory_is_a_clear_error() {
    let cluster = Cluster::start().await;
    let wrong = cluster.postgres.url().replace('@', "hunter2@");
    for command in [&["list"][..], &["submit", "--repo=app"], &["worker", "--state-dir=state"]] {
        let ran = Ran::of(cluster.command(command).env("RALPH_DATABASE_URL", &wrong));
        assert!(!ran.refuses("password authentication failed").err.contains("hunter2"));
    }
    Ran::of(cluster.command(&["list"]).env_remove("RALPH_DATABASE_URL")).refuses("set RALPH_");
    for command in ["wait", "status", "logs", "report", "stop", "resume"] {
        cluster.fleet(&[command, "nobody"]).refuses("`ralph-fleet list` shows the runs");
    }

    let first = cluster.worker("first", &[]);
    eventually("it has its directory", || first.dir.join("state/runs").exists());
    let run = cluster.submit(&cluster.repo("app", ""), &["--max-iterations=1"]);
    cluster.fleet(&["wait", &run]).exits(3).says(&format!("resume {run} --max-iterations 2"));
    cluster.fleet(&["worker", "--state-dir=../first/state"]).refuses("another worker is using it");
    let mut elsewhere = cluster.command(&["worker", "--state-dir=state"]);
    Ran::of(elsewhere.env("TEMPORAL_NAMESPACE", "nowhere")).refuses("nowhere");
}
