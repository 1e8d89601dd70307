//! What the worker knows of its servers and remotes reaches no command of a run.

use std::fs;

use crate::cluster::Cluster;

/// Stands in for ssh. It runs git's command on this machine, for a caller that has the key.
const SSH: &str = r#"test "$SSH_AUTH_SOCK" = agent-of-the-worker && shift && sh -c "$1""#;

#[tokio::test]
async fn no_agent_gate_setup_or_hook_gets_the_servers_or_the_means_to_push() {
    let cluster = Cluster::start().await;
    fs::write(cluster.path("ssh"), SSH).unwrap();
    let mut worker = cluster.command(&[]);
    worker.env("GIT_SSH_COMMAND", format!("sh '{}'", cluster.path("ssh").display()));
    worker.env("GIT_SSH_VARIANT", "simple").env("SSH_AUTH_SOCK", "agent-of-the-worker");
    worker.env("TEMPORAL_API_KEY", "key-of-the-worker").env("TEMPORAL_TLS", "false");
    worker.env("ANTHROPIC_API_KEY", "dummy-key-of-the-agent");
    let _worker = cluster.start_worker("first", worker, &[]);

    let repo = cluster.repo("app", r#"echo 'env > "$SIGNS/agent"' > agent.sh"#);
    let flags = [
        r#"--gate=env > "$SIGNS/gate"; sh check.sh"#,
        r#"--setup=env > "$SIGNS/setup""#,
        r#"--on-stop=env > "$SIGNS/hook""#,
        "--env=RALPH_*",
        "--env=TEMP*",
        "--env=SSH_*",
        "--env=GIT_*",
    ];
    let run = cluster.submit(&format!("localhost:{repo}"), &flags);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);

    for command in ["agent", "gate", "setup", "hook"] {
        let variables = cluster.sign(command);
        assert!(variables.contains(&format!("RALPH_RUN={run}")), "{command}: {variables}");
        for secret in ["postgres://", "TEMPORAL_", "of-the-worker", "GIT_SSH"] {
            assert!(!variables.contains(secret), "{command} got {secret}");
        }
        assert_eq!(variables.contains("dummy-key-of-the-agent"), command == "agent");
    }
}

#[tokio::test]
async fn a_worker_with_a_sandbox_hides_its_home_whatever_the_job_says() {
    let cluster = Cluster::start().await;
    let worker = cluster.worker("first", &["--sandbox"]);
    fs::write(worker.dir.join(".git-credentials"), "of-the-worker").unwrap();
    let agent = "--agent-cmd=cat ~/.git-credentials > seen; touch step-1 step-2 step-3 step-4";
    let run = cluster.submit(&cluster.repo("app", ""), &[agent, "--sandbox=false"]);
    assert_eq!(cluster.wait(&run, 0)["verified"], true);
    assert_eq!(cluster.sh("remotes/app", &format!("git show ralph/{run}:seen")), "");
}

#[tokio::test]
async fn a_worker_has_a_sandbox_by_default() {
    let cluster = Cluster::start().await;
    let mut command = cluster.command(&[]);
    command.env_remove("RALPH_SANDBOX");
    let worker = cluster.start_worker("first", command, &[]);
    fs::write(worker.dir.join(".git-credentials"), "of-the-worker").unwrap();
    let agent = "--agent-cmd=cat ~/.git-credentials > seen; touch step-1 step-2 step-3 step-4";
    let run = cluster.submit(&cluster.repo("app", ""), &[agent]);
    let summary = cluster.wait(&run, 0);
    assert!(summary["verified"] == true && summary["sandbox"] == "bubblewrap", "{summary}");
    assert_eq!(cluster.sh("remotes/app", &format!("git show ralph/{run}:seen")), "");
}
