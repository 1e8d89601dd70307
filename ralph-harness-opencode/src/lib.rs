//! OpenCode as an agent for ralph loops.
