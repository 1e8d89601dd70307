//! Compiles the built-in parts as a user's code, outside the crate. One that uses anything private fails to build here.
//!
//! The plan's parts are left out, since only the core can implement its own trait for `Plan`.

#![allow(dead_code, reason = "the parts are only compiled")]

use ralph_core::*;

#[path = "../src/agent"]
mod agent {
    pub use ralph_core::agent::*;
    mod command;
    mod escalate;
    mod fallback;
    mod file_activity;
}

#[path = "../src/completion"]
mod completion {
    pub use ralph_core::completion::*;
    mod promise;
}

#[path = "../src/gate"]
mod gate {
    pub use ralph_core::gate::*;
    mod approval;
    pub mod by_check;
    mod command;
    mod committed;
    mod critic;
    mod metric;
    mod pinned;
    mod placeholders;
    mod regression;
    mod test_count;
}

#[path = "../src/policy"]
mod policy {
    pub use ralph_core::policy::*;
    mod backoff;
    mod bounds;
    mod budget;
    mod failures;
    mod iterations;
    mod oscillation;
    mod overage;
    mod settings;
    mod stall;
    mod time;
}

#[path = "../src/store"]
mod store {
    pub use ralph_core::store::*;
    const CHUNK: u64 = 1 << 20;
    mod file;
    mod memory;
    mod start_order;
}

#[path = "../src/verify"]
mod verify {
    mod hidden_tests;
}
