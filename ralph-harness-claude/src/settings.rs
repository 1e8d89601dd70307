//! The user's own settings for Claude Code, as far as the harness has to know them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use ralph_core::agent::harness::Options;
use ralph_core::process::Supervisor;
use ralph_core::text;
use serde_json::{Map, Value, json};

/// Commands that fetch a credential.
const HELPERS: [&str; 4] =
    ["apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"];
/// The other settings without which a call may reach no model, or the wrong one.
const MODEL_CHOICES: [&str; 2] = ["model", "modelOverrides"];
const LONGEST_FILE: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Settings {
    /// The CLI's directory, and its file of state.
    pub places: Option<(PathBuf, PathBuf)>,
    pub env: Vec<(String, String)>,
    /// The [`HELPERS`] and [`MODEL_CHOICES`] that are set.
    connection: Map<String, Value>,
    /// The rules that deny something, or ask about it when nobody is there to answer.
    denied: Vec<String>,
    /// Whether the user's checkout has settings that the run's directory lacks, since git ignores them.
    pub has_unseen_file: bool,
}

impl Settings {
    /// Reads the user's file, and the project's in the user's own checkout.
    ///
    /// An agent that works in place can write the project's files, and could send its reviewer to a
    /// server of its own. So of a file that has changed since `run_started`, only denials are taken.
    pub fn load(options: &Options, host: &Supervisor, run_started: Option<SystemTime>) -> Self {
        let path = |name: &str| options.var(host, name).map(PathBuf::from);
        let places = match (path("CLAUDE_CONFIG_DIR"), path("HOME")) {
            (Some(dir), _) => Some((dir.clone(), dir.join(".claude.json"))),
            (None, Some(home)) => Some((home.join(".claude"), home.join(".claude.json"))),
            (None, None) => None,
        };
        let mut settings = Self { places: places.clone(), ..Self::default() };
        if let Some((dir, _)) = &places {
            let file = read(&dir.join("settings.json"));
            settings.add_connection(&file);
            settings.add_denials(&file, &[dir]);
        }
        for name in [".claude/settings.json", ".claude/settings.local.json"] {
            let path = host.project().join(name);
            let file = read(&path);
            settings.add_denials(&file, &[host.dir(), host.project()]);
            let is_in_place = host.dir() == host.project();
            settings.has_unseen_file |= !file.is_null() && !host.dir().join(name).exists();
            if !(is_in_place && run_started.is_some_and(|start| has_changed_since(&path, start))) {
                settings.add_connection(&file);
            }
        }
        settings
    }

    fn add_connection(&mut self, file: &Value) {
        for (name, value) in file["env"].as_object().into_iter().flatten() {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            self.env.push((name.clone(), value));
        }
        for key in HELPERS.iter().chain(&MODEL_CHOICES) {
            if let Some(value) = file.get(key) {
                self.connection.insert((*key).into(), value.clone());
            }
        }
    }

    /// A path with one slash before it starts in a directory that depends on the file. The CLI will not
    /// know the file, so such a rule is repeated with each of `roots` spelled out.
    fn add_denials(&mut self, file: &Value, roots: &[&Path]) {
        for kind in ["deny", "ask"] {
            let rules = file["permissions"][kind].as_array().into_iter().flatten();
            for rule in rules.filter_map(Value::as_str) {
                self.denied.push(rule.to_owned());
                if let Some((tool, path)) = rule.split_once("(/").filter(|_| !rule.contains("(//"))
                {
                    self.denied.extend(
                        roots.iter().map(|root| format!("{tool}(/{}/{path}", root.display())),
                    );
                }
            }
        }
    }

    pub fn var(&self, name: &str) -> Option<&str> {
        self.env.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Whether the CLI's own login is to a Console account, which is billed by the token.
    pub fn has_console_key(&self) -> bool {
        self.places.as_ref().is_some_and(|(_, state)| read(state)["primaryApiKey"].is_string())
    }

    pub fn has_key_helper(&self) -> bool {
        self.connection.contains_key("apiKeyHelper")
    }

    /// For `--settings`, where the CLI would not read them itself. The variables are not in it,
    /// since anyone on the machine can read a command's arguments.
    pub fn to_hand_over(&self) -> Map<String, Value> {
        let mut settings = self.connection.clone();
        if !self.denied.is_empty() {
            settings.insert("permissions".into(), json!({ "deny": self.denied }));
        }
        settings
    }

    /// The files that the helpers and the variables name, such as a script or a certificate.
    pub fn named_files(&self, home: &str) -> Vec<PathBuf> {
        let helpers = HELPERS.iter().filter_map(|key| self.connection.get(*key)?.as_str());
        let mut words: Vec<&str> = self.env.iter().map(|(_, value)| value.as_str()).collect();
        for helper in helpers {
            // A path with a space in it stands between quotes.
            words.extend(helper.split_whitespace().chain(helper.split(['"', '\''])));
        }
        let mut files: Vec<PathBuf> = Vec::new();
        for word in words {
            let word = word.replace(['"', '\''], "");
            let in_home =
                ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
            let path =
                in_home.map_or_else(|| PathBuf::from(&word), |rest| Path::new(home).join(rest));
            if path.is_absolute() && path.is_file() && !files.contains(&path) {
                files.push(path);
            }
        }
        files
    }

    /// Allow rules for the skills and the MCP servers that the user has set up.
    pub fn extra_tools(&self, project: &Path) -> Vec<String> {
        let mut tools: Vec<String> = Vec::new();
        let mut files: Vec<Value> = vec![read(&project.join(".mcp.json"))];
        let mut skill_dirs: Vec<PathBuf> = vec![project.join(".claude/skills")];
        if let Some((dir, state)) = &self.places {
            let state = read(state);
            files.extend([state["projects"][&*project.to_string_lossy()].clone(), state]);
            skill_dirs.push(dir.join("skills"));
        }
        if skill_dirs.iter().any(|dir| dir.is_dir()) {
            tools.push("Skill".into());
        }
        for file in &files {
            for (server, _) in file["mcpServers"].as_object().into_iter().flatten() {
                let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
                tools.push(format!("mcp__{}", server.replace(|letter| !is_plain(letter), "_")));
            }
        }
        tools
    }
}

/// The CLI passes over a file that it cannot read, and so does this.
fn read(path: &Path) -> Value {
    let is_readable =
        fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() < LONGEST_FILE);
    let bytes = if is_readable { fs::read(path).unwrap_or_default() } else { Vec::new() };
    serde_json::from_str(&text::decode(&bytes).unwrap_or_default()).unwrap_or_default()
}

fn has_changed_since(path: &Path, time: SystemTime) -> bool {
    // Linux stamps files with a clock that is up to one tick of 10 ms behind.
    let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64 - 20;
    // The agent could make the file a link to an old file.
    let is_new = |file: fs::Metadata| file.ctime() * 1000 + file.ctime_nsec() / 1_000_000 > millis;
    fs::metadata(path).is_ok_and(is_new) || fs::symlink_metadata(path).is_ok_and(is_new)
}
