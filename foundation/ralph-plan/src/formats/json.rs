//! The syntax of JSON plans.

use std::collections::HashSet;

use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::Value;

use super::object::{FLAGS, STATUSES, TITLES, plain};
use crate::PlanError;

/// One document, or one to a line. Comments and trailing commas are fine.
pub(super) fn documents(text: &str) -> Result<Vec<Value>, PlanError> {
    let is_document = |value: &Value| {
        value.is_object()
            || value.as_array().is_some_and(|list| list.iter().all(|item| !item.is_null()))
    };
    let invalid = |why: String| PlanError::Unreadable(format!("it is not valid JSON: {why}"));
    let error = match parse(text) {
        Ok(value) if is_document(&value) => return Ok(vec![value]),
        Ok(_) => "it is neither an object nor a list".to_owned(),
        Err(error) => error,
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

/// Text with no value is `null`.
fn parse(text: &str) -> Result<Value, String> {
    let parsed =
        jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &ParseOptions::default());
    let Some(value) = parsed.map_err(|error| error.to_string())?.value else {
        return Ok(Value::Null);
    };
    match repeated_key(&value) {
        Some(key) => Err(format!("an object has the key \"{key}\" twice; `}}, {{` may be missing")),
        None => Ok(value.into()),
    }
}

/// The later of two values would win, so two items that have run together would read as the second alone.
fn repeated_key<'a>(value: &'a ast::Value<'_>) -> Option<&'a str> {
    match value {
        ast::Value::Array(array) => array.elements.iter().find_map(repeated_key),
        ast::Value::Object(object) => {
            let mut seen: HashSet<&str> = HashSet::new();
            let matters = |key: &str| [FLAGS, STATUSES, TITLES].concat().contains(&&*plain(key));
            let mut keys = object.properties.iter().map(|property| property.name.as_str());
            keys.find(|key| !seen.insert(key) && matters(key)).or_else(|| {
                object.properties.iter().find_map(|property| repeated_key(&property.value))
            })
        }
        _ => None,
    }
}
