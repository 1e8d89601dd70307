//! The syntax of YAML plans.

use serde_json::Value;

use crate::PlanError;

/// The parser bounds nesting and aliases, so a small file cannot expand to a huge value.
#[cfg(feature = "yaml")]
pub(super) fn document(text: &str) -> Result<Value, PlanError> {
    // Otherwise a title such as `No` would be read as a boolean.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| PlanError::Unreadable(format!("it is not valid YAML: {error}")))
}

#[cfg(not(feature = "yaml"))]
pub(super) fn document(_text: &str) -> Result<Value, PlanError> {
    Err(PlanError::Unreadable("it is YAML, which needs the feature `yaml` of ralph-core".into()))
}
