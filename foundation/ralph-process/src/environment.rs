use std::ffi::{OsStr, OsString};

use crate::sandbox::CERTIFICATE_VARIABLES;

/// They would point an agent's git at the repository that the host was started from.
const NEVER: &[&str] =
    &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

const IN_A_SANDBOX: &str = "PATH HOME USER LOGNAME SHELL TERM LANG LANGUAGE LC_* TZ TMPDIR CI \
    NO_COLOR RUSTUP_HOME RUSTUP_TOOLCHAIN GOROOT JAVA_HOME PYENV_ROOT NVM_DIR VIRTUAL_ENV \
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy \
    RALPH_OWNER_*";

/// The variables that child processes get.
///
/// Names that look secret are withheld: keys, tokens, passwords, `SSH_AUTH_SOCK`, cloud
/// credentials, and URLs that hold a password. In a sandbox, only a short allow-list is passed.
/// A harness lets its own credentials through, to the agent alone.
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
        let vars = vars.map(|(name, value): (OsString, OsString)| Variable {
            plain: !looks_secret(&name.to_string_lossy(), &value.to_string_lossy()),
            sandboxed: IN_A_SANDBOX
                .split_whitespace()
                .chain(CERTIFICATE_VARIABLES.iter().copied())
                .any(|allowed| is_named(&name, allowed)),
            name,
            value,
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

fn looks_secret(name: &str, value: &str) -> bool {
    const WORDS: &[&str] = &["KEY", "KEYS", "PASS", "PAT", "AUTH", "JWT", "COOKIE", "DSN", "CREDS"];
    const ENDINGS: &[&str] = &["TOKEN", "APIKEY", "ACCESSKEY", "PRIVATEKEY", "WEBHOOK", "ASKPASS"];
    const PARTS: &[&str] = &[
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "CREDENTIAL",
        "AUTHORIZATION",
        "CONNECTION_STRING",
        "_PWD",
        "KUBECONFIG",
    ];
    let name = name.to_ascii_uppercase();
    // Git refuses to run if GIT_CONFIG_COUNT is there and one of these is not.
    if name.starts_with("GIT_CONFIG_") || name.ends_with("_PROXY") {
        return false;
    }
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let login = authority.and_then(|authority| authority.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(':'))
        || PARTS.iter().any(|part| name.contains(part))
        || name
            .split(['_', '-', '.'])
            .any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|end| word.ends_with(end)))
}
