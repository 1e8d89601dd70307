//! The git settings that the agent gets: the user's own, with no way to push.

use std::path::{Path, PathBuf};

use ralph_process::Supervisor;
use ralph_process::sandbox::Mounts;
use ralph_support::fs::replace_file;
use ralph_support::{BoxError, blocking, secrets};

use super::repo::{Repo, stock_filter};

/// The keys that go into a sandbox, by their start. Credentials, signing keys and aliases do not.
const SHARED: &str = "user.name user.email author. committer. init.defaultbranch core.autocrlf core.eol \
    core.safecrlf core.whitespace core.commentchar core.hookspath core.precomposeunicode filter. lfs.url \
    url. remote. branch. submodule. hook. safe.directory pull. rebase. merge.conflictstyle protocol. \
    http.sslcainfo http.sslcapath http.proxy";

/// Git cannot find a repository here, and its message then says why the push failed.
const NOWHERE: &str = "/the agent of a ralph run may not push/";

/// Every push to such a URL is blocked. A project's tests may still push to a directory, or to loopback.
const NETWORK_URLS: [&str; 3] = ["https://", "ssh://", "git@"];

/// The settings that apply in the user's repository, with every include followed.
pub(super) struct UsersSettings {
    entries: Vec<Entry>,
    /// The files that `core.excludesFile` and `core.attributesFile` name, or their defaults.
    pattern_files: Vec<(&'static str, PathBuf)>,
}

struct Entry {
    is_global: bool,
    key: String,
    value: String,
}

impl Entry {
    fn is_include(&self) -> bool {
        self.key.starts_with("include.") || self.key.starts_with("includeif.")
    }
}

impl UsersSettings {
    pub async fn read(source: &Repo) -> Result<Self, BoxError> {
        let list = source.users_config(["-z", "--list", "--show-scope"]);
        let listing = source.bytes(list).await?;
        let fields: Vec<&[u8]> = listing.split(|byte| *byte == 0).collect();
        let entry = |[scope, setting]: &[&[u8]; 2]| {
            let setting = String::from_utf8_lossy(setting);
            let (key, value) = setting.split_once('\n').unwrap_or((&setting, "true"));
            Entry { is_global: scope == b"global", key: key.into(), value: value.into() }
        };
        let mut settings = Self {
            entries: fields.as_chunks().0.iter().map(entry).collect(),
            pattern_files: Vec::new(),
        };
        let xdg = source
            .variable("XDG_CONFIG_HOME")
            .or_else(|| Some(source.variable("HOME")?.join(".config")));
        for (key, default) in
            [("core.excludesfile", "git/ignore"), ("core.attributesfile", "git/attributes")]
        {
            let file = settings.path(source, key).or_else(|| Some(xdg.as_ref()?.join(default)));
            settings
                .pattern_files
                .extend(file.filter(|file| file.is_file()).map(|file| (key, file)));
        }
        Ok(settings)
    }

    /// The last value of `key`, as an absolute path.
    pub fn path(&self, source: &Repo, key: &str) -> Option<PathBuf> {
        let value = &self.entries.iter().rfind(|entry| entry.key == key)?.value;
        Some(match value.strip_prefix("~/") {
            Some(in_home) => source.variable("HOME")?.join(in_home),
            None => source.top.join(value),
        })
    }

    /// The text of a file with those that may go into a sandbox. None of them holds a secret.
    pub fn shared(&self) -> String {
        let mut text = String::new();
        for Entry { key, value, .. } in &self.entries {
            let (key, value) = (secrets::without_logins(key), secrets::without_logins(value));
            let is_custom_filter = key.starts_with("filter.") && !self.has_stock_filter(&key);
            if SHARED.split_whitespace().any(|start| key.starts_with(start))
                && !is_custom_filter
                && !secrets::holds_secret(&value)
                && !secrets::holds_secret(&key)
            {
                text += &setting(&key, &value);
            }
        }
        for (key, file) in &self.pattern_files {
            text += &setting(key, &file.to_string_lossy());
        }
        text
    }

    /// The loop's own git runs no other filter in a sandboxed run, and the two have to agree on files' content.
    fn has_stock_filter(&self, key: &str) -> bool {
        let filter = key.rsplit_once('.').map_or(key, |(filter, _)| filter);
        let clean = self.entries.iter().rfind(|entry| entry.key == format!("{filter}.clean"));
        clean.is_some_and(|clean| stock_filter(&clean.value))
    }

    /// The text of a file with all the global ones. It includes no file, since a condition such as `gitdir:~/` may
    /// hold in the run's repository and not in the user's.
    fn all_global(&self) -> String {
        let global = self.entries.iter().filter(|entry| entry.is_global && !entry.is_include());
        global.map(|entry| setting(&entry.key, &entry.value)).collect()
    }

    /// The text of a file with the user's name, address and signing key.
    pub fn identity(&self) -> String {
        let identity = self.entries.iter().filter(|entry| entry.key.starts_with("user."));
        identity.map(|entry| setting(&entry.key, &entry.value)).collect()
    }

    /// The events for which the configuration defines hooks.
    pub fn hook_events(&self) -> impl Iterator<Item = &str> {
        let events = self
            .entries
            .iter()
            .filter(|entry| entry.key.starts_with("hook.") && entry.key.ends_with(".event"));
        events.map(|entry| entry.value.as_str())
    }

    /// With `has_logins`, the agent's git knows each URL with any login that is in it.
    fn blocked_pushes(&self, has_logins: bool) -> String {
        let (push_only, always) =
            (format!("url.{NOWHERE}.pushInsteadOf"), format!("url.{NOWHERE}.insteadOf"));
        let mut text: String = NETWORK_URLS.map(|start| setting(&push_only, start)).concat();
        for Entry { key, value, .. } in self.entries.iter().filter(|entry| !entry.value.is_empty())
        {
            let url = if has_logins { value.into() } else { secrets::without_logins(value) };
            match (key.split('.').next(), key.rsplit('.').next()) {
                (Some("remote" | "submodule"), Some("url")) => text += &setting(&push_only, &url),
                // Git does not apply `pushInsteadOf` to a URL that is given for pushes alone.
                (Some("remote"), Some("pushurl")) => text += &setting(&always, &url),
                _ => {}
            }
        }
        text
    }
}

/// The global configuration of the agent's git, and of the setup's. Writing to it changes nothing of the user's.
pub(super) struct GlobalSettings {
    for_sandbox: String,
    pattern_files: Vec<PathBuf>,
    /// The file for a command in a sandbox of the user's own.
    shared_file: PathBuf,
    /// The file for a command outside any sandbox.
    whole_file: PathBuf,
}

impl GlobalSettings {
    /// Writes its files into `scratch`. `is_private` says whether the agent has a repository of its own.
    pub async fn write(source: &Repo, scratch: &Path, is_private: bool) -> Result<Self, BoxError> {
        let users = UsersSettings::read(source).await?;
        let settings = Self {
            for_sandbox: users.blocked_pushes(!is_private) + &users.shared(),
            pattern_files: users.pattern_files.iter().map(|(_, file)| file.clone()).collect(),
            shared_file: scratch.join("shared-git-config"),
            whole_file: scratch.join("git-config"),
        };
        let files = [
            (settings.shared_file.clone(), settings.for_sandbox.clone()),
            (settings.whole_file.clone(), users.blocked_pushes(true) + &users.all_global()),
        ];
        blocking(move || {
            files.iter().try_for_each(|(file, text)| replace_file(file, text.as_bytes()))
        })
        .await??;
        Ok(settings)
    }

    pub fn give_to(&self, supervisor: Supervisor) -> Supervisor {
        if !supervisor.is_sandboxed() {
            return supervisor.with_env("GIT_CONFIG_GLOBAL", &self.whole_file);
        }
        let mounts = self.pattern_files.iter().fold(Mounts::new(), Mounts::readable);
        // The key is hidden, so a commit would fail if the repository's own settings asked for a signature.
        let unsigned = supervisor
            .with_env("GIT_CONFIG_PARAMETERS", "'commit.gpgsign'='false' 'tag.gpgsign'='false'");
        if unsigned.has_built_in_sandbox() {
            return unsigned.with_mounts(mounts).with_home_file(".gitconfig", &*self.for_sandbox);
        }
        unsigned
            .with_mounts(mounts.readable(&self.shared_file))
            .with_env("GIT_CONFIG_GLOBAL", &self.shared_file)
    }
}

/// One setting, as git reads it in a file. `key` is `SECTION.NAME` or `SECTION.SUBSECTION.NAME`.
pub(super) fn setting(key: &str, value: &str) -> String {
    let quoted = |text: &str| {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let (section, name) = key.rsplit_once('.').unwrap_or(("", key));
    match section.split_once('.') {
        Some((section, subsection)) => {
            format!("[{section} {}]\n\t{name} = {}\n", quoted(subsection), quoted(value))
        }
        None => format!("[{section}]\n\t{name} = {}\n", quoted(value)),
    }
}
