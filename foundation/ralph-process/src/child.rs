use ralph_support::screen::MaskedStream;
use std::io;

use super::Output;
use super::fake::FakeChild;
use super::running::Process;

/// A running command. Dropping it kills the command and its descendants, and does not wait for that.
#[derive(Debug)]
pub struct Child(pub(super) Kind);

#[derive(Debug)]
pub(super) enum Kind {
    /// With the masks for its stdout and its stderr, if it has any.
    Real(Box<Process>, Option<Box<[MaskedStream; 2]>>),
    Fake(FakeChild),
}

impl Child {
    /// Waits for the command's next output, or its end.
    ///
    /// If `stop` resolves first, the command gets its polite signal, and `SIGKILL` three seconds
    /// later. Keep reading until [`Output::Exited`]. Dropping this future loses no output.
    ///
    /// A chunk is empty if all of it may be the start of a secret. It then follows with the next.
    pub async fn read(&mut self, stop: impl Future<Output = ()>) -> io::Result<Output<'_>> {
        match &mut self.0 {
            Kind::Real(process, None) => process.read(stop).await,
            Kind::Real(process, Some(masks)) => Ok(mask(process.read(stop).await?, masks)),
            Kind::Fake(fake) => Ok(fake.read(stop).await),
        }
    }

    /// Adds `bytes` to the stdin of a command that [keeps it open](super::Command::keep_stdin_open).
    /// They are sent during [`read`](Self::read). It is an error if over 64 MiB are waiting.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.0 {
            Kind::Real(process, _) => process.stdin.write(bytes),
            Kind::Fake(_) => Ok(()),
        }
    }

    /// Closes stdin, once all that was written has been sent.
    pub fn close_stdin(&mut self) {
        if let Kind::Real(process, _) = &mut self.0 {
            process.stdin.close();
        }
    }

    /// Whether reading has come to the end of stdout. The command may still be running.
    pub fn has_closed_stdout(&self) -> bool {
        matches!(&self.0, Kind::Real(process, _) if process.has_closed_stdout())
    }
}

fn mask<'a>(output: Output<'a>, [stdout, stderr]: &'a mut [MaskedStream; 2]) -> Output<'a> {
    match output {
        Output::Stdout(bytes) => Output::Stdout(stdout.push(bytes)),
        Output::Stderr(bytes) => Output::Stderr(stderr.push(bytes)),
        // The next read finds the process ended again.
        Output::Exited(_) if stdout.is_holding() => Output::Stdout(stdout.finish()),
        Output::Exited(_) if stderr.is_holding() => Output::Stderr(stderr.finish()),
        Output::Exited(exit) => Output::Exited(exit),
    }
}
