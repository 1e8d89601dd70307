//! Calls git so that it runs none of the repository's code and believes none of its shortcuts.

use std::ffi::OsString;
use std::sync::LazyLock;
use std::time::Duration;

use ralph_process::{Command, Output};
use ralph_support::text::{self, Excerpt};
use ralph_support::{BoxError, lock};
use regex::Regex;

use super::{Identity, Paths, Repo, fields};
use crate::git::failure;

const SETTINGS: &[(&str, &str)] = &[
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("core.untrackedCache", "false"),
    ("core.splitIndex", "false"),
    ("index.sparse", "false"),
    ("core.ignoreStat", "false"),
    ("core.trustCtime", "true"),
    ("core.checkStat", "default"),
    ("core.safecrlf", "false"),
    ("core.quotePath", "false"),
    ("submodule.recurse", "false"),
    ("log.showSignature", "false"),
];

/// The only inherited `GIT_*` variables that do not redirect or alter a command.
const INHERITED: &[&str] =
    &["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"];

/// Whether a content filter is Git LFS or git-crypt, as they install themselves.
pub(in crate::git) fn stock_filter(command: &str) -> bool {
    static STOCK: LazyLock<Regex> = LazyLock::new(|| {
        text::pattern(
            r#"(?x-u) ^(?: git-lfs\ (?:clean\ --\ %f|smudge(?:\ --skip)?\ --\ %f|filter-process(?:\ --skip)?)
            | "?(?:/(?:usr|opt)/[\w/]*/)?git-crypt"?\ (?:clean|smudge)(?:\ --key-name=[\w-]+)? )$"#,
        )
    });
    STOCK.is_match(command)
}

impl Repo {
    /// The settings that the user gives git through `GIT_CONFIG_COUNT`.
    pub(super) fn settings_in_variables(&self) -> Vec<(String, String)> {
        let get = |name: &str| {
            Some(self.supervisor.environment().get(name)?.to_string_lossy().into_owned())
        };
        let count: usize =
            get("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
        let setting = |number: usize| {
            Some((
                get(&format!("GIT_CONFIG_KEY_{number}"))?,
                get(&format!("GIT_CONFIG_VALUE_{number}")).unwrap_or_default(),
            ))
        };
        (0..count).map_while(setting).collect()
    }

    /// `git config`, as the user's own git would answer.
    pub fn users_config<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Command {
        let variables = setting_variables(0, self.settings_in_variables());
        variables.into_iter().fold(self.git(["config"]).args(args), |command, (name, value)| {
            command.env(name, value)
        })
    }

    /// A git command that names its directories, so that no file in the tree can redirect it.
    pub fn git<S: Into<OsString>>(&self, args: impl IntoIterator<Item = S>) -> Command {
        self.in_this_repository(self.administer(args))
    }

    /// A shell script in which `"$0"` is git, as [`git`](Self::git) would run it.
    pub fn script(&self, script: &str) -> Command {
        self.in_this_repository(self.with_settings(Command::shell(script).arg(&self.program)))
    }

    /// A git command that finds the repository by itself, as `git worktree` must.
    pub fn administer<S: Into<OsString>>(&self, args: impl IntoIterator<Item = S>) -> Command {
        self.with_settings(Command::new(&self.program).args(args))
    }

    fn in_this_repository(&self, command: Command) -> Command {
        let command = command.env("GIT_WORK_TREE", &self.top);
        command.env("GIT_DIR", &self.git_dir).env("GIT_COMMON_DIR", &self.common_dir)
    }

    fn with_settings(&self, command: Command) -> Command {
        let mut command = self.without_redirection(command);
        let fixed = SETTINGS.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned()));
        for (name, value) in setting_variables(0, fixed.chain(self.pinned_settings())) {
            command = command.env(name, value);
        }
        command
    }

    pub fn pinned_settings(&self) -> Vec<(String, String)> {
        lock(&self.pinned).clone()
    }

    /// Removes the variables that would redirect git or alter what it does.
    fn without_redirection(&self, mut command: Command) -> Command {
        for name in self.supervisor.environment().names() {
            if name.starts_with("GIT_") && !INHERITED.contains(&name) {
                command = command.env_remove(name);
            }
        }
        for (variable, value) in Identity::of_ralph().variables() {
            command = command.env(variable, value);
        }
        command
            .never_detaches()
            .unmasked()
            .env("LC_ALL", "C")
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_ALLOW_PROTOCOL", "none")
    }

    /// Switches off every content filter and merge driver that is configured now, except the
    /// [stock](stock_filter) ones. One may be a script in the tree, and these commands run outside the sandbox.
    pub async fn disarm_filters(&self) -> Result<(), BoxError> {
        self.disarm(r"^(filter\..*\.(clean|smudge|process)|merge\..*\.driver|hook\..*\.command)$")
            .await
    }

    /// Pins each setting whose key matches the pattern `keys` to one that runs nothing.
    pub(super) async fn disarm(&self, keys: &str) -> Result<(), BoxError> {
        let ask = self.git(["config", "-z", "--get-regexp", keys]);
        let found = self.answer(ask).await?.unwrap_or_default();
        let mut pinned = lock(&self.pinned);
        for (key, command) in found.split('\0').filter_map(|entry| entry.split_once('\n')) {
            let name = key.rsplit_once('.').map_or(key, |(name, _)| name);
            let harmless = match key.split('.').next() {
                Some("hook") => vec![(format!("{name}.enabled"), "false")],
                Some("merge") => vec![(key.to_owned(), "git merge-file %A %O %B")],
                _ if stock_filter(command) => Vec::new(),
                _ => vec![(key.to_owned(), ""), (format!("{name}.required"), "false")],
            };
            for (key, value) in harmless {
                if !pinned.iter().any(|(known, _)| *known == key) {
                    pinned.push((key, value.to_owned()));
                }
            }
        }
        Ok(())
    }

    /// Runs a command, and returns its exit code, which is 0 or one of `expected`.
    pub async fn stream(
        &self,
        command: Command,
        expected: &[i32],
        mut stdout: impl FnMut(&[u8]) + Send,
    ) -> Result<i32, BoxError> {
        let line = command.line();
        let mut child = self.supervisor.spawn(command).await?;
        let mut stderr = Excerpt::new(1024, 1024);
        let mut deadline = std::pin::pin!(tokio::time::sleep(Duration::from_mins(30)));
        loop {
            match child.read(&mut deadline).await? {
                Output::Stdout(bytes) => stdout(bytes),
                Output::Stderr(bytes) => stderr.push(bytes),
                Output::Exited(exit) => {
                    return match exit.code() {
                        Some(code) if exit.success() || expected.contains(&code) => Ok(code),
                        _ => {
                            let (dir, said) = (self.supervisor.dir(), stderr.into_string());
                            Err(failure::of_command(&line, dir, &exit, &said).into())
                        }
                    };
                }
            }
        }
    }

    pub async fn bytes(&self, command: Command) -> Result<Vec<u8>, BoxError> {
        let mut bytes = Vec::new();
        self.stream(command, &[], |more| bytes.extend(more)).await?;
        Ok(bytes)
    }

    pub async fn text(&self, command: Command) -> Result<String, BoxError> {
        Ok(String::from_utf8_lossy(&self.bytes(command).await?).trim_end().to_owned())
    }

    pub async fn run(&self, command: Command) -> Result<(), BoxError> {
        self.bytes(command).await.map(drop)
    }

    /// The output of a command that exits with 1 to say "no".
    pub async fn answer(&self, command: Command) -> Result<Option<String>, BoxError> {
        let mut bytes = Vec::new();
        let code = self.stream(command, &[1], |more| bytes.extend(more)).await?;
        Ok((code == 0).then(|| String::from_utf8_lossy(&bytes).trim_end().to_owned()))
    }

    pub async fn holds(&self, command: Command) -> Result<bool, BoxError> {
        Ok(self.answer(command).await?.is_some())
    }

    /// The fields of a `-z` listing.
    pub async fn list(&self, command: Command) -> Result<Paths, BoxError> {
        Ok(fields(&self.bytes(command).await?).map(<[u8]>::to_vec).collect())
    }
}

/// The variables that give git `settings`, after the `given` ones that the environment has already.
pub(in crate::git) fn setting_variables(
    given: usize,
    settings: impl IntoIterator<Item = (String, String)>,
) -> Vec<(String, String)> {
    let mut variables: Vec<(String, String)> = Vec::new();
    let mut count = given;
    for (key, value) in settings {
        variables.push((format!("GIT_CONFIG_KEY_{count}"), key));
        variables.push((format!("GIT_CONFIG_VALUE_{count}"), value));
        count += 1;
    }
    variables.push(("GIT_CONFIG_COUNT".into(), count.to_string()));
    variables
}
