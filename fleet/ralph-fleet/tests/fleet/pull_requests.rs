//! `submit --pr`, with a real Gitea.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::gitea_server::Server;

#[tokio::test]
async fn a_run_ends_with_a_pull_request_and_fails_while_that_cannot_be_opened() {
    let cluster = Cluster::start().await;
    let gitea = Server::start(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../.tools/forges/bin/gitea").as_ref(),
    );
    let api = |method: &str, path: &str, body: Value| {
        gitea.api(&gitea.tokens[0], method, &format!("/repos/maintainer/project{path}"), body)
    };
    cluster.repo("a", r#"echo 'env >> "$SIGNS/env"' > agent.sh"#);
    cluster.sh("owner/a", &format!("git push -q {} main", gitea.push_url()));
    gitea.wait_for_first_push();

    let mut command = cluster.command(&[]);
    command.env("RALPH_FORGE_TOKEN", &gitea.tokens[1]).env("RALPH_FORGE_URL", &gitea.site);
    command.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "http.extraheader");
    command.env("GIT_CONFIG_VALUE_0", format!("Authorization: token {}", gitea.tokens[1]));
    let _worker = cluster.start_worker("first", command, &[]);
    let flags = ["--pr", "--forge=gitea", "--no-config", "--agent=claude", "--gate=sh check.sh"];
    let elsewhere = cluster.submit("http://127.0.0.1:1/maintainer/project.git", &flags);
    assert!(cluster.wait(&elsewhere, 2)["problem"].as_str().unwrap().contains("RALPH_FORGE_URL"));

    api("PATCH", "", json!({"has_pull_requests": false}));
    let run = cluster.submit(&gitea.url(), &flags);
    assert!(cluster.wait(&run, 1)["problem"].as_str().unwrap().contains("/pulls"));
    api("PATCH", "", json!({"has_pull_requests": true}));
    cluster.fleet(&["resume", &run]).exits(0);
    let summary = cluster.wait(&run, 0);

    let pull_request = api("GET", "/pulls/1", Value::Null);
    assert_eq!(
        (&summary["pull_request"], &summary["commit"]),
        (&pull_request["html_url"], &pull_request["head"]["sha"])
    );
    assert_eq!(
        api(
            "GET",
            &format!("/commits/{}/status", summary["commit"].as_str().unwrap()),
            Value::Null
        )["state"],
        "success"
    );
    assert_eq!(cluster.calls(&run).len(), 4);
    assert!(
        cluster.sign("env").contains("RALPH_RUN")
            && !cluster.sign("env").contains(&gitea.tokens[1])
    );
}
