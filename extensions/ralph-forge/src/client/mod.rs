//! GitHub and Gitea. Their APIs are much alike, and each difference is a `match` on the kind.

mod address;
mod http;
mod wire;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::SystemTime;

pub use address::{Address, Kind, TOKEN_VARIABLES};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use ralph_core::async_trait;
use ralph_core::process::Environment;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use ureq::http::Method;

use self::http::Http;
use crate::checkout::Checkout;
use crate::forge::{
    Check, CheckState, Comment, Forge, ForgeError, Issue, Labelling, Login, PullRequest,
    Repository, Review, STATUS_NAME,
};

/// A repository on GitHub, GitHub Enterprise or Gitea.
///
/// The token goes to the forge's own scheme, host and port alone, also after a redirect.
pub struct Client {
    address: Address,
    http: Http,
}

impl Client {
    /// The repository at `address`, with this token.
    pub fn new(address: Address, token: impl Into<String>) -> Self {
        Self { http: Http::new(address.api(), token.into()), address }
    }

    /// The repository that is the `origin` of the checkout `dir`. See [`of_url`](Self::of_url) for the rest.
    pub async fn of_origin(dir: impl AsRef<Path>, kind: Option<Kind>) -> Result<Self, ForgeError> {
        let environment = Environment::inherit();
        let url = Checkout::new(dir.as_ref(), &environment, None).origin().await?;
        Self::of_url(&url, kind, &environment).await
    }

    /// The repository that git clones from `url`. `RALPH_FORGE_URL` names the forge's front page, if that is elsewhere.
    /// The token is `RALPH_FORGE_TOKEN`, or else what `gh` or `tea` would use.
    pub async fn of_url(
        url: &str,
        kind: Option<Kind>,
        environment: &Environment,
    ) -> Result<Self, ForgeError> {
        let site = environment.get("RALPH_FORGE_URL").map(|site| site.to_string_lossy());
        let address =
            site.iter().fold(Address::parse(url, kind)?, |address, site| address.at(site));
        let token = address.token(&std::env::temp_dir(), environment).await?;
        Ok(Self::new(address, token))
    }

    fn path(&self, rest: impl fmt::Display) -> String {
        format!("/repos/{}/{}{rest}", encode(&self.address.owner), encode(&self.address.name))
    }

    async fn pages<P: Serialize + DeserializeOwned, T>(
        &self,
        rest: &str,
        items: fn(&mut P) -> &mut Vec<T>,
    ) -> Result<Vec<T>, ForgeError> {
        let (name, size) = match self.address.kind {
            Kind::GitHub => ("per_page", 100),
            Kind::Gitea => ("limit", 50),
        };
        let joint = if rest.contains('?') { '&' } else { '?' };
        self.http.pages(&self.path(format!("{rest}{joint}{name}={size}")), size, items).await
    }

    /// Gitea gives null for some lists that are empty.
    async fn list<T: Serialize + DeserializeOwned>(
        &self,
        rest: &str,
    ) -> Result<Vec<T>, ForgeError> {
        self.pages(rest, Option::<Vec<T>>::get_or_insert_default).await
    }

    /// Gitea gives no link to the next page of these lists.
    async fn list_by_number<T: Serialize + DeserializeOwned>(
        &self,
        rest: &str,
    ) -> Result<Vec<T>, ForgeError> {
        if self.address.kind == Kind::GitHub {
            return self.list(rest).await;
        }
        let mut all: Vec<T> = Vec::new();
        for page in 1..=200 {
            let found: Option<Vec<T>> =
                self.http.get(&self.path(format!("{rest}?limit=50&page={page}"))).await?;
            match found.filter(|found| !found.is_empty()) {
                Some(found) => all.extend(found),
                None => return Ok(all),
            }
        }
        Err(ForgeError::Refused(format!("{rest} has over 200 pages")))
    }

    /// Only an administrator may ask Gitea for somebody's permission. In a user's repository, those who can be assigned
    /// are those who can write. In an organization's, some readers can be too.
    async fn is_assignable(&self, login: &str) -> Result<bool, ForgeError> {
        let organization = format!("/orgs/{}", encode(&self.address.owner));
        if self.http.get_unless::<wire::Present>(&organization, &[404]).await?.is_some() {
            let why = "Gitea tells who has write access only to an administrator of the repository; make the token's user one";
            return Err(ForgeError::Refused(why.into()));
        }
        let writers: Vec<wire::Account> = self.http.get(&self.path("/assignees")).await?;
        Ok(writers.iter().any(|writer| writer.login.eq_ignore_ascii_case(login)))
    }

    async fn is_protected(&self, branch: &str) -> Result<bool, ForgeError> {
        let path = match self.address.kind {
            Kind::GitHub => self.path(format!("/rules/branches/{}", encode(branch))),
            Kind::Gitea => self.path("/branch_protections"),
        };
        let rules: Option<Vec<wire::Rule>> = self.http.get_unless(&path, &[403, 404]).await?;
        Ok(rules.unwrap_or_default().iter().any(|rule| {
            let glob = globset::GlobBuilder::new(&rule.rule_name).literal_separator(true).build();
            matches!(&*rule.r#type, "creation" | "update" | "pull_request")
                || (!rule.enable_push
                    && glob.is_ok_and(|glob| glob.compile_matcher().is_match(branch)))
        }))
    }
}

fn encode(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED)
}

fn names(labels: Option<Vec<wire::Label>>) -> Vec<String> {
    labels.into_iter().flatten().map(|label| label.name).collect()
}

#[async_trait]
impl Forge for Client {
    async fn repository(&self) -> Result<Repository, ForgeError> {
        let found: wire::Repository = self.http.get(&self.path("")).await?;
        let is_app: &[u16] = if self.address.kind == Kind::GitHub { &[403] } else { &[] };
        let user: Option<wire::Account> = self.http.get_unless("/user", is_app).await?;
        // What an app's token may do is not among these permissions.
        if found.archived || (user.is_some() && found.permissions.is_some_and(|may| !may.push)) {
            let Address { owner, name, .. } = &self.address;
            let why = format!(
                "the token cannot write to {owner}/{name}; use that of somebody with write access"
            );
            return Err(ForgeError::Refused(why));
        }
        Ok(Repository { default_branch: found.default_branch, user: user.map(|user| user.login) })
    }

    async fn check_push(&self, branch: &str) -> Result<(), ForgeError> {
        if self.is_protected(branch).await? {
            let why = format!(
                "a rule of the repository protects the branch {branch}; leave such branches out of that rule"
            );
            return Err(ForgeError::Refused(why));
        }
        Ok(())
    }

    async fn can_write(&self, login: &str) -> Result<bool, ForgeError> {
        let path = self.path(format!("/collaborators/{}/permission", encode(login)));
        let unknown: &[u16] = if self.address.kind == Kind::GitHub { &[404] } else { &[403, 404] };
        match self.http.get_unless::<wire::Permission>(&path, unknown).await? {
            Some(found) => Ok(matches!(&*found.permission, "owner" | "admin" | "write")),
            None if self.address.kind == Kind::Gitea => self.is_assignable(login).await,
            None => Ok(false),
        }
    }

    async fn labelled(&self, label: &str) -> Result<BTreeMap<u64, SystemTime>, ForgeError> {
        let listed: Vec<wire::ListedIssue> =
            self.list(&format!("/issues?state=open&labels={}", encode(label))).await?;
        // For a label that does not exist, Gitea lists every issue.
        let has_label = |issue: wire::ListedIssue| {
            let is_wanted = issue.pull_request.is_none()
                && names(issue.labels).iter().any(|name| name.eq_ignore_ascii_case(label));
            is_wanted.then(|| (issue.number, wire::time(issue.updated_at)))
        };
        Ok(listed.into_iter().filter_map(has_label).collect())
    }

    async fn issue(&self, number: u64) -> Result<Issue, ForgeError> {
        let found: wire::Issue = self.http.get(&self.path(format!("/issues/{number}"))).await?;
        if found.pull_request.is_some() {
            return Err(ForgeError::Refused(format!(
                "#{number} is a pull request, and not an issue"
            )));
        }
        Ok(Issue {
            number,
            title: found.title,
            body: found.body.unwrap_or_default(),
            author: wire::user(found.user),
            is_open: found.state == "open",
            labels: names(found.labels),
            updated: wire::time(found.updated_at),
        })
    }

    async fn labelling(&self, issue: u64, label: &str) -> Result<Option<Labelling>, ForgeError> {
        let list = if self.address.kind == Kind::GitHub { "events" } else { "timeline" };
        let events: Vec<wire::Event> =
            self.list_by_number(&format!("/issues/{issue}/{list}")).await?;
        let adds_it = |event: &wire::Event| {
            (event.event.as_deref() == Some("labeled") || event.body.as_deref() == Some("1"))
                && event.label.as_ref().is_some_and(|added| added.name.eq_ignore_ascii_case(label))
        };
        let closes = |event: &wire::Event| {
            event.event.as_deref() == Some("closed") || event.r#type.as_deref() == Some("close")
        };
        let last = events
            .into_iter()
            .filter(|event| adds_it(event) || closes(event))
            .max_by_key(|event| (event.created_at, event.id));
        Ok(last.filter(adds_it).map(|event| Labelling {
            id: event.id,
            by: wire::user(event.actor.or(event.user)),
            at: wire::time(event.created_at),
        }))
    }

    async fn comments(&self, thread: u64) -> Result<Vec<Comment>, ForgeError> {
        let comments: Vec<wire::IssueComment> =
            self.list(&format!("/issues/{thread}/comments")).await?;
        Ok(comments.into_iter().map(Into::into).collect())
    }

    async fn put_comment(
        &self,
        thread: u64,
        existing: Option<u64>,
        body: &str,
    ) -> Result<(), ForgeError> {
        let (method, path) = match existing {
            Some(id) => (Method::PATCH, format!("/issues/comments/{id}")),
            None => (Method::POST, format!("/issues/{thread}/comments")),
        };
        self.http
            .send::<wire::Present>(method, &self.path(path), json!({ "body": body }))
            .await
            .map(drop)
    }

    async fn find_pull_request(
        &self,
        branch: &str,
        base: &str,
    ) -> Result<Option<PullRequest>, ForgeError> {
        if self.address.kind == Kind::Gitea {
            let path = self.path(format!("/pulls/{}/{}", encode(base), encode(branch)));
            return Ok(self.http.get_unless::<wire::Pull>(&path, &[404]).await?.map(Into::into));
        }
        let head = format!("{}:{branch}", self.address.owner);
        let found: Vec<wire::Numbered> =
            self.list(&format!("/pulls?state=all&head={}", encode(&head))).await?;
        match found.iter().map(|pull| pull.number).max() {
            Some(number) => self.pull_request(number).await.map(Some),
            None => Ok(None),
        }
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest, ForgeError> {
        Ok(self.http.get::<wire::Pull>(&self.path(format!("/pulls/{number}"))).await?.into())
    }

    async fn open_pull_request(
        &self,
        branch: &str,
        base: &str,
        title: &str,
        body: &str,
    ) -> Result<PullRequest, ForgeError> {
        let draft = json!({ "head": branch, "base": base, "title": title, "body": body });
        Ok(self.http.send::<wire::Pull>(Method::POST, &self.path("/pulls"), draft).await?.into())
    }

    async fn describe_pull_request(&self, number: u64, body: &str) -> Result<(), ForgeError> {
        let path = self.path(format!("/pulls/{number}"));
        self.http
            .send::<wire::Present>(Method::PATCH, &path, json!({ "body": body }))
            .await
            .map(drop)
    }

    async fn requested_changes(&self, pull_request: u64) -> Result<Vec<Review>, ForgeError> {
        let path = format!("/pulls/{pull_request}/reviews");
        let mut requests: Vec<Review> = Vec::new();
        for review in self.list_by_number::<wire::Review>(&path).await? {
            let (id, author, body) =
                (review.id, wire::user(review.user), review.body.unwrap_or_default());
            match &*review.state {
                "APPROVED" => requests.retain(|request| request.author != author),
                "CHANGES_REQUESTED" | "REQUEST_CHANGES" if !review.dismissed => {
                    requests.push(Review { id, author, body, remarks: Vec::new() });
                }
                _ => {}
            }
        }
        for request in &mut requests {
            for remark in
                self.list::<wire::Remark>(&format!("{path}/{}/comments", request.id)).await?
            {
                // A hunk ends with the line that the comment is on.
                let line =
                    remark.diff_hunk.as_deref().and_then(|hunk| hunk.lines().last()?.get(1..));
                let place = line.map_or(remark.path.clone(), |line| {
                    format!("{}, at `{:.200}`", remark.path, line.trim())
                });
                request.remarks.push((place, remark.body));
            }
        }
        Ok(requests)
    }

    async fn checks(&self, commit: &str) -> Result<Vec<Check>, ForgeError> {
        let path = format!("/commits/{}", encode(commit));
        let combined = format!("{path}/status");
        let statuses = self
            .pages(&combined, |page: &mut wire::Statuses| page.statuses.get_or_insert_default());
        let mut checks: Vec<Check> = Vec::new();
        for status in statuses.await? {
            let summary = status.description.unwrap_or_default();
            // Gitea's Actions give a job that was cancelled the status of one that failed.
            let is_cancelled = summary.eq_ignore_ascii_case("Has been cancelled");
            let state =
                if is_cancelled { CheckState::Undecided } else { wire::check_state(&status.state) };
            checks.push(Check { name: status.context, state, summary, log: None });
        }
        if self.address.kind == Kind::GitHub {
            let runs = match self
                .pages(&format!("{path}/check-runs"), |page: &mut wire::CheckRuns| {
                    &mut page.check_runs
                })
                .await
            {
                // A fine-grained token cannot be given the permission.
                Err(ForgeError::Refused(summary)) => {
                    checks.push(Check {
                        name: "check runs".into(),
                        state: CheckState::Undecided,
                        summary,
                        log: None,
                    });
                    Vec::new()
                }
                runs => runs?,
            };
            for run in runs {
                let said: Vec<String> =
                    [run.output.title, run.output.summary].into_iter().flatten().collect();
                let is_job =
                    run.app.and_then(|app| app.slug).is_some_and(|app| app == "github-actions");
                let state = wire::check_state(run.conclusion.as_deref().unwrap_or("pending"));
                checks.push(Check {
                    name: run.name,
                    state,
                    summary: said.join("\n"),
                    log: is_job.then_some(run.id),
                });
            }
        }
        Ok(checks)
    }

    async fn log(&self, id: u64) -> Result<String, ForgeError> {
        self.http.end_of_log(&self.path(format!("/actions/jobs/{id}/logs"))).await
    }

    async fn mark_verified(&self, commit: &str, description: &str) -> Result<(), ForgeError> {
        let status = json!({ "state": "success", "context": STATUS_NAME, "description": format!("{description:.140}") });
        let path = self.path(format!("/statuses/{}", encode(commit)));
        self.http.send::<wire::Present>(Method::POST, &path, status).await.map(drop)
    }

    fn login(&self) -> Option<Login> {
        let Address { site, owner, name, .. } = &self.address;
        Some(Login {
            git_url: format!("{site}/{owner}/{name}.git"),
            token: self.http.token.clone(),
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("address", &self.address).finish_non_exhaustive()
    }
}
