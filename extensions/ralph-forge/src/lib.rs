//! From an issue to a verified pull request, on GitHub or Gitea.
//!
//! A [`Project`] joins a checkout, its runs and its [`Forge`]. It makes a [`Task`] of an issue, and sends a verified
//! run as a pull request. A [`Watcher`] does both for each labelled issue, and brings failed checks and reviews back.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_forge::{Client, Project, WithTask};
//!
//! # async fn example() -> Result<(), BoxError> {
//! let store = FileStore::for_project(".")?;
//! let project = Project::new(Client::of_origin(".", None).await?, ".", store.clone());
//! let task = project.task(42).await?;
//! let run = Loop::builder(CommandAgent::shell("my-agent"), task.prompt(), task.git("."));
//! let run = run.task(&task).gate(CommandGate::shell("cargo test")).store(store);
//! if run.start().await?.run().await?.verified {
//!     println!("{}", project.send(&task.run).await?.url);
//! }
//! # Ok(()) }
//! ```
//!
//! The feature `testing` adds a forge in memory, and a conformance suite for your own.

mod checkout;
mod client;
mod forge;
mod project;
mod send;
mod sent;
mod task;
#[cfg(feature = "testing")]
pub mod testing;
mod text;
mod watch;

pub use client::{Address, Client, Kind, TOKEN_VARIABLES};
pub use forge::{
    Check, CheckState, Comment, Forge, ForgeError, Issue, Labelling, Login, PullRequest,
    Repository, Review, STATUS_NAME, User,
};
pub use project::Project;
pub use task::{Task, WithTask};
pub use watch::{Job, Watcher};
