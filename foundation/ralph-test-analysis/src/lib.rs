//! What a project's tests did, and what a change did to them. It works on text, and reads no file but a JUnit report.
//!
//! [`results`] reads the output of test runners. The other modules compare two versions of a
//! project's files, by the conventions of each language.

pub mod conventions;
pub mod manifests;
pub mod renames;
pub mod results;
pub mod rust_tests;
pub mod tasks;
pub mod test_changes;
