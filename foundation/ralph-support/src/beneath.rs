//! Reads and writes files in a directory that an agent has had, and may have put symbolic links in.
//!
//! The host runs outside any sandbox, so a link must not lead it to the user's other files. Each piece
//! of a path is opened with `O_NOFOLLOW` from the directory before it, so swapping one for a link at
//! the right moment does not help either. Every function here blocks.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::fs::{if_found, read_file, read_open_file};
use crate::paths::normalize;

/// Reads a regular file of up to 16 MiB. A link is followed only if it leads to a place in `root`.
///
/// A `path` that is outside `root` as it is spelled is the caller's own choice, and is read as usual.
pub fn read(root: &Path, path: &Path) -> io::Result<Vec<u8>> {
    let Some(inside) = relative(root, path) else { return read_file(&root.join(path)) };
    let root = root.canonicalize()?;
    let real = root.join(inside).canonicalize()?;
    let real = real
        .strip_prefix(&root)
        .map_err(|_| io::Error::other("a link leads out of the workspace"))?;
    let (dir, name) = open_parent(&root, real, false)?;
    read_open_file(open(&dir, name, OFlags::RDONLY)?.into())
}

/// Writes a file in `root`, with its directories. No link is followed, since even one within `root`
/// may lead to a file that the agent must not change: that is an [error](is_link_error).
pub fn write(root: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
    let path = relative(root, path).ok_or_else(outside)?;
    if first_link(root, &path).is_some() {
        return Err(io::Error::other(ThroughLink));
    }
    let (dir, name) = open_parent(root, &path, true)?;
    File::from(open(&dir, name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?)
        .write_all(content)
}

/// Removes a file in `root`, or a link itself, if there is one.
pub fn remove(root: &Path, path: &Path) -> io::Result<()> {
    let path = relative(root, path).ok_or_else(outside)?;
    if is_behind_link(root, &path) {
        return Err(io::Error::other(ThroughLink));
    }
    let Some((dir, name)) = if_found(open_parent(root, &path, false))? else { return Ok(()) };
    if_found(rustix::fs::unlinkat(dir, name, AtFlags::empty()).map_err(io::Error::from)).map(drop)
}

/// Makes a link to `target` at the relative `path` in `root`, with its directories. It replaces a link
/// or a file there.
pub fn link(root: &Path, path: &Path, target: &Path) -> io::Result<()> {
    let (dir, name) = open_parent(root, path, true)?;
    // If something is in the way and cannot be removed, making the link fails too.
    let _ = rustix::fs::unlinkat(&dir, name, AtFlags::empty());
    Ok(rustix::fs::symlinkat(target, &dir, name)?)
}

/// The outermost link among the relative `path` and its directories, joined to `root`.
pub fn first_link(root: &Path, path: &Path) -> Option<PathBuf> {
    let pieces = path.ancestors().filter(|piece| piece.file_name().is_some());
    pieces.map(|piece| root.join(piece)).filter(|piece| piece.is_symlink()).last()
}

/// Whether one of the directories of the relative `path` is a link.
pub fn is_behind_link(root: &Path, path: &Path) -> bool {
    path.parent().is_some_and(|dir| first_link(root, dir).is_some())
}

/// Whether a write was refused because it would have gone through a link.
pub fn is_link_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<ThroughLink>())
}

/// `path` from `root`, without `.` and `..`. `None` if it is outside.
pub fn relative(root: &Path, path: &Path) -> Option<PathBuf> {
    normalize(&root.join(path)).strip_prefix(normalize(root)).ok().map(Path::to_owned)
}

#[derive(Debug, thiserror::Error)]
#[error("it is a symbolic link, or lies behind one")]
struct ThroughLink;

fn outside() -> io::Error {
    io::Error::other("it is outside the workspace")
}

/// `O_NONBLOCK` keeps a FIFO from blocking the caller for ever.
fn open(dir: &OwnedFd, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(dir, name, flags, Mode::from_raw_mode(0o666))?)
}

fn open_parent<'a>(root: &Path, path: &'a Path, create: bool) -> io::Result<(OwnedFd, &'a OsStr)> {
    let name = path.file_name().ok_or_else(|| io::Error::other("it is not a regular file"))?;
    let mut dir: OwnedFd = File::open(root)?.into();
    for piece in path.parent().into_iter().flatten() {
        if create {
            // If the directory cannot be made, opening it fails too.
            let _ = rustix::fs::mkdirat(&dir, piece, Mode::from_raw_mode(0o777));
        }
        dir = open(&dir, piece, OFlags::RDONLY | OFlags::DIRECTORY)?;
    }
    Ok((dir, name))
}
