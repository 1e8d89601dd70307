//! From a new process to a session that is ready for its prompt.

use std::path::Path;
use std::time::Duration;

use ralph_core::agent::harness::Json;
use ralph_core::agent::{AgentError, ErrorKind};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::connection::{Connection, Incoming};

const VERSION: u64 = 1;

/// Agents take up to ten seconds to start, and over a minute on an overloaded machine.
const TIME_TO_ANSWER: Duration = Duration::from_secs(90);

pub(crate) struct Session {
    pub id: String,
    /// The agent's name and version.
    pub agent: String,
    pub model: String,
}

/// `choices` are the category and the value of each option to set.
pub(crate) async fn open(
    connection: &mut Connection<'_>,
    dir: &Path,
    choices: &[(&str, &str)],
) -> Result<Session, AgentError> {
    // With no capability offered, the agent uses its own files and shell, which are in the sandbox.
    let client = json!({ "name": "ralph", "version": env!("CARGO_PKG_VERSION") });
    let hello =
        json!({ "protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client });
    let answer = ask(connection, "initialize", hello).await?;
    let [version, about] = Json::new(&answer).fields(["protocolVersion", "agentInfo"]);
    if version.count() != VERSION {
        let why = format!("the agent speaks version {} of ACP, and not {VERSION}", version.count());
        return Err(AgentError::new(ErrorKind::Config, why));
    }
    let [name, release] = about.fields(["name", "version"]).map(Json::text);
    let agent = format!("{name:.80} {release:.40}").trim().to_owned();

    let place = json!({ "cwd": dir.to_string_lossy(), "mcpServers": [] });
    let answer = ask(connection, "session/new", place).await?;
    let [id, options, models] = Json::new(&answer).fields(["sessionId", "configOptions", "models"]);
    let id = id.text().into_owned();
    if id.is_empty() {
        return Err(connection.breach("sent a response without a `sessionId`"));
    }
    let option_for = |category: &str| {
        options.items().into_iter().find(|option| option.get("category").text() == category)
    };
    let current = option_for("model").map(|option| option.get("currentValue"));
    let mut model = current.unwrap_or(models.get("currentModelId")).text().into_owned();

    for (category, value) in choices {
        let Some(option) = option_for(category) else {
            let what = if *category == "model" { "model" } else { "effort" };
            let why =
                format!("the agent offers no choice of {what}; set it in the agent's own way");
            return Err(AgentError::new(ErrorKind::Config, why));
        };
        let choice =
            json!({ "sessionId": id, "configId": option.get("id").text(), "value": value });
        ask(connection, "session/set_config_option", choice).await.map_err(|error| {
            let kind =
                if error.kind == ErrorKind::Unknown { ErrorKind::Config } else { error.kind };
            AgentError::new(kind, format!("the agent did not accept `{value}`: {}", error.message))
        })?;
        if *category == "model" {
            model = (*value).into();
        }
    }
    Ok(Session { id, agent, model })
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
