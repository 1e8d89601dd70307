//! Claude Code as an agent for ralph loops.
