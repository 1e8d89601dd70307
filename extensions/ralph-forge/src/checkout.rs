//! Git in the user's checkout, whose files and settings no agent can write.

use std::path::Path;
use std::time::Duration;

use ralph_core::process::{Command, Environment, Output, Supervisor};
use ralph_core::text::shorten;

use crate::forge::{ForgeError, Login};

const LONGEST_OUTPUT: usize = 64 << 20;

/// What git says when it has no credentials that the host takes.
const NO_LOGIN: [&str; 8] = [
    "could not read username",
    "could not read password",
    "authentication failed",
    "permission denied",
    "permission to",
    "returned error: 403",
    "repository not found",
    "host key verification failed",
];

/// Its subject, by which a merge that a kill has left unannounced is known.
const MERGE_SUBJECT: &str = "chore: merge the base branch";

pub(crate) struct Checkout {
    supervisor: Supervisor,
    login: Option<Login>,
}

pub(crate) struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    stderr: String,
}

/// Runs git to its end, and keeps all that it prints.
pub(crate) async fn run(supervisor: &Supervisor, git: Command) -> Result<Ran, ForgeError> {
    let failed =
        |error: std::io::Error| ForgeError::Unavailable(format!("cannot run git: {error}"));
    let git = git.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0");
    let mut child = supervisor.spawn(git).await.map_err(failed)?;
    let (mut stdout, mut stderr) = (Vec::<u8>::new(), Vec::<u8>::new());
    let deadline = tokio::time::Instant::now() + Duration::from_mins(30);
    while stdout.len() + stderr.len() < LONGEST_OUTPUT {
        match child.read(tokio::time::sleep_until(deadline)).await.map_err(failed)? {
            Output::Stdout(bytes) => stdout.extend(bytes),
            Output::Stderr(bytes) => stderr.extend(bytes),
            Output::Exited(exit) => {
                let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
                return Ok(Ran { code: exit.code(), stdout: text(&stdout), stderr: text(&stderr) });
            }
        }
    }
    Err(ForgeError::Refused("git printed over 64 MiB".into()))
}

impl Ran {
    pub fn text(self) -> Result<String, ForgeError> {
        match self.code {
            Some(0) => Ok(self.stdout),
            _ => Err(ForgeError::Refused(format!("git failed: {}", shorten(&self.stderr, 1000)))),
        }
    }

    fn lacks_login(&self) -> bool {
        self.code != Some(0)
            && NO_LOGIN.iter().any(|words| self.stderr.to_lowercase().contains(words))
    }

    /// As [`text`](Self::text), for a command that talks to the remote.
    fn answer(self, doing: &str) -> Result<String, ForgeError> {
        if self.code == Some(0) {
            return Ok(self.stdout);
        }
        let said = shorten(format!("{}\n{}", self.stdout, self.stderr).trim(), 1500);
        let cure = if said.contains("workflow") {
            "Give the token the permission to write workflows."
        } else if said.contains("protected") || said.contains("rule violation") {
            "A rule of the repository protects this branch. Leave such branches out of that rule."
        } else if self.lacks_login() {
            "Neither git's credentials nor the token allow that. Give the token write access to the repository's contents."
        } else if said.contains("rejected]") || said.contains("failed to push") {
            ""
        } else {
            return Err(ForgeError::Unavailable(format!("cannot {doing} origin: {said}")));
        };
        Err(ForgeError::Refused(format!("cannot {doing} origin: {said}\n{cure}").trim_end().into()))
    }
}

impl Checkout {
    pub fn new(dir: &Path, environment: &Environment, login: Option<Login>) -> Self {
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.into());
        Self { supervisor: Supervisor::new(dir, environment.clone().pass("*")), login }
    }

    pub fn dir(&self) -> &Path {
        self.supervisor.dir()
    }

    async fn git(&self, arguments: &[&str]) -> Result<Ran, ForgeError> {
        run(&self.supervisor, Command::new("git").args(arguments)).await
    }

    /// Runs `git BEFORE origin AFTER` with the user's credentials, or else with the token.
    async fn on_remote(&self, before: &[&str], after: &[&str]) -> Result<Ran, ForgeError> {
        let ran = self.git(&[before, &["origin"], after].concat()).await?;
        let Some(Login { git_url, token }) = self.login.as_ref().filter(|_| ran.lacks_login())
        else {
            return Ok(ran);
        };
        // The user's helpers are left out, since git would have them store the token. Ours answers for this URL alone.
        let helper = r#"!f() { [ "$1" != get ] || printf 'username=x-access-token\npassword=%s\n' "$RALPH_FORGE_TOKEN"; }; f"#;
        let settings =
            ["-c", "credential.helper=", "-c", &format!("credential.{git_url}.helper={helper}")];
        let git = Command::new("git").args(settings).args(before).arg(git_url).args(after);
        run(&self.supervisor, git.env("RALPH_FORGE_TOKEN", token)).await
    }

    /// The URL as the user wrote it, unless that is an abbreviation.
    pub async fn origin(&self) -> Result<String, ForgeError> {
        let written = self.git(&["config", "--get", "remote.origin.url"]).await?.stdout;
        match written.as_str() {
            "" => Err(ForgeError::Refused("the repository has no remote named origin; add one with `git remote add origin URL`".into())),
            url if url.contains("://") || url.contains('@') => Ok(written),
            _ => self.git(&["remote", "get-url", "origin"]).await?.text(),
        }
    }

    pub async fn current_branch(&self) -> Result<Option<String>, ForgeError> {
        Ok(self.git(&["symbolic-ref", "-q", "--short", "HEAD"]).await?.text().ok())
    }

    pub async fn tip(&self, branch: &str) -> Result<Option<String>, ForgeError> {
        Ok(self
            .git(&["rev-parse", "-q", "--verify", &format!("refs/heads/{branch}")])
            .await?
            .text()
            .ok())
    }

    pub async fn remote_tip(&self, branch: &str) -> Result<Option<String>, ForgeError> {
        let name = format!("refs/heads/{branch}");
        let listing = self.on_remote(&["ls-remote"], &[&name]).await?.answer("read")?;
        let mut refs = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(refs.find(|(_, found)| *found == name).map(|(commit, _)| commit.into()))
    }

    /// Fetches a branch, and returns its commit. No ref moves, so that several can fetch at once.
    pub async fn fetch(&self, branch: &str) -> Result<String, ForgeError> {
        let tip = self.remote_tip(branch).await?;
        let tip = tip.ok_or_else(|| {
            ForgeError::Refused(format!("origin has no branch {branch}; push it first"))
        })?;
        let fetch = [
            "fetch",
            "-q",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--refmap=",
        ];
        self.on_remote(&fetch, &[&format!("refs/heads/{branch}")]).await?.answer("fetch from")?;
        Ok(tip)
    }

    pub async fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool, ForgeError> {
        Ok(self.git(&["merge-base", "--is-ancestor", older, newer]).await?.code == Some(0))
    }

    /// The files that `to` has, and that `from` lacks or has otherwise.
    pub async fn changed(&self, from: &str, to: &str) -> Result<Vec<String>, ForgeError> {
        let diff = ["diff-tree", "-r", "-z", "--name-only", "--diff-filter=AMT", from, to];
        let names = self.git(&diff).await?.text()?;
        Ok(names.split_terminator('\0').map(str::to_owned).collect())
    }

    /// Finds out whether a push would be let in, and sends nothing.
    pub async fn try_push(&self, commit: &str, branch: &str) -> Result<(), ForgeError> {
        let push = ["push", "--dry-run", "--force", "--no-verify", "--porcelain"];
        self.on_remote(&push, &[&format!("{commit}:refs/heads/{branch}")])
            .await?
            .answer("push to")
            .map(drop)
    }

    /// Moves the remote's branch to `commit`, if it is still at `expected`.
    pub async fn push(
        &self,
        commit: &str,
        branch: &str,
        expected: Option<&str>,
    ) -> Result<(), ForgeError> {
        let lease =
            format!("--force-with-lease=refs/heads/{branch}:{}", expected.unwrap_or_default());
        let push =
            ["push", "--porcelain", "--no-follow-tags", "--recurse-submodules=check", &lease];
        self.on_remote(&push, &[&format!("{commit}:refs/heads/{branch}")])
            .await?
            .answer("push to")
            .map(drop)
    }

    /// The messages of the commits that `commit` has and none of `others`, newest first.
    pub async fn messages(&self, commit: &str, others: &[&str]) -> Result<Vec<String>, ForgeError> {
        let log = ["log", "-z", "--no-show-signature", "--format=%B", commit, "--not"];
        let text = self.git(&[&log, others, &["--"]].concat()).await?.text()?;
        Ok(text
            .split('\0')
            .map(|message| message.trim().to_owned())
            .filter(|message| !message.is_empty())
            .collect())
    }

    /// Merges `base` with `commit`. If they conflict, returns a tree with the conflicts marked, and those files.
    pub async fn conflicts(
        &self,
        commit: &str,
        base: &str,
    ) -> Result<Option<(String, Vec<String>)>, ForgeError> {
        let ran = self
            .git(&[
                "merge-tree",
                "--write-tree",
                "--name-only",
                "--no-messages",
                "-z",
                commit,
                base,
            ])
            .await?;
        let mut fields =
            ran.stdout.split('\0').filter(|field| !field.is_empty()).map(str::to_owned);
        match (ran.code, fields.next()) {
            (Some(0), _) => Ok(None),
            (Some(1), Some(tree)) => Ok(Some((tree, fields.collect()))),
            _ => Err(ForgeError::Refused(format!(
                "cannot merge the base, which needs git 2.38: {}",
                shorten(&ran.stderr, 400)
            ))),
        }
    }

    /// Puts that merge on the run's branch, from where a resume takes it in as the owner's commit.
    pub async fn commit_merge(
        &self,
        branch: &str,
        tree: &str,
        [commit, base]: [&str; 2],
    ) -> Result<(), ForgeError> {
        let name = format!("refs/heads/{branch}");
        let tip = self.tip(branch).await?.unwrap_or_default();
        if !tip.is_empty()
            && tip != commit
            && self.messages(&tip, &[commit, base]).await? != [MERGE_SUBJECT]
        {
            return Err(ForgeError::Refused(format!(
                "{branch} has commits that the run has not verified; resume the run"
            )));
        }
        let identity = ["-c", "user.name=ralph", "-c", "user.email=ralph@localhost"];
        let commit_tree =
            ["commit-tree", "--no-gpg-sign", "-m", MERGE_SUBJECT, "-p", commit, "-p", base, tree];
        let merge = self.git(&[&identity[..], &commit_tree].concat()).await?.text()?;
        self.git(&["update-ref", &name, &merge, &tip]).await?.text().map(drop)
    }

    /// The files of `commit` that still have the marks of a conflict between one of `ours` and the base.
    pub async fn unresolved(
        &self,
        commit: &str,
        ours: &[String],
    ) -> Result<Vec<String>, ForgeError> {
        if ours.is_empty() {
            return Ok(Vec::new());
        }
        let marks = format!("^<{{7,}} ({})", ours.join("|"));
        let ran = self
            .git(&["grep", "-l", "-z", "-I", "-E", "--full-name", "-e", &marks, commit, "--", ":/"])
            .await?;
        let found = if ran.code == Some(1) { String::new() } else { ran.text()? };
        Ok(found.split('\0').filter_map(|name| Some(name.split_once(':')?.1.to_owned())).collect())
    }
}
