//! Checking JSON against a published schema, with Ajv.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const VALIDATE: &str = r"
    const Ajv = require('ajv/dist/2020'), fs = require('fs');
    const { file, checks } = JSON.parse(fs.readFileSync(0));
    const ajv = new Ajv({ strict: false, validateFormats: false, validateSchema: false });
    // OpenAPI has `nullable` where JSON Schema has a type, and examples whose `id` is no keyword.
    const standard = (key, value) => {
        if (['examples', 'example', 'discriminator', 'x-webhooks'].includes(key) && !value?.type) return undefined;
        if (value?.nullable === undefined || typeof value.nullable == 'object') return value;
        const { nullable, ...rest } = value;
        return nullable ? { anyOf: [rest, { type: 'null' }] } : rest;
    };
    ajv.addSchema(JSON.parse(fs.readFileSync(file), standard), 'all');
    for (const [pointer, value] of checks) {
        const validate = ajv.getSchema('all#' + pointer);
        if (!validate(value)) console.log(pointer, ajv.errorsText(validate.errors));
    }";

/// What is wrong with each value, by the schema at its JSON pointer in `file`, which is under `.tools`.
pub fn faults(file: &str, checks: &[(String, Value)]) -> String {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(".tools");
    let mut node = Command::new("node");
    let node =
        node.args(["-e", VALIDATE]).current_dir(tools).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut node = node.spawn().unwrap();
    node.stdin
        .take()
        .unwrap()
        .write_all(json!({"file": file, "checks": checks}).to_string().as_bytes())
        .unwrap();
    let output = node.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
