//! The ralph command: run a coding agent in a loop until checks pass.

fn main() {}
