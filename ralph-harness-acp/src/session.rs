//! From a new process to a session that is ready for its prompt.

use std::path::Path;
use std::time::Duration;

use ralph_core::agent::harness::Json;
use ralph_core::agent::{AgentError, ErrorKind};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::connection::{Connection, Incoming};
use crate::options::{self, Kind, Options};

const VERSION: u64 = 1;

/// What agents call the mode in which they change nothing, the strictest first.
const READ_ONLY_MODES: [&str; 2] = ["read-only", "plan"];

/// Agents take up to ten seconds to start, and over a minute on an overloaded machine.
const TIME_TO_ANSWER: Duration = Duration::from_secs(90);

pub(crate) struct Session {
    pub id: String,
    /// The agent's name and version.
    pub agent: String,
    pub model: String,
}

/// How the session is to be.
pub(crate) struct SessionOptions<'a> {
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    pub is_read_only: bool,
    /// Whether the agent has been given a key, which it may use only once it is told to.
    pub has_key: bool,
}

pub(crate) async fn open(
    connection: &mut Connection<'_>,
    dir: &Path,
    wanted: &SessionOptions<'_>,
) -> Result<Session, AgentError> {
    // With neither `fs` nor `terminal` offered, the agent uses its own files and shell, which are in the sandbox.
    let offered = json!({ "session": { "compaction": {}, "notices": {} } });
    let client = json!({ "name": "ralph", "version": env!("CARGO_PKG_VERSION") });
    let hello =
        json!({ "protocolVersion": VERSION, "clientCapabilities": offered, "clientInfo": client });
    let answer = ask(connection, "initialize", hello).await?;
    let [version, about, logins] =
        Json::new(&answer).fields(["protocolVersion", "agentInfo", "authMethods"]);
    if version.count() != VERSION {
        let why = format!("the agent speaks version {} of ACP, and not {VERSION}", version.count());
        return Err(AgentError::new(ErrorKind::Config, why));
    }
    let [name, release] = about.fields(["name", "version"]).map(Json::text);
    let agent = format!("{name:.80} {release:.40}").trim().to_owned();

    let place = json!({ "cwd": dir.to_string_lossy(), "mcpServers": [] });
    let login = login_by_key(logins).filter(|_| wanted.has_key);
    let answer = match (ask(connection, "session/new", place.clone()).await, login) {
        (Err(error), Some(method)) if error.kind == ErrorKind::Auth => {
            ask(connection, "authenticate", json!({ "methodId": method })).await?;
            ask(connection, "session/new", place).await?
        }
        (answer, _) => answer?,
    };
    let [id, models, modes] = Json::new(&answer).fields(["sessionId", "models", "modes"]);
    let id = id.text().into_owned();
    if id.is_empty() {
        return Err(connection.breach("sent a response without a `sessionId`"));
    }

    let mut options = Options::of(&answer);
    for (kind, value) in [(options::MODEL, wanted.model), (options::EFFORT, wanted.effort)] {
        if let Some(value) = value {
            choose(connection, &id, &mut options, kind, value).await?;
        }
    }
    if wanted.is_read_only {
        let offered = modes.get("availableModes").items();
        let is_mode = |name: &&str| offered.iter().any(|mode| mode.get("id").text() == *name);
        if let Some(mode) =
            READ_ONLY_MODES.into_iter().find(|mode| options.offers(options::MODE, mode))
        {
            choose(connection, &id, &mut options, options::MODE, mode).await?;
        } else if let Some(mode) = READ_ONLY_MODES.into_iter().find(is_mode) {
            ask(connection, "session/set_mode", json!({ "sessionId": id, "modeId": mode })).await?;
        }
    }
    let model = wanted.model.map(str::to_owned).or_else(|| options.current(options::MODEL));
    let model = model.unwrap_or_else(|| models.get("currentModelId").text().into_owned());
    Ok(Session { id, agent, model })
}

/// The way to log in that takes a key from the environment. The others need a person.
fn login_by_key(methods: Json<'_>) -> Option<String> {
    let methods =
        methods.items().into_iter().filter(|method| method.get("type").text() != "terminal");
    let mut ids = methods.map(|method| method.get("id").text().into_owned());
    ids.find(|id| id.to_lowercase().replace(['-', '_'], "").contains("apikey"))
}

async fn choose(
    connection: &mut Connection<'_>,
    session: &str,
    options: &mut Options,
    kind: Kind,
    value: &str,
) -> Result<(), AgentError> {
    let Some(option) = options.id(kind) else {
        let why =
            format!("the agent offers no choice of {}; set it in the agent's own way", kind.name);
        return Err(AgentError::new(ErrorKind::Config, why));
    };
    let choice = json!({ "sessionId": session, "configId": option, "value": value });
    let answer = ask(connection, "session/set_config_option", choice).await.map_err(|error| {
        let kind = if error.kind == ErrorKind::Unknown { ErrorKind::Config } else { error.kind };
        AgentError::new(kind, format!("the agent did not accept `{value}`: {}", error.message))
    })?;
    // One choice changes the others: only some models have a choice of effort.
    if Json::new(&answer).get("configOptions").exists() {
        *options = Options::of(&answer);
    }
    Ok(())
}

async fn ask(
    connection: &mut Connection<'_>,
    method: &'static str,
    params: Value,
) -> Result<String, AgentError> {
    connection.request(method, params)?;
    let asked = Instant::now();
    while asked.elapsed() < TIME_TO_ANSWER {
        if connection.is_cancelled().await {
            return Err(AgentError::new(ErrorKind::Interrupted, "stopped before it had a prompt"));
        }
        match connection.receive().await? {
            Incoming::Response(response) => return response,
            Incoming::Request { id, .. } => connection.decline(id)?,
            Incoming::Notification { .. } | Incoming::Nothing => {}
        }
    }
    Err(connection.breach("let 90 seconds pass"))
}
