//! Runs loops on any number of machines: Temporal schedules them, PostgreSQL has their journals, and git
//! carries their work.
//!
//! You supply a function from a job to a loop. Give the loop a [remote](ralph_core::workspace::Git::remote)
//! workspace in the job's directory, and any [`Worker`] can take any of its steps.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_core::process::Environment;
//! use ralph_core::workspace::Remote;
//! use ralph_store_postgres::PostgresStore;
//! use ralph_temporal::{Fleet, Job, Worker};
//!
//! # async fn example() -> Result<(), BoxError> {
//! let store = PostgresStore::connect(&std::env::var("RALPH_DATABASE_URL")?).await?;
//! let fleet = Fleet::connect(store).await?;
//! fleet.submit(&"upgrade-api".parse()?, &"git@example.com:team/api.git").await?;
//!
//! let worker = Worker::new(fleet, "/var/lib/ralph", async |job: Job| {
//!     let repository = Git::remote(Remote::new(job.input::<String>()?), job.dir());
//!     Ok(Loop::builder(CommandAgent::shell("my-agent"), Prompt::file("PROMPT.md"), repository)
//!         .environment(Environment::from_vars([("PATH", "/usr/bin:/bin")]))
//!         .gate(CommandGate::shell("make test")))
//! });
//! worker.run(std::future::pending()).await?;
//! # Ok(()) }
//! ```
//!
//! Each run is one workflow. It gives the run to a worker for a turn, which lasts until the run has to
//! wait or stops, or for [an hour](Worker::turn). A wait is a durable timer. A run that has stopped, as for
//! a question, has no workflow until it is [answered](Fleet::send) or [resumed](Fleet::resume). After five turns in a row that
//! fail with no progress, it [has failed](Progress::has_failed) and has none either. Jobs and errors are kept in PostgreSQL,
//! so a workflow's history holds nothing but the run's name and times.

mod client;
mod directories;
mod failures;
mod job;
mod order;
mod time;
mod turn;
mod worker;
mod workflow;

pub use client::{Fleet, FleetError, Progress};
pub use job::Job;
pub use order::Stop;
pub use worker::Worker;
