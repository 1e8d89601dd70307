//! Makes a repository of its own that borrows the objects and the configuration of another.
//!
//! It copies no history, and nothing that is done in it changes the other repository. A run works in
//! one, and its commit is verified in another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ralph_support::fs::{if_found, remove_dir};
use ralph_support::{BoxError, beneath, blocking, paths};

use super::repo::{Repo, fields, path};
use super::settings::{UsersSettings, setting};
use super::submodules;
use ralph_support::fs::copy_all;

/// The file in a sandbox's repository with those of the user's settings that it may have.
pub(super) const SHARED_SETTINGS: &str = "shared-config";

/// What a new repository is to start with.
#[derive(Clone, Copy)]
pub(super) struct InitialContent<'a> {
    /// The full name of its current branch. With `None`, its `HEAD` is detached.
    pub branch: Option<&'a str>,
    /// `None` for a branch that has no commit yet.
    pub commit: Option<&'a str>,
    /// The tree that its files are to hold.
    pub content: &'a str,
    /// Whether it is for a sandbox. It then gets no secret settings, and runs only stock content filters.
    pub is_sandboxed: bool,
}

/// Makes a repository with its files in `top`, and its own data in `git_dir`.
pub(super) async fn create(
    source: &Repo,
    top: &Path,
    git_dir: &Path,
    start: InitialContent<'_>,
) -> Result<Repo, BoxError> {
    // It gets its name only when it is whole, so that a crash leaves no half-made repository.
    let draft = git_dir.with_extension("draft");
    let (old_draft, new_top) = (draft.clone(), top.to_owned());
    blocking(move || remove_dir(&old_draft).and_then(|()| fs::create_dir_all(new_top))).await??;
    let format = if source.empty_tree.len() == 64 { "sha256" } else { "sha1" };
    let init =
        source.administer(["init", "-q", "--bare", "--template=", "--object-format", format]);
    source.run(init.arg(&draft).env("GIT_DEFAULT_REF_FORMAT", "files")).await?;

    let list = source.git(["for-each-ref", "--format=%(objectname) %(refname)"]);
    let refs = source.bytes(list.args(["refs/heads", "refs/remotes", "refs/tags"])).await?;
    let unfinished = source.other_repository(top.to_owned(), draft.clone());
    let users = UsersSettings::read(source).await?;
    let includes = match start.is_sandboxed {
        true => {
            write_shared_settings(&users, &draft).await.map(|()| vec![SHARED_SETTINGS.into()])?
        }
        false => configuration_to_include(source, &unfinished).await?,
    };
    // A directory of hooks in the project is found in the new tree. Any other would be the user's own.
    let is_in_project =
        |dir: &PathBuf| dir.starts_with(&source.top) && !dir.starts_with(source.top.join(".git"));
    let hooks = users.path(source, "core.hookspath").map(|dir| paths::normalize(&dir));
    let hooks = hooks.filter(|dir| !is_in_project(dir));
    let own_hooks =
        hooks.as_ref().map(|_| setting("core.hooksPath", &git_dir.join("hooks").to_string_lossy()));
    let hooks = hooks.unwrap_or_else(|| source.common_dir.join("hooks"));
    let (from, to) = (source.common_dir.clone(), draft.clone());
    let head = match start.branch {
        Some(branch) => format!("ref: {branch}\n"),
        None => format!("{}\n", start.commit.unwrap_or_default()),
    };
    blocking(move || {
        borrow(&from, &to, &hooks)?;
        configure(&to, &includes, &own_hooks.unwrap_or_default())?;
        fs::write(to.join("packed-refs"), refs)?;
        fs::write(to.join("HEAD"), head)
    })
    .await??;
    if let (Some(branch), Some(commit)) = (start.branch, start.commit) {
        unfinished.set_ref(branch, Some(commit)).await?;
    }
    tokio::fs::rename(draft, git_dir).await?;

    let repo = source.other_repository(top.to_owned(), git_dir.to_owned());
    write_files(source, &repo, start).await?;
    Ok(repo)
}

/// Fills the empty working tree of `repo`, with the submodules that `source` has.
pub(super) async fn write_files(
    source: &Repo,
    repo: &Repo,
    start: InitialContent<'_>,
) -> Result<(), BoxError> {
    tokio::fs::create_dir_all(repo.top.join(&repo.prefix)).await?;
    if repo.git_dir != repo.top.join(".git") {
        tokio::fs::write(repo.top.join(".git"), link_to(&repo.git_dir)).await?;
    }
    if start.is_sandboxed {
        repo.disarm_filters().await?;
    }
    if_found(tokio::fs::remove_file(repo.git_dir.join("index")).await)?;
    repo.run(repo.git(["read-tree", "--reset", "-u", start.content])).await?;
    repo.run(repo.git(["read-tree", "--reset", start.commit.unwrap_or(&repo.empty_tree)])).await?;

    for (dir, commit) in submodules::all(repo, start.content).await? {
        if let Some(theirs) = source.nested(&dir).await?
            && theirs.resolve(&format!("{commit}^{{commit}}")).await?.is_some()
        {
            let top = repo.top.join(&dir);
            let start =
                InitialContent { branch: None, commit: Some(&commit), content: &commit, ..start };
            Box::pin(create(&theirs, &top, &top.join(".git"), start)).await?;
        }
    }
    Ok(())
}

/// The content of a `.git` file.
pub(super) fn link_to(git_dir: &Path) -> Vec<u8> {
    [b"gitdir: ", git_dir.as_os_str().as_encoded_bytes(), b"\n"].concat()
}

/// The files whose settings apply in `source` and would not in `new`. People choose their identity by
/// `includeIf "gitdir:..."`, which does not match a repository in another place.
async fn configuration_to_include(source: &Repo, new: &Repo) -> Result<Vec<PathBuf>, BoxError> {
    let origins = async |repo: &Repo| -> Result<Vec<PathBuf>, BoxError> {
        let listing = repo
            .bytes(repo.git(["config", "-z", "--list", "--show-origin", "--name-only"]))
            .await?;
        let files = fields(&listing).filter_map(|field| field.strip_prefix(b"file:"));
        Ok(files.map(|file| repo.top.join(path(file))).collect())
    };
    let (mut files, found_anyway) = tokio::try_join!(origins(source), origins(new))?;
    let local_config = source.common_dir.join("config");
    let mut seen: BTreeSet<PathBuf> = found_anyway.into_iter().collect();
    files.retain(|file| seen.insert(file.clone()));
    if !files.contains(&local_config) {
        files.push(local_config);
    }
    Ok(files)
}

fn borrow(from: &Path, to: &Path, hooks: &Path) -> io::Result<()> {
    for dir in ["objects/info", "info", "hooks"] {
        fs::create_dir_all(to.join(dir))?;
    }
    let alternates = [from.join("objects").as_os_str().as_encoded_bytes(), b"\n"].concat();
    fs::write(to.join("objects/info/alternates"), alternates)?;
    for file in ["shallow", "info/exclude", "info/attributes"] {
        if_found(fs::copy(from.join(file), to.join(file)))?;
    }
    // Hooks are copies, so that a tool which installs its own does not change the user's.
    for hook in fs::read_dir(hooks).into_iter().flatten().flatten() {
        let is_sample = hook.path().extension().is_some_and(|extension| extension == "sample");
        if let (false, Ok(real)) = (is_sample, hook.path().canonicalize()) {
            copy_all(&real, &to.join("hooks").join(hook.file_name()))?;
        }
    }
    copy_keys(from, to)
}

fn configure(git_dir: &Path, includes: &[PathBuf], more: &str) -> io::Result<()> {
    let included: String =
        includes.iter().map(|file| setting("include.path", &file.to_string_lossy())).collect();
    // The new repository's own settings come last, so that they win.
    let own = fs::read_to_string(git_dir.join("config"))?.replace("bare = true", "bare = false");
    fs::write(git_dir.join("config"), included + &own + more)
}

async fn write_shared_settings(users: &UsersSettings, git_dir: &Path) -> io::Result<()> {
    let (git_dir, text) = (git_dir.to_owned(), users.shared());
    blocking(move || beneath::write(&git_dir, SHARED_SETTINGS.as_ref(), text.as_bytes())).await?
}

/// Makes `repo` include none of the user's files, which a sandbox hides. It may have been made without one.
pub(super) async fn stop_including(source: &Repo, repo: &Repo) -> Result<(), BoxError> {
    if tokio::fs::try_exists(repo.git_dir.join(SHARED_SETTINGS)).await? {
        return Ok(());
    }
    repo.run(repo.git(["config", "--replace-all", "include.path", SHARED_SETTINGS])).await?;
    Ok(write_shared_settings(&UsersSettings::read(source).await?, &repo.git_dir).await?)
}

/// Git-crypt looks for its keys in the git directory of each working tree.
pub(super) fn copy_keys(from: &Path, to: &Path) -> io::Result<()> {
    if_found(copy_all(&from.join("git-crypt"), &to.join("git-crypt"))).map(drop)
}

/// `path` in quotes, as git reads them in its lists of paths.
pub(super) fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}
