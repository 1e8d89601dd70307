//! The syntax of JSON plans.

use jsonc_parser::ParseOptions;
use serde_json::Value;

use crate::PlanError;

/// One document, or one to a line. Comments and trailing commas are fine.
pub(super) fn documents(text: &str) -> Result<Vec<Value>, PlanError> {
    let parse =
        |text: &str| jsonc_parser::parse_to_serde_value::<Value>(text, &ParseOptions::default());
    let is_document = |value: &Value| {
        value.is_object()
            || value.as_array().is_some_and(|list| list.iter().all(|item| !item.is_null()))
    };
    let invalid = |why: String| PlanError::Unreadable(format!("it is not valid JSON: {why}"));
    let error = match parse(text) {
        Ok(value) if is_document(&value) => return Ok(vec![value]),
        Ok(_) => "it is neither an object nor a list".to_owned(),
        Err(error) => error.to_string(),
    };
    let mut documents = Vec::new();
    for (index, line) in text.lines().enumerate() {
        match parse(line.trim().trim_end_matches(',')) {
            Ok(Value::Null) => {}
            Ok(value) if value.is_object() => documents.push(value),
            _ if documents.is_empty() => return Err(invalid(error)),
            _ => return Err(invalid(format!("line {} is not an object", index + 1))),
        }
    }
    if documents.is_empty() { Err(invalid(error)) } else { Ok(documents) }
}
