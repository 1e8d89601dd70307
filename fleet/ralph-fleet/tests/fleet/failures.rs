//! Workers, servers and remotes fail in the middle of an attempt.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use ralph_core::store::StateStore;
use ralph_store_postgres::PostgresStore;
use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, Ran, Worker, eventually, is_running};

const SHORT_LEASE: [&str; 2] = ["--lease", "5s"];

/// Three runs of one repository, whose agents are held in their third iteration of at least four.
struct Underway {
    runs: [String; 3],
    agents: [String; 3],
    /// The commit that each had accepted by then.
    accepted: [String; 3],
}

impl Underway {
    fn start(cluster: &Cluster, url: &str, flags: &[&str]) -> Self {
        cluster.hold(3);
        let limits: [&[&str]; 3] = [&[], &["--max-iterations=3"], &["--max-cost=3"]];
        let runs = limits.map(|limit| cluster.submit(url, &[flags, limit].concat()));
        let agents = runs.each_ref().map(|run| cluster.until_call(run, 3));
        let accepted = runs.each_ref().map(|run| git(cluster, &format!("rev-parse ralph/{run}")));
        Self { runs, agents, accepted }
    }

    /// The limits stop their runs as if nothing had happened, and then all three finish.
    /// `lost_calls` is 1 if the third call of each agent never got to report its cost.
    fn finish(&self, cluster: &Cluster, lost_calls: usize) {
        let [_, by_iterations, by_cost] = &self.runs;
        for (run, reason) in [(by_iterations, "iterations"), (by_cost, "cost")] {
            assert_eq!(cluster.wait(run, 3)["reason"], reason);
            assert_eq!(cluster.calls(run).len(), 3, "the limit on {reason} has held");
            cluster.fleet(&["resume", run, "--max-iterations=9", "--max-cost=9"]).exits(0);
        }
        for (run, accepted) in self.runs.iter().zip(&self.accepted) {
            let summary = cluster.wait(run, 0);
            let calls = cluster.calls(run).len();
            assert_eq!(calls, 4 + lost_calls);
            assert_eq!(
                ["verified", "iterations", "cost_usd", "cost_exact"].map(|key| &summary[key]),
                [&json!(true), &json!(calls), &json!(4.0), &json!(lost_calls == 0)],
            );
            assert_eq!(summary["commit"], git(cluster, &format!("rev-parse ralph/{run}")));
            assert_eq!(git(cluster, &format!("merge-base {accepted} ralph/{run}")), *accepted);
        }
    }
}

fn git(cluster: &Cluster, arguments: &str) -> String {
    cluster.sh("remotes/app", &format!("git {arguments}"))
}

/// A worker that, as on another machine, can neither see nor end the processes of the others.
fn distant_worker(cluster: &Cluster, name: &str) -> Worker {
    let mut unshare = cluster.program("unshare");
    unshare.args("--user --map-root-user --pid --fork --kill-child --mount-proc".split(' '));
    unshare.arg(env!("CARGO_BIN_EXE_ralph-fleet"));
    cluster.start_worker(name, unshare, &[])
}

#[tokio::test]
async fn a_worker_is_killed_and_its_disk_is_deleted() {
    let cluster = Cluster::start().await;
    let first = cluster.worker("first", &[]);
    let underway = Underway::start(&cluster, &cluster.repo("app", ""), &SHORT_LEASE);

    first.signal(Signal::KILL);
    eventually("its agents end", || !underway.agents.iter().any(|agent| is_running(agent)));
    std::fs::remove_dir_all(&first.dir).unwrap();
    cluster.release(3);
    let _second = cluster.worker("second", &[]);
    underway.finish(&cluster, 1);
}

#[tokio::test]
async fn a_frozen_worker_that_wakes_writes_nothing_and_its_agents_end() {
    let cluster = Cluster::start().await;
    let store = PostgresStore::connect(&cluster.postgres.url()).await.unwrap();
    let mut first = cluster.worker("first", &[]);
    let underway = Underway::start(&cluster, &cluster.repo("app", ""), &SHORT_LEASE);
    let written = async || {
        let mut records: Vec<usize> = Vec::new();
        for run in &underway.runs {
            records.push(store.load(&run.parse().unwrap()).await.unwrap().len());
        }
        (records, git(&cluster, "for-each-ref"))
    };

    first.signal(Signal::STOP);
    let _second = distant_worker(&cluster, "second");
    underway.finish(&cluster, 1);
    let before = written().await;
    assert!(underway.agents.iter().all(|agent| is_running(agent)));

    first.signal(Signal::CONT);
    eventually("its agents end", || !underway.agents.iter().any(|agent| is_running(agent)));
    first.signal(Signal::TERM);
    assert_eq!(first.exit_code(), Some(0));
    assert_eq!(written().await, before);
}

#[tokio::test]
async fn postgres_and_then_temporal_restart_at_no_cost() {
    let mut cluster = Cluster::start().await;
    let _workers = ["first", "second"].map(|name| cluster.worker(name, &["--max-steps=2"]));
    let underway = Underway::start(&cluster, &cluster.repo("app", ""), &SHORT_LEASE);

    // The agents end while there is no journal to write to.
    cluster.hold(4);
    cluster.postgres.stop().await.unwrap();
    cluster.release(3);
    eventually("the agents end", || !underway.agents.iter().any(|agent| is_running(agent)));
    cluster.fleet(&["list"]).refuses("PostgreSQL at 127.0.0.1:");
    cluster.postgres.start_again().await.unwrap();

    // One run even completes while Temporal cannot hear of it.
    let store = PostgresStore::connect(&cluster.postgres.url()).await.unwrap();
    cluster.until_call(&underway.runs[0], 4);
    cluster.temporal.stop().await.unwrap();
    cluster.release(4);
    cluster.fleet(&["list"]).refuses(&format!("cannot connect to {}", cluster.temporal.address()));
    let completed = async {
        while store.state(&underway.runs[0].parse().unwrap()).await.unwrap().outcome().is_none() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_mins(3), completed).await.unwrap();
    cluster.temporal.start_again().await.unwrap();
    underway.finish(&cluster, 0);
}

#[tokio::test]
async fn of_long_idle_directories_a_worker_keeps_only_the_one_whose_push_was_rejected() {
    let cluster = Cluster::start().await;
    let worker = cluster.worker("first", &[]);
    let pushed = cluster.submit(&cluster.repo("other", ""), &["--max-iterations=1"]);
    cluster.wait(&pushed, 3);
    cluster.hold(1);
    let rejected = cluster.submit(&cluster.repo("app", ""), &[]);
    cluster.until_call(&rejected, 1);
    cluster.sh("remotes/app/hooks", "echo 'exit 1' > pre-receive; chmod +x pre-receive");
    cluster.release(1);
    eventually("the run fails", || cluster.status(&rejected)["reason"] == "workspace");
    drop(worker);

    cluster.sh("first/state/runs", &format!("touch -d '8 days ago' {pushed} {rejected}"));
    let mut worker = cluster.worker("first", &[]);
    eventually("it tidies", || cluster.sh("first/state/runs", "ls") == rejected);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_ne!(cluster.sh("first/state/runs", &format!("find {rejected} -name step-1")), "");
}

/// Serves the cluster's repositories on loopback until it is dropped.
struct GitServer(Child);

impl GitServer {
    fn start(cluster: &Cluster, port: u16) -> Self {
        // `git daemon` would be the parent of the server, and killing it would leave that running.
        let mut daemon = cluster.program(&cluster.sh("", "echo $(git --exec-path)/git-daemon"));
        daemon.args(["--listen=127.0.0.1", "--reuseaddr", "--export-all", "--enable=receive-pack"]);
        daemon.arg(format!("--port={port}")).arg("--base-path=../remotes");
        let server = Self(daemon.stderr(Stdio::null()).spawn().unwrap());
        eventually("git listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }
}

impl Drop for GitServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn the_remote_is_unreachable_for_a_while() {
    let cluster = Cluster::start().await;
    // No server of another test, and no outgoing connection, gets a port in this range.
    let port =
        (30_000..32_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    cluster.repo("app", "");
    let (server, url) = (GitServer::start(&cluster, port), format!("git://127.0.0.1:{port}/app"));
    let worker = cluster.worker("first", &[]);
    let underway = Underway::start(&cluster, &url, &[]);

    drop(server);
    cluster.release(3);
    eventually("each push has failed", || worker.printed().matches("Trying again").count() >= 3);
    let late = cluster.submit(&url, &[]);
    eventually("the status says why", || cluster.status(&late)["problem"].is_string());
    cluster.fleet(&["status", &late]).says("Queued").says("cannot clone").says("refused");

    let _server = GitServer::start(&cluster, port);
    underway.finish(&cluster, 0);
    assert_eq!(cluster.wait(&late, 0)["verified"], true);
}

#[tokio::test]
async fn a_worker_that_shuts_down_finishes_its_steps_and_starts_no_more() {
    let cluster = Cluster::start().await;
    let mut first = cluster.worker("first", &["--grace=10m"]);
    let underway = Underway::start(&cluster, &cluster.repo("app", ""), &[]);

    first.signal(Signal::TERM);
    eventually("it has the signal", || first.printed().contains("Shutting down"));
    cluster.release(3);
    assert_eq!(first.exit_code(), Some(0));
    assert_eq!(cluster.calls(&underway.runs[0]).len(), 3);
    assert_eq!(cluster.status(&underway.runs[0])["outcome"], "queued");
    let _second = cluster.worker("second", &[]);
    underway.finish(&cluster, 0);
}

#[tokio::test]
async fn work_that_outlasts_the_grace_is_pushed_for_the_next_worker() {
    let cluster = Cluster::start().await;
    let agent = r#"echo 'touch step-2 step-3 step-4 "$SIGNS/worked"; sleep 600' > agent.sh"#;
    let mut first = cluster.worker("first", &["--grace=0s"]);
    let run = cluster.submit(&cluster.repo("app", agent), &[]);
    eventually("the agent has worked", || cluster.path("signs/worked").exists());

    first.signal(Signal::TERM);
    assert_eq!(first.exit_code(), Some(0));
    assert!(!is_running(&cluster.calls(&run)[0]));
    std::fs::remove_dir_all(&first.dir).unwrap();
    let _second = cluster.worker("second", &[]);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
    assert_eq!(cluster.calls(&run).len(), 1);
}

#[tokio::test]
async fn a_job_that_kills_each_worker_fails_and_can_be_resumed() {
    let cluster = Cluster::start().await;
    let agent = r#"--agent-cmd=if [ -e "$SIGNS/mended" ]; then touch done; else echo >> "$SIGNS/calls-$RALPH_RUN"; sleep 600; fi"#;
    let flags = [agent, "--gate=test -e done", "--lease=3s"];
    let run = cluster.submit(&cluster.repo("app", ""), &flags);
    for call in 1..=5 {
        let _killed = cluster.worker("first", &[]);
        cluster.until_call(&run, call);
    }
    let _worker = cluster.worker("first", &[]);
    assert_eq!(cluster.wait(&run, 1)["outcome"], "failed");
    cluster.fleet(&["status", &run]).says("5 turns with no progress: its worker died");
    cluster.fleet(&["list"]).says("1 failed");

    cluster.sh("signs", "touch mended");
    cluster.fleet(&["resume", &run]).exits(0);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
}

#[tokio::test]
async fn a_wait_keeps_its_length_on_a_worker_whose_clock_differs() {
    let cluster = Cluster::start().await;
    let source =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../ralph-core/tests/support/wrong_clock.c");
    cluster.sh("", &format!("cc -shared -fPIC -o clock.so '{source}'; echo -86400 > offset"));
    let mut command = cluster.command(&[]);
    command.env("LD_PRELOAD", cluster.path("clock.so")).env("CLOCK_OFFSET", cluster.path("offset"));
    // Each step is a turn, so the clock is another one each time that the run is opened.
    let _worker = cluster.start_worker("first", command, &["--turn=0s"]);
    let limited = r#"rm claude; cat > claude <<'END'; chmod +x claude
#!/bin/sh
[ "$1" != --version ] || { echo '2.1.0 (Claude Code)'; exit; }
cut -d. -f1 /proc/uptime >> "$SIGNS/calls-$RALPH_RUN"
reset=$(($(LD_PRELOAD= date +%s) - 86400 + 7))
end="\"is_error\":true,\"result\":\"Claude AI usage limit reached|$reset\""
[ "$(wc -l < "$SIGNS/calls-$RALPH_RUN")" = 1 ] || { touch done; end='"is_error":false,"result":"Done."'; }
echo "{\"type\":\"result\",\"subtype\":\"success\",$end,\"total_cost_usd\":0}"
END"#;
    cluster.sh("bin", limited);
    let run = cluster.submit(&cluster.repo("app", ""), &["--gate=test -e done"]);
    eventually("it has waited", || {
        cluster.status(&run)["outcome"] == "waiting" || cluster.calls(&run).len() > 1
    });
    cluster.sh("", "echo 86400 > offset");

    assert_eq!(cluster.wait(&run, 0)["verified"], true);
    let calls: Vec<u64> = cluster.calls(&run).iter().map(|at| at.parse().unwrap()).collect();
    assert!(calls[1] - calls[0] >= 5, "{calls:?}");
    let store = PostgresStore::connect(&cluster.postgres.url()).await.unwrap();
    let used = store.state(&run.parse().unwrap()).await.unwrap().elapsed().as_secs();
    assert!((5..3600).contains(&used), "{used}");
}

#[tokio::test]
async fn a_workflow_that_is_paused_has_not_crashed() {
    let cluster = Cluster::start().await;
    let _worker = cluster.worker("first", &[]);
    cluster.hold(1);
    let run = cluster.submit(&cluster.repo("app", ""), &[]);
    cluster.until_call(&run, 1);
    let temporal = |verb: &str| {
        let mut temporal = cluster.program(cluster.temporal.program().to_str().unwrap());
        Ran::of(temporal.args(["workflow", verb, "--workflow-id", &format!("ralph/{run}")]))
            .exits(0)
    };
    temporal("pause");
    let status = cluster.status(&run);
    assert_eq!((&status["outcome"], &status["paused"]), (&json!("running"), &json!(true)));
    cluster.fleet(&["resume", &run]).refuses("temporal workflow unpause");
    temporal("unpause");
    cluster.release(1);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
}
