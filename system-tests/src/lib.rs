//! The tests are in `tests/system`. Run them with `scripts/system-tests`.
