//! Requests to a forge's API: its token, redirects, rate limits, ETags and pages.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use ralph_core::text::{Excerpt, shorten};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{HeaderMap, Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use crate::ForgeError;

/// A page of 100 issues with the longest texts has under 7 MiB.
const LONGEST_BODY: u64 = 16 << 20;
const LONGEST_LOG: u64 = 256 << 20;
const LOG_TAIL: usize = 16 << 10;
const MOST_PAGES: usize = 200;
const MOST_CACHED_BYTES: usize = 8 << 20;
/// GitHub's primary limit is reset each hour.
const LONGEST_WAIT: Duration = Duration::from_mins(61);
const MOST_TRIES: u32 = 4;

pub(super) struct Http {
    agent: ureq::Agent,
    api: String,
    pub token: String,
    cache: Mutex<Cache>,
}

/// An answer of "not modified" does not count against GitHub's rate limit.
#[derive(Default)]
struct Cache {
    pages: HashMap<String, Cached>,
    bytes: usize,
}

#[derive(Clone)]
struct Cached {
    etag: String,
    /// Only the fields that are read, which are a small part of the response.
    json: String,
    next: Option<String>,
}

pub(super) struct Response {
    pub status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

#[derive(Clone)]
struct Call {
    method: Method,
    url: String,
    body: Option<String>,
    etag: Option<String>,
    is_log: bool,
}

impl Http {
    pub fn new(api: String, token: String) -> Self {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            // They are followed here, so that it is this code which decides who gets the token.
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_global(Some(Duration::from_mins(3)))
            .user_agent(concat!("ralph/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls());
        Self { agent: config.build().into(), api, token, cache: Mutex::default() }
    }

    pub async fn get<T: Serialize + DeserializeOwned>(&self, path: &str) -> Result<T, ForgeError> {
        self.page(path, |_| true)
            .await?
            .map(|(value, _)| value)
            .map_err(|response| refusal("GET", path, &response))
    }

    /// `None` if the answer has one of these statuses.
    pub async fn get_unless<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        statuses: &[u16],
    ) -> Result<Option<T>, ForgeError> {
        match self.page(path, |_| true).await? {
            Ok((value, _)) => Ok(Some(value)),
            Err(response) if statuses.contains(&response.status) => Ok(None),
            Err(response) => Err(refusal("GET", path, &response)),
        }
    }

    /// Every page of a list. `path` ends with a query that asks for `size` items a page.
    pub async fn pages<P: Serialize + DeserializeOwned, T>(
        &self,
        path: &str,
        size: usize,
        items: fn(&mut P) -> &mut Vec<T>,
    ) -> Result<Vec<T>, ForgeError> {
        let (mut all, mut page_path) = (Vec::<T>::new(), path.to_owned());
        for _ in 0..MOST_PAGES {
            // A last page that is full stays the same when the list grows, so its ETag would hide the next one.
            let page = self.page(&page_path, |page: &mut P| items(page).len() < size).await?;
            let (mut page, next) = page.map_err(|response| refusal("GET", path, &response))?;
            all.append(items(&mut page));
            // Only the link's query is taken. Behind a proxy, Gitea names a host that is not the one that we know.
            let Some(query) = next else { return Ok(all) };
            page_path = format!("{}?{query}", path.split('?').next().unwrap_or(path));
        }
        Err(ForgeError::Refused(format!("GET {path} has over {MOST_PAGES} pages")))
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<T, ForgeError> {
        let call = Call { method: method.clone(), body: Some(body.to_string()), ..self.call(path) };
        let response = self.exchange(call).await?;
        if response.status >= 300 {
            return Err(refusal(method.as_str(), path, &response));
        }
        parse(path, &response.body)
    }

    pub async fn end_of_log(&self, path: &str) -> Result<String, ForgeError> {
        let response = self.exchange(Call { is_log: true, ..self.call(path) }).await?;
        match response.status {
            200 => Ok(String::from_utf8_lossy(&response.body).into_owned()),
            _ => Err(refusal("GET", path, &response)),
        }
    }

    fn call(&self, path: &str) -> Call {
        Call {
            method: Method::GET,
            url: format!("{}{path}", self.api),
            body: None,
            etag: None,
            is_log: false,
        }
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A value and the query of the page after it. The inner error is the forge's refusal.
    async fn page<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        may_cache_as_last: impl Fn(&mut T) -> bool,
    ) -> Result<Result<(T, Option<String>), Response>, ForgeError> {
        let cached = self.cache().pages.get(path).cloned();
        let etag = cached.as_ref().map(|cached| cached.etag.clone());
        let response = self.exchange(Call { etag, ..self.call(path) }).await?;
        match (response.status, cached) {
            (304, Some(cached)) => {
                return Ok(Ok((parse(path, cached.json.as_bytes())?, cached.next)));
            }
            (200, _) => {}
            _ => return Ok(Err(response)),
        }
        let (mut value, next) = (parse::<T>(path, &response.body)?, response.next_query());
        let etag =
            response.header("etag").filter(|_| next.is_some() || may_cache_as_last(&mut value));
        let mut cache = self.cache();
        let old = cache.pages.remove(path).map_or(0, |old| path.len() + old.json.len());
        cache.bytes = cache.bytes.saturating_sub(old);
        if let (Some(etag), Ok(json)) = (etag, serde_json::to_string(&value)) {
            if cache.bytes > MOST_CACHED_BYTES {
                *cache = Cache::default();
            }
            cache.bytes += path.len() + json.len();
            cache.pages.insert(path.into(), Cached { etag: etag.into(), json, next: next.clone() });
        }
        Ok(Ok((value, next)))
    }

    /// Waits out rate limits, and repeats a request that failed if that cannot make a second of anything.
    async fn exchange(&self, call: Call) -> Result<Response, ForgeError> {
        let mut tries: u32 = 0;
        loop {
            tries += 1;
            let may_repeat = call.method != Method::POST;
            let (why, wait) = match self.follow_redirects(call.clone()).await {
                Ok(response) => match response.rate_limit(tries) {
                    Some(wait) => (
                        "its rate limit is used up".into(),
                        Some(wait).filter(|wait| *wait <= LONGEST_WAIT),
                    ),
                    None if response.status < 500 => return Ok(response),
                    None => (
                        format!("it answered {}", response.status),
                        may_repeat.then(|| pause(tries)),
                    ),
                },
                Err(why) => (why, may_repeat.then(|| pause(tries))),
            };
            match wait.filter(|_| tries < MOST_TRIES) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => {
                    return Err(ForgeError::Unavailable(format!(
                        "cannot reach {}: {why}",
                        self.api
                    )));
                }
            }
        }
    }

    async fn follow_redirects(&self, mut call: Call) -> Result<Response, String> {
        let ours = origin(&self.api);
        for _ in 0..5 {
            let here = origin(&call.url);
            let token = (here.is_some() && here == ours).then(|| self.token.clone());
            let (agent, sent) = (self.agent.clone(), call.clone());
            let response = tokio::task::spawn_blocking(move || transmit(&agent, sent, token));
            let response = response
                .await
                .map_err(|error| error.to_string())?
                .map_err(|error| error.to_string())?;
            let is_redirect = matches!(response.status, 301 | 302 | 307 | 308);
            call.url = match response.header("location").filter(|_| is_redirect) {
                Some(path) if path.starts_with('/') => {
                    format!("{}{path}", here.unwrap_or_default())
                }
                // What another host says is taken for a log, and never for the forge's word.
                Some(url) if call.is_log || origin(url) == ours => url.into(),
                _ => return Ok(response),
            };
        }
        Err("it redirects without end".into())
    }
}

fn pause(tries: u32) -> Duration {
    Duration::from_secs(1 << (tries - 1))
}

fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme_str()?, uri.authority()?).to_ascii_lowercase())
}

fn transmit(
    agent: &ureq::Agent,
    call: Call,
    token: Option<String>,
) -> Result<Response, ureq::Error> {
    let mut request = Request::builder().method(call.method).uri(call.url);
    if let Some(token) = token {
        request = request
            .header("authorization", format!("Bearer {token}"))
            .header("accept", "application/vnd.github+json, application/json")
            .header("x-github-api-version", "2022-11-28");
    }
    if let Some(etag) = call.etag {
        request = request.header("if-none-match", etag);
    }
    let response = match call.body {
        Some(body) => agent.run(request.header("content-type", "application/json").body(body)?),
        None => agent.run(request.body(())?),
    };
    let (parts, body) = response?.into_parts();
    let body = match call.is_log {
        true => tail(body.into_reader().take(LONGEST_LOG))?,
        false => body.into_with_config().limit(LONGEST_BODY).read_to_vec()?,
    };
    Ok(Response { status: parts.status.as_u16(), headers: parts.headers, body })
}

fn tail(mut reader: impl Read) -> std::io::Result<Vec<u8>> {
    let (mut kept, mut chunk) = (Excerpt::new(0, LOG_TAIL), vec![0_u8; 64 << 10]);
    loop {
        match reader.read(&mut chunk)? {
            0 => return Ok(kept.into_bytes()),
            length => kept.push(&chunk[..length]),
        }
    }
}

#[cfg(target_os = "macos")]
fn tls() -> TlsConfig {
    TlsConfig::builder()
        .provider(ureq::tls::TlsProvider::NativeTls)
        .root_certs(RootCerts::PlatformVerifier)
        .build()
}

#[cfg(not(target_os = "macos"))]
fn tls() -> TlsConfig {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but aws-lc would add minutes to each install"
    )]
    let provider = rustls::crypto::ring::default_provider();
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider.into())
        .root_certs(RootCerts::PlatformVerifier)
        .build()
}

fn parse<T: DeserializeOwned>(path: &str, json: &[u8]) -> Result<T, ForgeError> {
    serde_json::from_slice(json).map_err(|error| {
        ForgeError::Refused(format!("the answer to {path} is not what this kind of forge gives ({error}); check its kind and its URL"))
    })
}

impl Response {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn message(&self) -> String {
        let said: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let parts = [&said["message"], &said["errors"][0]["message"], &said["errors"][0]];
        shorten(&parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(": "), 400)
    }

    fn next_query(&self) -> Option<String> {
        let link = self.header("link")?.split('<').find(|link| link.contains(r#"rel="next""#))?;
        Some(link.split_once('>')?.0.split_once('?')?.1.to_owned())
    }

    /// How long to wait, if this is a primary or a secondary rate limit.
    fn rate_limit(&self, tries: u32) -> Option<Duration> {
        let number = |name: &str| self.header(name)?.trim().parse::<u64>().ok();
        if !matches!(self.status, 403 | 429) {
            return None;
        }
        if let Some(seconds) = number("retry-after") {
            return Some(Duration::from_secs(seconds));
        }
        if let (Some(0), Some(reset)) =
            (number("x-ratelimit-remaining"), number("x-ratelimit-reset"))
        {
            // The time of the reset is by the forge's clock, and ours may be wrong.
            let now = self
                .header("date")
                .and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
            let now = now.unwrap_or_else(jiff::Timestamp::now).as_second().unsigned_abs();
            return Some(Duration::from_secs(reset.saturating_sub(now).saturating_add(1)));
        }
        let is_limit = self.status == 429 || self.message().to_lowercase().contains("rate limit");
        is_limit.then(|| 60 * pause(tries))
    }
}

fn refusal(method: &str, path: &str, response: &Response) -> ForgeError {
    let needs = response.header("x-accepted-github-permissions").unwrap_or(
        "write access to contents, issues, pull requests and commit statuses, and read access to checks and actions",
    );
    let cure = match response.status {
        401 => "The token is wrong or has expired. Put a new one in RALPH_FORGE_TOKEN.".into(),
        403 => format!("The token lacks a permission. Give it {needs}."),
        404 => {
            "Check the number and the repository's URL, and that the token may see this repository."
                .into()
        }
        300..=399 => "The forge has moved. Correct the repository's URL.".into(),
        _ => String::new(),
    };
    let (path, status, said) =
        (path.split('?').next().unwrap_or(path), response.status, response.message());
    ForgeError::Refused(
        format!("the forge refused {method} {path} ({status}: {said}). {cure}").trim_end().into(),
    )
}
