//! A command's stdin.

use std::collections::VecDeque;
use std::{future, io};

use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;

/// More than the longest prompt takes as JSON.
const MOST_UNREAD: usize = 64 << 20;

#[derive(Debug)]
pub(super) struct Stdin {
    pipe: Option<ChildStdin>,
    unsent: VecDeque<u8>,
    /// Whether more may be written. If not, the pipe is closed after the last byte.
    is_open: bool,
}

impl Stdin {
    pub fn new(pipe: Option<ChildStdin>, first: &[u8], is_open: bool) -> Self {
        Self { pipe, unsent: first.to_vec().into(), is_open }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !self.is_open {
            return Err(io::Error::other("the command's stdin is not open"));
        }
        if self.unsent.len() + bytes.len() > MOST_UNREAD {
            return Err(io::Error::other("the command has left over 64 MiB of its stdin unread"));
        }
        if self.pipe.is_some() {
            self.unsent.extend(bytes);
        }
        Ok(())
    }

    pub fn close(&mut self) {
        self.is_open = false;
    }

    /// Sends some bytes, or closes the pipe. It never resolves if there is nothing to do.
    pub async fn feed(&mut self) {
        let Some(pipe) = &mut self.pipe else { return future::pending().await };
        if self.unsent.is_empty() && self.is_open {
            return future::pending().await;
        }
        match pipe.write(self.unsent.as_slices().0).await {
            Ok(length @ 1..) => drop(self.unsent.drain(..length)),
            // All has been sent, or the command has closed its end.
            _ => (self.pipe, self.unsent) = (None, VecDeque::new()),
        }
    }
}
