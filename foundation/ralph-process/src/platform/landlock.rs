//! Starts a process under Landlock.
//!
//! Landlock restricts a thread and what that thread starts. So each command is spawned by a thread of
//! its own, which needs no `unsafe` code between `fork` and `exec`.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tokio::process::{Child, Command};

use super::Grants;

/// Before this version, a command could empty any of the user's files with `truncate`.
const OLDEST: ABI = ABI::V3;

/// The newest version whose rights have been looked at. Each applies if the kernel has it.
const NEWEST: ABI = ABI::V9;

/// Goes before the command. The spawning thread is in the sandbox too, so while it lives, the command
/// could read the host's memory and variables through it.
pub const AWAIT_SPAWNER: [&str; 4] = [
    "/bin/sh",
    "-c",
    r#"while [ -e "$RALPH_SPAWNER" ]; do :; done; unset RALPH_SPAWNER; exec "$@""#,
    "sh",
];

/// The rules for one command.
#[derive(Debug)]
pub struct Restriction(RulesetCreated);

impl Restriction {
    /// Blocks.
    pub fn new(grants: &Grants) -> io::Result<Self> {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = ruleset.handle_access(AccessFs::from_all(OLDEST)).map_err(|_| {
            io::Error::other("this kernel lacks it, or has a version that is too old")
        })?;
        Self::with_grants(ruleset, grants).map_err(io::Error::other)
    }

    fn with_grants(ruleset: Ruleset, grants: &Grants) -> Result<Self, RulesetError> {
        let write = AccessFs::from_all(NEWEST) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        let created = ruleset
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(NEWEST))?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            // Bun and esbuild list each directory above the project, so names stay visible everywhere.
            .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(&grants.read, AccessFs::from_read(NEWEST)))?
            .add_rules(path_beneath_rules(&grants.write, write))?;
        Ok(Self(created))
    }

    /// Whether this kernel can keep a command from the Unix sockets of the user's other programs.
    pub fn covers_sockets() -> bool {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset.handle_access(AccessFs::ResolveUnix).is_ok()
    }

    /// `command` has to start with [`AWAIT_SPAWNER`]. Its process gets the limit that stands for `marker`.
    pub fn spawn(self, command: &mut Command, marker: &str) -> io::Result<Child> {
        let runtime = tokio::runtime::Handle::current();
        let spawn = || {
            let _in_runtime = runtime.enter();
            command.env(
                "RALPH_SPAWNER",
                Path::new("/proc").join(Path::new("/proc/thread-self").read_link()?),
            );
            drop_capabilities()?;
            self.0.restrict_self().map_err(io::Error::other)?;
            let child = command.spawn()?;
            mark(&child, marker);
            Ok(child)
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, spawn)?;
            thread.join().map_err(|_| io::Error::other("the thread that starts it has panicked"))?
        })
    }
}

/// With root's powers, a command could load a kernel module or read any process's memory. It keeps the
/// one to ignore files' permissions, which Landlock bounds, since a container's files are often not root's.
fn drop_capabilities() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    sets.permitted &= CapabilitySet::DAC_OVERRIDE;
    sets.effective &= sets.permitted;
    sets.inheritable = CapabilitySet::empty();
    Ok(set_capabilities(None, sets)?)
}

/// There is no process namespace here, so a helper that detaches is found by this limit. The child is
/// still waiting for this thread to end, and so has started nothing yet.
fn mark(child: &Child, marker: &str) {
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    if let (Some(pid), Ok(mark)) = (pid, super::limit_mark(marker).parse()) {
        // Under a lower hard limit this fails, and the variable is the only mark.
        let _ = prlimit(
            Some(pid),
            Resource::Locks,
            Rlimit { current: Some(mark), ..getrlimit(Resource::Locks) },
        );
    }
}
