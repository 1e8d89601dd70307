//! How Gemini CLI is started.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ralph_core::agent::harness::Options;
use ralph_core::agent::{AgentError, AgentRequest, ErrorKind};
use ralph_core::process::{Command, Supervisor};

pub(crate) const NAME: &str = "gemini";
/// An application's own secrets start with `GOOGLE_` too.
pub(crate) const VARIABLES: [&str; 9] = [
    "GEMINI_*",
    "GOOGLE_API_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_ACCESS_TOKEN",
    "GOOGLE_CLOUD_LOCATION",
    "GOOGLE_CLOUD_PROJECT*",
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_GENAI_*",
    "GOOGLE_VERTEX_BASE_URL",
];

/// In its directory. They can name commands that the user's next session would run, so they stay read-only.
const SETTINGS: [&str; 5] =
    ["settings.json", "google_accounts.json", "GEMINI.md", ".env", "policies"];

fn program(options: &Options) -> &Path {
    options.program.as_deref().unwrap_or(NAME.as_ref())
}

/// Returns a note on the credential.
pub(crate) fn check(options: &Options, host: &Supervisor) -> Result<String, AgentError> {
    // Behind a sandbox's prefix, it may be installed only in a container.
    if let (Err(error), false) = (host.find(program(options)), host.is_sandboxed()) {
        let why = format!("{error}; install it with `npm install -g @google/gemini-cli`");
        return Err(AgentError::new(ErrorKind::NotInstalled, why));
    }
    let mut keys = ["GEMINI_API_KEY", "GOOGLE_API_KEY"].into_iter();
    Ok(match keys.find(|name| options.var(host, name).is_some()) {
        Some(key) => format!("gemini: using {key}, unless its settings choose a login."),
        None => "gemini: using its own login.".into(),
    })
}

pub(crate) fn command(options: &Options, host: &Supervisor) -> Command {
    // In this mode it asks before each change, whatever the user's own default is.
    let mut command = Command::new(program(options))
        .args(["--acp", "--skip-trust", "--approval-mode", "default"])
        .option("-m", options.model.as_ref());
    let path = |name: &str| options.var(host, name).map(PathBuf::from);
    if let Some(home) = home(options, host) {
        command = command.login_file(home.join(".gemini/oauth_creds.json"));
        for name in SETTINGS {
            command = command.reads(home.join(".gemini").join(name));
        }
    }
    if options.var(host, "GOOGLE_GENAI_USE_VERTEXAI").is_some() {
        let gcloud = path("HOME").map(|home| home.join(".config/gcloud"));
        for file in gcloud.into_iter().chain(path("GOOGLE_APPLICATION_CREDENTIALS")) {
            command = command.reads(file);
        }
    }
    command
}

fn home(options: &Options, host: &Supervisor) -> Option<PathBuf> {
    options.var(host, "GEMINI_CLI_HOME").or_else(|| options.var(host, "HOME")).map(PathBuf::from)
}

/// Gemini CLI invites the model to keep notes on the project, loads them in every later session, and has no switch for
/// that. So the call gets a home of its own, with links to all of the user's but the directories of projects.
pub(crate) fn without_memory(
    command: Command,
    options: &Options,
    request: &AgentRequest,
) -> Result<Command, AgentError> {
    let host = request.supervisor();
    // The built-in sandbox gives each command a new home. A CLI that is only in a container has that container's.
    if host.has_built_in_sandbox() || host.find(program(options)).is_err() {
        return Ok(command);
    }
    let own = request.scratch_dir()?.join("gemini");
    if !own.exists() {
        fs::create_dir_all(own.join(".gemini"))?;
        if let Some(users) = home(options, host) {
            symlink(users.join(".agents"), own.join(".agents"))?;
            for entry in fs::read_dir(users.join(".gemini")).into_iter().flatten().flatten() {
                if !["tmp", "history", "projects.json"]
                    .iter()
                    .any(|name| entry.file_name() == *name)
                {
                    symlink(entry.path(), own.join(".gemini").join(entry.file_name()))?;
                }
            }
        }
    }
    Ok(command.writes(&own).env("GEMINI_CLI_HOME", own))
}
