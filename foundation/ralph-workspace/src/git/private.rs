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

/// The file through which a private repository gets the user's settings.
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
    let init = source.administer([
        "init",
        "-q",
        "--bare",
        "--template=",
        "--object-format",
        source.object_format(),
    ]);
    source.run(init.arg(&draft).env("GIT_DEFAULT_REF_FORMAT", "files")).await?;

    let list = source.git(["for-each-ref", "--format=%(objectname) %(refname)"]);
    let refs = source.bytes(list.args(["refs/heads", "refs/remotes", "refs/tags"])).await?;
    let unfinished = source.other_repository(top.to_owned(), draft.clone());
    let users = UsersSettings::read(source).await?;
    write_shared_settings(source, &users, &unfinished, start.is_sandboxed).await?;
    // A directory of hooks in the project is found in the new tree. Any other would be the user's own.
    let is_in_project =
        |dir: &PathBuf| dir.starts_with(&source.top) && !dir.starts_with(source.top.join(".git"));
    let hooks = users.path(source, "core.hookspath").map(|dir| paths::normalize(&dir));
    let hooks = hooks.filter(|dir| !is_in_project(dir));
    let mut own = String::new();
    if hooks.is_some() {
        own += &setting("core.hooksPath", &git_dir.join("hooks").to_string_lossy());
    }
    if source.is_sparse {
        own += &setting("core.sparseCheckout", "true");
        own += &setting(
            "core.sparseCheckoutCone",
            &source.is_on("core.sparseCheckoutCone").await?.to_string(),
        );
    }
    let patterns = source.git_dir.join("info/sparse-checkout");
    let hooks = hooks.unwrap_or_else(|| source.common_dir.join("hooks"));
    let (from, to) = (source.common_dir.clone(), draft.clone());
    let head = match start.branch {
        Some(branch) => format!("ref: {branch}\n"),
        None => format!("{}\n", start.commit.unwrap_or_default()),
    };
    blocking(move || {
        borrow(&from, &to, &hooks)?;
        if_found(fs::copy(patterns, to.join("info/sparse-checkout")))?;
        configure(&to, &own)?;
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
    write_alternates(from, to)?;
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

/// Has the repository `to` borrow the objects of `from`, and the hard links to them if it has any.
pub(super) fn write_alternates(from: &Path, to: &Path) -> io::Result<()> {
    let links = Some(to.with_extension("objects")).filter(|dir| dir.is_dir());
    let lines = links
        .into_iter()
        .chain([from.join("objects")])
        .map(|dir| [dir.as_os_str().as_encoded_bytes(), b"\n"].concat());
    let (file, lines) =
        (Path::new("objects/info/alternates"), lines.flatten().collect::<Vec<u8>>());
    if beneath::read(to, file).is_ok_and(|found| found == lines) {
        return Ok(());
    }
    beneath::write(to, file, &lines)
}

fn configure(git_dir: &Path, more: &str) -> io::Result<()> {
    // The new repository's own settings come last, so that they win.
    let own = fs::read_to_string(git_dir.join("config"))?.replace("bare = true", "bare = false");
    fs::write(git_dir.join("config"), setting("include.path", SHARED_SETTINGS) + &own + more)
}

/// A sandbox hides the user's files, so there the repository gets a copy of the settings that hold no secret.
async fn write_shared_settings(
    source: &Repo,
    users: &UsersSettings,
    repo: &Repo,
    is_sandboxed: bool,
) -> Result<(), BoxError> {
    let write =
        |text: String| beneath::write(&repo.git_dir, SHARED_SETTINGS.as_ref(), text.as_bytes());
    if is_sandboxed {
        return Ok(write(users.shared())?);
    }
    write(String::new())?;
    let files = configuration_to_include(source, repo).await?;
    let includes: String =
        files.iter().map(|file| setting("include.path", &file.to_string_lossy())).collect();
    Ok(write(includes + &users.identity())?)
}

/// For a run that is resumed. The user's repository may have moved, and the sandbox may be new.
pub(super) async fn update_settings(
    source: &Repo,
    repo: &Repo,
    is_sandboxed: bool,
) -> Result<(), BoxError> {
    if !tokio::fs::try_exists(repo.git_dir.join(SHARED_SETTINGS)).await? {
        repo.run(repo.git(["config", "--replace-all", "include.path", SHARED_SETTINGS])).await?;
    }
    write_shared_settings(source, &UsersSettings::read(source).await?, repo, is_sandboxed).await
}

/// Git-crypt looks for its keys in the git directory of each working tree.
pub(super) fn copy_keys(from: &Path, to: &Path) -> io::Result<()> {
    if_found(copy_all(&from.join("git-crypt"), &to.join("git-crypt"))).map(drop)
}

/// `path` in quotes, as git reads them in its lists of paths.
pub(super) fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}
