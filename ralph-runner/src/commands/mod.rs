//! One file for each command.

pub mod clean;
pub mod demo;
pub mod doctor;
pub mod init;
pub mod logs;
pub mod merge;
pub mod plan;
pub mod replay;
pub mod run;
pub mod status;
pub mod steer;
pub mod stop;
