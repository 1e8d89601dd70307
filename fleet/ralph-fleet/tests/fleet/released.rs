//! What a release stored opens whole. The fixtures were written by that release, and are never edited.

use crate::cluster::Cluster;

const RUN: &str = "20261226-212640-2xq2";

#[tokio::test]
async fn tables_and_snapshots_of_version_1_open_and_resume() {
    let cluster = Cluster::start().await;
    let history = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/remote-v1.fast-export");
    let import =
        format!("git init -q --bare -b main app; git -C app fast-import --quiet < '{history}'");
    cluster.sh("remotes", &import);
    let tables = include_str!("../fixtures/tables-v1.sql")
        .replace("/recorded/remotes", &cluster.path("remotes").display().to_string());
    cluster.database().await.batch_execute(&tables).await.unwrap();

    cluster.fleet(&["status", RUN]).exits(0).says("stopped on request").says("Be brief.");
    cluster.fleet(&["logs", RUN]).exits(0).says("Made step 1.");
    let _worker = cluster.worker("first", &[]);
    cluster.fleet(&["resume", RUN]).exits(0);
    let summary = cluster.wait(RUN, 0);
    assert!(summary["verified"] == true && summary["iterations"] == 2, "{summary}");
}
