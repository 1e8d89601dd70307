//! Each command, when all goes well.

use std::fs;
use std::process::Command;

use crate::cluster::{Cluster, Ran, eventually, is_running};

#[test]
fn the_demo_finishes_its_runs_and_leaves_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    // Root runs PostgreSQL as another user, who has to reach its directory.
    fs::set_permissions(&dir, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut demo = Command::new(env!("CARGO_BIN_EXE_ralph-fleet"));
    demo.arg("demo").env_clear().env("PATH", std::env::var("PATH").unwrap()).current_dir(&dir);
    demo.env("HOME", dir.path()).env("TMPDIR", dir.path());
    Ran::of(&mut demo)
        .exits(0)
        .says("worker 1 │")
        .says("worker 2 │")
        .says("3 completed (verified)");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    let directories = fs::read_dir("/proc").unwrap().flatten();
    let mut directories =
        directories.filter_map(|process| process.path().join("cwd").read_link().ok());
    assert!(!directories.any(|cwd| cwd.starts_with(&dir)));
}

#[tokio::test]
async fn one_submit_takes_many_repositories_and_a_worker_keeps_to_its_limit() {
    let cluster = Cluster::start().await;
    cluster.fleet(&["list"]).exits(0).says("No run has been submitted");
    // The directory is there for as long as an agent works, so a second one could not make it.
    let agent = r#"echo 'mkdir "$SIGNS/busy" || touch "$SIGNS/crowded"; sleep 0.2; rmdir "$SIGNS/busy"' > agent.sh"#;
    let [a, b] = ["a", "b c"].map(|name| cluster.repo(name, agent));
    let setup = r#"--setup=echo >> "$SIGNS/setups-$RALPH_RUN""#;
    let submit = ["submit", "--repo", &a, "../remotes/b c", setup, "--no-fresh-checkout"];
    let submitted = cluster.fleet(&submit).exits(0).out;
    let runs: Vec<&str> = submitted.lines().collect();
    cluster.fleet(&["list"]).says("2 queued");
    cluster.fleet(&["logs", runs[0]]).refuses("waits for a worker");

    let worker = cluster.worker("first", &["--max-steps=1", "--turn=0s"]);
    cluster.fleet(&["wait", runs[0], runs[1]]).exits(0).says("Completed and verified");
    assert!(!cluster.path("signs/crowded").exists());
    assert_eq!(cluster.sign(&format!("setups-{}", runs[0])), "\n");
    assert_eq!(fs::read_dir(worker.dir.join("state/runs")).unwrap().count(), 0);
    let list = cluster.fleet(&["list"]).exits(0).says(&format!("ralph/{}", runs[1])).says("$4.00");
    list.says("In total 2 runs, 8 iterations, cost $8.00: 2 completed (verified)");
    assert_eq!(cluster.fleet(&["list", "--json"]).out.lines().count(), 2);
    cluster.sh("owner", &format!("git -C '{b}' cat-file -e ralph/{}:step-4", runs[1]));
}

#[tokio::test]
async fn logs_and_reports_need_no_worker_and_no_clone() {
    let cluster = Cluster::start().await;
    let plan = "echo '- [ ] Paint it' > PLAN.md
        echo \"test -e step-4 && echo '- [x] Paint it' > PLAN.md; echo Said \\$RALPH_ITERATION\" > agent.sh";
    let run = cluster.submit(&cluster.repo("app", plan), &["--plan=PLAN.md"]);
    let worker = cluster.worker("first", &[]);
    cluster.fleet(&["logs", &run, "--follow"]).exits(0).says("Said 1").says("Said 4");
    drop(worker);

    let second = cluster.fleet(&["logs", &run, "--iteration=2"]).exits(0).says("Said 2");
    assert!(!second.out.contains("Said 1"));
    let status = cluster.fleet(&["status", &run]).exits(0).says("Completed and verified");
    let [fetch, merge] = ["fetch", "merge"]
        .map(|step| status.out.lines().find_map(|line| line.trim().strip_prefix(step)).unwrap());
    // What somebody has pushed since was not verified.
    let later = format!("git commit-tree -m Later -p ralph/{run} main^{{tree}}");
    cluster.sh("remotes/app", &format!("git update-ref refs/heads/ralph/{run} $({later})"));
    cluster.sh("owner/app", &format!("{fetch}; {merge}; sh check.sh"));
    cluster.sh("remotes/app", &format!("git update-ref refs/heads/ralph/{run} ralph/{run}^"));
    cluster.fleet(&["report", &run, "--markdown=-"]).exits(0).says("Paint it").says("step-4");
    cluster.fleet(&["report", &run]).exits(0).says(&format!("ralph-{run}.html"));
    let page = fs::read_to_string(cluster.path(&format!("owner/ralph-{run}.html"))).unwrap();
    assert!(page.contains("<h1>Completed and verified") && page.contains("Said 3"));
}

#[tokio::test]
async fn a_run_stops_gently_or_now_and_resumes_with_a_new_prompt() {
    let cluster = Cluster::start().await;
    let _worker = cluster.worker("first", &[]);
    cluster.hold(1);
    let run = cluster.submit(&cluster.repo("app", ""), &[]);
    let agent = cluster.until_call(&run, 1);
    cluster.fleet(&["resume", &run]).exits(0).says("already going on");
    cluster.fleet(&["resume", &run, "--max-cost=9"]).refuses("stop it first");
    cluster.fleet(&["stop", &run]).exits(0);
    cluster.fleet(&["stop", &run, "--now"]).exits(0);
    assert_eq!(cluster.wait(&run, 130)["reason"], "requested");
    assert!(!is_running(&agent));
    cluster.fleet(&["stop", &run]).exits(0).says("already stopped");

    let push =
        "echo 'Add more.' > PROMPT.md; git commit -qam More; git push -q ../../remotes/app main";
    cluster.sh("owner/app", push);
    cluster.hold(2);
    cluster.fleet(&["resume", &run, "--gate=false", "--max-iterations=unlimited"]).exits(0);
    cluster.until_call(&run, 2);
    assert!(cluster.sign(&format!("prompt-{run}-2")).starts_with("Add more."));
    cluster.fleet(&["stop", &run]).exits(0);
    cluster.release(2);
    let last = cluster.wait(&run, 130)["iterations"].clone();
    assert_eq!(last, cluster.calls(&run).len());
    cluster.sh("remotes/app", &format!("git cat-file -e ralph/{run}:step-{last}"));
}

#[tokio::test]
async fn a_run_that_is_stopped_in_the_queue_never_starts() {
    let cluster = Cluster::start().await;
    let run = cluster.submit(&cluster.repo("app", ""), &["--task-queue=slow"]);
    cluster.fleet(&["stop", "mistyped", &run]).refuses("run mistyped was not stopped");
    let _worker = cluster.worker("first", &["--task-queue=slow"]);
    cluster.fleet(&["wait", &run]).exits(2).says("stopped before it started");
    assert_eq!(cluster.calls(&run).len(), 0);
    cluster.fleet(&["resume", &run]).exits(0);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
}

#[tokio::test]
async fn messages_reach_a_run_on_whichever_worker_has_it_next() {
    let cluster = Cluster::start().await;
    let agent = r#"echo '- [ ] Paint it' > PLAN.md; mkdir specs; echo strict > specs/a
        cat > agent.sh <<'END'
case $RALPH_ITERATION in
    1) echo lax > specs/a ;;
    2) echo '<ask>Which colour?</ask>'; sed -i 's/\[ \]/[!]/' PLAN.md ;;
    *) sed -i 's/\[ \]/[x]/' PLAN.md ;;
esac
END"#;
    let run = cluster.submit(&cluster.repo("app", agent), &["--plan=PLAN.md"]);
    let first = cluster.worker("first", &[]);
    assert_eq!(cluster.wait(&run, 5)["questions"][0], "Which colour?");
    cluster.fleet(&["status", &run]).says(&format!("ralph-fleet answer --run {run}"));
    drop(first);

    cluster.fleet(&["accept", "--run", &run, "2"]).refuses("2");
    cluster.fleet(&["tell", "--run", &run, " "]).refuses("empty");
    cluster.fleet(&["accept", "--run", &run, "1"]).exits(0);
    cluster.fleet(&["tell", "--run", &run, "Be brief."]).exits(0);
    cluster.fleet(&["answer", "--run", &run, "Ochre."]).exits(0);
    cluster.fleet(&["status", &run]).says("pending").says("Ochre.");
    let _second = cluster.worker("second", &[]);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
    let prompt = cluster.sign(&format!("prompt-{run}-3"));
    assert!(prompt.contains("Be brief.") && prompt.contains("Ochre."), "{prompt}");
    assert_eq!(cluster.sh("remotes/app", &format!("git show ralph/{run}:specs/a")), "lax");

    cluster.fleet(&["resume", &run]).exits(0).says("has completed");
    cluster.fleet(&["add", "--run", &run, "Varnish it"]).exits(0).says("ralph-fleet resume");
    cluster.fleet(&["resume", &run]).exits(0);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
    let plan = cluster.sh("remotes/app", &format!("git show ralph/{run}:PLAN.md"));
    assert_eq!(plan, "- [x] Paint it\n- [x] Varnish it");
}

#[tokio::test]
async fn an_objection_is_accepted_on_another_worker_with_no_agent_call() {
    let cluster = Cluster::start().await;
    let only_ticks =
        r#"echo '- [ ] Paint it' > PLAN.md; echo "echo '- [x] Paint it' > PLAN.md" > tick.sh"#;
    let flags = ["--plan=PLAN.md", "--agent-cmd=sh tick.sh", "--gate=true"];
    let run = cluster.submit(&cluster.repo("app", only_ticks), &flags);
    let first = cluster.worker("first", &[]);
    let asked = cluster.wait(&run, 5);
    cluster.fleet(&["status", &run]).says(&format!("ralph-fleet accept --run {run}"));
    drop(first);

    cluster.fleet(&["accept", "--run", &run]).exits(0);
    let _second = cluster.worker("second", &[]);
    let ended = cluster.wait(&run, 0);
    assert_eq!((&ended["verified"], &ended["iterations"]), (&true.into(), &asked["iterations"]));
    assert_eq!(ended["proof"][2]["state"], "granted");
}

#[tokio::test]
async fn a_rate_limited_run_shows_as_waiting() {
    let cluster = Cluster::start().await;
    let _worker = cluster.worker("first", &[]);
    let run = cluster.submit(&cluster.repo("app", ""), &["--agent-cmd=exit 75"]);
    eventually("it waits", || cluster.status(&run)["outcome"] == "waiting");
    cluster.fleet(&["list"]).says("1 waiting");
}
