//! Tests against the real agent CLIs, sandboxes and a browser.
