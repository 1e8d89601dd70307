//! Which module of a crate uses which, read from its source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

/// A module's path from the root of its crate, or a path as the source spells it.
pub type ModulePath = Vec<String>;

#[derive(Default)]
struct Module {
    /// The name that each `use` binds, with the path that it stands for.
    imports: BTreeMap<String, ModulePath>,
    /// The paths in its code that start with `crate` or `super`.
    paths: Vec<ModulePath>,
}

pub struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    /// Reads the crate whose root is the file `root`, without its unit tests.
    pub fn read(root: &Path) -> Self {
        let mut all = Self(BTreeMap::new());
        all.add(Vec::new(), root, root.parent().unwrap());
        all
    }

    fn add(&mut self, path: ModulePath, file: &Path, dir: &Path) {
        let mut module = Module::default();
        for item in syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items {
            match item {
                Item::Use(import) => flatten(&import.tree, Vec::new(), &mut module.imports),
                Item::Mod(child) if child.ident == "tests" => {}
                Item::Mod(child) if child.content.is_none() => {
                    let name = child.ident.to_string();
                    let files = [dir.join(format!("{name}.rs")), dir.join(&name).join("mod.rs")];
                    let file = files.iter().find(|file| file.exists()).unwrap();
                    self.add(
                        [&path[..], std::slice::from_ref(&name)].concat(),
                        file,
                        &dir.join(&name),
                    );
                }
                // An inline module, such as a prelude, only gathers names.
                Item::Mod(_) => {}
                item => find_paths(item.to_token_stream(), &mut module.paths),
            }
        }
        self.0.insert(path, module);
    }

    pub fn top_modules(&self) -> BTreeSet<String> {
        self.0.keys().filter_map(|path| path.first().cloned()).collect()
    }

    /// Each pair of sibling modules of which the first, or a module in it, uses the second. A module
    /// and its own children are one unit: the parent has the trait, and a child the implementation.
    pub fn uses(&self) -> BTreeSet<(ModulePath, ModulePath)> {
        let mut uses = BTreeSet::new();
        for (from, module) in &self.0 {
            for path in module.imports.values().chain(&module.paths) {
                let Some(to) = self.home_of(from, path) else { continue };
                if let Some(depth) = from.iter().zip(&to).position(|(one, other)| one != other) {
                    uses.insert((from[..=depth].to_vec(), to[..=depth].to_vec()));
                }
            }
        }
        uses
    }

    /// The module that defines what `path` names in `from`, through any re-export. `None` if that is in
    /// another crate.
    fn home_of(&self, from: &ModulePath, path: &[String]) -> Option<ModulePath> {
        let mut at = from.clone();
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            let import = self.0[&at].imports.get(name).filter(|import| import[0] != *name);
            match (name.as_str(), import) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&child) => at = child,
                (_, Some(import)) => {
                    return self.home_of(&at, &[import, &path[index + 1..]].concat());
                }
                _ if index == 0 => return None,
                _ => break,
            }
        }
        Some(at)
    }
}

fn flatten(tree: &UseTree, mut path: ModulePath, imports: &mut BTreeMap<String, ModulePath>) {
    let (name, bound_as) = match tree {
        UseTree::Path(part) => {
            path.push(part.ident.to_string());
            return flatten(&part.tree, path, imports);
        }
        UseTree::Group(group) => {
            return group.items.iter().for_each(|item| flatten(item, path.clone(), imports));
        }
        UseTree::Name(name) if name.ident == "self" => {
            ("self".into(), path.last().unwrap().clone())
        }
        UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
        UseTree::Rename(rename) => (rename.ident.to_string(), rename.rename.to_string()),
        UseTree::Glob(_) => ("self".into(), path.join("::") + "::*"),
    };
    path.push(name);
    imports.insert(bound_as, path);
}

/// This reads tokens, so it also sees the paths within macros.
fn find_paths(tokens: TokenStream, paths: &mut Vec<ModulePath>) {
    let mut path = ModulePath::new();
    for token in tokens {
        match token {
            TokenTree::Ident(name) if !path.is_empty() || name == "crate" || name == "super" => {
                path.push(name.to_string());
            }
            TokenTree::Punct(mark) if mark.as_char() == ':' => {}
            token => {
                paths.extend((path.len() > 1).then(|| path.clone()));
                path.clear();
                if let TokenTree::Group(group) = token {
                    find_paths(group.stream(), paths);
                }
            }
        }
    }
    paths.extend((path.len() > 1).then_some(path));
}
