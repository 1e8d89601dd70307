//! Codex as an agent for ralph loops.
