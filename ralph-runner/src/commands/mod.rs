//! One file for each command.

pub(crate) mod clean;
pub mod demo;
pub(crate) mod doctor;
pub(crate) mod help;
pub(crate) mod init;
pub mod logs;
pub(crate) mod merge;
pub(crate) mod plan;
pub(crate) mod pr;
pub(crate) mod replay;
pub mod report;
pub(crate) mod run;
pub mod status;
pub(crate) mod steer;
pub(crate) mod stop;
pub(crate) mod watch;
