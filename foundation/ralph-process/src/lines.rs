/// The longest line that is read. The CLIs' longest observed one is 1.2 MB.
const LONGEST: usize = 8 << 20;

/// Cuts a byte stream into lines of text, in bounded memory.
///
/// A line over 8 MiB is skipped and the stream goes on. Bytes that are not UTF-8 become U+FFFD.
#[derive(Debug, Default)]
pub struct Lines {
    partial: Vec<u8>,
    overlong: bool,
    has_skipped: bool,
}

impl Lines {
    /// Calls `line` for each line that `bytes` completes, without its line end.
    pub fn push(&mut self, mut bytes: &[u8], mut line: impl FnMut(&str)) {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            if self.partial.is_empty() && !self.overlong {
                deliver(&bytes[..end], &mut line);
            } else {
                self.hold(&bytes[..end]);
                self.finish(&mut line);
            }
            bytes = &bytes[end + 1..];
        }
        self.hold(bytes);
    }

    /// Calls `line` for a last line that has no line end.
    pub fn finish(&mut self, mut line: impl FnMut(&str)) {
        if !self.partial.is_empty() {
            deliver(&self.partial, &mut line);
        }
        self.partial.clear();
        self.overlong = false;
    }

    /// Whether any line so far has been too long, finished or not.
    pub fn has_skipped(&self) -> bool {
        self.has_skipped
    }

    fn hold(&mut self, bytes: &[u8]) {
        self.overlong |= self.partial.len() + bytes.len() > LONGEST;
        if self.overlong {
            self.has_skipped = true;
            self.partial = Vec::new();
        } else {
            self.partial.extend_from_slice(bytes);
        }
    }
}

fn deliver(bytes: &[u8], line: &mut impl FnMut(&str)) {
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    // The strict check is several times faster than the lossy one.
    match str::from_utf8(bytes) {
        Ok(text) => line(text),
        Err(_) => line(&String::from_utf8_lossy(bytes)),
    }
}
