//! Running commands so that none of their processes is left behind.
//!
//! Each command gets a process group and a marker variable. When it ends, for any reason, the group
//! is killed and every process that carries the marker is too. A watchdog does the same if the host
//! itself is killed.

mod child;
mod command;
mod environment;
mod lines;
mod owner;
mod platform;
pub(crate) mod shell;
mod supervisor;

pub use child::{Child, Exit, Output};
pub use command::{Command, Signal};
pub use environment::Environment;
pub use lines::Lines;
pub use supervisor::{Captured, Supervisor};
