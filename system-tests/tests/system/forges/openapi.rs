//! GitHub's OpenAPI description: it fills a mock's responses in, and checks both sides.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

pub const FILE: &str = "github-openapi.json";

static ALL: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_slice(&std::fs::read(super::tools().join(FILE)).unwrap()).unwrap()
});

fn resolved(schema: &'static Value) -> &'static Value {
    schema["$ref"].as_str().map_or(schema, |pointer| resolved(ALL.pointer(&pointer[1..]).unwrap()))
}

/// The objects that a schema may be, or must all be.
fn variants(schema: &'static Value) -> Vec<&'static Value> {
    let schema = resolved(schema);
    let listed = ["oneOf", "anyOf"]
        .iter()
        .find_map(|key| schema[key].as_array())
        .filter(|_| schema["properties"].is_null());
    listed.map_or(vec![schema], |listed| listed.iter().flat_map(variants).collect())
}

fn has_fields(schema: &'static Value, given: &Value) -> bool {
    given
        .as_object()
        .is_none_or(|given| given.keys().all(|name| schema["properties"].get(name).is_some()))
}

/// `given`, with every other field that the schema requires. It panics at a field that the schema does not have.
fn filled(schema: &'static Value, given: &Value) -> Value {
    let schema = variants(schema).into_iter().find(|variant| has_fields(variant, given));
    let schema = schema.unwrap_or_else(|| panic!("GitHub has no such fields: {given}"));
    match (given, schema["type"].as_str()) {
        (Value::Null, _) if schema["nullable"] == true => Value::Null,
        (Value::Array(items), _) => {
            items.iter().map(|item| filled(&schema["items"], item)).collect()
        }
        (Value::Null | Value::Object(_), Some("object")) => {
            let required = schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|name| name.as_str().unwrap());
            let names = required
                .chain(given.as_object().into_iter().flat_map(Map::keys).map(String::as_str));
            names.map(|name| (name, filled(&schema["properties"][name], &given[name]))).collect()
        }
        (Value::Null, _) if schema["enum"].is_array() => schema["enum"][0].clone(),
        (Value::Null, Some("string")) => json!("2026-01-01T00:00:00Z"),
        (Value::Null, Some("boolean")) => json!(false),
        (Value::Null, Some("array")) => json!([]),
        (Value::Null, _) => json!(1),
        _ => given.clone(),
    }
}

pub struct Operation {
    pointer: String,
    described: &'static Value,
}

impl Operation {
    /// It panics unless GitHub has this path, method and each of the query's parameters.
    pub fn of(method: &str, path: &str, query: &[&str]) -> Self {
        let parts: Vec<&str> = path.split('/').collect();
        let fits = |template: &&String| {
            let template: Vec<&str> = template.split('/').collect();
            template.len() == parts.len()
                && template
                    .iter()
                    .zip(&parts)
                    .all(|(one, other)| one == other || one.starts_with('{'))
        };
        let templates = ALL["paths"].as_object().unwrap().keys().filter(fits);
        let template = templates
            .min_by_key(|template| template.matches('{').count())
            .unwrap_or_else(|| panic!("no {path}"));
        let escaped = template.replace('/', "~1");
        let described = &ALL["paths"][template][method];
        assert!(described.is_object(), "no {method} {template}");
        for name in query {
            let mut parameters = described["parameters"].as_array().unwrap().iter().map(resolved);
            assert!(
                parameters.any(|parameter| parameter["name"] == *name),
                "no {name} in {template}"
            );
        }
        Self {
            pointer: format!("/paths/{}/{method}", escaped.replace('{', "%7B").replace('}', "%7D")),
            described,
        }
    }

    /// The pointer to the schema of a request's body.
    pub fn request(&self, body: &Value) -> String {
        assert!(
            has_fields(
                resolved(&self.described["requestBody"]["content"]["application/json"]["schema"]),
                body
            ),
            "{body}"
        );
        format!("{}/requestBody/content/application~1json/schema", self.pointer)
    }

    /// The status of a success, the pointer to its schema, and a whole body that has the fields of `given`.
    pub fn response(&self, given: &Value) -> (u16, String, Value) {
        let status = if self.described["responses"]["201"].is_object() { "201" } else { "200" };
        let schema = &self.described["responses"][status]["content"]["application/json"]["schema"];
        let pointer =
            format!("{}/responses/{status}/content/application~1json/schema", self.pointer);
        (status.parse().unwrap(), pointer, filled(schema, given))
    }
}
