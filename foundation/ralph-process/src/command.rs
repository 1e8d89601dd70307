use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::sandbox::Mounts;

/// The signal that asks a command to end, a few seconds before it is killed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGTERM`.
    #[default]
    Terminate,
    /// `SIGINT`.
    Interrupt,
}

/// A program to run under a [`Supervisor`](super::Supervisor).
#[derive(Clone, Default)]
pub struct Command {
    pub(super) program: OsString,
    pub(super) args: Vec<OsString>,
    pub(super) vars: Vec<(OsString, Option<OsString>)>,
    pub(super) credentials: Vec<String>,
    pub(super) stdin: Option<Arc<[u8]>>,
    pub(super) keeps_stdin_open: bool,
    pub(super) login: Option<PathBuf>,
    pub(super) signal: Signal,
    pub(super) merged: bool,
    pub(super) spooled: bool,
    pub(super) stays_in_group: bool,
    pub(super) mounts: Mounts,
    pub(super) is_read_only: bool,
    pub(super) is_unmasked: bool,
    /// Files that it runs, which a sandbox shows as it does the program.
    pub(super) scripts: Vec<PathBuf>,
}

impl Command {
    /// A program, found on `PATH` or from the workspace. Its stdin is empty.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    /// A command line for `sh -c`.
    pub fn shell(line: impl Into<OsString>) -> Self {
        Self::new("/bin/sh").arg("-c").arg(line)
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds `flag` and `value`, if there is a value.
    #[must_use]
    pub fn option(self, flag: &str, value: Option<impl Into<OsString>>) -> Self {
        self.args(value.into_iter().flat_map(|value| [flag.into(), value.into()]))
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.vars.push((name.into(), Some(value.into())));
        self
    }

    /// Removes a variable.
    #[must_use]
    pub fn env_remove(mut self, name: impl Into<OsString>) -> Self {
        self.vars.push((name.into(), None));
        self
    }

    /// Lets the host's variables of these names through to this command, although they look secret
    /// or there is a sandbox. A final `*` stands for any ending.
    #[must_use]
    pub fn pass_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.credentials.extend(names.into_iter().map(Into::into));
        self
    }

    /// Writes `bytes` to stdin while the output is read, and then closes it.
    #[must_use]
    pub fn stdin(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { stdin: Some(bytes.as_ref().into()), ..self }
    }

    /// Leaves stdin open, for [`Child::write`](super::Child::write).
    #[must_use]
    pub fn keep_stdin_open(self) -> Self {
        Self { keeps_stdin_open: true, ..self }
    }

    /// Chooses the signal that asks the command to end.
    #[must_use]
    pub fn stop_with(self, signal: Signal) -> Self {
        Self { signal, ..self }
    }

    /// Sends stderr down stdout, so that the two keep their order.
    #[must_use]
    pub fn merge_stderr(self) -> Self {
        Self { merged: true, ..self }
    }

    /// Makes stdout a temporary file, for a program that exits without flushing a full pipe.
    /// It is still read as it is written.
    #[must_use]
    pub fn stdout_through_file(self) -> Self {
        Self { spooled: true, ..self }
    }

    /// The command as a person would type it, without quotes.
    pub fn line(&self) -> String {
        let words: Vec<_> = [&self.program]
            .into_iter()
            .chain(&self.args)
            .map(|word| word.to_string_lossy())
            .collect();
        let line = words.join(" ");
        line.strip_prefix("/bin/sh -c ").unwrap_or(&line).to_owned()
    }

    /// Says that the command never detaches a child, which spares the search for one when it exits.
    #[must_use]
    pub fn never_detaches(self) -> Self {
        Self { stays_in_group: true, ..self }
    }

    /// Asks a sandbox to let this command read `path`.
    #[must_use]
    pub fn reads(mut self, path: impl Into<PathBuf>) -> Self {
        self.mounts.read.push(path.into());
        self
    }

    /// Asks a sandbox to let this command write `path`.
    #[must_use]
    pub fn writes(mut self, path: impl Into<PathBuf>) -> Self {
        self.mounts.write.push(path.into());
        self
    }

    /// Asks a sandbox to keep this command from changing the workspace.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Has its output passed on as it is. Otherwise, a run's supervisor masks the secrets in it.
    #[must_use]
    pub fn unmasked(self) -> Self {
        Self { is_unmasked: true, ..self }
    }

    /// Names the file that holds the command's login, which it or another program may replace at any
    /// time. In the [built-in sandbox](crate::sandbox::BuiltIn), a change on either side reaches the other,
    /// and the rest of the file's directory stays hidden.
    #[must_use]
    pub fn login_file(self, path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        Self { login: Some(path.clone()), ..self.writes(path) }
    }
}

/// Leaves out the variables and stdin, which may hold secrets.
impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entry(&self.program).entries(&self.args).finish()
    }
}
