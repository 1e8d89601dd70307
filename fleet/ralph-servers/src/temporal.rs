use std::path::{Path, PathBuf};

use ralph_core::BoxError;
use ralph_core::process::Command;

use crate::server::{Server, find};

/// Temporal's development server, with its data in a file and the namespace `default`.
#[derive(Debug)]
pub struct Temporal {
    server: Server,
    program: PathBuf,
}

impl Temporal {
    /// Starts one with no workflows.
    pub async fn start() -> Result<Self, BoxError> {
        let mut temporal = Self { program: find("temporal")?, server: Server::new("temporal")? };
        temporal.start_again().await?;
        Ok(temporal)
    }

    /// Its host and port.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.server.port)
    }

    /// The `temporal` command.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Stops it, and keeps its data.
    pub async fn stop(&mut self) -> Result<(), BoxError> {
        self.server.stop().await
    }

    /// Starts it again on the same port.
    pub async fn start_again(&mut self) -> Result<(), BoxError> {
        let options = "server start-dev --headless --db-filename data --ip 127.0.0.1 --port";
        let mut words = vec![self.program.to_string_lossy().into_owned()];
        words.extend(options.split(' ').map(str::to_owned));
        words.push(self.server.port.to_string());
        words.push("--dynamic-config-value=frontend.WorkflowPauseEnabled=true".into());
        let probe = ["workflow", "count", "--address", &self.address()];
        self.server.start(words, Command::new(&self.program).args(probe)).await
    }
}
