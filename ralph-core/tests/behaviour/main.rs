//! The library's behaviour, through its public API. Needs git and `sh`.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod briefing;
mod budgets;
mod capabilities;
#[cfg(target_os = "linux")]
mod clocks;
mod commit_hooks;
mod completion;
mod counting;
mod crashes;
mod defaults;
mod errors;
mod events;
mod git;
mod guards;
mod in_place;
mod isolation;
mod item_checks;
mod journal;
mod landing;
mod merging;
mod metrics;
mod plan_editing;
mod plan_formats;
mod plans;
mod prelude;
mod processes;
mod proof;
mod questions;
mod released;
mod remote;
mod resume;
mod screen;
mod seams;
mod services;
mod standing_alone;
mod starting_tests;
mod steering;
mod stores;
mod test_kit;
mod untracked;
mod verification;
mod workspaces;
