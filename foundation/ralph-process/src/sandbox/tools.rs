//! Finds the toolchains that a sandbox has to show, although they lie in a directory that it hides.

use std::fs;
use std::path::{Path, PathBuf};

use ralph_support::fs::read_file;
use ralph_support::secrets;

use super::Confinement;
use crate::environment::CERTIFICATE_VARIABLES;

/// Read-only, in the home. Files that hold registry tokens are left out.
const TOOLCHAINS: &[&str] = &[
    ".rustup",
    ".cargo/bin",
    ".nvm",
    ".volta",
    ".bun/bin",
    ".deno/bin",
    ".pyenv",
    ".rbenv",
    ".asdf",
    ".sdkman",
    ".local/lib",
    ".local/share/mise",
    ".local/share/uv/python",
    ".cache/ms-playwright",
];

/// Each of these moves one of the [`TOOLCHAINS`].
const TOOLCHAIN_VARIABLES: &[&str] = &[
    "RUSTUP_HOME",
    "GOROOT",
    "JAVA_HOME",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "NVM_DIR",
    "VOLTA_HOME",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
];

/// Files in the home that choose a tool's version or its package registry.
const SETTINGS: &[&str] = &[
    ".cargo/config.toml",
    ".cargo/config",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".config/pip/pip.conf",
    ".pip/pip.conf",
    ".config/uv/uv.toml",
    ".config/go/env",
    ".condarc",
    ".tool-versions",
    ".asdfrc",
    ".config/mise/config.toml",
];

/// A directory with one of these is a whole installation: of conda, Python, Homebrew, Go or Java.
const PREFIX_MARKERS: &[&str] = &["conda-meta", "pyvenv.cfg", "Cellar", "pkg/tool", "lib/modules"];

/// Every path that the command's tools may need. `is_searched` picks the entries of `PATH` to look around.
pub(super) fn paths(command: &Confinement, is_searched: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let mut tools: Vec<PathBuf> = Vec::new();
    for dir in command.var("PATH").iter().flat_map(std::env::split_paths) {
        // WSL adds Windows's own programs, which are slow to list and run outside any sandbox.
        if is_searched(&dir) && !dir.starts_with("/mnt/c") {
            tools.extend(linked_installations(&dir));
            tools.extend(libraries_beside(&dir));
            tools.push(dir);
        }
    }
    let variables = CERTIFICATE_VARIABLES.iter().chain(TOOLCHAIN_VARIABLES);
    tools.extend(variables.filter_map(|name| command.var(name)).flat_map(std::env::split_paths));
    for program in command.scripts.iter().chain([&command.program]) {
        if is_searched(program) && program.is_file() {
            tools.extend(installation(program));
            tools.push(program.clone());
        }
    }
    tools.extend(fs::canonicalize("/etc/resolv.conf"));
    if let Some(home) = command.home() {
        tools.extend(TOOLCHAINS.iter().map(|path| home.join(path)));
    }
    tools
}

/// Each file of tools' settings in `home`. One that holds a secret comes with its text without that.
pub(super) fn settings(home: &Path) -> Vec<(&'static str, Option<String>)> {
    let read = |name: &'static str| {
        let bytes = read_file(&home.join(name)).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // A registry stays without its login, or the tool would ask the public one for private names.
        let without_logins = secrets::without_logins(&text);
        let kept: String =
            without_logins.split_inclusive('\n').filter(|line| !sets_secret(line)).collect();
        Some((name, (kept != text).then_some(kept)))
    };
    SETTINGS.iter().copied().filter_map(read).collect()
}

fn sets_secret(line: &str) -> bool {
    let (name, value) = line.split_once('=').or(line.split_once(": ")).unwrap_or(("", line));
    let name = name.trim();
    secrets::is_secret_name(name)
        || name == "npmAuthIdent"
        || secrets::holds_secret(value.trim().trim_matches(['"', '\'']))
}

/// A program in `PREFIX/bin` loads its libraries from `PREFIX/lib`.
fn libraries_beside(bin: &Path) -> Vec<PathBuf> {
    let Some(prefix) = bin.parent().filter(|_| bin.ends_with("bin") || bin.ends_with("condabin"))
    else {
        return Vec::new();
    };
    if PREFIX_MARKERS.iter().any(|marker| prefix.join(marker).exists()) {
        return vec![prefix.to_owned()];
    }
    ["lib", "lib64", "libexec", "include"].map(|name| prefix.join(name)).into()
}

/// What the links in a directory of programs lead to. npm, pipx and uv install tools that way.
fn linked_installations(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let programs = links.map(|link| link.path()).filter(|link| which::which(link).is_ok());
    programs.filter_map(|program| installation(&program)).collect()
}

/// What a program needs of its own files: its npm tree or its environment, or else itself.
fn installation(program: &Path) -> Option<PathBuf> {
    let real = program.canonicalize().ok()?;
    let modules = real.ancestors().filter(|dir| dir.ends_with("node_modules")).last();
    let is_prefix = |dir: &&Path| PREFIX_MARKERS.iter().any(|marker| dir.join(marker).exists());
    Some(modules.or(real.ancestors().nth(2).filter(is_prefix)).unwrap_or(&real).to_owned())
}
