//! Keeps a sandbox's copy of a login file and the user's own in step.
//!
//! A CLI saves a refreshed login by renaming a new file over the old one. A mount of that one file
//! makes the rename fail inside, and hides a rename that is made outside. A mount of its directory
//! would let the agent plant settings there. So the sandbox gets a private directory with a copy.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ralph_support::fs::{if_found, private_dir};
use rustix::fs::{Mode, OFlags};
use tempfile::{NamedTempFile, TempDir};

/// A refresh token can be used once, so the other side has to learn of a new one soon.
const INTERVAL: Duration = Duration::from_millis(20);
const LONGEST: u64 = 1 << 20;

/// Dropping it passes on the last change, and removes the copy.
#[derive(Debug)]
pub(super) struct SharedLogin {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
    dir: TempDir,
}

impl SharedLogin {
    /// Makes the copy in a new directory under `parent`. `None` if the user has no such file. Blocks.
    pub fn start(file: &Path, parent: &Path) -> io::Result<Option<Self>> {
        // People keep such files behind links, which a rename must not replace.
        let (Some(original), Some(name)) = (if_found(file.canonicalize())?, file.file_name())
        else {
            return Ok(None);
        };
        private_dir(parent)?;
        let dir = tempfile::Builder::new().prefix("login-").tempdir_in(parent)?;
        let mut pair = Pair { original, copy: dir.path().join(name), agreed: Vec::new() };
        pair.pass_on_change()?;

        let (stop, stopped) = mpsc::channel();
        let follow = move || {
            // A change that could not be written is tried again in the next round.
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let _ = pair.pass_on_change();
            }
            if let Err(error) = pair.pass_on_change() {
                tracing::warn!(%error, "a refreshed login could not be saved");
            }
        };
        Ok(Some(Self { stop, thread: Some(thread::Builder::new().spawn(follow)?), dir }))
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for SharedLogin {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Pair {
    original: PathBuf,
    copy: PathBuf,
    /// What both files last held.
    agreed: Vec<u8>,
}

impl Pair {
    /// If both have changed, the user's own file wins. Removing a file is not passed on.
    fn pass_on_change(&mut self) -> io::Result<()> {
        for (from, to) in [(&self.original, &self.copy), (&self.copy, &self.original)] {
            let Some(content) = read(from).filter(|content| *content != self.agreed) else {
                continue;
            };
            // The user has logged out, and that is not to be undone.
            if !self.original.exists() {
                return Ok(());
            }
            let mut draft = NamedTempFile::new_in(to.parent().unwrap_or(to))?;
            draft.write_all(&content)?;
            if *to == self.original {
                draft.as_file().sync_data()?;
            }
            fs::rename(draft.into_temp_path(), to)?;
            self.agreed = content;
            break;
        }
        Ok(())
    }
}

/// `None` for a file that is being rewritten, and for a link or a FIFO that the agent has put there.
fn read(path: &Path) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let about = file.metadata().ok()?;
    let mut content: Vec<u8> = Vec::new();
    if about.is_file() && about.len() <= LONGEST {
        file.take(LONGEST).read_to_end(&mut content).ok()?;
    }
    (!content.is_empty()).then_some(content)
}
