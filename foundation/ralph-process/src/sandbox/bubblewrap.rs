use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{CERTIFICATE_VARIABLES, Confinement, Mounts, Sandbox};

/// Emptied besides the home: they hold other people's files, and sockets that read-only mounts
/// would still let through.
const HIDDEN: &[&str] = &["/tmp", "/var/tmp", "/run", "/home", "/root"];

/// Read-only, in the home. Files that hold registry tokens are left out.
const TOOLCHAINS: &[&str] = &[
    ".rustup",
    ".cargo/bin",
    ".nvm",
    ".volta",
    ".bun/bin",
    ".deno/bin",
    ".pyenv",
    ".rbenv",
    ".asdf",
    ".sdkman",
    ".local/lib",
    ".local/share/mise",
    ".local/share/uv/python",
    ".config/git/ignore",
];

/// Package caches in the home. The user's own are never writable, since their next build would run
/// what the agent put there.
const CACHES: &[&str] = &[".cargo/registry", ".cargo/git", "go/pkg/mod", ".m2/repository"];

/// Caches that the tools cannot use read-only, or that hold more than packages.
const PRIVATE_CACHES: &[&str] = &[".npm", ".cache"];

/// The Linux sandbox [bubblewrap](https://github.com/containers/bubblewrap).
///
/// The workspace is writable and the system is read-only. The home, `/tmp` and `/run` are empty but
/// for toolchains, the agent's own login and the paths added here. Commands get their own process
/// namespace, so nothing outlives them.
#[derive(Debug, Clone, Default)]
pub struct Bubblewrap {
    mounts: Mounts,
    hidden: Vec<PathBuf>,
    offline: bool,
}

impl Bubblewrap {
    /// A sandbox with the network on.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes an absolute path readable.
    #[must_use]
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.mounts.read.push(path.into());
        self
    }

    /// Makes an absolute path writable.
    #[must_use]
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.mounts.write.push(path.into());
        self
    }

    /// Makes a directory look empty, such as one with hidden tests.
    #[must_use]
    pub fn hide(mut self, dir: impl Into<PathBuf>) -> Self {
        self.hidden.push(dir.into());
        self
    }

    /// Switches the network off for every command, the agent's too. The user's package caches are
    /// then readable, so that builds find what has been fetched before.
    #[must_use]
    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }

    /// Each mount as its flag, source and target.
    fn mounts(&self, command: &Confinement) -> io::Result<Vec<Mount>> {
        let home = command.var("HOME").map(PathBuf::from).filter(|home| home.parent().is_some());
        let temp = command.var("TMPDIR").map(PathBuf::from);
        let hidden = HIDDEN.iter().map(PathBuf::from).chain(home.clone()).chain(temp);
        let hidden = hidden.chain(self.hidden.iter().cloned());
        let hidden: Vec<PathBuf> = hidden.filter_map(|dir| dir.canonicalize().ok()).collect();
        let mut mounts: Vec<Mount> =
            hidden.iter().map(|dir| ("--tmpfs", None, dir.into())).collect();

        let is_hidden = |path: &Path| hidden.iter().any(|dir| path.starts_with(dir));
        let mut tools: Vec<PathBuf> = Vec::new();
        for dir in command.var("PATH").iter().flat_map(std::env::split_paths) {
            // The agent can put links in a directory of its own, and must not choose what it sees.
            if is_hidden(&dir) && !self.may_be_agents(&dir, command) {
                tools.extend(linked_installations(&dir));
            }
            tools.push(dir);
        }
        let certificates = CERTIFICATE_VARIABLES.iter().filter_map(|name| command.var(name));
        tools.extend(certificates.flat_map(std::env::split_paths));
        tools.extend(command.var("RUSTUP_HOME").map(PathBuf::from));
        tools.extend(installation(command.program()));
        tools.extend(fs::canonicalize("/etc/resolv.conf"));
        if let Some(home) = &home {
            tools.extend(TOOLCHAINS.iter().map(|path| home.join(path)));
            for name in CACHES.iter().chain(PRIVATE_CACHES) {
                if self.offline && CACHES.contains(name) {
                    tools.push(home.join(name));
                } else if let Some(cache) = command.cache() {
                    let private = cache.join(name.replace('/', "-"));
                    fs::create_dir_all(&private)?;
                    mounts.push(("--bind", Some(private), home.join(name)));
                }
            }
        }
        // A tool is brought back only if it was hidden, and must not bring back a whole home.
        tools.retain(|tool| {
            is_hidden(tool)
                && !hidden.iter().any(|dir| dir.starts_with(tool))
                && !command.mounts().write.iter().any(|dir| tool.starts_with(dir))
        });
        tools.sort();
        tools.dedup();
        let bind = |flag| move |path: &PathBuf| (flag, Some(path.clone()), path.clone());
        mounts.extend(tools.iter().chain(&self.mounts.read).map(bind("--ro-bind-try")));
        mounts.extend(self.login_mounts(command));
        let login = command.login.as_ref().map(|(file, _)| file);
        let writable = command.mounts().write.iter().filter(|path| Some(*path) != login);
        mounts.extend(self.mounts.write.iter().chain(writable).map(bind("--bind-try")));
        mounts.extend(command.mounts().read.iter().map(bind("--ro-bind-try")));
        mounts.sort_by_key(|(.., target)| target.components().count());
        Ok(mounts)
    }

    /// What a command may only read, such as borrowed dependencies, an earlier one may have written.
    fn may_be_agents(&self, path: &Path, command: &Confinement) -> bool {
        let Mounts { read, write } = command.mounts();
        self.mounts.write.iter().chain(read).chain(write).any(|dir| path.starts_with(dir))
    }

    /// Puts the private directory with the login in the place of the CLI's own.
    fn login_mounts(&self, command: &Confinement) -> Vec<Mount> {
        let Some((file, private)) = &command.login else { return Vec::new() };
        let dir = file.parent().unwrap_or(file);
        if self.mounts.write.iter().any(|writable| dir.starts_with(writable)) {
            return Vec::new();
        }
        let mut mounts: Vec<Mount> = vec![("--bind", Some(private.clone()), dir.into())];
        // What the user has asked to have readable would otherwise be covered up.
        if self.mounts.read.iter().any(|readable| dir.starts_with(readable)) {
            for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
                if entry.path() != *file {
                    mounts.push(("--ro-bind-try", Some(entry.path()), entry.path()));
                }
            }
        }
        mounts
    }
}

type Mount = (&'static str, Option<PathBuf>, PathBuf);

/// What the links in a directory of programs lead to. npm, pipx and uv install tools that way.
fn linked_installations(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let programs = links.map(|link| link.path()).filter(|link| which::which(link).is_ok());
    programs.filter_map(|program| installation(&program)).collect()
}

/// What a program needs of its own files: its npm tree or virtual environment, or else itself.
fn installation(program: &Path) -> Option<PathBuf> {
    let real = program.canonicalize().ok()?;
    let modules = real.ancestors().filter(|dir| dir.ends_with("node_modules")).last();
    let environment = real.ancestors().nth(2).filter(|dir| dir.join("pyvenv.cfg").exists());
    Some(modules.or(environment).unwrap_or(&real).to_owned())
}

impl Sandbox for Bubblewrap {
    fn name(&self) -> &str {
        "bubblewrap"
    }

    fn wrap(&self, command: &Confinement) -> io::Result<Vec<OsString>> {
        let bwrap = which::which_in("bwrap", command.var("PATH"), "/").map_err(|_| {
            io::Error::other(
                "`bwrap` is not on PATH; install the package `bubblewrap` (Linux only)",
            )
        })?;
        if let Some(path) = self.mounts.read.iter().chain(&self.mounts.write).find(|p| !p.exists())
        {
            return Err(io::Error::other(format!("{} does not exist", path.display())));
        }
        // No --die-with-parent: it fires when the spawning thread ends, and runtimes retire threads.
        let fixed = "--unshare-pid --unshare-ipc --unshare-uts --new-session --cap-drop ALL \
                     --ro-bind / / --dev /dev --proc /proc";
        let mut words: Vec<OsString> = vec![bwrap.into()];
        words.extend(fixed.split_whitespace().map(OsString::from));
        // Root without capabilities cannot make the user namespace that an agent's own sandbox needs.
        if rustix::process::geteuid().is_root() {
            words.extend(["--unshare-user", "--uid", "1000", "--gid", "1000"].map(OsString::from));
        }
        words.extend(self.offline.then(|| "--unshare-net".into()));
        for (flag, source, target) in self.mounts(command)? {
            words.push(flag.into());
            words.extend(source.map(OsString::from));
            words.push(target.into());
        }
        words.extend(["--chdir".into(), command.dir().into(), "--".into()]);
        Ok(words)
    }
}
