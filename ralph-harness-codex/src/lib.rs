//! [Codex](https://github.com/openai/codex) as an agent for ralph loops.
//!
//! Codex reports tokens but no cost, so a cost cap needs the model's prices:
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_harness_codex::Codex;
//!
//! # async fn example() -> Result<(), BoxError> {
//! let codex = Codex::new().prices("1.25,10,0.125".parse()?);
//! let outcome = Loop::builder(codex, Prompt::file("PROMPT.md"), ".")
//!     .gate(CommandGate::shell("cargo test"))
//!     .stop_when(MaxCost::usd(5))
//!     .start().await?
//!     .run().await?;
//! # Ok(()) }
//! ```

mod errors;
mod stream;
mod usage;

use std::fs;
use std::path::PathBuf;

use ralph_core::agent::harness::{Harness, Options, Parser};
use ralph_core::agent::{Access, AgentError, AgentInfo, AgentRequest};
use ralph_core::process::{Command, Supervisor};

const FIXED: &str = "exec --json --ephemeral --skip-git-repo-check -c approval_policy=never \
                     --disable memories --disable unbounded_connection_retries";

const VARIABLES: &str = "CODEX_*";

/// Where package managers write: the variable that moves the place, its default in the home, and
/// the parts of it. Never a directory of programs or settings.
const CACHES: &[(&str, &str, &[&str])] = &[
    ("CARGO_HOME", ".cargo", &["registry", "git"]),
    ("npm_config_cache", ".npm", &[""]),
    ("XDG_CACHE_HOME", ".cache", &["pip", "uv", "pypoetry", "go-build", "yarn", "pnpm", "deno"]),
    ("XDG_DATA_HOME", ".local/share", &["pnpm/store"]),
    ("GOPATH", "go", &["pkg"]),
    ("MAVEN_USER_HOME", ".m2", &["repository"]),
    ("GRADLE_USER_HOME", ".gradle", &["caches", "daemon", "native", "wrapper", "workers", ".tmp"]),
    ("NUGET_PACKAGES", ".nuget/packages", &[""]),
    ("BUN_INSTALL", ".bun", &["install/cache"]),
];

/// The same places on macOS, in the home's `Library`.
const MAC_CACHES: &[&str] = &[
    "Caches/pip",
    "Caches/uv",
    "Caches/pypoetry",
    "Caches/go-build",
    "Caches/Yarn",
    "Caches/pnpm",
    "Caches/deno",
    "pnpm/store",
];

/// Each of these names a cache itself.
const CACHE_VARIABLES: &[&str] =
    &["GOCACHE", "GOMODCACHE", "PIP_CACHE_DIR", "UV_CACHE_DIR", "YARN_CACHE_FOLDER"];

/// The `codex` CLI. It reports tokens, its subagents' too, and its context size after each response. It reports
/// no cost.
///
/// A model named `ollama/NAME` or `lmstudio/NAME` is served by that local program.
///
/// | [`Access`] | What Codex may do |
/// |---|---|
/// | `ReadOnly` | Run commands that write nothing. The user's allow rules are ignored |
/// | `Workspace` | Write the project, its git directories and package caches, and use the network |
/// | `Full` | Anything |
///
/// In the built-in sandbox, Codex's own is off, and ours enforces the access.
#[derive(Debug, Clone, Default)]
pub struct Codex {
    options: Options,
}

ralph_core::harness_agent!(Codex);

impl Codex {
    /// The local provider, if the model's name starts with one, and the rest of the name.
    fn provider_and_model(&self) -> (Option<&str>, Option<&str>) {
        let model = self.options.model.as_deref();
        match model.and_then(|model| model.split_once('/')) {
            Some((local @ ("ollama" | "lmstudio"), name)) => (Some(local), Some(name)),
            _ => (None, model),
        }
    }

    /// Without both git directories Codex cannot commit, and without the caches it cannot fetch.
    fn writable(&self, host: &Supervisor) -> Vec<PathBuf> {
        let caches = CACHES.iter().flat_map(|(variable, default, parts)| {
            let dir = self.options.dir(host, variable, default);
            parts.iter().filter_map(move |part| Some(dir.as_ref()?.join(part)))
        });
        let path = |name: &str| self.options.var(host, name).map(PathBuf::from);
        let on_mac =
            MAC_CACHES.iter().filter_map(|dir| Some(path("HOME")?.join("Library").join(dir)));
        let named = CACHE_VARIABLES.iter().filter_map(|name| path(name));
        let dirs = host.mounts().write.iter().cloned().chain(caches).chain(on_mac).chain(named);
        dirs.filter(|dir| dir != host.dir() && dir.is_dir()).collect()
    }

    /// Lets a sandbox show the login, which the CLI refreshes, and the settings.
    fn with_login(&self, command: Command, host: &Supervisor) -> Command {
        let Some(dir) = self.options.dir(host, "CODEX_HOME", ".codex") else { return command };
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let profiles = entries.filter(|path| path.to_string_lossy().ends_with(".config.toml"));
        let settings = ["config.toml", "rules", "AGENTS.md", "AGENTS.override.md"];
        let readable = profiles.chain(settings.map(|name| dir.join(name)));
        readable.fold(command.login_file(dir.join("auth.json")), Command::reads)
    }

    fn call(&self, command: Command, host: &Supervisor, access: Access, more: &[&str]) -> Command {
        let (local, model) = self.provider_and_model();
        let effort = self.options.effort.as_ref();
        let command = command
            .args(FIXED.split_whitespace())
            .args(more)
            .option("-C", Some(host.dir()))
            .args(local.into_iter().flat_map(|local| ["--oss", "--local-provider", local]))
            .option("-m", model)
            .option("-c", effort.map(|effort| format!("model_reasoning_effort={effort}")))
            .pass_env([VARIABLES]);
        // The mode is always named, since the default depends on the user's settings.
        let command = match access {
            _ if !has_own_sandbox(host, access) => {
                command.arg("--dangerously-bypass-approvals-and-sandbox")
            }
            Access::Workspace => self
                .writable(host)
                .into_iter()
                .fold(command, |command, dir| command.option("--add-dir", Some(dir)))
                .args(["-s", "workspace-write"])
                .args(["-c", "sandbox_workspace_write.network_access=true"]),
            // A command that the user's rules allow would run outside the sandbox.
            _ => command.args(["-s", "read-only", "--ignore-rules"]),
        };
        self.with_login(command, host).arg("-")
    }
}

/// Its sandbox cannot start within ours, which holds it to its access instead.
fn has_own_sandbox(host: &Supervisor, access: Access) -> bool {
    access != Access::Full && !host.has_built_in_sandbox()
}

impl Harness for Codex {
    const NAME: &'static str = "codex";
    const INSTALL: &'static str = "npm install -g @openai/codex";

    fn check(&self, host: &Supervisor) -> Result<AgentInfo, AgentError> {
        let is_set = |name| self.options.var(host, name).is_some();
        let credential = match self.provider_and_model() {
            (Some(local), _) => &format!("a local model through {local}"),
            _ if is_set("CODEX_API_KEY") => "CODEX_API_KEY, which is billed by the token",
            _ if is_set("OPENAI_API_KEY") => {
                "its own login. It ignores OPENAI_API_KEY; to use a key, set CODEX_API_KEY"
            }
            _ => "its own login",
        };
        let info = AgentInfo::new().without_cost().with_credentials([VARIABLES]);
        Ok(info.note(format!("codex: using {credential}.")))
    }

    fn command(&self, command: Command, request: &AgentRequest) -> Command {
        let host = request.supervisor();
        // The agent's commands get the user's filter, and not ours.
        let users = host.environment().passed("RUST_LOG", host.is_sandboxed()).unwrap_or_default();
        let restore =
            format!("shell_environment_policy.set.RUST_LOG={:?}", users.to_string_lossy());
        let command = command.env("RUST_LOG", usage::LOG_FILTER);
        self.call(command, host, self.options.access_for(request), &["-c", &restore])
    }

    fn trial(
        &self,
        command: Command,
        host: &Supervisor,
        access: Access,
    ) -> Option<(Command, &'static str)> {
        Some((self.call(command, host, access, &[]), "No prompt provided"))
    }

    fn try_own_sandbox(
        &self,
        command: Command,
        host: &Supervisor,
        access: Access,
    ) -> Option<Command> {
        has_own_sandbox(host, access)
            .then(|| command.args(["sandbox", "--", "true"]).pass_env([VARIABLES]))
    }

    fn parser(&self, request: &AgentRequest) -> impl Parser {
        stream::Stream::new(self.options.var(request.supervisor(), "TZ"))
    }
}
