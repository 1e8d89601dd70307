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
}
