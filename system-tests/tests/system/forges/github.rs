//! The client and the command against the mock of GitHub.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::Duration;

use ralph_core::store::MemoryStore;
use ralph_forge::testing::Person::{Maintainer, Stranger};
use ralph_forge::testing::{Stage, conformance};
use ralph_forge::{CheckState, Forge, ForgeError, Project, Watcher};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::time::Instant;
use wiremock::ResponseTemplate;

use super::github_mock::GitHub;
use super::kills::Kills;
use super::{AGENT, assert_has};

const WATCH: [&str; 7] = ["watch", "--once", "--forge", "github", "--label", "ralph", AGENT];

async fn with_labelled_issue() -> GitHub {
    let github = GitHub::start().await;
    github
        .forge
        .set_label(
            github.forge.open_issue(Stranger, "The answer is wrong", "").await,
            "ralph",
            true,
        )
        .await;
    github
}

fn answer_once(github: &GitHub, response: ResponseTemplate) {
    let mut response = Some(response);
    github.meddle(move |_, _| response.take());
}

#[tokio::test]
async fn the_client_conforms_and_both_sides_fit_the_description() {
    let github = GitHub::start().await;
    conformance(&github.client(), &github.forge).await;
    github.assert_both_sides_fit_the_description();
}

#[tokio::test]
async fn a_failed_jobs_log_comes_back_and_the_token_does_not_follow_its_redirect() {
    let github = with_labelled_issue().await;
    github.user.runs(&WATCH);
    github
        .forge
        .report(&github.forge.pull_requests()[0].1.head, "test", CheckState::Failed, "")
        .await;
    github.user.runs(&WATCH);
    assert_has(
        &github.user.sh("git -C ../origin show ralph/issue-1:prompt-2.txt"),
        "error: expected two lines",
    );

    answer_once(
        &github,
        ResponseTemplate::new(301).insert_header("location", github.storage.uri()),
    );
    assert_has(&github.client().issue(1).await.unwrap_err().to_string(), "has moved");
    let asked = github.storage.received_requests().await.unwrap();
    assert!(asked.len() == 1 && !asked[0].headers.contains_key("authorization"), "{asked:?}");

    let renamed = format!("{}/api/v3/repos/owner/project/issues/1", github.server.uri());
    answer_once(&github, ResponseTemplate::new(301).insert_header("location", renamed));
    assert_eq!(github.client().issue(77).await.unwrap().title, "The answer is wrong");
}

#[tokio::test]
async fn a_pull_request_that_was_sent_by_hand_is_watched_too() {
    let github = GitHub::start().await;
    github
        .user
        .sh("echo Work. > PROMPT.md; sed -i /plan/d ralph.toml; git add -A; git commit -qm Prompt; git push -q origin main");
    github.user.runs(&["run", "--gate", "grep 42 answer", AGENT]);
    assert_has(&github.user.is_refused(&["pr"]), "github or gitea");
    assert_has(
        &github.user.runs(&["pr", "--forge", "github", "--json"]),
        r#""pull_request":"https://forge.example"#,
    );
    github.forge.review(1, Maintainer, Some("Add another line.")).await;
    github.user.runs(&WATCH);
    let (_, sent) = github.forge.pull_requests().remove(0);
    assert_has(
        &github.user.sh(&format!("git show {}:prompt-2.txt", sent.head)),
        "Add another line.",
    );
    assert_has(&sent.body, &sent.head);
}

#[tokio::test]
async fn both_kinds_of_rate_limit_are_waited_out_and_a_refusal_names_the_cure() {
    let github = with_labelled_issue().await;
    tokio::time::pause();
    let primary = ResponseTemplate::new(403)
        .insert_header("x-ratelimit-remaining", "0")
        .insert_header("x-ratelimit-reset", "1800")
        .insert_header("date", "Thu, 01 Jan 1970 00:00:00 GMT");
    let secondary = ResponseTemplate::new(403)
        .set_body_json(json!({"message": "You have exceeded a secondary rate limit."}));
    for (response, seconds) in [
        (primary, 1801),
        (secondary, 60),
        (ResponseTemplate::new(429).insert_header("retry-after", "7"), 7),
    ] {
        answer_once(&github, response);
        let start = Instant::now();
        github.client().put_comment(1, None, "Hello").await.unwrap();
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
    answer_once(&github, ResponseTemplate::new(502));
    assert!(
        matches!(
            github.client().put_comment(1, None, "Hello").await,
            Err(ForgeError::Unavailable(_))
        ),
        "it is not repeated"
    );
    answer_once(&github, ResponseTemplate::new(502));
    assert_eq!(github.client().comments(1).await.unwrap().len(), 3);

    answer_once(
        &github,
        ResponseTemplate::new(403).insert_header("x-accepted-github-permissions", "statuses=write"),
    );
    assert_has(
        &github.client().mark_verified("abc", "").await.unwrap_err().to_string(),
        "Give it statuses=write",
    );
    answer_once(&github, ResponseTemplate::new(200).set_body_json(json!([{"type": "creation"}])));
    assert_has(
        &github.client().check_push("ralph/it").await.unwrap_err().to_string(),
        "protects the branch",
    );
}

#[tokio::test]
async fn the_token_of_actions_has_no_user() {
    let github = GitHub::start().await;
    github.meddle(|request, _| match request.url.path() {
        "/api/v3/user" => Some(
            ResponseTemplate::new(403)
                .set_body_json(json!({"message": "Resource not accessible by integration"})),
        ),
        _ => Some(
            ResponseTemplate::new(200)
                .set_body_json(json!({"default_branch": "main", "permissions": {"push": false}})),
        ),
    });
    assert_eq!(github.client().repository().await.unwrap().user, None);
}

#[tokio::test]
async fn an_idle_hour_with_a_thousand_labelled_issues_counts_for_eleven_pages() {
    let github = GitHub::start().await;
    for _ in 0..1000 {
        github
            .forge
            .set_label(
                github.forge.open_issue(Stranger, "Wrong", &"text ".repeat(400)).await,
                "ralph",
                true,
            )
            .await;
    }
    tokio::time::pause();
    let project = Project::new(github.client(), github.user.path("project"), MemoryStore::new());
    let watcher = Watcher::new(project, "ralph", |_| async { Err("no run is due".into()) });
    let idle = watcher.budget(ralph_core::run::Money::ZERO).interval(Duration::from_mins(10));
    assert!(tokio::time::timeout(Duration::from_hours(1), idle.run()).await.is_err());
    assert_eq!(github.seen.lock().unwrap().counted, 2 + 11);
    assert!(github.server.received_requests().await.unwrap().len() >= 6 * 11);
}

/// Each start gets one request further, and each request that changes something is also killed before it and after it.
#[tokio::test]
async fn after_a_kill_at_any_request_there_is_one_run_one_pull_request_and_one_comment() {
    let github = with_labelled_issue().await;
    let (pid, left) = (Arc::new(AtomicI32::new(0)), Arc::new(AtomicUsize::new(0)));
    let (its_pid, its_left, mut killed_before) =
        (Arc::clone(&pid), Arc::clone(&left), Vec::<Vec<u8>>::new());
    github.meddle(move |request, is_done| {
        let is_due = match (request.method.as_str(), is_done) {
            ("GET", false) => false,
            ("GET", true) => its_left.fetch_sub(1, SeqCst) == 1,
            (_, false) => !killed_before.contains(&request.body),
            (_, true) => true,
        };
        killed_before.push(request.body.clone());
        let pid = Pid::from_raw(its_pid.load(SeqCst)).filter(|_| is_due)?;
        kill_process(pid, Signal::KILL).unwrap();
        Some(ResponseTemplate::new(500))
    });
    let kills = (1..200).find(|requests| {
        left.store(*requests, SeqCst);
        let mut ralph = github.user.ralph(&WATCH).stdout(Stdio::null()).spawn().unwrap();
        pid.store(ralph.id().try_into().unwrap(), SeqCst);
        let status = ralph.wait().unwrap();
        pid.store(0, SeqCst);
        assert!(status.code().is_none_or(|code| code == 0), "{status}");
        status.success()
    });
    assert!(kills.unwrap() > 20, "{kills:?}");
    assert_one_run_pull_request_and_comment(&github).await;
    assert_eq!(github.user.sh("git -C ../origin rev-list --count main..ralph/issue-1"), "1");
}

#[tokio::test]
async fn after_kills_at_random_instants_the_work_is_in_one_pull_request() {
    let mut kills = Kills::new(8);
    let agent = AGENT.replace("git add -A", "setsid sleep 600 & git add -A");
    while kills.are_left() {
        let github = with_labelled_issue().await;
        let watch = [&WATCH[..6], &[&agent]].concat();
        loop {
            let mut ralph = github.user.ralph(&watch).stdout(Stdio::null()).spawn().unwrap();
            if kills.await_next() {
                ralph.kill().unwrap();
            }
            let status = ralph.wait().unwrap();
            github.user.assert_no_process_stays();
            kills.count(status.code().is_none());
            if let Some(code) = status.code() {
                break assert_eq!(code, 0);
            }
        }
        assert_one_run_pull_request_and_comment(&github).await;
        let sent = github.forge.pull_requests().remove(0).1.head;
        assert_eq!(sent, github.user.sh("git rev-parse ralph/issue-1"));
        assert_has(&github.user.sh(&format!("git -C ../origin show {sent}:answer")), "42");
        // Dropping a mock server blocks on a tokio lock, which never opens once this task has used up its coop budget.
        tokio::task::yield_now().await;
    }
}

async fn assert_one_run_pull_request_and_comment(github: &GitHub) {
    let comments = github.forge.comments(1).await.unwrap();
    assert!(comments.len() == 1 && comments[0].body.contains("**Verified:**"), "{comments:?}");
    assert_eq!(github.forge.pull_requests().len(), 1);
    assert_eq!(github.user.runs(&["list", "--json"]).lines().count(), 1);
}
