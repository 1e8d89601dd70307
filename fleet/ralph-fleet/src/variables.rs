//! Which of a worker's variables reach whom.

use std::ffi::OsString;

use ralph_core::process::Environment;

pub const DATABASE: &str = "RALPH_DATABASE_URL";

/// The starts of the names by which the worker reaches its servers.
const OF_THE_SERVERS: [&str; 2] = [DATABASE, "TEMPORAL_"];

/// The starts of the names by which git finds credentials, and by which a forge is reached.
const OF_THE_REMOTES: [&str; 6] =
    ["GIT_CONFIG", "GIT_ASKPASS", "GIT_SSH", "SSH_ASKPASS", "SSH_AUTH_SOCK", "RALPH_FORGE_"];

/// An empty helper makes git forget those of the worker's own configuration.
const NO_CREDENTIAL_HELPER: [(&str, &str); 3] = [
    ("GIT_CONFIG_COUNT", "1"),
    ("GIT_CONFIG_KEY_0", "credential.helper"),
    ("GIT_CONFIG_VALUE_0", ""),
];

#[derive(Clone)]
pub struct Variables(pub Vec<(OsString, OsString)>);

impl Variables {
    /// For the git commands that fetch and push.
    pub fn for_remotes(&self) -> Environment {
        Environment::from_vars(self.without(&OF_THE_SERVERS))
    }

    /// For agents, gates, the setup and hooks. What is left out here, no flag can pass on.
    pub fn for_runs(&self) -> Environment {
        let mut variables = self.without(&[&OF_THE_SERVERS[..], &OF_THE_REMOTES].concat());
        variables.extend(NO_CREDENTIAL_HELPER.map(|(name, value)| (name.into(), value.into())));
        Environment::from_vars(variables)
    }

    fn without(&self, starts: &[&str]) -> Vec<(OsString, OsString)> {
        let mut variables = self.0.clone();
        variables.retain(|(name, _)| !starts_with_any(&name.to_string_lossy(), starts));
        variables
    }
}

pub fn belongs_to_worker(name: &str) -> bool {
    starts_with_any(name, &OF_THE_SERVERS) || starts_with_any(name, &OF_THE_REMOTES)
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}
