use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use ralph_core::BoxError;
use ralph_core::process::Command;

use crate::server::{Server, find};

/// PostgreSQL refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;

/// A PostgreSQL server with one user, whose password is random.
#[derive(Debug)]
pub struct Postgres {
    server: Server,
    programs: PathBuf,
    password: String,
    has_tls: bool,
}

impl Postgres {
    /// Makes a new database cluster, and starts it.
    pub async fn start() -> Result<Self, BoxError> {
        let mut postgres = Self {
            programs: find("initdb")?.with_file_name(""),
            server: Server::new("postgres")?,
            password: uuid::Uuid::new_v4().simple().to_string(),
            has_tls: false,
        };
        postgres.write_secret("password", &postgres.password)?;
        if is_root() {
            chown(postgres.server.dir.path(), Some(NOBODY), Some(NOBODY))?;
        }
        let options = "-D data -U ralph --pwfile=password -A scram-sha-256 -E UTF8 --no-locale -N";
        let words = postgres.command("initdb", options);
        let made = postgres.server.supervisor.probe(Command::new("env").args(words)).await?;
        if !made.exit.success() {
            return Err(format!("initdb failed: {}", made.stderr).into());
        }
        postgres.start_again().await?;
        Ok(postgres)
    }

    /// The address of its database, with the password.
    pub fn url(&self) -> String {
        format!("postgres://ralph:{}@127.0.0.1:{}/postgres", self.password, self.server.port)
    }

    /// The directory of its Unix socket.
    pub fn socket_dir(&self) -> PathBuf {
        self.server.dir.path().join("data")
    }

    /// Stops it, and keeps its data.
    pub async fn stop(&mut self) -> Result<(), BoxError> {
        self.server.stop().await
    }

    /// Starts it again on the same port.
    pub async fn start_again(&mut self) -> Result<(), BoxError> {
        let port = self.server.port;
        let mut options =
            format!("-D data -p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=.");
        if self.has_tls {
            options += " -c ssl=on -c ssl_cert_file=../certificate -c ssl_key_file=../key -c ssl_ca_file=../certificate";
        }
        let probe = Command::new(self.programs.join("pg_isready"))
            .args(format!("-h 127.0.0.1 -U ralph -d postgres -p {port}").split(' '));
        self.server.start(self.command("postgres", &options), probe).await
    }

    /// Restarts it with a certificate and its key, both as PEM. A client may show the same certificate.
    pub async fn use_tls(&mut self, certificate: &str, key: &str) -> Result<(), BoxError> {
        self.stop().await?;
        self.write_secret("certificate", certificate)?;
        self.write_secret("key", key)?;
        self.has_tls = true;
        self.start_again().await
    }

    fn write_secret(&self, name: &str, content: &str) -> std::io::Result<()> {
        let file = self.server.dir.path().join(name);
        fs::write(&file, "")?;
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600))?;
        fs::write(&file, content)?;
        if is_root() { chown(file, Some(NOBODY), Some(NOBODY)) } else { Ok(()) }
    }

    fn command(&self, program: &str, options: &str) -> Vec<String> {
        let mut words: Vec<String> = Vec::new();
        if is_root() {
            let setpriv = format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups");
            words.extend(setpriv.split(' ').map(str::to_owned));
        }
        words.push(self.programs.join(program).to_string_lossy().into_owned());
        words.extend(options.split(' ').map(str::to_owned));
        words
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
