//! Finds the secrets and the large files that work adds, in its files and in each of its commits.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;

use ralph_support::fs::{private_dir, read_file};
use ralph_support::screen::{LARGEST_FILE, Screen, Secret};
use ralph_support::{BoxError, blocking, lock, text};
use sha1_smol::Sha1;

use super::repo::{Entry, Repo, head_of, path};
use super::{lfs, submodules};
use crate::{Opening, Snapshot};

/// Past this many different secrets, the next is not searched for in the owner's files, and counts.
const MOST_SEARCHES: usize = 200;

/// The shell has no `pipefail`, so a listing that fails ends in a name that is no object's.
const READ_NEW_OBJECTS: &str = r#"{ "$0" rev-list --objects --stdin || echo '?'; } |
    "$0" cat-file --batch='%(objecttype) %(objectname) %(objectsize) %(rest)'"#;

/// What a run has that needs no screening: its first snapshot, and its last accepted one.
pub(super) struct Screening {
    cleared: Mutex<[Option<Snapshot>; 2]>,
}

impl Screening {
    pub fn new(opening: &Opening) -> Self {
        Self {
            cleared: Mutex::new([
                opening.start.clone(),
                opening.earlier().map(|(_, accepted)| accepted.clone()),
            ]),
        }
    }

    pub fn mark_accepted(&self, accepted: &Snapshot) {
        let [start, last] = &mut *lock(&self.cleared);
        start.get_or_insert_with(|| accepted.clone());
        *last = Some(accepted.clone());
    }

    /// Why `now` must not leave the run, if it must not. Before anything is accepted, it is compared with `previous`.
    pub async fn of_work(
        &self,
        repo: &Repo,
        now: &Snapshot,
        previous: &Snapshot,
    ) -> Result<Option<String>, BoxError> {
        let [start, accepted] = lock(&self.cleared).clone();
        let accepted = accepted.as_ref().unwrap_or(previous);
        let mut trusted: Vec<&str> = [Some(accepted), start.as_ref()]
            .into_iter()
            .flatten()
            .filter_map(Snapshot::commit)
            .collect();
        let mut findings: Vec<String> = Vec::new();
        // The user's untracked files may be in the accepted tree, and still must not get into a commit.
        if let Some(commit) = now.commit().filter(|commit| Some(*commit) != accepted.commit()) {
            findings = find(repo, commit, accepted.commit().as_slice(), &trusted).await?;
        }
        if !now.is_committed() && !is_plainly_clean(repo, &accepted.tree, &now.tree).await? {
            let committed = repo.tree_of(&head_of(now));
            trusted.insert(0, &accepted.tree);
            findings.extend(find(repo, &now.tree, &[&accepted.tree, &committed], &trusted).await?);
        }
        findings.extend(find_in_submodules(repo, &accepted.tree, &now.tree).await?);
        Ok(describe(findings))
    }

    /// Why `commit`, which keeps work that is not accepted, must not leave the run.
    pub async fn of_commit(&self, repo: &Repo, commit: &str) -> Result<Option<String>, BoxError> {
        let [_, accepted] = lock(&self.cleared).clone();
        let Some(accepted) = accepted else { return Ok(None) };
        let cleared: Vec<&str> = [&*accepted.tree].into_iter().chain(accepted.commit()).collect();
        let mut findings = find(repo, commit, &cleared, &cleared).await?;
        findings.extend(find_in_submodules(repo, &accepted.tree, commit).await?);
        Ok(describe(findings))
    }

    /// Keeps `commit` as a git bundle among the run's own files, and returns the bundle's path.
    pub async fn withhold(
        &self,
        repo: &Repo,
        opening: &Opening,
        name: &str,
        commit: &str,
    ) -> Result<String, BoxError> {
        const WRITE: &str = r#"{ printf %s "$2" && "$0" pack-objects -q --revs --stdout; } > "$1.draft" && mv "$1.draft" "$1""#;
        let base = lock(&self.cleared)[1]
            .as_ref()
            .and_then(|accepted| Some(accepted.commit()?.to_owned()));
        let dir = opening.scratch().join("withheld");
        private_dir(&dir)?;
        let file = dir.join(format!("{name}-{commit:.12}.bundle"));
        // `git bundle create` wants a ref, which in the user's own repository the commit must not have.
        let [needs, without] = ['-', '^']
            .map(|sign| base.as_ref().map(|base| format!("{sign}{base}\n")).unwrap_or_default());
        let header = format!(
            "# v3 git bundle\n@object-format={}\n{needs}{commit} HEAD\n\n",
            repo.object_format()
        );
        repo.run(repo.script(WRITE).arg(&file).arg(header).stdin(format!("{commit}\n{without}")))
            .await?;
        Ok(file.display().to_string())
    }
}

fn describe(mut findings: Vec<String>) -> Option<String> {
    let mut seen: BTreeSet<String> = BTreeSet::new();
    findings.retain(|finding| seen.insert(finding.clone()));
    (!findings.is_empty()).then(|| {
        format!(
            "The work adds what must not be committed: {}. Keep secrets and large files out of every commit. Read \
             a secret from the environment, and have tests make their own keys and data.",
            text::list(findings)
        )
    })
}

/// What the tree or commit `wanted` has beyond those in `have`. A secret that is in one of `trusted` is no finding.
pub(super) async fn find(
    repo: &Repo,
    wanted: &str,
    have: &[&str],
    trusted: &[&str],
) -> Result<Vec<String>, BoxError> {
    let mut revisions = format!("{wanted}\n");
    revisions.extend(have.iter().map(|object| format!("^{object}\n^{object}^{{tree}}\n")));
    let mut objects = ObjectReader {
        repo,
        screen: repo.screen(),
        buffer: Vec::new(),
        current: None,
        suspects: Vec::new(),
        in_lfs: Vec::new(),
        is_broken: false,
    };
    repo.stream(repo.script(READ_NEW_OBJECTS).stdin(revisions), &[], |bytes| objects.push(bytes))
        .await?;
    if objects.is_broken || objects.current.is_some() {
        return Err(format!(
            "git could not read the objects of {wanted:.12}, so they could not be screened"
        )
        .into());
    }
    let ObjectReader { mut suspects, in_lfs, .. } = objects;
    for (file, stored) in in_lfs {
        suspects.extend(suspects_in_lfs(repo, &file, stored).await?);
    }
    confirm(repo, suspects, trusted).await
}

/// Whether each file that has changed between two trees is on disk just as git has it, and has nothing suspect.
/// That is so after most iterations, and spares them the three processes of [`find`].
async fn is_plainly_clean(repo: &Repo, from: &str, to: &str) -> Result<bool, BoxError> {
    let (compared, repo) = (repo.compare(from, to).await?, repo.clone());
    let is_clean = move |entry: &Entry| {
        let Ok(content) = read_file(&repo.top.join(path(&entry.file))) else { return false };
        let mut id = Sha1::from(format!("blob {}\0", content.len()));
        id.update(&content);
        id.digest().to_string() == entry.id
            && lfs::stored_file(&repo, &content).is_none()
            && suspects_in(&repo, &repo.screen(), &entry.file, content.len() as u64, &content)
                .is_empty()
    };
    Ok(blocking(move || {
        compared.entries.iter().filter(|entry| entry.mode != Entry::ABSENT).all(is_clean)
    })
    .await?)
}

/// What the submodules of `to`, and theirs in turn, have beyond those of `from`.
async fn find_in_submodules(repo: &Repo, from: &str, to: &str) -> Result<Vec<String>, BoxError> {
    let mut findings: Vec<String> = Vec::new();
    for (dir, commit) in submodules::moved(repo, from, to).await? {
        if let Some(nested) = repo.nested(&dir).await?
            && nested.has(&commit).await?
            && let Some(earlier) = repo.resolve(&format!("{from}:{}", dir.display())).await?
        {
            let mut found = find(&nested, &commit, &[&earlier], &[&earlier]).await?;
            found.extend(Box::pin(find_in_submodules(&nested, &earlier, &commit)).await?);
            let dir = dir.display();
            findings
                .extend(found.iter().map(|finding| format!("in the submodule {dir}, {finding}")));
        }
    }
    Ok(findings)
}

/// Something that is a finding, unless the owner has it already.
pub(super) struct Suspect {
    /// From the top of the repository. It is empty for a commit's message.
    path: Vec<u8>,
    finding: String,
    reason: Reason,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    TooLarge,
    /// Its name looks secret, and it is not text.
    SecretFile,
    /// One line of a secret.
    Secret(Vec<u8>),
}

impl Suspect {
    fn secret(repo: &Repo, path: &[u8], Secret { line, text }: Secret) -> Self {
        let place =
            line.filter(|_| !path.is_empty()).map(|line| format!(":{line}")).unwrap_or_default();
        let finding = format!("{}{place} (a secret)", name_of(repo, path));
        let reason = if text.is_empty() { Reason::SecretFile } else { Reason::Secret(text) };
        Self { path: path.into(), finding, reason }
    }

    pub fn is_too_large(&self) -> bool {
        self.reason == Reason::TooLarge
    }
}

pub(super) fn suspects_in(
    repo: &Repo,
    screen: &Screen,
    path: &[u8],
    size: u64,
    content: &[u8],
) -> Vec<Suspect> {
    if size > LARGEST_FILE {
        let finding = format!(
            "{} ({} MiB, over the limit of {} MiB)",
            name_of(repo, path),
            size.div_ceil(1 << 20),
            LARGEST_FILE >> 20
        );
        return vec![Suspect { path: path.into(), finding, reason: Reason::TooLarge }];
    }
    let secrets = screen.secrets_in(&String::from_utf8_lossy(path), content);
    secrets.into_iter().map(|secret| Suspect::secret(repo, path, secret)).collect()
}

/// For a file in Git LFS, which may have any size. Its content is at `stored`, unless it has not been fetched.
pub(super) async fn suspects_in_lfs(
    repo: &Repo,
    path: &[u8],
    stored: PathBuf,
) -> Result<Vec<Suspect>, BoxError> {
    let (screen, name) = (repo.screen(), String::from_utf8_lossy(path).into_owned());
    // A link is not followed: the agent may have planted it, to a file that its sandbox hides.
    let read = blocking(move || match stored.symlink_metadata() {
        Ok(found) if found.is_file() => screen.secrets_in_reader(&name, File::open(stored)?),
        _ => Ok(Vec::new()),
    });
    let secrets =
        read.await?.map_err(|error| format!("cannot screen {}: {error}", name_of(repo, path)))?;
    Ok(secrets.into_iter().map(|secret| Suspect::secret(repo, path, secret)).collect())
}

fn name_of(repo: &Repo, path: &[u8]) -> String {
    if path.is_empty() { "the message of a commit".into() } else { repo.local(path) }
}

/// The findings among `suspects`: those that no tree or commit of `trusted` has.
pub(super) async fn confirm(
    repo: &Repo,
    suspects: Vec<Suspect>,
    trusted: &[&str],
) -> Result<Vec<String>, BoxError> {
    let mut findings: Vec<String> = Vec::new();
    let mut searched: BTreeMap<(Reason, Option<Vec<u8>>), bool> = BTreeMap::new();
    for Suspect { path, finding, reason } in suspects {
        // A secret is the owner's if any of their files has it.
        let key = (reason.clone(), (!matches!(reason, Reason::Secret(_))).then(|| path.clone()));
        if !searched.contains_key(&key) && searched.len() < MOST_SEARCHES {
            searched.insert(key.clone(), is_trusted(repo, &path, &reason, trusted).await?);
        }
        findings.extend((searched.get(&key) != Some(&true)).then_some(finding));
    }
    Ok(findings)
}

async fn is_trusted(
    repo: &Repo,
    path: &[u8],
    reason: &Reason,
    trusted: &[&str],
) -> Result<bool, BoxError> {
    for tree in trusted {
        if let Reason::Secret(secret) = reason {
            // On stdin, no other user's `ps` shows it. A partial clone may lack files, which then show nothing.
            let search =
                repo.git(["grep", "-q", "--fixed-strings", "--no-textconv", "-f", "-", tree]);
            if repo.holds(search.stdin(&secret[..])).await.unwrap_or(false) {
                return Ok(true);
            }
        }
        let name = format!("{tree}:{}", String::from_utf8_lossy(path));
        let Some(blob) = repo.resolve(&name).await? else { continue };
        let Ok(size) = repo.text(repo.git(["cat-file", "-s", &blob])).await else { continue };
        let size: u64 = size.parse()?;
        let is_there = match reason {
            Reason::TooLarge => size > LARGEST_FILE,
            Reason::SecretFile => true,
            Reason::Secret(_) if size <= lfs::LARGEST_POINTER => {
                let pointer = repo.bytes(repo.git(["cat-file", "-p", &blob])).await?;
                let Some(stored) = lfs::stored_file(repo, &pointer) else { continue };
                let owners = suspects_in_lfs(repo, path, stored).await?;
                owners.iter().any(|suspect| suspect.reason == *reason)
            }
            Reason::Secret(_) => false,
        };
        if is_there {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Reads the output of `git cat-file --batch`, with one object in memory at a time.
struct ObjectReader<'a> {
    repo: &'a Repo,
    screen: Screen,
    /// The header, and then the content, of the object that is being read.
    buffer: Vec<u8>,
    current: Option<Object>,
    suspects: Vec<Suspect>,
    /// The path of each pointer of Git LFS, and where its content is.
    in_lfs: Vec<(Vec<u8>, PathBuf)>,
    is_broken: bool,
}

struct Object {
    is_tree: bool,
    path: Vec<u8>,
    size: u64,
    /// How many bytes are still to come, with the line end after the content.
    left: u64,
}

impl ObjectReader<'_> {
    fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.is_broken {
            let Some(object) = &mut self.current else {
                let end = memchr::memchr(b'\n', bytes);
                self.buffer.extend(&bytes[..end.unwrap_or(bytes.len())]);
                let Some(end) = end else { return };
                self.current = read_header(&std::mem::take(&mut self.buffer));
                self.is_broken = self.current.is_none();
                bytes = &bytes[end + 1..];
                continue;
            };
            let (content, rest) = bytes.split_at(object.left.min(bytes.len() as u64) as usize);
            if !object.is_tree && object.size <= LARGEST_FILE {
                self.buffer.extend(content);
            }
            (object.left, bytes) = (object.left - content.len() as u64, rest);
            if let Some(object) =
                self.current.take_if(|object| object.left == 0).filter(|object| !object.is_tree)
            {
                self.buffer.pop();
                let stored = lfs::stored_file(self.repo, &self.buffer);
                self.in_lfs.extend(stored.map(|stored| (object.path.clone(), stored)));
                self.suspects.extend(suspects_in(
                    self.repo,
                    &self.screen,
                    &object.path,
                    object.size,
                    &self.buffer,
                ));
                self.buffer.clear();
            }
        }
    }
}

fn read_header(line: &[u8]) -> Option<Object> {
    let [kind, _id, size, path] = line.splitn(4, |byte| *byte == b' ').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let size: u64 = str::from_utf8(size).ok()?.parse().ok()?;
    Some(Object { is_tree: kind == b"tree", path: path.into(), size, left: size.checked_add(1)? })
}
