//! What `docs/architecture.md` says of the crates and their modules is true.
#![allow(missing_docs, clippy::unwrap_used)]

mod modules;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use modules::{Crate, ModulePath};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The directory of each crate that users get.
fn crates() -> Vec<PathBuf> {
    let parents = ["", "foundation", "extensions", "fleet"].map(|dir| repository().join(dir));
    let mut dirs: Vec<PathBuf> = parents.iter().flat_map(|dir| entries(dir)).collect();
    dirs.retain(|dir| dir.file_name().unwrap().to_string_lossy().starts_with("ralph-"));
    assert!(dirs.len() >= 17, "{dirs:?}");
    dirs
}

fn source(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).iter().map(|entry| source(entry)).collect();
    }
    fs::read_to_string(path).unwrap()
}

/// The uses that are part of a cycle.
fn in_cycles(uses: &BTreeSet<(ModulePath, ModulePath)>) -> Vec<String> {
    let reaches = |start: &ModulePath, goal: &ModulePath| {
        let mut reached = BTreeSet::from([start]);
        while uses.iter().any(|(from, to)| reached.contains(from) && reached.insert(to)) {}
        reached.contains(goal)
    };
    let cyclic = uses.iter().filter(|(from, to)| reaches(to, from));
    cyclic.map(|(from, to)| format!("{} uses {}", from.join("::"), to.join("::"))).collect()
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let mut found: Vec<String> = Vec::new();
    for dir in crates() {
        let roots = ["src/lib.rs", "src/main.rs"].map(|root| dir.join(root));
        let uses = Crate::read(roots.iter().find(|root| root.exists()).unwrap()).uses();
        let name = dir.file_name().unwrap().display();
        found.extend(in_cycles(&uses).iter().map(|pair| format!("{name}: {pair}")));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_cycle_is_found_through_a_re_export_a_macro_and_past_a_string_that_looks_like_a_test() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("b")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use b::B;"),
        ("a.rs", "const A: &str = \"#[cfg(test)]\"; use crate::{B, c::C};"),
        ("b/mod.rs", "mod inner; pub struct B;"),
        ("b/inner.rs", "fn show() { println!(\"{}\", super::super::a::A); }"),
        ("c.rs", "pub struct C; #[cfg(test)] mod tests { use crate::a::A; }"),
    ] {
        fs::write(dir.path().join(file), text).unwrap();
    }
    assert_eq!(
        in_cycles(&Crate::read(&dir.path().join("lib.rs")).uses()),
        ["a uses b", "b uses a"]
    );
}

#[test]
fn every_module_of_the_core_has_a_row_and_uses_only_the_rows_below() {
    let page = source(&repository().join("docs/architecture.md"));
    let table = page.split("| Module | Job |").nth(1).unwrap().split("\n\n").next().unwrap();
    let mut rows: BTreeMap<String, usize> = BTreeMap::new();
    for (row, line) in table.lines().enumerate() {
        for module in line.split('|').nth(1).unwrap_or_default().split('`').skip(1).step_by(2) {
            assert_eq!(rows.insert(module.into(), row), None, "{line}");
        }
    }
    let core = Crate::read(&repository().join("ralph-core/src/lib.rs"));
    assert_eq!(rows.keys().cloned().collect::<BTreeSet<_>>(), core.top_modules());
    for (from, to) in core.uses().iter().filter(|(from, _)| from.len() == 1) {
        assert!(rows[&to[0]] > rows[&from[0]], "`{}` uses `{}`", from[0], to[0]);
    }
}

#[test]
fn the_foundation_depends_only_on_itself() {
    let dirs = entries(&repository().join("foundation"));
    for dir in &dirs {
        let manifest = source(&dir.join("Cargo.toml"));
        for line in manifest.lines().filter(|line| line.starts_with("ralph-")) {
            let name = line.split([' ', '.']).next().unwrap();
            assert!(dirs.iter().any(|dir| dir.ends_with(name)), "{}: {line}", dir.display());
        }
    }
}

#[test]
fn no_crate_hides_public_items() {
    for dir in crates() {
        assert!(!source(&dir.join("src")).contains("doc(hidden)"), "{}", dir.display());
    }
}
