//! The settings that have no flag, which OpenCode merges over the user's and the project's.

use std::collections::BTreeMap;
use std::path::Path;

use ralph_core::agent::{AgentError, ErrorKind};
use ralph_core::process::Command;
use serde_json::json;
use serde_json::value::RawValue;

pub(crate) const VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

/// The name of the read-only agent.
pub(crate) const REVIEWER: &str = "ralph-reviewer";

/// The variables that tell the CLI where its own files are.
pub(crate) const OWN_VARIABLES: [&str; 3] = ["OPENCODE_*", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];

/// Has `command` keep its sessions in `dir`, or else where the user's are.
pub(crate) fn with_database(command: Command, dir: Option<&Path>) -> Command {
    let command = command.pass_env(OWN_VARIABLES).env("OPENCODE_DISABLE_AUTOUPDATE", "1");
    match dir {
        Some(dir) => command.writes(dir).env("OPENCODE_DB", dir.join("opencode.db")),
        None => command,
    }
}

pub(crate) fn is_local(provider: &str) -> bool {
    matches!(provider, "ollama" | "lmstudio")
}

/// The value for [`VARIABLE`]: the harness's settings, merged with the user's own value of it.
pub(crate) fn inline(
    provider: &str,
    model: &str,
    var: impl Fn(&str) -> Option<String>,
) -> Result<String, AgentError> {
    let mut config = json!({
        // The loop takes its own snapshots.
        "snapshot": false,
        // Otherwise a refused permission ends the call, with exit code 0.
        "experimental": { "continue_loop_on_deny": true },
    });
    if is_local(provider) {
        config["provider"][provider]["models"][model] = json!({});
    }
    if provider == "ollama" {
        let ollama = &mut config["provider"][provider];
        ollama["npm"] = "@ai-sdk/openai-compatible".into();
        ollama["options"]["baseURL"] = ollama_url(var("OLLAMA_HOST").as_deref()).into();
    }
    // The last rule that matches decides, and `*` sorts first.
    let permission = json!({ "*": "deny", "glob": "allow", "grep": "allow", "read": "allow" });
    let reviewer = json!({ "mode": "primary", "permission": permission });
    config["agent"] = json!({ REVIEWER: reviewer });
    merge(&config.to_string(), var(VARIABLE).as_deref().unwrap_or("{}")).ok_or_else(|| {
        AgentError::new(ErrorKind::Config, format!("{VARIABLE} is no JSON object; correct it"))
    })
}

/// Ollama's own variable may leave out the scheme and the port.
fn ollama_url(host: Option<&str>) -> String {
    match host.unwrap_or("127.0.0.1").trim_end_matches('/') {
        url if url.contains("://") => format!("{url}/v1"),
        host if host.contains(':') => format!("http://{host}/v1"),
        host => format!("http://{host}:11434/v1"),
    }
}

/// Two objects as one. What only one of them has is kept as it was written, since the order of
/// permission rules matters.
fn merge(base: &str, over: &str) -> Option<String> {
    let fields = |text| serde_json::from_str::<BTreeMap<String, Box<RawValue>>>(text).ok();
    let mut merged = fields(base)?;
    for (key, over) in fields(over)? {
        let both = merged.get(&key).and_then(|base| merge(base.get(), over.get()));
        merged.insert(key, both.and_then(|both| RawValue::from_string(both).ok()).unwrap_or(over));
    }
    serde_json::to_string(&merged).ok()
}
