//! A pinned CLI with a scratch home, a dummy key, a scripted model and a project to work on.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ralph_core::LoopBuilder;
use ralph_core::agent::ErrorKind;
use ralph_core::prelude::*;
use ralph_core::process::Environment;
use ralph_core::testing::conformance::{Scenario, Stage};
use ralph_harness_acp::Acp;
use ralph_harness_amp::Amp;
use ralph_harness_claude::Claude;
use ralph_harness_codex::Codex;
use ralph_harness_opencode::OpenCode;
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard};

use crate::gemini::Gemini;
use crate::model::{Model, Script, Work};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cli {
    Amp,
    Claude,
    Codex,
    OpenCode,
    /// Through the example of a harness.
    Gemini,
    GeminiAcp,
    OpenCodeAcp,
}

pub struct Rig {
    pub cli: Cli,
    pub model: Model,
    /// The variables of [`vars`](Self::vars) to leave out.
    pub unset: Vec<&'static str>,
    dir: tempfile::TempDir,
    /// Each CLI takes a core and up to 600 MB, and some tests measure time.
    _alone: MutexGuard<'static, ()>,
}

/// A program that `scripts/install-tools` installed. One on `PATH` is never used.
pub fn tool(name: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let tool = root.join(".tools/node_modules/.bin").join(name);
    assert!(tool.exists(), "{name} is missing; run scripts/install-tools");
    tool
}

impl Rig {
    pub async fn new(cli: Cli, script: Script) -> Self {
        static ALONE: Mutex<()> = Mutex::const_new(());
        let _alone = ALONE.lock().await;
        // By default Codex may write in /tmp, which would hide a directory that it was not given.
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let rig = Self { cli, model: Model::start(script).await, unset: Vec::new(), dir, _alone };
        rig.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
        rig.configure();
        rig.write("project/README.md", "A project.\n");
        for command in ["init -q -b main", "add .", "commit -qm Start"] {
            rig.git(command);
        }
        rig
    }

    /// The settings are files in the home, so a sandbox has to be told to show them.
    fn configure(&self) {
        let url = format!("{}/v1", self.model.url());
        let codex = format!(
            r#"model_provider = "mock"
            analytics.enabled = false
            features.plugins = false
            # Stopped in a command, its sandbox leaves empty directories wherever it may write.
            sandbox_workspace_write.exclude_slash_tmp = true
            [model_providers.mock]
            name = "mock"
            base_url = "{url}"
            env_key = "CODEX_API_KEY"
            request_max_retries = 0"#
        );
        self.write("home/.codex/config.toml", &codex);
        self.write("home/.claude.json", "{}");
        self.write("home/.claude/settings.json", "{}");
        let model = json!({"cost": {"input": 3, "output": 15, "cache_read": 0.3}});
        let options = json!({"baseURL": url, "apiKey": "{env:MOCK_API_KEY}"});
        let mock =
            json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": model}});
        let opencode =
            json!({"$schema": "https://opencode.ai/config.json", "provider": {"mock": mock}});
        self.write("home/.config/opencode/opencode.json", &opencode.to_string());
        let gemini = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": false},
        });
        self.write("home/.gemini/settings.json", &gemini.to_string());
    }

    /// All that a child gets. Of the host's variables, that is `PATH` alone.
    pub fn vars(&self) -> Vec<(&'static str, String)> {
        let url = self.model.url();
        let own: &[(&str, &str)] = match self.cli {
            Cli::Claude => &[
                ("ANTHROPIC_API_KEY", "dummy"),
                ("ANTHROPIC_BASE_URL", &url),
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ],
            Cli::Amp => &[("AMP_API_KEY", "dummy"), ("AMP_URL", &url)],
            Cli::Codex => &[("CODEX_API_KEY", "dummy")],
            Cli::OpenCode | Cli::OpenCodeAcp => &[
                ("MOCK_API_KEY", "dummy"),
                ("OLLAMA_HOST", &url),
                ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
                ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
                ("npm_config_offline", "true"),
            ],
            Cli::Gemini | Cli::GeminiAcp => {
                &[("GEMINI_API_KEY", "dummy"), ("GOOGLE_GEMINI_BASE_URL", &url)]
            }
        };
        let home = self.path("home").display().to_string();
        let own = own
            .iter()
            .filter(|(name, _)| !self.unset.contains(name))
            .map(|(name, value)| (*name, (*value).to_owned()));
        own.chain([("PATH", env::var("PATH").unwrap()), ("HOME", home)]).collect()
    }

    pub fn with_access(&self, access: Access) -> Box<dyn Agent> {
        macro_rules! pinned {
            ($agent:expr, $name:literal, $model:literal) => {
                Box::new($agent.program(tool($name)).model($model).access(access))
            };
        }
        match self.cli {
            Cli::Amp => pinned!(Amp::new(), "amp", "high"),
            Cli::Claude => pinned!(Claude::new(), "claude", "claude-sonnet-5-6"),
            Cli::Codex => {
                pinned!(Codex::new().prices("3,15,0.3".parse().unwrap()), "codex", "gpt-5.5")
            }
            Cli::OpenCode => pinned!(OpenCode::new(), "opencode", "mock/m"),
            Cli::Gemini => pinned!(Gemini::new(), "gemini", "gemini-2.5-pro"),
            Cli::GeminiAcp => {
                pinned!(
                    Acp::gemini().prices("3,15,0.3".parse().unwrap()),
                    "gemini",
                    "gemini-2.5-pro"
                )
            }
            Cli::OpenCodeAcp => {
                let agent = Acp::shell(format!("'{}' acp", tool("opencode").display()));
                Box::new(agent.credential("MOCK_API_KEY").model("mock/m").access(access))
            }
        }
    }

    /// A loop in a worktree of the project, with its journal in `state`.
    pub fn builder(&self, agent: impl Agent + 'static) -> LoopBuilder {
        let worktree = Git::worktree(self.path("project")).under(self.path("worktrees"));
        Loop::builder(agent, Prompt::text("Take the next step."), worktree)
            .environment(self.environment())
            .store(FileStore::new(self.path("state")))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Runs git in the project.
    pub fn git(&self, args: &str) -> String {
        let mut git = std::process::Command::new("git");
        git.args(args.split(' ')).current_dir(self.path("project")).env_clear().envs(self.vars());
        let output = git.output().unwrap();
        assert!(output.status.success(), "git {args}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

#[async_trait]
impl Stage for Rig {
    async fn agent(&mut self, scenario: Scenario) -> Box<dyn Agent> {
        self.model.play(match scenario {
            Scenario::Work { remark, command, message, tokens, .. } => {
                Script::Work(Work { remark, command, message, tokens })
            }
            Scenario::Refuse(kind) if self.cli == Cli::OpenCodeAcp => Script::RefuseBriefly(kind),
            Scenario::Refuse(kind) => Script::Refuse(kind),
            other => panic!("no script for {other:?}"),
        });
        self.with_access(Access::Workspace)
    }

    async fn requests(&mut self) -> Vec<String> {
        // In ACP mode, OpenCode asks for a title too.
        let texts = self.model.asked().into_iter().map(|asked| asked.text);
        texts.filter(|text| !text.contains("You are a title generator")).collect()
    }

    fn environment(&self) -> Environment {
        Environment::from_vars(self.vars()).pass("npm_config_offline")
    }

    fn knows_all_tokens(&self) -> bool {
        self.cli != Cli::OpenCodeAcp
    }

    fn errors(&self) -> Vec<ErrorKind> {
        use ErrorKind::*;
        match self.cli {
            // Its stream and exit code tell neither an empty account nor a full context apart.
            Cli::Gemini | Cli::GeminiAcp => vec![Auth, UnknownModel, RateLimit, Outage],
            _ => vec![Auth, Billing, UnknownModel, RateLimit, Outage, ContextFull],
        }
    }
}
