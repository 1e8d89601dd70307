//! Servers and databases that run beside the commands of one tree, and their ports.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Mutex;
use std::time::Duration;

use ralph_support::{lock, unguessable};

/// A server or a database. It runs in the sandbox, and is started anew for the agent and for the checks, so that
/// those test the code as it is then.
///
/// It, the agent and the gates get `RALPH_PORT`: a free port that no other tree has. A second service has
/// `RALPH_PORT_2`, and so on.
#[derive(Debug, Clone)]
pub struct Service {
    pub(crate) line: String,
    pub(crate) ready: Option<String>,
    pub(crate) ready_timeout: Duration,
}

impl Service {
    /// A command line for `sh -c`, which has to stay in the foreground. It is ready when its port takes a connection.
    pub fn shell(line: impl Into<String>) -> Self {
        Self { line: line.into(), ready: None, ready_timeout: Duration::from_mins(2) }
    }

    /// Takes it for ready when this command passes, such as `pg_isready -p $RALPH_PORT`.
    #[must_use]
    pub fn ready_when(self, line: impl Into<String>) -> Self {
        Self { ready: Some(line.into()), ..self }
    }

    /// How long it may take to get ready. The default is two minutes.
    #[must_use]
    pub fn with_timeout(self, ready_timeout: Duration) -> Self {
        Self { ready_timeout, ..self }
    }
}

/// The ports that the trees of this process have. One is free between two starts of its service too.
static TAKEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

#[derive(Debug)]
pub(super) struct Port(pub u16);

impl Port {
    /// It is below the range from which the system gives outgoing connections theirs. If none is free, it is 0, on
    /// which no service gets ready.
    pub fn reserve() -> Self {
        let mut candidates = (0..1000).map(|_| 20_000 + (unguessable() % 12_000) as u16);
        let is_free = |port: &u16| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok() && lock(&TAKEN).insert(*port)
        };
        Self(candidates.find(is_free).unwrap_or(0))
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        lock(&TAKEN).remove(&self.0);
    }
}
