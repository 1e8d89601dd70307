//! Confining every command that can run the agent's code.
//!
//! A loop has the [`BuiltIn`] sandbox unless it is given another, or none. [`CommandPrefix`] puts a
//! command of your own in its place, and so can any [`Sandbox`].

mod backend;
mod bubblewrap;
mod built_in;
mod confinement;
mod home;
mod landlock;
mod launcher;
mod layout;
mod prefix;
mod saved;
mod seatbelt;
mod tools;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

pub use backend::Backend;

pub use built_in::BuiltIn;
pub use confinement::{Confinement, Mounts};
pub(crate) use home::{Home, Homes};
pub(crate) use launcher::{Launch, Launcher};
pub use prefix::CommandPrefix;
pub use saved::Saved;

/// A sandbox of your own, which wraps the commands of agents, gates and critics.
///
/// # Contract
///
/// - The wrapped command runs in [`Confinement::dir`] with the environment, standard streams and
///   exit code of the wrapper. The environment has already been cut to an allow-list, and holds the
///   variable by which the command's descendants are found and ended.
/// - If the sandbox cannot be entered, the wrapper fails. It never runs the command without it.
///   Before a run starts, the engine tries it on a command that does nothing.
pub trait Sandbox: Send + Sync {
    /// The sandbox's name, for messages.
    fn name(&self) -> &str;

    /// The program and arguments to put before the command. Called on a thread that may block.
    fn wrap(&self, confinement: &Confinement) -> io::Result<Vec<OsString>>;
}

ralph_support::forward! { Sandbox {
    fn name(&self) -> &str;
    fn wrap(&self, confinement: &Confinement) -> io::Result<Vec<OsString>>;
}}

/// The [`BuiltIn`] sandbox, or any [`Sandbox`] of your own.
#[derive(Clone)]
pub struct AnySandbox(Kind);

ralph_support::opaque_debug!(AnySandbox);

#[derive(Clone)]
enum Kind {
    BuiltIn(BuiltIn),
    Own(Arc<dyn Sandbox>),
}

impl AnySandbox {
    pub(crate) fn is_built_in(&self) -> bool {
        matches!(self.0, Kind::BuiltIn(_))
    }
}

impl From<BuiltIn> for AnySandbox {
    fn from(sandbox: BuiltIn) -> Self {
        Self(Kind::BuiltIn(sandbox))
    }
}

impl<S: Sandbox + 'static> From<S> for AnySandbox {
    fn from(sandbox: S) -> Self {
        Self(Kind::Own(Arc::new(sandbox)))
    }
}
