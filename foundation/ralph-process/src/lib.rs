//! Running commands so that none of their processes is left behind.
//!
//! Each command gets a process group and a marker variable. When it ends, for any reason, the group
//! is killed and every process that carries the marker is too. A watchdog does the same if the host
//! itself is killed.

mod child;
mod command;
mod environment;
mod exit;
pub mod fake;
mod fake_commands;
mod lines;
mod login;
mod pause;
mod platform;
mod resources;
mod running;
pub mod sandbox;
mod service;
mod services;
pub mod shell;
mod stdin;
mod stream;
mod supervisor;
mod tracker;

pub use child::Child;
pub use command::{Command, Signal};
pub use environment::Environment;
pub use exit::{Exit, Output};
pub use fake_commands::{FakeCommands, FakeRun};
pub use lines::Lines;
pub use pause::{Paused, Stopwatch, pause_all};
pub use platform::{commands_running_in, track_detached_helpers};
pub use service::Service;
pub use services::{Services, ServicesEnded};
pub use supervisor::{Captured, Supervisor, TEMPORARY};
