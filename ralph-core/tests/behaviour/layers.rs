//! The table of layers in `docs/architecture.md` is true.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn source_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// Each module's row, counted from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(source_dir().join("../../docs/architecture.md")).unwrap();
    let table = page.split("| Module | Job |").nth(1).unwrap().split("\n\n").next().unwrap();
    let mut rows = BTreeMap::new();
    for (row, line) in table.lines().enumerate() {
        for module in captures(r"`(\w+)`", line.split('|').nth(1).unwrap_or_default()) {
            assert_eq!(rows.insert(module, row), None, "{line}");
        }
    }
    rows
}

/// The code of a file or a directory, without comments and unit tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap_or_default();
    let lines = text.split("#[cfg(test)]").next().unwrap().lines();
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The modules that `module` uses, also through a name that the crate's root exports.
fn imports(module: &str, root: &str) -> BTreeSet<String> {
    let dir = source_dir();
    let code = code(&dir.join(module)) + &code(&dir.join(format!("{module}.rs")));
    let mut names = captures(r"\bcrate::(\w+)", &code);
    for group in captures(r"\bcrate::\{([^;]*)\};", &code) {
        names.extend(captures(r"(?:^|,)\s*(\w+)", &group));
    }
    let home = |name: String| {
        let exports = captures(&format!(r"(?m)^(?:pub )?use (\w+)::[^;]*\b{name}\b"), root);
        exports.into_iter().next().unwrap_or(name)
    };
    names.into_iter().map(home).filter(|name| name != module && name != "async_trait").collect()
}

#[test]
fn every_module_has_a_row_and_imports_only_from_the_rows_below() {
    let (rows, root) = (rows(), code(&source_dir().join("lib.rs")));
    let modules: BTreeSet<String> = captures(r"mod (\w+);", &root).into_iter().collect();
    assert_eq!(rows.keys().cloned().collect::<BTreeSet<_>>(), modules);
    for module in &modules {
        for import in imports(module, &root) {
            assert!(rows[&import] > rows[module], "`{module}` imports `{import}`");
        }
    }
}
