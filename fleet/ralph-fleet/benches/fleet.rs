//! Measures the figures of `docs/fleet.md`: `cargo bench`, or `cargo bench -- crowd steps`.
//!
//! The agent and the gate are shell commands that end at once, so what is measured is the fleet.
#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../tests/fleet/cluster.rs"]
mod cluster;

use std::time::{Duration, Instant};

use ralph_core::store::{FileStore, StateStore};
use ralph_runner::compose;
use ralph_runner::settings::Layer;
use ralph_store_postgres::PostgresStore;
use ralph_temporal::Fleet;

use self::cluster::Cluster;

const STEPS: usize = 1010;

#[tokio::main]
async fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let is_wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    if is_wanted("crowd") {
        crowd().await;
    }
    if is_wanted("steps") {
        print_steps("local", &local_steps().await);
        print_steps("on a worker", &steps_on_a_worker(&[]).await);
    }
    if is_wanted("queued") {
        print_steps("on a worker, each queued", &steps_on_a_worker(&["--turn=0s"]).await);
    }
}

/// A project of 100 files that takes this many iterations.
fn project(iterations: usize) -> String {
    format!(
        r#"for file in $(seq 100); do echo "$file" > "file-$file"; done; : > work
        echo 'test "$(wc -l < work)" -ge {iterations}' > check.sh
        printf 'agent-cmd = "echo more >> work"\ngate = "sh check.sh"\nmax-iterations = {iterations}\n' > ralph.toml"#
    )
}

async fn connect(cluster: &Cluster) -> Fleet {
    let store = PostgresStore::connect(&cluster.postgres.url()).await.unwrap();
    Fleet::connect_to(&cluster.temporal.address(), store).await.unwrap()
}

async fn crowd() {
    let cluster = Cluster::start().await;
    let repos: Vec<String> =
        (0..100).map(|n| cluster.repo(&format!("r{n}"), &project(5))).collect();
    let workers = ["a", "b", "c", "d"].map(|name| cluster.worker(name, &[]));
    let (fleet, size_before) = (connect(&cluster).await, database_size(&cluster).await);

    let started = Instant::now();
    cluster::Ran::of(cluster.command(&["submit", "--repo"]).args(&repos)).exits(0);
    let (submitted, mut verified) = (started.elapsed(), 0);
    for run in fleet.runs().await.unwrap() {
        let summary = fleet.wait(&run).await.unwrap().state.unwrap().summary(false);
        verified += usize::from(summary.verified && summary.iterations == 5);
    }
    println!("{verified} of 100 runs verified in {:.1?}", started.elapsed());
    let started = Instant::now();
    cluster.fleet(&["list"]).exits(0);
    println!("  submit took {submitted:.1?}, and list {:.1?}", started.elapsed());
    println!("  the tables grew by {} KiB", (database_size(&cluster).await - size_before) / 1024);
    for worker in &workers {
        let runs = worker.printed().matches("Completed and verified").count();
        let status = std::fs::read_to_string(format!("/proc/{}/status", worker.id())).unwrap();
        let memory = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        println!("  a worker finished {runs} runs, in at most {}", memory.trim());
    }
}

async fn database_size(cluster: &Cluster) -> i64 {
    let client = cluster.database().await;
    client.query_one("SELECT pg_database_size('postgres')", &[]).await.unwrap().get(0)
}

/// The loop of `ralph run`, with its private clone and its journal in a file.
async fn local_steps() -> Vec<Duration> {
    let cluster = Cluster::start().await;
    cluster.repo("app", &project(STEPS));
    let (dir, store) = (cluster.path("owner/app"), FileStore::new(cluster.path("state")));
    let settings = Layer::of_project(&dir).unwrap().parse().unwrap();
    let variables = [("PATH", std::env::var_os("PATH").unwrap()), ("HOME", dir.clone().into())];
    let environment = ralph_core::process::Environment::from_vars(variables);
    let builder = compose::describe(&settings, &dir, &store).unwrap().environment(environment);
    assert!(builder.start().await.unwrap().run().await.unwrap().verified);
    step_times(&store).await
}

async fn steps_on_a_worker(flags: &[&str]) -> Vec<Duration> {
    let cluster = Cluster::start().await;
    let _worker = cluster.worker("a", flags);
    let run = cluster.submit(&cluster.repo("app", &project(STEPS)), &[]).parse().unwrap();
    let fleet = connect(&cluster).await;
    assert!(fleet.wait(&run).await.unwrap().state.unwrap().summary(false).verified);
    step_times(fleet.store()).await
}

/// The time from the start of each attempt to that of the next, in the store's one run.
async fn step_times(store: &impl StateStore) -> Vec<Duration> {
    let state = store.state(&store.runs().await.unwrap()[0]).await.unwrap();
    let pairs = state.attempts().windows(2);
    pairs.map(|pair| pair[1].started.duration_since(pair[0].started).unwrap()).collect()
}

fn print_steps(name: &str, times: &[Duration]) {
    let [early, late] = [10, 1000].map(|step| {
        let mut around = times[step - 6..step + 5].to_vec();
        around.sort();
        around[5]
    });
    let growth = late.div_duration_f64(early);
    println!("{name}: step 10 takes {early:.0?}, and step 1,000 {late:.0?} ({growth:.2}x)");
}
