//! A command's stdout or stderr.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;
use std::{future, io};

use tokio::net::unix::pipe;
use tokio::time::sleep;

use super::platform;

#[derive(Debug)]
pub(super) enum Stream {
    Pipe(pipe::Receiver),
    File { file: File, offset: u64, caught_up: bool },
    Closed,
}

impl Stream {
    pub fn pipe() -> io::Result<(Self, File)> {
        let (sender, receiver) = pipe::pipe()?;
        Ok((Self::Pipe(receiver), sender.into_blocking_fd()?.into()))
    }

    pub fn file() -> io::Result<(Self, File)> {
        let file = tempfile::tempfile()?;
        let writer = file.try_clone()?;
        Ok((Self::File { file, offset: 0, caught_up: true }, writer))
    }

    pub async fn ready(&self) {
        match self {
            Self::Pipe(pipe) => drop(pipe.readable().await),
            Self::File { caught_up: true, .. } => sleep(Duration::from_millis(25)).await,
            Self::File { .. } => {}
            Self::Closed => future::pending().await,
        }
    }

    /// Reads what is there, without waiting. `directly` does not trust the runtime to have noticed.
    pub fn read(&mut self, buffer: &mut [u8], directly: bool) -> io::Result<Option<usize>> {
        let read = match self {
            Self::Pipe(pipe) if directly => rustix::io::read(&*pipe, buffer).map_err(Into::into),
            Self::Pipe(pipe) => pipe.try_read(buffer),
            Self::File { file, offset, caught_up } => {
                let length = file.read_at(buffer, *offset)?;
                let before = std::mem::replace(offset, *offset + length as u64);
                if before >> 24 != *offset >> 24 {
                    platform::release(file, before);
                }
                *caught_up = length == 0;
                return Ok((length > 0).then_some(length));
            }
            Self::Closed => return Ok(None),
        };
        match read {
            Ok(0) => *self = Self::Closed,
            Ok(length) => return Ok(Some(length)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(None)
    }
}
