//! Files of JSON lines that only grow, and whose writer may be killed in the middle of a line.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fs::if_found;

/// Opens or makes a file that only its owner can read.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)
}

/// The length of `content` without a last line that a killed poster left unfinished.
fn whole_lines(content: &[u8]) -> usize {
    content.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1)
}

/// Adds `value` to a file that any number of processes may post to.
pub fn post(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut file = open_to_append(path)?;
    file.lock()?;
    let mut content: Vec<u8> = Vec::new();
    file.read_to_end(&mut content)?;
    file.set_len(whole_lines(&content) as u64)?;
    file.write_all((serde_json::to_string(value)? + "\n").as_bytes())?;
    file.sync_data()?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// What has been [posted](post), without the first `skip` values.
pub fn posted<T: DeserializeOwned>(path: &Path, skip: u64) -> io::Result<Vec<T>> {
    let content = if_found(fs::read(path))?.unwrap_or_default();
    let lines = content[..whole_lines(&content)].split_inclusive(|byte| *byte == b'\n');
    let parse = |(index, line): (usize, &[u8])| {
        serde_json::from_slice(line)
            .map_err(|error| io::Error::other(format!("line {}: {error}", index + 1)))
    };
    lines.enumerate().skip(skip.try_into().unwrap_or(usize::MAX)).map(parse).collect()
}

/// Whether a last line that has no line end is only a part of a record.
pub type IsTorn = fn(&[u8]) -> bool;

/// Gives each record's line and its number to `found`, and returns the length of the file without a torn last record.
pub fn scan(file: &File, is_torn: IsTorn, mut found: impl FnMut(&[u8], usize)) -> io::Result<u64> {
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let (mut line, mut length) = (Vec::<u8>::new(), 0);
    for number in 1.. {
        line.clear();
        reader.read_until(b'\n', &mut line)?;
        if line.is_empty() || (!line.ends_with(b"\n") && is_torn(&line)) {
            break;
        }
        if !line.trim_ascii().is_empty() {
            found(&line, number);
        }
        length += line.len() as u64;
    }
    Ok(length)
}

/// A file of numbered records, in the hands of its one writer.
#[derive(Debug)]
pub struct LockedFile {
    file: File,
    is_torn: IsTorn,
    /// Its records and bytes. Found at the first append, so that only a writer with something to
    /// add ever cuts off a torn record.
    end: Option<(u64, u64)>,
}

impl LockedFile {
    /// The caller has locked `file`.
    pub fn new(file: File, is_torn: IsTorn) -> Self {
        Self { file, is_torn, end: None }
    }

    fn find_end(&mut self) -> io::Result<(u64, u64)> {
        let mut records = 0;
        self.file.rewind()?;
        let mut length = scan(&self.file, self.is_torn, |_, _| records += 1)?;
        self.file.set_len(length)?;
        let mut last = [b'\n'];
        self.file.read_at(&mut last, length.saturating_sub(1))?;
        if last != *b"\n" {
            self.file.write_all(b"\n")?;
            length += 1;
        }
        Ok((records, length))
    }

    /// Adds record number `seq`. Returns `false` if it does not follow what the file holds.
    pub fn append(&mut self, seq: u64, line: &[u8], sync: bool) -> io::Result<bool> {
        let (records, length) = self.end.map_or_else(|| self.find_end(), Ok)?;
        self.end = Some((records, length));
        let now = self.file.metadata()?;
        if seq != records || now.len() != length || now.nlink() == 0 {
            return Ok(false);
        }
        // If this fails midway, as on a full disk, the next append finds the end again.
        self.end = None;
        self.file.write_all(line)?;
        if sync {
            self.file.sync_data()?;
        }
        self.end = Some((records + 1, length + line.len() as u64));
        Ok(true)
    }
}

impl Drop for LockedFile {
    /// Closing is not enough. A child that another thread has forked shares the lock until its `exec`, and the run
    /// would look live for that long.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_ends_with_the_writer_although_its_descriptor_was_inherited() {
        let path = std::env::current_exe().unwrap();
        let file = File::open(&path).unwrap();
        file.lock().unwrap();
        let _inherited = file.try_clone().unwrap();
        drop(LockedFile::new(file, |_| false));
        assert!(File::open(path).unwrap().try_lock_shared().is_ok());
    }
}
