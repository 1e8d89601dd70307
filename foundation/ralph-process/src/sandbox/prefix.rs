use std::ffi::OsString;
use std::io;

use super::{Confinement, Sandbox};

/// A sandbox of your own choice, as words to put before each command.
///
/// What is protected is up to that program. The prefix goes through `sh`, with the command's words
/// appended unchanged. It can read `$RALPH_SANDBOX_WRITE` and `$RALPH_SANDBOX_READ`, which list the
/// [`Mounts`](super::Mounts), one path a line.
#[derive(Debug, Clone)]
pub struct CommandPrefix(String);

impl CommandPrefix {
    /// A prefix such as `srt --settings /etc/srt.json --`.
    pub fn new(prefix: impl Into<String>) -> Self {
        Self(prefix.into().trim().to_owned())
    }
}

impl Sandbox for CommandPrefix {
    fn name(&self) -> &str {
        &self.0
    }

    fn wrap(&self, confinement: &Confinement) -> io::Result<Vec<OsString>> {
        if self.0.is_empty() {
            return Err(io::Error::other("the sandbox's command prefix is empty"));
        }
        let script = format!(
            "export RALPH_SANDBOX_WRITE=\"$1\" RALPH_SANDBOX_READ=\"$2\"; shift 2; {} \"$@\"",
            self.0
        );
        let mounts = confinement.mounts();
        let lists = [&mounts.write, &mounts.read].map(|paths| {
            paths.iter().map(|path| path.as_os_str()).collect::<Vec<_>>().join("\n".as_ref())
        });
        Ok(["/bin/sh", "-c", &script, "sh"].map(OsString::from).into_iter().chain(lists).collect())
    }
}
