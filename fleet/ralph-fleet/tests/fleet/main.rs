//! The `ralph-fleet` command, with real servers, real git and workers that share no directory.
//! `scripts/install-servers` installs the servers.
#![allow(clippy::unwrap_used)]

mod cluster;
mod commands;
mod failures;
#[path = "../../../../system-tests/tests/system/forges/gitea_server.rs"]
mod gitea_server;
mod pull_requests;
mod refusals;
mod released;
mod secrets;
