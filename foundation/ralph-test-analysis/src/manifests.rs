//! Manifests hold both what the code needs to build, which is the agent's to change, and settings of the
//! checks, which are the owner's.

use std::collections::{BTreeMap, BTreeSet};

use ralph_support::paths::file_name;
use serde_json::Value;
use serde_json::value::RawValue;
use toml_edit::{DocumentMut, Item, TableLike, value};

/// The keys of a JSON manifest that stay the agent's, besides those for dependencies.
const BUILD_KEYS: &str = "name version type main module types typesVersions browser exports imports bin files engines \
    packageManager overrides resolutions pnpm workspaces require require-dev autoload autoload-dev";

/// The keys of `Cargo.toml` that are the owner's.
const CARGO_SETTINGS: &str = "lints test profile package.autotests package.metadata lib.test lib.doctest lib.harness \
    workspace.lints workspace.metadata workspace.default-members";

/// In `pyproject.toml`, every table under `tool` is the owner's but these. So are their tasks.
const PYTHON_BUILDERS: &str =
    "setuptools setuptools_scm poetry uv hatch pdm flit maturin scikit-build";
const PYTHON_TASKS: &str = "tool.hatch.envs tool.pdm.scripts";

const BUILD_SCRIPTS: [&str; 6] = [".xml", ".gradle", ".kts", ".build", "proj", "Lists.txt"];

/// The manifest `now` with the settings of `start`. `None` if it has them already.
pub fn with_owners_settings(path: &str, start: &str, now: &str) -> Option<String> {
    let merged = match file_name(path) {
        "package.json" | "composer.json" | "deno.json" if !start.is_empty() => {
            merge_json(start, now)
        }
        name @ ("Cargo.toml" | "pyproject.toml") => merge_toml(name, start, now),
        // A build script that no parser of ours reads may only gain lines.
        name if BUILD_SCRIPTS.iter().any(|ending| name.ends_with(ending)) => {
            let kept: BTreeSet<&str> = now.lines().map(str::trim).collect();
            start.lines().all(|line| kept.contains(line.trim())).then(|| now.to_owned())
        }
        _ => return None,
    };
    // What does not parse goes back whole.
    Some(merged.unwrap_or_else(|| start.to_owned())).filter(|merged| merged != now)
}

/// The members of an object in their order, with each value as it was written.
fn members(text: &str) -> Option<Vec<(String, &str)>> {
    let object: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let mut members: Vec<(String, &str)> =
        object.into_iter().map(|(key, raw)| (key, raw.get())).collect();
    members.sort_by_key(|(_, raw)| raw.as_ptr());
    Some(members)
}

/// It keeps the layout, since a formatter may be among the checks.
fn merge_json(start: &str, now: &str) -> Option<String> {
    let is_for_build = |key: &str| {
        key.contains("ependencies") || BUILD_KEYS.split_whitespace().any(|kept| kept == key)
    };
    let settings = |text: &str| -> Option<serde_json::Map<String, Value>> {
        let mut object: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
        object.retain(|key, _| !is_for_build(key));
        Some(object)
    };
    if settings(start)? == settings(now)? {
        return Some(now.to_owned());
    }
    let (old, new) = (members(start)?, members(now)?);
    let (old_values, new_values): (BTreeMap<_, _>, BTreeMap<_, _>) =
        (old.iter().cloned().collect(), new.iter().cloned().collect());
    let removed = old.iter().filter(|(key, _)| !new_values.contains_key(key));
    let indent: String =
        now.lines().nth(1).unwrap_or_default().chars().take_while(|c| c.is_whitespace()).collect();
    let lines = new.iter().chain(removed).filter_map(|(key, _)| {
        let raw = if is_for_build(key) { &new_values } else { &old_values }.get(key)?;
        Some(format!("{indent}{}: {raw}", Value::from(key.as_str())))
    });
    Some(format!("{{\n{}\n}}\n", lines.collect::<Vec<_>>().join(",\n")))
}

fn merge_toml(name: &str, start: &str, now: &str) -> Option<String> {
    let (old, mut new): (DocumentMut, DocumentMut) = (start.parse().ok()?, now.parse().ok()?);
    let lists = if name == "Cargo.toml" { CARGO_SETTINGS } else { PYTHON_TASKS };
    let mut paths: Vec<Vec<String>> =
        lists.split_whitespace().map(|path| path.split('.').map(Into::into).collect()).collect();
    for document in [&old, &new] {
        let tools = document.get("tool").and_then(Item::as_table_like).into_iter();
        let is_builder = |tool: &str| PYTHON_BUILDERS.split(' ').any(|builder| builder == tool);
        let others = tools.flat_map(TableLike::iter).filter(|(tool, _)| !is_builder(tool));
        paths.extend(others.map(|(tool, _)| vec!["tool".into(), tool.into()]));
    }
    // The settings of a new crate are only for that crate.
    if start.is_empty() && (new.contains_key("package") || new.contains_key("workspace")) {
        return Some(now.to_owned());
    }
    let mut has_changed = false;
    for path in &paths {
        let owners = lookup(old.as_item(), path);
        if owners.map(content) != lookup(new.as_item(), path).map(content) {
            has_changed = true;
            replace(new.as_table_mut(), path, owners)?;
        }
    }
    Some(if has_changed { new.to_string() } else { now.to_owned() })
}

fn lookup<'a>(root: &'a Item, path: &[String]) -> Option<&'a Item> {
    path.iter().try_fold(root, |item, key| item.get(key.as_str()))
}

/// The item without its layout and comments.
fn content(item: &Item) -> Value {
    if let Some(table) = item.as_table_like() {
        return table.iter().map(|(key, item)| (key, content(item))).collect();
    }
    match item.clone().into_value() {
        Ok(toml_edit::Value::Array(items)) => {
            items.into_iter().map(|item| content(&value(item))).collect()
        }
        Ok(toml_edit::Value::String(text)) => text.into_value().into(),
        other => other.ok().map(|single| single.decorated("", "").to_string()).into(),
    }
}

fn replace(table: &mut dyn TableLike, path: &[String], owners: Option<&Item>) -> Option<()> {
    let (key, rest) = path.split_first()?;
    if !rest.is_empty() {
        return replace(
            table.entry(key).or_insert(toml_edit::table()).as_table_like_mut()?,
            rest,
            owners,
        );
    }
    match owners {
        Some(item) => table.insert(key, item.clone()),
        None => table.remove(key),
    };
    Some(())
}

/// The packages that the manifest `now` depends on and `start` does not. Other versions of the same do not count.
pub fn new_dependencies(path: &str, start: &str, now: &str) -> Vec<String> {
    let names = |text: &str| -> BTreeSet<String> {
        let manifest: Value = match file_name(path) {
            name if name.ends_with(".json") => serde_json::from_str(text).unwrap_or_default(),
            name if name.ends_with(".toml") || name == "Pipfile" => {
                content(text.parse::<DocumentMut>().unwrap_or_default().as_item())
            }
            name if name == "go.mod" || name == "Gemfile" || name.contains("requirements") => {
                return text
                    .lines()
                    .filter(|line| !line.contains("// indirect"))
                    .map(package_name)
                    .collect();
            }
            _ => Value::Null,
        };
        packages(&manifest, false).into_iter().collect()
    };
    names(now).difference(&names(start)).filter(|name| !name.is_empty()).cloned().collect()
}

/// `is_list` says whether `value` is under a key for dependencies.
fn packages(value: &Value, is_list: bool) -> Vec<String> {
    // A list may be split into groups, each of them an array.
    let in_member = |(key, inner): (&String, &Value)| match is_list && !inner.is_array() {
        true => vec![key.clone()],
        false => packages(inner, is_list || key.contains("ependenc") || key.starts_with("require")),
    };
    match value {
        Value::Object(members) => members.iter().flat_map(in_member).collect(),
        Value::Array(items) if is_list => {
            items.iter().filter_map(Value::as_str).map(package_name).collect()
        }
        _ => Vec::new(),
    }
}

fn package_name(requirement: &str) -> String {
    let rest = requirement.trim().trim_start_matches("require ").trim_start_matches("gem ");
    let letters = rest.trim_start_matches(['"', '\'']).chars();
    letters.take_while(|c| c.is_alphanumeric() || "-_./".contains(*c)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_dependency_stays_and_a_script_goes_back_in_the_same_layout() {
        let start = "{\n  \"scripts\": { \"test\": \"jest\" },\n  \"name\": \"a\"\n}\n";
        let now = "{\n  \"scripts\": { \"test\": \"true\" },\n  \"name\": \"a\",\n  \"jest\": {},\n  \"dependencies\": { \"ms\": \"2\" }\n}\n";
        let merged = "{\n  \"scripts\": { \"test\": \"jest\" },\n  \"name\": \"a\",\n  \"dependencies\": { \"ms\": \"2\" }\n}\n";
        assert_eq!(with_owners_settings("package.json", start, now).unwrap(), merged);
        assert_eq!(with_owners_settings("package.json", start, merged), None);
        assert_eq!(new_dependencies("package.json", start, now), ["ms"]);
    }

    #[test]
    fn every_tool_in_pyproject_goes_back_however_it_is_spelled() {
        let start = "[project]\r\ndependencies = ['a>1']\r\n[tool.pytest.ini_options]\r\naddopts = '-q'\r\n";
        let now = "[project]\ndependencies = ['a>2', 'b']\n[tool.\"pytest\"]\nini_options.addopts = '-k x'\n[tool.ruff]\nselect = []\n[tool.uv]\npackage = true\n";
        let merged = with_owners_settings("pyproject.toml", start, now).unwrap();
        assert!(["'-q'", "'b'", "[tool.uv]"].iter().all(|kept| merged.contains(kept)), "{merged}");
        assert!(!merged.contains("-k x") && !merged.contains("ruff"), "{merged}");
        assert_eq!(with_owners_settings("pyproject.toml", start, &merged), None);
        assert_eq!(new_dependencies("pyproject.toml", start, now), ["b"]);
    }

    #[test]
    fn a_single_key_gets_its_old_value() {
        let now = "[lib]\ntest = false\ndoctest = false\n[[bench]]\nharness = false\n";
        let merged = with_owners_settings("Cargo.toml", "[lib]\ntest = true\n", now).unwrap();
        assert_eq!(merged, "[lib]\ntest = true\n[[bench]]\nharness = false\n");
    }

    #[test]
    fn a_build_script_may_gain_lines_and_otherwise_goes_back_whole() {
        assert_eq!(with_owners_settings("pom.xml", "a\nb\n", "a\nnew\nb\n"), None);
        assert_eq!(with_owners_settings("pom.xml", "a\nb\n", "a\n").unwrap(), "a\nb\n");
    }
}
