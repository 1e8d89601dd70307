//! Calls git so that it runs none of the repository's code and believes none of its shortcuts.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use ralph_process::{Command, Output, Supervisor};
use ralph_support::fs::read_file;
use ralph_support::screen::Screen;
use ralph_support::text::{self, Excerpt};
use ralph_support::{BoxError, Remedy, blocking, lock};
use regex::Regex;

use super::{OLDEST_GIT, failure};
use crate::left_out::parents;
use crate::{Head, Snapshot};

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

/// Since git 2.54, the configuration can define hooks, which `core.hooksPath` does not switch off.
const HOOKS: &str = r"^hook\..*\.command$";

/// Whether a content filter is Git LFS or git-crypt, as they install themselves.
pub(super) fn stock_filter(command: &str) -> bool {
    static STOCK: LazyLock<Regex> = LazyLock::new(|| {
        text::pattern(
            r#"(?x-u) ^(?: git-lfs\ (?:clean\ --\ %f|smudge(?:\ --skip)?\ --\ %f|filter-process(?:\ --skip)?)
            | "?(?:/(?:usr|opt)/[\w/]*/)?git-crypt"?\ (?:clean|smudge)(?:\ --key-name=[\w-]+)? )$"#,
        )
    });
    STOCK.is_match(command)
}

/// For the host's own commands in a repository. A sandboxed agent that works in place must not be able
/// to put a `git` of its own on their `PATH`.
pub(super) fn outside_sandbox(supervisor: &Supervisor) -> Supervisor {
    let (outside, dir) = (supervisor.without_sandbox(), supervisor.dir());
    if !supervisor.is_sandboxed() {
        return outside;
    }
    let top = dir.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(dir);
    outside.with_environment(supervisor.environment().clone().without_programs_in(top))
}

/// Who commits.
pub(super) struct Identity {
    pub name: String,
    pub email: String,
}

impl Identity {
    /// The author of the commits that the engine makes.
    pub fn of_ralph() -> Self {
        Self { name: "ralph".into(), email: "ralph@localhost".into() }
    }

    /// The environment variables that make git use it.
    pub fn variables(&self) -> [(&'static str, &str); 4] {
        [
            ("GIT_AUTHOR_NAME", &self.name),
            ("GIT_AUTHOR_EMAIL", &self.email),
            ("GIT_COMMITTER_NAME", &self.name),
            ("GIT_COMMITTER_EMAIL", &self.email),
        ]
    }
}

/// Paths from the top of the repository, as git spells them.
pub(super) type Paths = Vec<Vec<u8>>;

/// One working tree of a repository.
#[derive(Debug, Clone)]
pub(super) struct Repo {
    supervisor: Supervisor,
    program: PathBuf,
    pub top: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
    /// From `top` to the workspace's directory. Empty, or ends in `/`.
    pub prefix: String,
    pub empty_tree: String,
    /// Whether only some of its files are checked out.
    pub is_sparse: bool,
    /// Settings that are fixed for this tree on top of [`SETTINGS`].
    pinned: Arc<Mutex<Vec<(String, String)>>>,
    last_head: Arc<Mutex<Head>>,
    /// The ids of two trees that were compared, and the paths that differ.
    last_changes: Arc<Mutex<([String; 2], Paths)>>,
}

impl Repo {
    /// The repository that the supervisor's directory is in.
    pub async fn discover(supervisor: &Supervisor) -> Result<Self, BoxError> {
        let supervisor = outside_sandbox(supervisor);
        let mut repo = Self {
            program: supervisor.find("git").map_err(|_| "git is not on PATH; install it")?,
            supervisor,
            top: PathBuf::new(),
            git_dir: PathBuf::new(),
            common_dir: PathBuf::new(),
            prefix: String::new(),
            empty_tree: String::new(),
            is_sparse: false,
            pinned: Arc::default(),
            last_head: Arc::default(),
            last_changes: Arc::default(),
        };
        // Containers and CI give this one in variables, and git takes it from no repository's own settings.
        let trusted = repo
            .settings_in_variables()
            .into_iter()
            .filter(|(key, _)| key.eq_ignore_ascii_case("safe.directory"));
        repo.pinned = Arc::new(Mutex::new(trusted.collect()));
        let ask = "rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir --show-prefix";
        let answer = repo.bytes(repo.administer(ask.split(' '))).await.map_err(|error| {
            if !error.to_string().contains("not a git repository") {
                return error.to_string();
            }
            let dir = repo.supervisor.dir().display();
            format!(
                "{dir} is not in a git repository. Run `git init` there, or {}.",
                Remedy::WorkInPlace
            )
        })?;
        let lines: Vec<&Path> = answer.split(|byte| *byte == b'\n').map(path).collect();
        let [top, git_dir, common_dir, prefix, _] = lines[..] else {
            return Err(format!(
                "git {OLDEST_GIT} or later is needed, and a path without line breaks"
            )
            .into());
        };
        (repo.common_dir, repo.prefix) = (common_dir.into(), prefix.to_string_lossy().into());
        let mut repo = repo.worktree(top.into(), git_dir.into());
        repo.empty_tree = repo.text(repo.git(["hash-object", "-t", "tree", "--stdin"])).await?;
        let ask =
            repo.git(["config", "--bool", "--get-regexp", r"^core\.(filemode|sparsecheckout)$"]);
        let found = repo.answer(ask).await?.unwrap_or_default();
        for (key, default) in [("core.filemode", "true"), ("core.sparsecheckout", "false")] {
            let value = found
                .lines()
                .rev()
                .find_map(|line| line.strip_prefix(key))
                .map_or(default, str::trim);
            repo.is_sparse = key == "core.sparsecheckout" && value == "true";
            lock(&repo.pinned).push((key.into(), value.into()));
        }
        repo.disarm(HOOKS).await?;
        Ok(repo)
    }

    /// A variable of the host's that names a directory.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        self.supervisor.environment().get(name).map(PathBuf::from)
    }

    /// The settings that the user gives git through `GIT_CONFIG_COUNT`.
    fn settings_in_variables(&self) -> Vec<(String, String)> {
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

    /// Has a partial clone fetch the files of `commit`, with the user's own git and credentials.
    pub async fn fetch_files_of(&self, commit: &str) -> Result<(), BoxError> {
        let is_partial = self.git([
            "config",
            "--get-regexp",
            r"^(remote\..*\.promisor|extensions\.partialclone)$",
        ]);
        if !self.holds(is_partial).await? {
            return Ok(());
        }
        // A diff asks for all the files that it lacks at once.
        let have = self.tree_of(&self.head().await?);
        let diff = Command::new(&self.program).args([
            "diff-tree",
            "-r",
            "--shortstat",
            "--no-textconv",
            &have,
            commit,
        ]);
        let fetched = self.run(diff.pass_env(["*"]).env("GIT_TERMINAL_PROMPT", "0")).await;
        fetched.map_err(|error| {
            crate::refusal(format!(
                "this partial clone cannot fetch the files of {commit:.12}: {error}"
            ))
        })
    }

    /// The files that a sparse checkout leaves out. They are missing, and have not been deleted.
    pub async fn outside_sparse_checkout(&self) -> Result<BTreeSet<Vec<u8>>, BoxError> {
        if !self.is_sparse {
            return Ok(BTreeSet::new());
        }
        let entries = self.list(self.git(["ls-files", "-z", "-t"])).await?;
        Ok(entries
            .iter()
            .filter_map(|entry| entry.strip_prefix(b"S "))
            .map(<[u8]>::to_vec)
            .collect())
    }

    pub fn screen(&self) -> Screen {
        self.supervisor.screen()
    }

    pub fn object_format(&self) -> &'static str {
        if self.empty_tree.len() == 64 { "sha256" } else { "sha1" }
    }

    /// Another working tree of the same repository.
    pub fn worktree(&self, top: PathBuf, git_dir: PathBuf) -> Self {
        let pinned = Arc::new(Mutex::new(lock(&self.pinned).clone()));
        Self {
            supervisor: self.supervisor.in_dir(&top),
            top,
            git_dir,
            pinned,
            last_head: Arc::default(),
            ..self.clone()
        }
    }

    /// A repository that was made from this one.
    pub fn other_repository(&self, top: PathBuf, git_dir: PathBuf) -> Self {
        Self { common_dir: git_dir.clone(), ..self.worktree(top, git_dir) }
    }

    /// The repository that is checked out in the directory `dir` of this one, if there is one.
    pub async fn nested(&self, dir: &Path) -> Result<Option<Self>, BoxError> {
        let top = self.top.join(dir);
        if !tokio::fs::try_exists(top.join(".git")).await? {
            return Ok(None);
        }
        let nested = Self::discover(&self.supervisor.in_dir(&top)).await.ok();
        Ok(nested.filter(|nested| nested.top == top))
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
    async fn disarm(&self, keys: &str) -> Result<(), BoxError> {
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

    /// Which of `paths` the ignore rules match.
    pub async fn ignored(&self, paths: &[Vec<u8>]) -> Result<Paths, BoxError> {
        let mut found = Vec::new();
        if !paths.is_empty() {
            // Without the leading `./`, git would read a name such as `:!x` as a pattern.
            let plain: Paths = paths.iter().map(|path| [b"./", &path[..]].concat()).collect();
            let check =
                self.git(["check-ignore", "--no-index", "-z", "--stdin"]).stdin(joined(&plain));
            self.stream(check, &[1], |more| found.extend(more)).await?;
        }
        Ok(fields(&found).map(|path| path.strip_prefix(b"./").unwrap_or(path).to_vec()).collect())
    }

    /// The paths that differ between two trees or commits.
    pub async fn changed(&self, from: &str, to: &str) -> Result<Paths, BoxError> {
        if let (trees, paths) = &*lock(&self.last_changes)
            && *trees == [from, to]
        {
            return Ok(paths.clone());
        }
        self.list(self.git(["diff-tree", "-r", "-z", "--name-only", from, to])).await
    }

    /// Spares [`changed`](Self::changed) a process, if it is asked about the trees with these ids.
    pub fn remember_changes(&self, from: &str, to: &str, paths: Paths) {
        *lock(&self.last_changes) = ([from.to_owned(), to.to_owned()], paths);
    }

    /// A setting as the user's own git would read it.
    pub async fn setting(&self, name: &str) -> Result<Option<String>, BoxError> {
        self.answer(self.users_config([name])).await
    }

    pub async fn is_on(&self, name: &str) -> Result<bool, BoxError> {
        let ask = self.users_config(["--bool", name]);
        Ok(self.answer(ask).await?.as_deref() == Some("true"))
    }

    pub async fn resolve(&self, name: &str) -> Result<Option<String>, BoxError> {
        self.answer(self.git(["rev-parse", "-q", "--verify", name])).await
    }

    pub async fn has(&self, object: &str) -> Result<bool, BoxError> {
        Ok(self.resolve(&format!("{object}^{{object}}")).await?.is_some())
    }

    pub async fn head(&self) -> Result<Head, BoxError> {
        // Mostly it has not moved, and two small files say so for less than a process costs.
        let last = lock(&self.last_head).clone();
        if let (Some(branch), Some(commit)) = (&last.branch, &last.commit) {
            let expected = [
                (self.git_dir.join("HEAD"), format!("ref: {branch}\n")),
                (self.common_dir.join(branch), format!("{commit}\n")),
            ];
            let holds = |(file, line): &(PathBuf, String)| {
                read_file(file).is_ok_and(|found| found == line.as_bytes())
            };
            if blocking(move || expected.iter().all(holds)).await? {
                return Ok(last);
            }
        }
        let head = self.ask_for_head().await?;
        self.expect_head(&head);
        Ok(head)
    }

    /// Spares the next call of [`head`](Self::head) a process, if it finds `HEAD` there.
    pub fn expect_head(&self, head: &Head) {
        lock(&self.last_head).clone_from(head);
    }

    async fn ask_for_head(&self) -> Result<Head, BoxError> {
        let ask =
            self.git(["rev-parse", "HEAD", "HEAD^{tree}", "--symbolic-full-name", "HEAD", "--"]);
        let mut bytes = Vec::new();
        let code = self.stream(ask, &[128], |more| bytes.extend(more)).await?;
        let text = String::from_utf8_lossy(&bytes);
        if let (0, [commit, tree, name, ..]) = (code, &text.lines().collect::<Vec<_>>()[..]) {
            let branch = name.starts_with("refs/").then(|| (*name).to_owned());
            return Ok(Head { branch, commit: Some((*commit).into()), tree: Some((*tree).into()) });
        }
        // The branch has no commit yet; any other trouble shows again here.
        Ok(Head {
            branch: Some(self.text(self.git(["symbolic-ref", "HEAD"])).await?),
            ..Head::default()
        })
    }

    /// The tree of `head`, which is empty on a branch that has no commit yet.
    pub fn tree_of(&self, head: &Head) -> String {
        head.tree.clone().unwrap_or_else(|| self.empty_tree.clone())
    }

    /// Makes a commit with ralph as its author, and moves no ref.
    pub async fn commit(
        &self,
        tree: &str,
        parents: &[&str],
        message: &str,
    ) -> Result<String, BoxError> {
        let mut commit = self.git(["commit-tree", "--no-gpg-sign", tree]);
        for parent in parents {
            commit = commit.args(["-p", parent]);
        }
        self.text(commit.stdin(format!("{}\n", self.screen().mask(message)))).await
    }

    /// The message for a commit that takes the tree `from` to `to`.
    pub async fn describe(&self, from: &str, to: &str, why: &str) -> Result<String, BoxError> {
        let files: Vec<String> = self
            .changed(from, to)
            .await?
            .iter()
            .map(|file| String::from_utf8_lossy(file).into())
            .collect();
        Ok(crate::commit_message::for_files(&files, why))
    }

    pub async fn set_ref(&self, name: &str, to: Option<&str>) -> Result<(), BoxError> {
        let update = self.git(["update-ref", "--no-deref", "-m", "ralph"]);
        self.run(update.args(to.map_or(["-d", name], |to| [name, to]))).await
    }

    /// Whether the history of `commit` holds `ancestor`.
    pub async fn descends(
        &self,
        commit: Option<&str>,
        ancestor: Option<&str>,
    ) -> Result<bool, BoxError> {
        match (commit, ancestor) {
            (Some(commit), Some(ancestor)) if commit != ancestor => {
                self.holds(self.git(["merge-base", "--is-ancestor", ancestor, commit])).await
            }
            _ => Ok(commit.is_some() || ancestor.is_none()),
        }
    }

    /// A path from the top of the repository, as seen from the workspace's directory.
    pub fn local(&self, path: &[u8]) -> String {
        let path = String::from_utf8_lossy(path);
        let shared =
            parents(&self.prefix).filter(|dir| path.starts_with(dir)).last().map_or(0, str::len);
        "../".repeat(self.prefix[shared..].matches('/').count()) + &path[shared..]
    }
}

/// The variables that give git `settings`, after the `given` ones that the environment has already.
pub(super) fn setting_variables(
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

pub(super) fn head_of(snapshot: &Snapshot) -> Head {
    snapshot.head.as_deref().cloned().unwrap_or_default()
}

pub(super) fn fields(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

pub(super) fn joined(paths: &[Vec<u8>]) -> Vec<u8> {
    paths.iter().flat_map(|path| path.iter().copied().chain([0])).collect()
}

pub(super) fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
