use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ralph_support::screen::Screen;
use ralph_support::secrets;

/// They name the certificates of a company's proxy, without which nothing can be fetched.
pub(crate) const CERTIFICATE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
];

/// They would point an agent's git at the repository that the host was started from.
const NEVER: &[&str] =
    &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

/// What Jest, Vitest, Bun and Laravel's PAO look for.
pub(crate) const SIGNS_OF_AN_AGENT: &str = "AGENT AI_AGENT AMP_CURRENT_THREAD_ID ANTIGRAVITY_AGENT AUGMENT_AGENT \
    CLAUDECODE CLAUDE_CODE CODEX_CI CODEX_SANDBOX CODEX_THREAD_ID COPILOT_AGENT COPILOT_CLI CURSOR_AGENT GEMINI_CLI \
    GOOSE_PROVIDER JUNIE_DATA JUNIE_SHIM_PATH OPENCODE OPENCODE_CLIENT REPL_ID";

/// What a sandbox gets whatever its value: without a proxy's password, nothing can be fetched.
const IN_A_SANDBOX: &str = "PATH HOME USER LOGNAME SHELL TERM LANG LANGUAGE LC_* TZ TMPDIR CI \
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy \
    RALPH_OWNER_*";

/// The settings of toolchains, which a sandbox gets unless they look secret. Those that name a place to
/// write are left out, since that place would be read-only.
const TOOL_SETTINGS: &str = "NO_COLOR CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS MAKEFLAGS PKG_CONFIG_PATH \
    LD_LIBRARY_PATH SDKROOT DEVELOPER_DIR RUSTUP_HOME RUSTUP_TOOLCHAIN RUSTFLAGS RUSTDOCFLAGS RUST_* \
    CARGO_BUILD_JOBS CARGO_INCREMENTAL CARGO_NET_* CARGO_HTTP_* CARGO_REGISTRIES_* CARGO_PROFILE_* \
    GOROOT GOFLAGS GOPROXY GOPRIVATE GONOSUMDB GOSUMDB GOTOOLCHAIN CGO_* JAVA_HOME PYENV_ROOT \
    PYENV_VERSION VIRTUAL_ENV PYTHONPATH PYTHONDONTWRITEBYTECODE PIP_INDEX_URL PIP_EXTRA_INDEX_URL \
    PIP_NO_INDEX PIP_TRUSTED_HOST UV_INDEX* UV_DEFAULT_INDEX UV_PYTHON UV_OFFLINE UV_NATIVE_TLS \
    CONDA_PREFIX CONDA_DEFAULT_ENV NVM_DIR NODE_ENV NODE_OPTIONS NPM_CONFIG_REGISTRY npm_config_registry \
    COREPACK_NPM_REGISTRY VOLTA_HOME ASDF_* MISE_DATA_DIR RBENV_ROOT GIT_CONFIG_NOSYSTEM";

/// The variables that child processes get.
///
/// A variable is withheld if its name or its value looks secret: keys, tokens, passwords,
/// `SSH_AUTH_SOCK`, cloud credentials, and URLs that hold a login. In a sandbox, only a list of
/// toolchains' settings is passed. A harness lets its own credentials through, to the agent alone.
#[derive(Clone)]
pub struct Environment {
    vars: Vec<Variable>,
}

#[derive(Clone)]
struct Variable {
    name: OsString,
    value: OsString,
    plain: bool,
    sandboxed: bool,
}

impl Environment {
    /// The host's variables as they are now. This is the default.
    pub fn inherit() -> Self {
        Self::from_vars(std::env::vars_os())
    }

    /// These variables in place of the host's. The same rules apply to them.
    pub fn from_vars<K, V>(vars: impl IntoIterator<Item = (K, V)>) -> Self
    where
        K: Into<OsString>,
        V: Into<OsString>,
    {
        let vars = vars.into_iter().map(|(name, value)| (name.into(), value.into()));
        let vars = vars.filter(|(name, _)| !NEVER.iter().any(|never| name == never));
        let vars: Vec<(OsString, OsString)> = vars.collect();
        // Git refuses to run if one of these is missing, so they are withheld together.
        let git_settings = vars.iter().filter(|(name, _)| is_git_setting(name));
        let has_secret_git_setting =
            git_settings.map(|(_, value)| value.to_string_lossy()).any(|text| {
                secrets::holds_secret(&text) || text.to_lowercase().contains("extraheader")
            });
        let vars = vars.into_iter().map(|(name, value)| {
            let is_secret = match is_git_setting(&name) {
                true => has_secret_git_setting,
                false => looks_secret(&name.to_string_lossy(), &value.to_string_lossy()),
            };
            let is_in =
                |list: &str| list.split_whitespace().any(|allowed| is_named(&name, allowed));
            let sandboxed = is_in(IN_A_SANDBOX)
                || CERTIFICATE_VARIABLES.iter().any(|allowed| name == *allowed)
                || (!is_secret && is_in(TOOL_SETTINGS));
            Variable { name, value, plain: !is_secret, sandboxed }
        });
        Self { vars: vars.collect() }
    }

    /// Passes `name` to every child, in a sandbox too. A final `*` stands for any ending.
    #[must_use]
    pub fn pass(mut self, name: &str) -> Self {
        for var in self.vars.iter_mut().filter(|var| is_named(&var.name, name)) {
            (var.plain, var.sandboxed) = (true, true);
        }
        self
    }

    /// A variable's value, withheld or not. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        let var = self.vars.iter().rev().find(|var| var.name == name)?;
        (!var.value.is_empty()).then_some(&var.value)
    }

    /// The names that are withheld because they look secret, in order.
    pub fn withheld(&self) -> Vec<String> {
        let secret = self.vars.iter().filter(|var| !var.plain);
        let mut names: Vec<String> = secret.map(|var| var.name.to_string_lossy().into()).collect();
        names.sort();
        names
    }

    /// Those of [`withheld`](Self::withheld) that none of `patterns` names.
    pub fn withheld_despite(&self, patterns: &[String]) -> Vec<String> {
        let mut names = self.withheld();
        names.retain(|name| !patterns.iter().any(|pattern| is_named(name.as_ref(), pattern)));
        names
    }

    /// Changes a variable that is no secret, or with `None` removes it.
    pub fn set(&mut self, name: &str, value: Option<OsString>) {
        self.vars.retain(|var| var.name != name);
        if let Some(value) = value {
            self.vars.push(Variable { name: name.into(), value, plain: true, sandboxed: true });
        }
    }

    /// A variable's value, if children get it.
    pub fn passed(&self, name: &str, sandboxed: bool) -> Option<&OsStr> {
        let (_, value) =
            self.for_child(sandboxed, &[]).filter(|(found, _)| *found == name).last()?;
        (!value.is_empty()).then_some(value)
    }

    /// The same, without the entries of `PATH` that are relative or lie in `dir`. An agent that can write
    /// there could otherwise choose which program a name stands for.
    #[must_use]
    pub fn without_programs_in(mut self, dir: &Path) -> Self {
        if let Some(path) = self.get("PATH") {
            let mut dirs: Vec<PathBuf> = std::env::split_paths(path).collect();
            dirs.retain(|entry| {
                entry.is_absolute()
                    && !entry.canonicalize().as_ref().unwrap_or(entry).starts_with(dir)
            });
            self.set("PATH", std::env::join_paths(dirs).ok());
        }
        self
    }

    /// Registers with `screen` the values that look secret, whether they are withheld or not.
    pub fn register_secrets(&self, screen: &Screen) {
        screen.learn_variables(
            self.vars.iter().map(|var| (var.name.to_string_lossy(), var.value.to_string_lossy())),
        );
    }

    /// The names of all variables, withheld or not.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.vars.iter().filter_map(|var| var.name.to_str())
    }

    pub(super) fn for_child<'a>(
        &'a self,
        sandboxed: bool,
        also: &'a [String],
    ) -> impl Iterator<Item = (&'a OsStr, &'a OsStr)> {
        let passes = move |var: &&Variable| {
            (if sandboxed { var.sandboxed } else { var.plain })
                || also.iter().any(|name| is_named(&var.name, name))
        };
        self.vars.iter().filter(passes).map(|var| (var.name.as_os_str(), var.value.as_os_str()))
    }
}

impl Default for Environment {
    fn default() -> Self {
        Self::inherit()
    }
}

/// Shows the names alone.
impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}

fn is_named(name: &OsStr, pattern: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    }
}

fn is_git_setting(name: &OsStr) -> bool {
    ["GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_*", "GIT_CONFIG_VALUE_*", "GIT_CONFIG_PARAMETERS"]
        .iter()
        .any(|pattern| is_named(name, pattern))
}

fn looks_secret(name: &str, value: &str) -> bool {
    let is_needed =
        ["PATH", "HOME", "TMPDIR"].contains(&name) || name.to_ascii_uppercase().ends_with("_PROXY");
    !is_needed && (secrets::is_secret_name(name) || secrets::holds_secret(value))
}
