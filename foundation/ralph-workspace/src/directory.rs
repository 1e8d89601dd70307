use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use ralph_process::Supervisor;
use ralph_process::sandbox::Mounts;
use ralph_support::fs::{copy_all, if_found};
use ralph_support::{BoxError, blocking};
use sha1_smol::Sha1;
use tokio::sync::Mutex;

use super::borrow::Lender;
use super::build_dirs;
use super::generated::Generated;
use super::{
    Accept, Author, Capture, CheckoutRequest, Dependencies, Diff, Listing, Opening,
    PreparedCheckout, Tree, Workspace, claim,
};
use crate::{Capability, Location, Snapshot, tool_output};

const MOST_FILES: usize = 200_000;

/// A plain directory, worked in as it is. It needs no git.
///
/// It can tell which files changed, but makes no patch and cannot undo anything: rejected work
/// stays, and the run does not complete until the agent has put it right. It passes over `.git`,
/// `node_modules`, virtual environments and caches, and refuses more than 200,000 files.
#[derive(Debug, Clone)]
pub struct Directory {
    dir: PathBuf,
    watched: bool,
}

impl Directory {
    /// Works in `dir`, and compares its files before and after each attempt.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), watched: true }
    }

    /// Works in `dir` and never looks at its files, as a shell loop does. Every attempt that the
    /// agent finishes counts as progress, and guards see no changes.
    pub fn unwatched(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), watched: false }
    }
}

#[async_trait]
impl Workspace for Directory {
    async fn project(&self) -> Result<PathBuf, BoxError> {
        super::absolute(&self.dir).await
    }

    async fn open(&self, opening: Opening) -> Result<Box<dyn Tree>, BoxError> {
        let dir = opening.supervisor().dir().to_owned();
        let _claim = claim(&dir).await?;
        if !self.watched {
            return Ok(Box::new(Unwatched { dir, _claim }));
        }
        let generated = Generated::load(opening.scratch().join("generated.json")).await?;
        let listings = opening.scratch().join("listings");
        let seen = Mutex::new((generated, Hashes::new()));
        Ok(Box::new(Watched {
            dir,
            listings,
            seen,
            supervisor: opening.supervisor().clone(),
            _claim,
        }))
    }
}

struct Unwatched {
    dir: PathBuf,
    _claim: File,
}

#[async_trait]
impl Tree for Unwatched {
    fn location(&self) -> Location {
        Location::new(&self.dir)
    }

    fn capabilities(&self) -> Vec<Capability> {
        Vec::new()
    }

    async fn snapshot(&self, _: Capture<'_>) -> Result<Snapshot, BoxError> {
        Ok(Snapshot::new("unwatched"))
    }

    async fn diff(&self, _: &Snapshot, _: &Snapshot) -> Result<Diff, BoxError> {
        Ok(Diff::default())
    }
}

/// Each file's hash, with the inode, size and change time at which it was taken.
type Hashes = HashMap<String, ([i64; 4], String)>;

struct Watched {
    dir: PathBuf,
    listings: PathBuf,
    seen: Mutex<(Generated, Hashes)>,
    supervisor: Supervisor,
    _claim: File,
}

impl Watched {
    async fn listing(&self, snapshot: &Snapshot) -> Result<Listing, BoxError> {
        let path = self.listings.join(&*snapshot.tree);
        let json = tokio::fs::read(&path).await.map_err(|error| {
            format!("the listing of an earlier snapshot is lost ({}: {error})", path.display())
        })?;
        Ok(blocking(move || serde_json::from_slice(&json)).await??)
    }
}

#[async_trait]
impl Tree for Watched {
    fn location(&self) -> Location {
        Location::new(&self.dir)
    }

    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Changes, Capability::Checkout, Capability::FreshCheckout]
    }

    async fn snapshot(&self, capture: Capture<'_>) -> Result<Snapshot, BoxError> {
        let (generated, hashes) = &mut *self.seen.lock().await;
        let (dir, known) = (self.dir.clone(), std::mem::take(hashes));
        let skipped: Vec<String> = generated.dirs().map(str::to_owned).collect();
        *hashes = blocking(move || walk(&dir, &skipped, &known))
            .await?
            .map_err(|error| format!("cannot read the files in {}: {error}", self.dir.display()))?;
        if let (Author::Gates, Some(previous)) = (capture.by, capture.previous) {
            let before = self.listing(previous).await?;
            let new: Vec<String> =
                hashes.keys().filter(|path| !before.contains_key(*path)).cloned().collect();
            generated.add(&new, |dir| !before.keys().any(|path| path.starts_with(dir))).await?;
        }
        let kept = hashes.iter().filter(|(path, _)| generated.covering(path).is_none());
        let listing: Listing = kept.map(|(path, (_, hash))| (path.clone(), hash.clone())).collect();
        let listings = self.listings.clone();
        let store = move || -> io::Result<String> {
            let json = serde_json::to_vec(&listing)?;
            let name = Sha1::from(&json).hexdigest();
            ralph_support::fs::replace_file(&listings.join(&name), &json).map(|()| name)
        };
        Ok(Snapshot::new(blocking(store).await??))
    }

    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        Ok(Diff::between(&self.listing(from).await?, &self.listing(to).await?))
    }

    async fn accept(&self, accept: Accept<'_>) -> Result<Snapshot, BoxError> {
        let mut listings = tokio::fs::read_dir(&self.listings).await?;
        while let Some(listing) = listings.next_entry().await? {
            let mut needed = accept.keep.iter().chain([&accept.snapshot]);
            if !needed.any(|snapshot| listing.file_name() == *snapshot.tree) {
                tokio::fs::remove_file(listing.path()).await?;
            }
        }
        Ok(accept.snapshot.clone())
    }

    async fn check_out(
        &self,
        request: CheckoutRequest<'_>,
    ) -> Result<Option<PreparedCheckout>, BoxError> {
        let listing = self.listing(request.snapshot).await?;
        let lender = Lender { tree: self.dir.clone(), checkout: request.dir.to_owned() };
        let is_fresh = request.fresh;
        let copy = move || -> std::io::Result<(Vec<String>, Option<String>)> {
            fs::create_dir_all(&lender.checkout)?;
            for path in listing.keys() {
                copy_all(&lender.tree.join(path), &lender.checkout.join(path))?;
            }
            lender.copy_loose_files()?;
            Ok(if is_fresh {
                (Vec::new(), lender.guess_setup(&lender.checkout)?)
            } else {
                (lender.lend_dependencies()?, None)
            })
        };
        let (borrowed, setup) = blocking(copy).await??;
        let supervisor =
            self.supervisor.in_dir(request.dir).with_mounts(Mounts::new().writable(request.dir));
        if !is_fresh {
            let supervisor =
                build_dirs::within_tree(supervisor).with_mounts(Mounts::new().readable(&self.dir));
            return Ok(Some(PreparedCheckout::new(supervisor, Dependencies::Borrowed(borrowed))));
        }
        let supervisor = build_dirs::without_caches(supervisor);
        if let Some(setup) = setup {
            // It is only a guess, so it is for the checks to say whether it has worked.
            let timeout = tokio::time::sleep(std::time::Duration::from_mins(30));
            supervisor
                .clone()
                .with_ci_variable()
                .run(ralph_process::Command::shell(setup), timeout)
                .await?;
        }
        Ok(Some(PreparedCheckout::new(supervisor, Dependencies::Installed)))
    }
}

fn walk(root: &Path, skipped: &[String], known: &Hashes) -> io::Result<Hashes> {
    // A file written within one tick of the file system's clock could change again unnoticed.
    let settled =
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64 - 2;
    let mut found = Hashes::new();
    let mut pending = vec![(root.to_owned(), String::new())];
    while let Some((dir, prefix)) = pending.pop() {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let Some(meta) = if_found(entry.metadata())? else { continue };
            if meta.is_dir() {
                let prefix = format!("{prefix}{name}/");
                if name != ".git"
                    && !tool_output::is_tool_output(&path)
                    && !skipped.contains(&prefix)
                {
                    pending.push((path, prefix));
                }
                continue;
            }
            if name == ralph_support::paths::FINDER_FILE {
                continue;
            }
            let name = format!("{prefix}{name}");
            let stamp = [meta.ino() as i64, meta.len() as i64, meta.ctime(), meta.ctime_nsec()];
            let hash = match known.get(&name) {
                Some((then, hash)) if *then == stamp => hash.clone(),
                _ => hash(&path, &meta)?,
            };
            found.insert(name, (if meta.ctime() < settled { stamp } else { [0; 4] }, hash));
            if found.len() > MOST_FILES {
                return Err(io::Error::other("there are over 200,000; use a git repository"));
            }
        }
    }
    Ok(found)
}

fn hash(path: &Path, meta: &Metadata) -> io::Result<String> {
    let mut hash = Sha1::new();
    if meta.is_symlink() {
        hash.update(fs::read_link(path)?.as_os_str().as_encoded_bytes());
    } else if meta.is_file() {
        let (mut file, mut buffer) = (File::open(path)?, [0; 16 << 10]);
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
    }
    Ok(format!("{:o}:{:.16}", meta.mode() & 0o170_100, hash.hexdigest()))
}
