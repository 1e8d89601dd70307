use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, future, io};

use rustix::process::{self as sys, Pid};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::ChildStdin;
use tokio::time::{Instant, sleep, sleep_until};

use super::owner::{self, Owner};
use super::{Command, Signal, platform};

/// How long a command has between the polite signal and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(3);

/// More than a pipe holds, so anything past it was written after the command ended.
const MOST_TO_DRAIN: usize = 4 << 20;

/// What a running command did next.
#[derive(Debug)]
#[non_exhaustive]
pub enum Output<'a> {
    /// It wrote to stdout.
    Stdout(&'a [u8]),
    /// It wrote to stderr.
    Stderr(&'a [u8]),
    /// It ended, its descendants are gone, and all of its output has been read.
    Exited(Exit),
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Exit {
    status: ExitStatus,
    interrupted: bool,
}

impl Exit {
    /// Whether it exited with 0, without having been told to stop.
    pub fn success(&self) -> bool {
        self.status.success() && !self.interrupted
    }

    /// The exit code, unless a signal killed it.
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// Whether it had been told to stop.
    pub fn interrupted(&self) -> bool {
        self.interrupted
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status.code(), self.status.signal()) {
            _ if self.interrupted => f.write_str("stopped before it ended"),
            (Some(code), _) => write!(f, "exit code {code}"),
            (None, signal) => write!(f, "killed by signal {}", signal.unwrap_or(0)),
        }
    }
}

/// A running command. Dropping it kills the command and its descendants.
#[derive(Debug)]
pub struct Child {
    process: tokio::process::Child,
    group: Pid,
    born: std::time::Instant,
    owner: Arc<Owner>,
    marker: String,
    signal: sys::Signal,
    wrapped: bool,
    stdin: Option<(ChildStdin, Arc<[u8]>, usize)>,
    streams: [Stream; 2],
    buffer: Vec<u8>,
    interrupted: bool,
    kill_at: Option<Instant>,
    status: Option<ExitStatus>,
    group_ended: bool,
    swept: bool,
    drained: usize,
}

impl Child {
    pub(super) fn spawn(
        mut process: tokio::process::Command,
        command: Command,
        owner: &Arc<Owner>,
        wrapped: bool,
    ) -> io::Result<Self> {
        let (stdout, out) = if command.spooled { Stream::file()? } else { Stream::pipe()? };
        let (stderr, err) =
            if command.merged { (Stream::Closed, out.try_clone()?) } else { Stream::pipe()? };
        let value = owner.enlist()?;
        let born = std::time::Instant::now();
        let mut process = process
            .env(&owner.variable, &value)
            .stdin(if command.stdin.is_some() { Stdio::piped() } else { Stdio::null() })
            .stdout(out)
            .stderr(err)
            .process_group(0)
            .spawn()?;
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let group = group.ok_or_else(|| io::Error::other("the new process has no id"))?;
        owner.set_running(group, true);
        Ok(Self {
            stdin: process.stdin.take().zip(command.stdin).map(|(pipe, bytes)| (pipe, bytes, 0)),
            process,
            group,
            born,
            owner: Arc::clone(owner),
            marker: format!("{}={value}", owner.variable),
            signal: match command.signal {
                Signal::Terminate => sys::Signal::TERM,
                Signal::Interrupt => sys::Signal::INT,
            },
            wrapped,
            streams: [stdout, stderr],
            buffer: vec![0; 64 << 10],
            interrupted: false,
            kill_at: None,
            status: None,
            group_ended: false,
            swept: command.stays_in_group,
            drained: 0,
        })
    }

    /// Waits for the command's next output, or its end.
    ///
    /// If `stop` resolves first, the command gets its polite signal, and `SIGKILL` three seconds
    /// later. Keep reading until [`Output::Exited`]. Dropping this future loses no output.
    pub async fn read(&mut self, stop: impl Future<Output = ()>) -> io::Result<Output<'_>> {
        let mut stop = std::pin::pin!(stop);
        // A command that never pauses must not starve the other tasks of this thread.
        tokio::task::consume_budget().await;
        while !self.group_ended && (self.status.is_none() || self.lingers()) {
            let [stdout, stderr] = &self.streams;
            let ready = tokio::select! {
                () = &mut stop, if !self.interrupted => None,
                () = until(self.kill_at) => {
                    self.kill_at = None;
                    self.signal_group(sys::Signal::KILL);
                    continue;
                }
                status = self.process.wait(), if self.status.is_none() => {
                    self.status = Some(status?);
                    continue;
                }
                () = feed(&mut self.stdin) => continue,
                () = stdout.ready() => Some(0),
                () = stderr.ready() => Some(1),
            };
            let Some(index) = ready else {
                self.interrupt().await;
                continue;
            };
            if let Some(length) = self.streams[index].read(&mut self.buffer, false)? {
                return Ok(self.output(index, length));
            }
        }
        self.finish().await
    }

    /// The end of the command and the end of its output are separate events: a descendant may hold
    /// the pipe open. So the descendants are killed, and what the pipes hold is all that there is.
    async fn finish(&mut self) -> io::Result<Output<'_>> {
        self.end_group();
        if !self.swept
            && !platform::surely_none_after(self.group, self.born.elapsed(), &self.marker)
        {
            let marker = self.marker.clone();
            crate::blocking(move || owner::sweep(&marker)).await?;
        }
        self.swept = true;
        for index in 0..2 {
            let is_pipe = matches!(self.streams[index], Stream::Pipe(_));
            if (!is_pipe || self.drained < MOST_TO_DRAIN)
                && let Some(length) = self.streams[index].read(&mut self.buffer, true)?
            {
                self.drained += if is_pipe { length } else { 0 };
                return Ok(self.output(index, length));
            }
            self.streams[index] = Stream::Closed;
        }
        let status = self.status.unwrap_or_default();
        Ok(Output::Exited(Exit { status, interrupted: self.interrupted }))
    }

    /// A sandbox's wrapper dies of the polite signal at once, while the command inside still has
    /// its cost to report.
    fn lingers(&self) -> bool {
        let open = self.streams.iter().any(|stream| matches!(stream, Stream::Pipe(_)));
        self.wrapped && self.kill_at.is_some() && open
    }

    async fn interrupt(&mut self) {
        (self.interrupted, self.kill_at) = (true, Some(Instant::now() + GRACE));
        let (marker, signal, group) = (self.marker.clone(), self.signal, self.group);
        let inside = move || platform::signal_marked(&marker, signal, Some(group));
        if self.wrapped {
            let _ = crate::blocking(inside).await;
        }
        self.signal_group(signal);
    }

    /// Only once, since the group's id may be given out again afterwards.
    fn end_group(&mut self) {
        if !std::mem::replace(&mut self.group_ended, true) {
            self.signal_group(sys::Signal::KILL);
            self.owner.set_running(self.group, false);
        }
    }

    fn signal_group(&self, signal: sys::Signal) {
        // The group may be empty already.
        let _ = sys::kill_process_group(self.group, signal);
    }

    fn output(&self, index: usize, length: usize) -> Output<'_> {
        let bytes = &self.buffer[..length];
        if index == 0 { Output::Stdout(bytes) } else { Output::Stderr(bytes) }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // The sweep goes first, while it can still trace unmarked processes through their parents.
        if !self.swept {
            owner::sweep(&self.marker);
        }
        self.end_group();
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => future::pending().await,
    }
}

/// Writes some of stdin, and closes it after the last byte, or if the command has.
async fn feed(stdin: &mut Option<(ChildStdin, Arc<[u8]>, usize)>) {
    let Some((pipe, bytes, sent)) = stdin else { return future::pending().await };
    match pipe.write(&bytes[*sent..]).await {
        Ok(length) if *sent + length < bytes.len() => *sent += length,
        _ => *stdin = None,
    }
}

#[derive(Debug)]
enum Stream {
    Pipe(pipe::Receiver),
    File { file: File, offset: u64, caught_up: bool },
    Closed,
}

impl Stream {
    fn pipe() -> io::Result<(Self, File)> {
        let (sender, receiver) = pipe::pipe()?;
        Ok((Self::Pipe(receiver), sender.into_blocking_fd()?.into()))
    }

    fn file() -> io::Result<(Self, File)> {
        let file = tempfile::tempfile()?;
        let writer = file.try_clone()?;
        Ok((Self::File { file, offset: 0, caught_up: true }, writer))
    }

    async fn ready(&self) {
        match self {
            Self::Pipe(pipe) => drop(pipe.readable().await),
            Self::File { caught_up: true, .. } => sleep(Duration::from_millis(25)).await,
            Self::File { .. } => {}
            Self::Closed => future::pending().await,
        }
    }

    /// Reads what is there, without waiting. `directly` does not trust the runtime to have noticed.
    fn read(&mut self, buffer: &mut [u8], directly: bool) -> io::Result<Option<usize>> {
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
