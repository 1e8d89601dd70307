//! The one description of what a command may read and write. Each back end only translates it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ralph_support::beneath;

use super::{BuiltIn, Confinement, tools};

/// Hidden besides the home. They hold other people's files, and sockets that lead out of the sandbox.
/// WSL mounts the Windows home, and a second copy of the Linux one, under `/mnt`.
const HIDDEN: &[&str] = &[
    "/tmp",
    "/var/tmp",
    "/run",
    "/home",
    "/root",
    "/mnt",
    "/media",
    "/Users",
    "/Volumes",
    "/var/folders",
];

/// Package caches in the home. The user's own are never writable, since their next build would run what
/// the agent put there. The run has its own in their place.
const CACHES: &[&str] = &[".cargo/registry", ".cargo/git", "go/pkg/mod", ".m2/repository"];

/// Caches that the tools cannot use read-only, or that hold more than packages.
const PRIVATE_CACHES: &[&str] = &[
    ".npm",
    ".cache",
    ".gradle",
    ".nuget/packages",
    ".yarn/berry",
    ".bun/install/cache",
    ".local/share/pnpm/store",
    ".local/share/uv",
    ".local/share/virtualenvs",
];

/// Where paths nest, the deepest one decides. All exist, except that protected ones need not.
#[derive(Debug, Default)]
pub(super) struct Layout {
    pub hidden: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
    /// Writable directories of ours that stand in for the user's: the home, its caches, a CLI's login.
    pub stand_ins: Vec<StandIn>,
    pub offline: bool,
}

#[derive(Debug)]
pub(super) struct StandIn {
    pub real: PathBuf,
    pub private: PathBuf,
}

impl Layout {
    /// `private_home` is an empty directory for this command alone. Blocks.
    pub fn new(sandbox: &BuiltIn, command: &Confinement, private_home: &Path) -> io::Result<Self> {
        let wanted = &sandbox.mounts;
        if let Some(path) = wanted.read.iter().chain(&wanted.write).find(|path| !path.exists()) {
            return Err(io::Error::other(format!("{} does not exist", path.display())));
        }
        let mounts = wanted.clone().and(command.mounts.clone());
        let mut layout = Self {
            hidden: hidden_dirs(command, &mounts.hidden),
            read: mounts.read,
            write: mounts.write,
            protected: mounts.protected,
            stand_ins: Vec::new(),
            offline: sandbox.offline,
        };
        // What a command may only read, such as borrowed dependencies, an earlier one may have written.
        let agents_dirs = [&layout.write[..], &command.mounts.read].concat();
        let tools = layout.tools(command, &agents_dirs);
        if let Some(home) = command.home() {
            layout.furnish_home(command, home, private_home)?;
        }
        layout.add_login(command, sandbox);
        layout.read.extend(tools);
        // All else can be read anyway.
        let read = std::mem::take(&mut layout.read).into_iter();
        layout.read =
            read.filter(|path| layout.hides(path) || lies_in(path, &layout.write)).collect();
        for paths in [&mut layout.read, &mut layout.write] {
            paths.retain(|path| path.exists() && !is_behind_link(path, &agents_dirs));
            paths.sort();
            paths.dedup();
        }
        Ok(layout)
    }

    fn tools(&self, command: &Confinement, agents_dirs: &[PathBuf]) -> Vec<PathBuf> {
        // The agent can put links in a directory of its own, and must not choose what it sees.
        let is_wanted =
            |path: &Path| path.is_absolute() && !lies_in(path, agents_dirs) && self.hides(path);
        let mut tools = tools::paths(command, is_wanted);
        // A tool must not bring back a whole home.
        tools
            .retain(|tool| is_wanted(tool) && !self.hidden.iter().any(|dir| dir.starts_with(tool)));
        let all = tools.clone();
        tools.retain(|tool| !all.iter().any(|outer| outer != tool && tool.starts_with(outer)));
        tools
    }

    fn hides(&self, path: &Path) -> bool {
        lies_in(path, &self.hidden)
            || path.canonicalize().is_ok_and(|real| lies_in(&real, &self.hidden))
    }

    fn furnish_home(
        &mut self,
        command: &Confinement,
        home: &Path,
        private: &Path,
    ) -> io::Result<()> {
        if self.write.iter().any(|dir| home.starts_with(dir)) {
            return Ok(());
        }
        self.stand_ins.push(StandIn { real: home.into(), private: private.into() });
        for (name, content) in &command.home_files {
            beneath::write(private, name, content)?;
        }
        for (name, without_secrets) in tools::settings(home) {
            match without_secrets {
                Some(text) => beneath::write(private, name.as_ref(), text.as_bytes())?,
                None => self.read.push(home.join(name)),
            }
        }
        for name in CACHES.iter().chain(PRIVATE_CACHES) {
            let real = home.join(name);
            if lies_in(&real, &self.write) || self.read.contains(&real) {
                continue;
            }
            if self.offline && CACHES.contains(name) {
                self.read.push(real);
            } else if let Some(cache) = command.cache() {
                let private = cache.join(name.replace('/', "-"));
                fs::create_dir_all(&private)?;
                self.stand_ins.push(StandIn { real, private });
            }
        }
        Ok(())
    }

    /// Puts the private directory with the login in the place of the CLI's own.
    fn add_login(&mut self, command: &Confinement, sandbox: &BuiltIn) {
        let Some((file, private)) = &command.login else { return };
        self.write.retain(|path| path != file);
        let dir = file.parent().unwrap_or(file);
        if lies_in(dir, &sandbox.mounts.write) {
            return;
        }
        // What the user has asked to have readable would otherwise be covered up.
        if lies_in(dir, &sandbox.mounts.read) {
            let entries = fs::read_dir(dir).into_iter().flatten().flatten();
            self.read.retain(|path| path != dir);
            self.read.extend(entries.map(|entry| entry.path()).filter(|path| path != file));
        }
        self.stand_ins.push(StandIn { real: dir.into(), private: private.clone() });
    }
}

fn hidden_dirs(command: &Confinement, more: &[PathBuf]) -> Vec<PathBuf> {
    let own = command.home().into_iter().chain(command.var("TMPDIR").map(Path::new));
    let all = HIDDEN.iter().map(Path::new).chain(own).chain(more.iter().map(PathBuf::as_path));
    let mut hidden: Vec<PathBuf> = all.filter_map(|dir| dir.canonicalize().ok()).collect();
    hidden.retain(|dir| dir.parent().is_some());
    hidden.sort();
    hidden.dedup();
    hidden
}

pub(super) fn lies_in(path: &Path, dirs: &[PathBuf]) -> bool {
    dirs.iter().any(|dir| path.starts_with(dir))
}

/// A link that the agent has put in the place of `path` would have us show it whatever that leads to.
fn is_behind_link(path: &Path, agents_dirs: &[PathBuf]) -> bool {
    let has_link = |dir: &PathBuf| beneath::first_link(dir, path.strip_prefix(dir).ok()?);
    agents_dirs.iter().any(|dir| has_link(dir).is_some())
}
