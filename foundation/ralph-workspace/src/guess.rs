//! Guesses how to install and test a project, from its files.

use std::path::Path;

use ralph_support::{beneath, text};
use toml::{Table, Value};

/// How to install and test a project.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commands {
    /// What runs its tests.
    pub gate: String,
    /// What a new clone needs before the gate can run.
    pub setup: Option<String>,
}

fn commands(gate: &str, setup: &str) -> Commands {
    Commands { gate: gate.into(), setup: (!setup.is_empty()).then(|| setup.into()) }
}

fn exists(dir: &Path, name: &str) -> bool {
    dir.join(name).symlink_metadata().is_ok()
}

fn read(dir: &Path, name: &str) -> String {
    beneath::read(dir, name.as_ref())
        .ok()
        .and_then(|bytes| text::decode(&bytes))
        .unwrap_or_default()
}

/// The commands for the project in `dir`, if it is of a kind that is known. Blocks.
pub fn guess(dir: &Path) -> Option<Commands> {
    const PYTHON: [&str; 6] = [
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "requirements.txt",
        "pytest.ini",
        "conftest.py",
    ];
    let is_python = PYTHON.iter().any(|name| exists(dir, name));
    if exists(dir, "Cargo.toml") {
        return Some(commands("cargo test --workspace --no-fail-fast", ""));
    }
    if exists(dir, "go.mod") {
        return Some(commands("go test -v ./...", ""));
    }
    // A Python project may have a `package.json` only for its formatter or its web pages.
    let package: serde_json::Value =
        serde_json::from_str(&read(dir, "package.json")).unwrap_or_default();
    if exists(dir, "package.json") && (package["scripts"]["test"].is_string() || !is_python) {
        return Some(node(dir, &package));
    }
    is_python.then(|| python(dir))
}

fn node(dir: &Path, package: &serde_json::Value) -> Commands {
    let manager = package["packageManager"].as_str().unwrap_or_default();
    let uses = |name: &str, lock: &str| {
        manager.starts_with(name) || (manager.is_empty() && exists(dir, lock))
    };
    let frozen = |lock: &str, flag: &'static str| if exists(dir, lock) { flag } else { "" };
    if uses("pnpm", "pnpm-lock.yaml") {
        return commands(
            "pnpm test",
            &format!("pnpm install{}", frozen("pnpm-lock.yaml", " --frozen-lockfile")),
        );
    }
    if uses("yarn", "yarn.lock") {
        let is_classic = manager.starts_with("yarn@1")
            || (manager.is_empty() && !read(dir, "yarn.lock").contains("__metadata"));
        let flag = if is_classic { " --frozen-lockfile" } else { " --immutable" };
        return commands("yarn test", &format!("yarn install{}", frozen("yarn.lock", flag)));
    }
    if uses("bun", "bun.lock") || uses("bun", "bun.lockb") {
        let gate = if package["scripts"]["test"].is_string() { "bun run test" } else { "bun test" };
        let is_locked = exists(dir, "bun.lock") || exists(dir, "bun.lockb");
        return commands(
            gate,
            if is_locked { "bun install --frozen-lockfile" } else { "bun install" },
        );
    }
    let is_locked = exists(dir, "package-lock.json") || exists(dir, "npm-shrinkwrap.json");
    commands("npm test", if is_locked { "npm ci" } else { "npm install --no-package-lock" })
}

/// What `pyproject.toml` says about pytest.
struct Project(Value);

impl Project {
    fn get(&self, path: &str) -> Option<&Value> {
        path.split('.').try_fold(&self.0, |value, key| value.get(key))
    }

    fn has_pytest(&self, path: &str) -> bool {
        self.get(path).is_some_and(|value| value.to_string().contains("pytest"))
    }

    /// The entry of a table of groups that holds pytest. One named for tests is the smallest.
    fn group_with_pytest(&self, path: &str) -> Option<&str> {
        let groups = self.get(path)?.as_table()?.iter();
        let names = groups
            .filter(|(_, group)| group.to_string().contains("pytest"))
            .map(|(name, _)| name.as_str());
        let is_plain = |name: &&str| {
            name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
        };
        names.filter(is_plain).min_by_key(|name| (!name.starts_with("test"), name.len()))
    }
}

fn python(dir: &Path) -> Commands {
    let project =
        Project(Value::Table(read(dir, "pyproject.toml").parse::<Table>().unwrap_or_default()));
    let group = project.group_with_pytest("dependency-groups");
    let extra = project.group_with_pytest("project.optional-dependencies");
    if exists(dir, "uv.lock") || (project.get("tool.uv").is_some() && !exists(dir, "poetry.lock")) {
        let is_default = project.has_pytest("tool.uv.dev-dependencies")
            || project.has_pytest("project.dependencies");
        let choice = match (group, extra) {
            (Some("dev"), _) => String::new(),
            (Some(group), _) => format!(" --group {group}"),
            (None, Some(extra)) => format!(" --extra {extra}"),
            (None, None) => String::new(),
        };
        let with =
            if group.is_some() || extra.is_some() || is_default { "" } else { " --with pytest" };
        return commands(
            &format!("uv run{choice}{with} python -m pytest"),
            &format!("uv sync{choice}"),
        );
    }
    if exists(dir, "poetry.lock") || project.get("tool.poetry").is_some() {
        // An environment within the run's directory is removed with it.
        let mut setup = String::from("POETRY_VIRTUALENVS_IN_PROJECT=true poetry install");
        if let Some(group) = project.group_with_pytest("tool.poetry.group").or(group) {
            setup += &format!(" --with {group}");
        } else if let Some(extra) = extra {
            setup += &format!(" --extras {extra}");
        } else if !project.has_pytest("tool.poetry") {
            setup += " && poetry run pip install -q pytest";
        }
        return commands("poetry run python -m pytest", &setup);
    }
    commands(".venv/bin/python -m pytest", &pip_setup(dir, &project, group, extra))
}

fn pip_setup(dir: &Path, project: &Project, group: Option<&str>, extra: Option<&str>) -> String {
    const REQUIREMENTS: [&str; 7] = [
        "requirements.txt",
        "requirements-dev.txt",
        "requirements_dev.txt",
        "requirements-test.txt",
        "dev-requirements.txt",
        "test-requirements.txt",
        "requirements/tests.txt",
    ];
    let mut setup = String::from("python3 -m venv .venv");
    if group.is_some() {
        setup += " && .venv/bin/pip install -q 'pip>=25.1'";
    }
    setup += " && .venv/bin/pip install -q pytest";
    for file in REQUIREMENTS.iter().filter(|file| exists(dir, file)) {
        setup += &format!(" -r {file}");
    }
    if let Some(group) = group {
        setup += &format!(" --group {group}");
    }
    if exists(dir, "setup.py") || project.get("build-system").is_some() {
        setup += &extra.map_or(" -e .".into(), |extra| format!(" -e '.[{extra}]'"));
    }
    setup
}
