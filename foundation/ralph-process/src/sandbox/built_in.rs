use std::path::PathBuf;

use ralph_support::paths::normalize;

use super::{Backend, Mounts};
use crate::Environment;

const VARIABLE: &str = "RALPH_SANDBOX";

/// The sandbox that a loop has by default.
///
/// The workspace is writable, and the system is read-only. The home, other users' homes, `/tmp`, `/run`
/// and `/mnt` cannot be read, except for toolchains, the agent's own login and the paths added here.
///
/// It uses the first [`Backend`] that passes a probe. The variable `RALPH_SANDBOX` can name one for a
/// machine, as `bubblewrap`, `landlock` or `seatbelt`. With `off`, a loop that is not given a sandbox has none.
#[derive(Debug, Clone, Default)]
pub struct BuiltIn {
    backend: Option<Backend>,
    pub(super) mounts: Mounts,
    pub(super) offline: bool,
}

impl BuiltIn {
    /// A sandbox with the network on.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same, unless `RALPH_SANDBOX` is `off` in `environment`, or else in this process.
    pub fn unless_turned_off(environment: &Environment) -> Option<Self> {
        (machines_choice(environment) != "off").then(Self::new)
    }

    /// Uses this back end or none, whatever `RALPH_SANDBOX` says.
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend: Some(backend), ..self }
    }

    /// Makes an absolute path readable.
    #[must_use]
    pub fn read(self, path: impl Into<PathBuf>) -> Self {
        Self { mounts: self.mounts.readable(normalize(&path.into())), ..self }
    }

    /// Makes an absolute path writable.
    #[must_use]
    pub fn write(self, path: impl Into<PathBuf>) -> Self {
        Self { mounts: self.mounts.writable(normalize(&path.into())), ..self }
    }

    /// Keeps a directory from being read.
    #[must_use]
    pub fn hide(self, dir: impl Into<PathBuf>) -> Self {
        Self { mounts: self.mounts.hide(dir), ..self }
    }

    /// Switches the network off for every command, the agent's too. The user's package caches are then
    /// readable, so that builds find what has been fetched before. Landlock cannot do this.
    #[must_use]
    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }

    /// The back ends to try, the best first.
    pub(super) fn candidates(&self, environment: &Environment) -> Result<Vec<Backend>, String> {
        if let Some(backend) = self.backend {
            return Ok(vec![backend]);
        }
        Ok(match machines_choice(environment).as_str() {
            "" | "auto" | "off" if cfg!(target_os = "linux") => {
                vec![Backend::Bubblewrap, Backend::Landlock]
            }
            "" | "auto" | "off" | "seatbelt" => vec![Backend::Seatbelt],
            "bubblewrap" => vec![Backend::Bubblewrap],
            "landlock" => vec![Backend::Landlock],
            other => {
                return Err(format!(
                    "{VARIABLE} is `{other}`; set it to auto, bubblewrap, landlock, seatbelt or off"
                ));
            }
        })
    }
}

fn machines_choice(environment: &Environment) -> String {
    let value = environment.get(VARIABLE).map(Into::into).or_else(|| std::env::var_os(VARIABLE));
    value.unwrap_or_default().to_string_lossy().trim().to_ascii_lowercase()
}
