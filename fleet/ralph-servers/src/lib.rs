//! Starts a real PostgreSQL and a real Temporal on loopback, each with a temporary directory, for demos
//! and tests. They end when they are dropped, and when this process does.

mod postgres;
mod server;
mod temporal;

pub use postgres::Postgres;
pub use temporal::Temporal;
