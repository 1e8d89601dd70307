//! GitHub Enterprise's API in front of the forge in memory, as GitHub's docs describe it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::SystemTime;

use ralph_forge::testing::MemoryForge;
use ralph_forge::{
    Address, CheckState, Client, Forge, ForgeError, Issue, Kind, PullRequest, STATUS_NAME,
};
use serde_json::{Value, json};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use super::User;
use super::openapi::{self, Operation};

pub const TOKEN: &str = "dummy-token-4e9a71c3b5";

/// It is called before each request is carried out and after, and may give another response.
type Meddler = Box<dyn FnMut(&Request, bool) -> Option<ResponseTemplate> + Send>;

pub struct GitHub {
    pub server: MockServer,
    /// Another host, to which a job's log is redirected.
    pub storage: MockServer,
    pub forge: MemoryForge,
    pub user: User,
    pub seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
pub struct Seen {
    /// Each body of either side, with the pointer to its schema.
    bodies: BTreeSet<(String, String)>,
    /// The requests that count against the rate limit.
    pub counted: usize,
    pub meddler: Option<Meddler>,
}

impl GitHub {
    pub async fn start() -> Self {
        let (server, storage, user) = (
            MockServer::builder().start().await,
            MockServer::builder().start().await,
            User::new(TOKEN),
        );
        let origin = user.path("origin");
        user.sh(&format!(
            "git init -qb main --bare ../origin; git remote add origin {0}/owner/project.git
            git config --global url.{1}.insteadOf {0}/owner/project.git; git push -q origin main",
            server.uri(),
            origin.display()
        ));
        let github =
            Self { server, storage, forge: MemoryForge::new(origin), user, seen: Arc::default() };
        let (forge, seen, storage) =
            (github.forge.clone(), Arc::clone(&github.seen), github.storage.uri());
        let respond = move |request: &Request| {
            let mut seen = seen.lock().unwrap();
            if let Some(response) = seen.meddler.as_mut().and_then(|meddle| meddle(request, false))
            {
                return response;
            }
            let response = respond(&forge, &mut seen, request, &storage);
            seen.meddler.as_mut().and_then(|meddle| meddle(request, true)).unwrap_or(response)
        };
        Mock::given(any()).respond_with(respond).mount(&github.server).await;
        let log = "early\n".repeat(100_000) + "\u{1b}[31merror\u{1b}[0m: expected two lines\n";
        Mock::given(any())
            .respond_with(ResponseTemplate::new(200).set_body_string(log))
            .mount(&github.storage)
            .await;
        github
    }

    pub fn client(&self) -> Client {
        Client::new(
            Address::parse(&format!("{}/owner/project", self.server.uri()), Some(Kind::GitHub))
                .unwrap(),
            TOKEN,
        )
    }

    pub fn meddle(
        &self,
        meddler: impl FnMut(&Request, bool) -> Option<ResponseTemplate> + Send + 'static,
    ) {
        self.seen.lock().unwrap().meddler = Some(Box::new(meddler));
    }

    pub fn assert_both_sides_fit_the_description(&self) {
        let bodies = self.seen.lock().unwrap().bodies.clone();
        let checks = bodies
            .into_iter()
            .map(|(pointer, body)| (pointer, serde_json::from_str(&body).unwrap()));
        let mut checks: Vec<(String, Value)> = checks.collect();
        assert_eq!(crate::schema::faults(openapi::FILE, &checks), "");
        checks.truncate(1);
        checks[0].1 = json!("no object");
        assert_ne!(crate::schema::faults(openapi::FILE, &checks), "");
    }
}

fn respond(
    forge: &MemoryForge,
    seen: &mut Seen,
    request: &Request,
    storage: &str,
) -> ResponseTemplate {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap());
    if header("authorization") != Some(&format!("Bearer {TOKEN}")) || header("user-agent").is_none()
    {
        return ResponseTemplate::new(401).set_body_json(json!({"message": "Bad credentials"}));
    }
    let (method, path) = (
        request.method.as_str().to_lowercase(),
        request.url.path().strip_prefix("/api/v3").unwrap(),
    );
    let query: BTreeMap<String, String> = request.url.query_pairs().into_owned().collect();
    let operation = Operation::of(&method, path, &Vec::from_iter(query.keys().map(String::as_str)));
    let body: Value = request.body_json().unwrap_or_default();
    if method != "get" {
        seen.bodies.insert((operation.request(&body), body.to_string()));
    }
    if path.ends_with("/logs") {
        return ResponseTemplate::new(302)
            .insert_header("location", format!("{storage}/log?signature=1"));
    }
    let parts: Vec<&str> =
        path.trim_start_matches("/repos/owner/project").split('/').skip(1).collect();
    // The forge in memory never waits.
    let answer = std::pin::pin!(answer(forge, &method, &parts, &query, &body))
        .poll(&mut Context::from_waker(Waker::noop()));
    let Poll::Ready(Ok(mut given)) = answer else {
        return ResponseTemplate::new(404).set_body_json(json!({"message": "Not Found"}));
    };
    let mut next = None;
    if let Value::Array(items) = &mut given {
        let number = |name: &str, default: usize| {
            query.get(name).map_or(default, |text| text.parse().unwrap())
        };
        let (size, page) = (number("per_page", 30).min(100), number("page", 1));
        let mut url = request.url.clone();
        url.query_pairs_mut()
            .clear()
            .extend_pairs(query.iter().filter(|(name, _)| *name != "page"))
            .append_pair("page", &(page + 1).to_string());
        next = (items.len() > size * page)
            .then(|| format!(r#"<{url}>; rel="next", <{url}>; rel="last""#));
        *items = items.iter().skip(size * (page - 1)).take(size).cloned().collect();
    }
    let mut hasher = DefaultHasher::new();
    given.to_string().hash(&mut hasher);
    let etag = format!("W/\"{:x}\"", hasher.finish());
    if method == "get" && header("if-none-match") == Some(&etag) {
        return ResponseTemplate::new(304);
    }
    seen.counted += 1;
    let (status, pointer, whole) = operation.response(&given);
    seen.bodies.insert((pointer, whole.to_string()));
    let response = ResponseTemplate::new(status).insert_header("etag", etag).set_body_json(whole);
    next.into_iter().fold(response, |response, link| response.insert_header("link", link))
}

fn time(at: SystemTime) -> String {
    jiff::Timestamp::try_from(at).unwrap().to_string()
}

fn account(user: &ralph_forge::User) -> Value {
    json!({"login": user.login, "type": if user.is_bot { "Bot" } else { "User" }})
}

fn issue(issue: &Issue) -> Value {
    let labels: Vec<Value> = issue.labels.iter().map(|name| json!({"name": name})).collect();
    json!({
        "number": issue.number, "title": issue.title, "body": Some(&issue.body).filter(|body| !body.is_empty()),
        "user": account(&issue.author), "state": if issue.is_open { "open" } else { "closed" }, "labels": labels,
        "updated_at": time(issue.updated),
    })
}

fn pull(pull: PullRequest) -> Value {
    json!({
        "number": pull.number, "html_url": pull.url, "user": account(&pull.author), "body": pull.body, "head": {"sha": pull.head},
        "base": {"ref": pull.base}, "state": if pull.closed.is_some() { "closed" } else { "open" },
        "closed_at": pull.closed.map(time), "merged": pull.is_merged, "mergeable": !pull.may_conflict,
    })
}

/// The fields that matter of the answer to a request.
async fn answer(
    forge: &MemoryForge,
    method: &str,
    parts: &[&str],
    query: &BTreeMap<String, String>,
    body: &Value,
) -> Result<Value, ForgeError> {
    let number = || parts.iter().find_map(|part| part.parse::<u64>().ok()).unwrap();
    let text = |name: &str| body[name].as_str().unwrap();
    Ok(match (method, parts) {
        ("get", []) => {
            json!({"default_branch": "main", "archived": false, "permissions": {"push": true}})
        }
        ("get", ["user"]) => {
            json!({"login": "ralph", "user_view_type": "private", "two_factor_authentication": true})
        }
        ("get", ["rules", ..]) => json!([]),
        ("get", ["collaborators", login, _]) => {
            json!({"permission": if forge.can_write(login).await? { "write" } else { "read" }})
        }
        ("get", ["issues"]) => {
            let mut issues = vec![
                json!({"number": 9000, "labels": [{"name": query["labels"]}], "pull_request": {}}),
            ];
            for number in forge.labelled(&query["labels"]).await?.into_keys().rev() {
                issues.push(issue(&forge.issue(number).await?));
            }
            issues.into()
        }
        ("get", ["issues", _]) => match forge.pull_request(number()).await {
            Ok(_) => json!({"pull_request": {}}),
            Err(_) => issue(&forge.issue(number()).await?),
        },
        ("get", ["issues", _, "events"]) => {
            let mut events: Vec<Value> = Vec::new();
            for label in forge.issue(number()).await?.labels {
                let Some(added) = forge.labelling(number(), &label).await? else {
                    let earlier = json!({"id": 1, "event": "labeled", "label": {"name": label}});
                    events.extend([
                        earlier,
                        json!({"id": 2, "event": "closed", "label": {"name": ""}}),
                    ]);
                    continue;
                };
                events.push(json!({
                    "id": added.id, "event": "labeled", "actor": account(&added.by), "label": {"name": label}, "created_at": time(added.at),
                }));
            }
            events.into()
        }
        ("get", ["issues", _, "comments"]) => {
            let comments = forge.comments(number()).await?.into_iter();
            comments.map(|it| json!({"id": it.id, "user": account(&it.author), "body": it.body, "updated_at": time(it.updated)})).collect()
        }
        ("post", ["issues", _, "comments"]) => {
            forge.put_comment(number(), None, text("body")).await.map(|()| json!({}))?
        }
        ("patch", ["issues", "comments", _]) => {
            forge.put_comment(0, Some(number()), text("body")).await.map(|()| json!({}))?
        }
        ("get", ["pulls"]) => {
            let found =
                forge.find_pull_request(query["head"].strip_prefix("owner:").unwrap(), "").await?;
            let found = found.filter(|found| found.closed.is_none() || query["state"] == "all");
            found.iter().map(|found| json!({"number": found.number})).collect()
        }
        ("get", ["pulls", _]) => pull(forge.pull_request(number()).await?),
        ("post", ["pulls"]) => pull(
            forge
                .open_pull_request(text("head"), text("base"), text("title"), text("body"))
                .await?,
        ),
        ("patch", ["pulls", _]) => {
            forge.describe_pull_request(number(), text("body")).await.map(|()| json!({}))?
        }
        ("get", ["pulls", _, "reviews"]) => {
            let reviews = forge.requested_changes(number()).await?.into_iter();
            reviews.map(|it| json!({"id": it.id, "user": account(&it.author), "body": it.body, "state": "CHANGES_REQUESTED"})).collect()
        }
        ("get", ["pulls", _, "reviews", id, "comments"]) => {
            let reviews = forge
                .requested_changes(number())
                .await?
                .into_iter()
                .filter(|review| review.id.to_string() == *id);
            let remarks = reviews.flat_map(|review| review.remarks);
            remarks.map(|(path, body)| json!({"path": path, "body": body, "diff_hunk": "@@ -1 +1 @@\n+42"})).collect()
        }
        ("get", ["commits", commit, "status"]) => {
            let ours =
                forge.checks(commit).await?.into_iter().filter(|check| check.name == STATUS_NAME);
            json!({"statuses": ours.map(|it| json!({"context": it.name, "state": "success", "description": it.summary})).collect::<Value>()})
        }
        ("get", ["commits", commit, "check-runs"]) => {
            let jobs = forge.checks(commit).await?.into_iter().filter(|check| check.name != STATUS_NAME).map(|check| {
                let conclusion = match check.state {
                    CheckState::Pending => None,
                    CheckState::Passed => Some("success"),
                    CheckState::Failed => Some("failure"),
                    CheckState::Undecided => Some("cancelled"),
                };
                json!({"name": check.name, "conclusion": conclusion, "output": {"summary": check.summary}, "app": {"slug": "github-actions"}})
            });
            json!({"check_runs": jobs.collect::<Value>()})
        }
        ("post", ["statuses", commit]) => {
            assert!(text("context") == STATUS_NAME && text("description").chars().count() <= 140);
            forge.mark_verified(commit, text("description")).await.map(|()| json!({}))?
        }
        other => panic!("the mock lacks {other:?}"),
    })
}
