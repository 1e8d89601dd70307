//! [`Tree::read`](crate::Tree::read) and [`Tree::write`](crate::Tree::write) for a tree on disk.
//!
//! Paths start at the workspace's `dir`. The agent may write anywhere in `top`, which in a git
//! repository can lie above that.

use std::io;
use std::path::Path;

use ralph_support::fs::if_found;
use ralph_support::{BoxError, beneath, blocking};

pub(crate) async fn read(top: &Path, dir: &Path, path: &Path) -> Result<Option<Vec<u8>>, BoxError> {
    let (top, full) = (top.to_owned(), dir.join(path));
    let read = blocking(move || if_found(beneath::read(&top, &full))).await?;
    read.map_err(|error| format!("cannot read {}: {error}", path.display()).into())
}

pub(crate) async fn write(
    top: &Path,
    dir: &Path,
    path: &Path,
    content: Option<&[u8]>,
) -> Result<(), BoxError> {
    let (top, full, content) = (top.to_owned(), dir.join(path), content.map(<[u8]>::to_vec));
    let write = move || match content {
        Some(content) => beneath::write(&top, &full, &content),
        None => beneath::remove(&top, &full),
    };
    let written = blocking(write).await?;
    written.map_err(|cause| WriteError { path: path.display().to_string(), cause }.into())
}

/// Why [`Tree::write`](crate::Tree::write) has failed on disk.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {path}: {cause}")]
pub struct WriteError {
    path: String,
    #[source]
    cause: io::Error,
}

impl WriteError {
    /// Whether the file is a symbolic link, or lies behind one.
    pub fn is_link(&self) -> bool {
        beneath::is_link_error(&self.cause)
    }
}
