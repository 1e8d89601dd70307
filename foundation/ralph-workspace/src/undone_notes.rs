//! Marks the notes of a rejected iteration. They are kept, and would otherwise claim work that is gone.

use std::path::Path;

use ralph_support::BoxError;

use crate::{Tree, WriteError};

fn mark(iteration: u32) -> String {
    format!(
        "\n(Iteration {iteration} was rejected. The work that it describes above was undone.)\n"
    )
}

/// Returns whether it changed the file. One with a syntax of its own, such as JSON, is left alone.
pub async fn mark_as_undone(tree: &dyn Tree, path: &str, iteration: u32) -> Result<bool, BoxError> {
    let extension = Path::new(path).extension().unwrap_or_default().to_ascii_lowercase();
    let is_prose = ["", "md", "txt", "log", "rst"].iter().any(|known| extension == *known);
    let content = tree.read(path.as_ref()).await.ok().flatten();
    let Some(text) = content.and_then(|bytes| String::from_utf8(bytes).ok()) else {
        return Ok(false);
    };
    if !is_prose || text.ends_with(&mark(iteration)) {
        return Ok(false);
    }
    write_unless_link(tree, path, &(text + &mark(iteration))).await
}

/// Takes the mark away again, since the owner has accepted the work.
pub async fn unmark(tree: &dyn Tree, path: &str, iteration: u32) -> Result<(), BoxError> {
    let content = tree.read(path.as_ref()).await.ok().flatten();
    let text = content.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
    if text.contains(&mark(iteration)) {
        write_unless_link(tree, path, &text.replace(&mark(iteration), "")).await?;
    }
    Ok(())
}

/// The agent may have made its notes a link to a file of the project, which is no place for a mark.
async fn write_unless_link(tree: &dyn Tree, path: &str, text: &str) -> Result<bool, BoxError> {
    match tree.write(path.as_ref(), Some(text.as_bytes())).await {
        Err(error) if error.downcast_ref().is_some_and(WriteError::is_link) => Ok(false),
        written => written.map(|()| true),
    }
}
