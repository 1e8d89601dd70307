//! The private home of each sandboxed command.
//!
//! It starts empty every time, so that no setting which an agent leaves there reaches a check.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use ralph_support::fs::{private_dir, remove_dir};
use ralph_support::{beneath, lock};
use tempfile::TempDir;

use super::Confinement;
use super::layout::{Layout, StandIn, lies_in};

/// Hands out homes. Commands that follow each other get the same path: build tools record the paths of
/// their caches, and would otherwise build everything again.
#[derive(Debug, Clone, Default)]
pub(crate) struct Homes(Arc<Mutex<BTreeSet<u32>>>);

/// Dropping it removes the directory.
#[derive(Debug)]
pub(crate) struct Home {
    homes: Homes,
    number: u32,
    pub dir: PathBuf,
    temporary: Option<TempDir>,
}

impl Homes {
    /// Makes an empty home under `parent`. Blocks.
    pub fn take(&self, parent: &Path) -> io::Result<Home> {
        let number = (0..).find(|number| lock(&self.0).insert(*number)).unwrap_or_default();
        let dir = parent.join(format!("home-{number}"));
        let mut home = Home { homes: self.clone(), number, dir, temporary: None };
        remove_dir(&home.dir)?;
        private_dir(&home.dir)?;
        home.dir = home.dir.canonicalize()?;
        Ok(home)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // If this fails, the next command to get the number tries again, and says why.
        let _ = remove_dir(&self.dir);
        lock(&self.homes.0).remove(&self.number);
    }
}

impl Home {
    /// For a back end that cannot mount: fills each stand-in with links to what is shown of the real
    /// directory, and makes a temporary directory. Returns the variables that lead there. Blocks.
    pub(super) fn link_up(
        &mut self,
        layout: &mut Layout,
        command: &Confinement,
    ) -> io::Result<Vec<(OsString, OsString)>> {
        let shown = [&layout.read[..], &layout.write].concat();
        for StandIn { real, private } in &layout.stand_ins {
            if let Some((outer, within)) = stand_in_around(layout, real) {
                beneath::link(&outer.private, within, private)?;
            }
        }
        for path in &shown {
            link_to(layout, path)?;
        }

        let mut vars: Vec<(OsString, OsString)> = Vec::new();
        for (name, value) in &command.vars {
            let path = Path::new(value);
            let own = layout.stand_ins.iter().find(|stand_in| stand_in.real == path);
            if let Some(stand_in) = own {
                vars.push((name.clone(), stand_in.private.clone().into()));
            } else if let Some((outer, within)) = stand_in_around(layout, path)
                && path.is_dir()
                && !lies_in(path, &shown)
            {
                vars.push((name.clone(), outer.private.join(within).into()));
            }
        }
        // The path of a Unix socket may have only about 100 bytes, so this cannot lie in the home.
        let builder = tempfile::Builder::new().prefix("ralph-").tempdir_in("/tmp");
        let temporary = self.temporary.insert(builder.or_else(|_| tempfile::tempdir())?).path();
        vars.push(("TMPDIR".into(), temporary.into()));
        layout.write.push(temporary.into());
        layout.write.extend(layout.stand_ins.iter().map(|stand_in| stand_in.private.clone()));
        Ok(vars)
    }
}

/// The innermost stand-in for a directory above `path`, and the way from there to `path`.
fn stand_in_around<'a>(layout: &'a Layout, path: &'a Path) -> Option<(&'a StandIn, &'a Path)> {
    let around = layout.stand_ins.iter().filter(|stand_in| stand_in.real != path);
    let found =
        around.filter_map(|stand_in| Some((stand_in, path.strip_prefix(&stand_in.real).ok()?)));
    found.min_by_key(|(_, within)| within.components().count())
}

/// What is in a stand-in already stays, so a directory that is there gets a link for each entry.
fn link_to(layout: &Layout, path: &Path) -> io::Result<()> {
    if layout.stand_ins.iter().all(|stand_in| stand_in.real != path) {
        let Some((outer, within)) = stand_in_around(layout, path) else { return Ok(()) };
        let place = outer.private.join(within);
        if beneath::first_link(&outer.private, within).is_some() || place.is_file() {
            return Ok(());
        }
        if !place.is_dir() {
            return beneath::link(&outer.private, within, path);
        }
    }
    let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.try_for_each(|entry| link_to(layout, &entry.path()))
}
