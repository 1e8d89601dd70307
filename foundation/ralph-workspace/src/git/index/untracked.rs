//! Which untracked files are work, or an input of the loop, and so go into the index.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::Path;

use ralph_support::fs::replace_file;
use ralph_support::paths::{self, Globs};
use ralph_support::{BoxError, blocking, text};

use super::{Index, NESTED, is_secret, lossy};
use crate::git::repo::{Paths, joined, path};
use crate::{Author, tool_output};

impl Index {
    pub(super) async fn find_watched(&mut self) -> Result<(), BoxError> {
        let (repo, watched) = (&self.repo, self.opening.watched());
        // Git lists what lies under each pattern's fixed start, and the pattern picks from that.
        let (mut starts, mut literal) = (Vec::new(), Paths::new());
        for glob in watched.iter().map(|glob| paths::tidy_glob(glob)) {
            let fixed = glob.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
            let start =
                if fixed == glob { glob } else { fixed.rsplit_once('/').unwrap_or_default().0 };
            let start = paths::normalize(&Path::new(&repo.prefix).join(start));
            if start.file_name().is_some()
                && !start.starts_with("..")
                && !tool_output::is_installed(&start)
            {
                literal
                    .extend((fixed == glob).then(|| start.as_os_str().as_encoded_bytes().to_vec()));
                starts.push(start);
            }
        }
        if starts.is_empty() {
            return Ok(());
        }
        let list =
            repo.git(["--literal-pathspecs", "ls-files", "-z", "--others"]).args(always_excluded());
        let (mut found, globs) =
            (repo.list(list.arg("--").args(starts)).await?, Globs::new(watched)?);
        found.retain(|file| globs.matches(&repo.local(file)) && !file.ends_with(b"/"));
        let is_in_environment = |file: &[u8]| {
            let mut dirs = path(file).ancestors().skip(1).filter(|dir| dir.file_name().is_some());
            tool_output::is_installed(path(file))
                || dirs.any(|dir| tool_output::is_environment(&repo.top.join(dir)))
        };
        found.retain(|file| !is_in_environment(file));
        literal.retain(|file| !is_in_environment(file));
        let mut ignored: BTreeSet<Vec<u8>> = repo.ignored(&found).await?.into_iter().collect();
        // An ignored plan that the initializer is yet to write must be seen once it is there.
        ignored.extend(repo.ignored(&literal).await.unwrap_or_default());
        // An input that looks secret is copied, and is in no snapshot, since those reach the user's repository.
        ignored.retain(|file| !is_secret(file));
        found.retain(|file| {
            !is_secret(file)
                && !ignored.contains(file)
                && self.generated.covering(&lossy(file)).is_none()
        });
        // An ignored file that merely lies in a pinned directory is most likely a tool's output.
        ignored.retain(|file| literal.contains(file) || file.ends_with(b".md"));
        self.ignored_inputs = ignored.into_iter().collect();
        self.forced = [found, self.ignored_inputs.clone()].concat();
        Ok(())
    }

    pub(super) async fn untracked(&self) -> Result<Paths, BoxError> {
        let list =
            self.git(["ls-files", "-z", "--others", "--exclude-standard"]).args(always_excluded());
        let plain = self.generated.dirs().filter(|dir| !dir.contains(['*', '?', '[', '\\']));
        let list = list.args(plain.take(200).map(|dir| format!("--exclude=/{dir}")));
        let mut files = self.repo.list(list).await?;
        files.retain(|file| self.generated.covering(&lossy(file)).is_none());
        Ok(files)
    }

    /// Picks the work from among untracked files.
    pub(super) async fn pick_work(
        &mut self,
        mut new: Paths,
        by: Author,
    ) -> Result<Paths, BoxError> {
        // Git lists another repository as a directory. The agent's, as from `cargo new`, is work.
        let nested = new.iter().filter(|dir| dir.ends_with(b"/") && !self.passes_over(dir));
        let placeholders: Paths = nested.map(|dir| [dir, &b".ralph"[..]].concat()).collect();
        if by != Author::User && !placeholders.is_empty() {
            new = self.untracked_with_nested_repos(&placeholders).await?;
        }
        let marked_dir = |file: &Vec<u8>| {
            let dir =
                tool_output::markers().find_map(|marker| file.strip_suffix(marker.as_bytes()))?;
            dir.ends_with(b"/").then(|| lossy(dir))
        };
        let caches: Vec<String> = new.iter().filter_map(marked_dir).collect();
        self.generated.add(&caches, |_| false).await?;
        new.retain(|file| self.generated.covering(&lossy(file)).is_none());

        let (over, work): (Paths, Paths) =
            new.into_iter().partition(|file| is_secret(file) || file.ends_with(b"/"));
        let mut first: Vec<String> = over.iter().map(|file| lossy(file)).collect();
        first.retain(|file| self.passed_over.insert(file.clone()));
        if first.iter().any(|file| file.ends_with('/')) {
            let nested: Vec<&String> =
                self.passed_over.iter().filter(|file| file.ends_with('/')).collect();
            let (file, json) = (self.file.with_file_name(NESTED), serde_json::to_vec(&nested)?);
            blocking(move || replace_file(&file, &json)).await??;
        }
        first.retain(|file| !file.ends_with('/'));
        if by != Author::User && !first.is_empty() {
            self.opening.notice(format!(
                "Looks secret, so not counted or committed as work: {}",
                text::list(first)
            ));
        }
        Ok(work)
    }

    /// Lists untracked files, also those within nested repositories.
    ///
    /// Git lists a nested repository as one entry, unless the index has a file in it. So this adds the
    /// made-up files `placeholders` to the index for a moment, one in each such repository.
    async fn untracked_with_nested_repos(
        &self,
        placeholders: &[Vec<u8>],
    ) -> Result<Paths, BoxError> {
        let blob = self.repo.text(self.repo.git(["hash-object", "-w", "--stdin"])).await?;
        let entries: Paths = placeholders
            .iter()
            .map(|file| [format!("100644 {blob}\t").as_bytes(), file].concat())
            .collect();
        self.repo
            .run(self.git(["update-index", "-z", "--index-info"]).stdin(joined(&entries)))
            .await?;
        let files = self.untracked().await?;
        self.update(&["--force-remove"], placeholders).await?;
        Ok(files)
    }

    /// The forced files that exist and are text. A gate may name a program that it builds.
    pub(super) async fn forced_files(&self) -> Result<Paths, BoxError> {
        if self.forced.is_empty() {
            return Ok(Vec::new());
        }
        let (top, files) = (self.repo.top.clone(), self.forced.clone());
        let is_text = move |file: &Vec<u8>| {
            let (full, mut start) = (top.join(path(file)), Vec::new());
            full.is_file()
                && fs::File::open(full)
                    .and_then(|file| file.take(512).read_to_end(&mut start))
                    .is_ok()
                && (!start.contains(&0) || start.starts_with(b"\xFF\xFE"))
        };
        Ok(blocking(move || files.into_iter().filter(is_text).collect()).await?)
    }
}

fn always_excluded() -> impl Iterator<Item = String> {
    let dirs = tool_output::never_work().map(|dir| format!("--exclude={dir}/"));
    dirs.chain([format!("--exclude={}", paths::FINDER_FILE)])
}
