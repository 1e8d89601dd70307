//! Benchmarks of the parts and of whole processes.
