//! The inbox of a [`FileStore`](super::FileStore): one message a line, in a file that only grows.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ralph_support::fs::if_found;

use crate::run::Message;

/// The length of `content` without a last line that a killed poster left unfinished.
fn whole_lines(content: &[u8]) -> usize {
    memchr::memrchr(b'\n', content).map_or(0, |end| end + 1)
}

pub(super) fn append(path: &Path, message: &Message) -> io::Result<()> {
    let mut file = File::options().create(true).read(true).append(true).mode(0o600).open(path)?;
    file.lock()?;
    let mut content: Vec<u8> = Vec::new();
    file.read_to_end(&mut content)?;
    file.set_len(whole_lines(&content) as u64)?;
    file.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
    file.sync_data()?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

pub(super) fn read(path: &Path, skip: u64) -> io::Result<Vec<Message>> {
    let content = if_found(fs::read(path))?.unwrap_or_default();
    let lines = content[..whole_lines(&content)].split_inclusive(|byte| *byte == b'\n');
    let parse = |(index, line): (usize, &[u8])| {
        serde_json::from_slice(line)
            .map_err(|error| io::Error::other(format!("line {}: {error}", index + 1)))
    };
    lines.enumerate().skip(skip.try_into().unwrap_or(usize::MAX)).map(parse).collect()
}
