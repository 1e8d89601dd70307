//! One server process.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ralph_core::BoxError;
use ralph_core::process::{Child, Command, Environment, Output, Signal, Supervisor};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

const LONGEST_START: Duration = Duration::from_mins(2);

#[derive(Debug)]
pub(crate) struct Server {
    /// Declared before the directory, so that it ends before that is removed.
    running: Option<Child>,
    pub supervisor: Supervisor,
    pub port: u16,
    pub dir: TempDir,
}

impl Server {
    pub fn new(name: &str) -> Result<Self, BoxError> {
        let dir = tempfile::Builder::new().prefix(&format!("ralph-{name}-")).tempdir()?;
        let path = std::env::var_os("PATH").unwrap_or_default();
        let environment = Environment::from_vars([("PATH", path), ("HOME", dir.path().into())]);
        let supervisor = Supervisor::new(dir.path(), environment);
        Ok(Self { running: None, supervisor, port: free_port()?, dir })
    }

    /// Starts the command `words`, and returns once `probe` succeeds.
    pub async fn start(&mut self, words: Vec<String>, probe: Command) -> Result<(), BoxError> {
        let command = Command::shell(r#"exec "$@" > log 2>&1"#).arg("server").args(words);
        let mut child = self.supervisor.spawn(command.stop_with(Signal::Interrupt)).await?;
        let deadline = Instant::now() + LONGEST_START;
        while !self.supervisor.probe(probe.clone()).await?.exit.success() {
            let has_ended = tokio::select! {
                output = child.read(std::future::pending()) => matches!(output?, Output::Exited(_)),
                () = sleep(Duration::from_millis(100)) => false,
            };
            if has_ended || Instant::now() > deadline {
                let log = std::fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
                return Err(format!("a server did not start:\n{log}").into());
            }
        }
        self.running = Some(child);
        Ok(())
    }

    pub async fn stop(&mut self) -> Result<(), BoxError> {
        if let Some(mut child) = self.running.take() {
            while !matches!(child.read(std::future::ready(())).await?, Output::Exited(_)) {}
        }
        Ok(())
    }
}

/// A port below those that the system gives to outgoing connections, one of which could otherwise take
/// it while the server is stopped.
fn free_port() -> Result<u16, BoxError> {
    for _ in 0..100 {
        let port = 10_000 + (uuid::Uuid::new_v4().as_u128() % 20_000) as u16;
        if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return Ok(port);
        }
    }
    Err("no port on loopback is free".into())
}

/// Looks for `program` on the `PATH`, where Debian puts PostgreSQL, and where `install-servers` puts both.
pub(crate) fn find(program: &str) -> Result<PathBuf, BoxError> {
    let mut dirs: Vec<PathBuf> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    for version in std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten() {
        dirs.push(version.path().join("bin"));
    }
    dirs.push(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/servers/bin"));
    let found = dirs.iter().find_map(|dir| which::which(dir.join(program)).ok());
    let advice = "run scripts/install-servers, and add the directory that it names to PATH";
    Ok(found.ok_or(format!("`{program}` is not installed; {advice}"))?.canonicalize()?)
}
