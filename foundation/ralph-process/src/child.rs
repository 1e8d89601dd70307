use std::io;

use super::Output;
use super::fake::FakeChild;
use super::running::Process;

/// A running command. Dropping it kills the command and its descendants, and does not wait for that.
#[derive(Debug)]
pub struct Child(pub(super) Kind);

#[derive(Debug)]
pub(super) enum Kind {
    Real(Box<Process>),
    Fake(FakeChild),
}

impl Child {
    /// Waits for the command's next output, or its end.
    ///
    /// If `stop` resolves first, the command gets its polite signal, and `SIGKILL` three seconds
    /// later. Keep reading until [`Output::Exited`]. Dropping this future loses no output.
    pub async fn read(&mut self, stop: impl Future<Output = ()>) -> io::Result<Output<'_>> {
        match &mut self.0 {
            Kind::Real(process) => process.read(stop).await,
            Kind::Fake(fake) => Ok(fake.read(stop).await),
        }
    }

    /// Adds `bytes` to the stdin of a command that [keeps it open](super::Command::keep_stdin_open).
    /// They are sent during [`read`](Self::read). It is an error if over 64 MiB are waiting.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.0 {
            Kind::Real(process) => process.stdin.write(bytes),
            Kind::Fake(_) => Ok(()),
        }
    }

    /// Closes stdin, once all that was written has been sent.
    pub fn close_stdin(&mut self) {
        if let Kind::Real(process) = &mut self.0 {
            process.stdin.close();
        }
    }

    /// Whether reading has come to the end of stdout. The command may still be running.
    pub fn has_closed_stdout(&self) -> bool {
        matches!(&self.0, Kind::Real(process) if process.has_closed_stdout())
    }
}
