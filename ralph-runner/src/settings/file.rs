//! Reading `ralph.toml`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use clap::error::ContextKind;
use clap::{ArgAction, CommandFactory, Parser};
use ralph_core::text;
use toml::{Spanned, Value};

use super::{Layer, Settings};
use crate::Result;

pub const FILE: &str = "ralph.toml";

/// Real files have a few KiB, and parsing takes many times a file's size in memory.
const MOST_KIB: u64 = 256;

impl Layer {
    /// The settings in the project's `ralph.toml`. Without that file, there are none.
    pub fn of_project(project: &Path) -> Result<Self> {
        Self::of_job(project, &Self::default())
    }

    /// The settings in the file that `flags` name with `--config`, or else as [`of_project`](Self::of_project).
    pub fn of_job(project: &Path, flags: &Self) -> Result<Self> {
        let named = |layer: &Self| layer.0.get("config")?.last().cloned();
        let Some(file) = named(flags) else {
            let usual = if project.join(FILE).exists() {
                Self::of_file(project, FILE)?
            } else {
                Self::default()
            };
            return if named(&usual).is_some() { Self::of_job(project, &usual) } else { Ok(usual) };
        };
        Ok(Self::of_file(project, &file)?.with("config", &file))
    }

    fn of_file(project: &Path, file: &str) -> Result<Self> {
        let bytes = read_bounded(&project.join(file))
            .map_err(|error| format!("cannot read {file}: {error}"))?;
        let text = text::decode(&bytes).ok_or(format!("{file} is not UTF-8; save it as that"))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        // TOML forbids the no-break spaces that come with text copied from a web page.
        Self::from_toml(file, &text)
            .or_else(|_| Self::from_toml(file, &text.replace('\u{a0}', " ")))
    }

    fn from_toml(file: &str, text: &str) -> Result<Self> {
        let at = |offset: usize, problem: &str| {
            let number = text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            let line = text.lines().nth(number).unwrap_or_default().trim();
            format!("{file}, line {}: {problem}\n  {line:.200}", number + 1)
        };
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text)
            .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(key, _)| key.span().start);

        let mut layer = Self::default();
        for (key, value) in entries {
            // Parsing after each key ties an error to its line.
            let added = values(key.get_ref(), value).and_then(|values| {
                layer.0.insert(key.get_ref().clone(), values);
                layer.parse()
            });
            added.map_err(|error| at(key.span().start, &error.to_string()))?;
        }
        Ok(layer)
    }
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::new();
    if File::open(path)?.take(MOST_KIB * 1024 + 1).read_to_end(&mut bytes)? as u64 > MOST_KIB * 1024
    {
        return Err(io::Error::other(format!("it is larger than the limit of {MOST_KIB} KiB")));
    }
    Ok(bytes)
}

/// A key's value, as it would be written on the command line.
fn values(key: &str, value: Value) -> Result<Vec<String>> {
    let command = Settings::command();
    let arg = command.get_arguments().find(|arg| arg.get_long() == Some(key));
    let arg = arg.ok_or_else(|| unknown(key))?;
    let one = |value| match value {
        Value::Boolean(on) if arg.is_require_equals_set() => Ok(on.to_string()),
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        other => Err(format!("`{key}` cannot be this {}; see `ralph flags`", other.type_str())),
    };
    Ok(match (value, arg.get_action()) {
        (Value::Array(all), ArgAction::Append) => {
            all.into_iter().map(one).collect::<std::result::Result<_, _>>()?
        }
        (value, _) => vec![one(value)?],
    })
}

fn unknown(key: &str) -> String {
    let error = Settings::try_parse_from([format!("--{key}")]).err();
    let similar = error.and_then(|error| Some(error.get(ContextKind::SuggestedArg)?.to_string()));
    match similar {
        Some(flag) => format!("unknown key `{key}`; is it `{}`?", flag.trim_start_matches('-')),
        None => format!("unknown key `{key}`; `ralph flags` lists the keys"),
    }
}
