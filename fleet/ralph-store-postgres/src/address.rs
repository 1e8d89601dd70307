//! Where the database is, and errors that say so without its password.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use ralph_core::BoxError;
use ralph_core::store::StoreError;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::url::{self, Parameters};
use crate::{TIMEOUT, tls};

/// With the system's own settings, a connection that a router has dropped is noticed after two hours.
const DEFAULTS: [(&str, &str); 6] = [
    ("application_name", "ralph"),
    ("connect_timeout", "10"),
    ("keepalives_idle", "15"),
    ("keepalives_interval", "5"),
    ("keepalives_retries", "3"),
    ("tcp_user_timeout", "30000"),
];

pub(crate) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// The host, port and database.
    pub name: String,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, BoxError> {
        let wrong = "the database's address must look like postgres://USER:PASSWORD@HOST/DATABASE";
        let mut parameters = url::parse(text.trim()).map_err(|why| format!("{wrong} ({why})"))?;
        let (mode, tls) = tls::choose(&mut parameters)?;
        let parameters = for_the_driver(parameters);
        let quoted = |(key, value): (&String, &String)| {
            format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"))
        };
        let parsed = parameters.iter().map(quoted).collect::<String>().parse::<Config>();
        let mut config = parsed.map_err(|error| format!("{wrong} ({})", with_causes(&error)))?;

        let get = |key: &str| parameters.get(key).map(String::as_str);
        let (hosts, ports) = (get("host").unwrap_or_default(), get("port").unwrap_or("5432"));
        let is_socket = hosts.split(',').all(|host| host.starts_with('/'));
        config.ssl_mode(if is_socket { SslMode::Disable } else { mode });
        let name = format!("{hosts}:{ports}/{}", get("dbname").unwrap_or_default());
        Ok(Self { config, tls, name })
    }

    /// A connection of its own, which ends when the client is dropped.
    pub async fn connect(&self) -> Result<Client, StoreError> {
        let connected = self.within(TIMEOUT, self.config.connect(self.tls.clone())).await?;
        let (client, connection) = connected.map_err(|error| self.explain(&error))?;
        tokio::spawn(connection);
        Ok(client)
    }

    pub async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let too_slow =
            |_| StoreError::backend(format!("PostgreSQL at {} does not answer", self.name));
        tokio::time::timeout(time, work).await.map_err(too_slow)
    }

    pub fn explain(&self, error: &tokio_postgres::Error) -> StoreError {
        let cause = match error.as_db_error() {
            Some(said) => said.message().to_owned(),
            None => with_causes(error),
        };
        StoreError::backend(format!("PostgreSQL at {}: {cause}", self.name))
    }
}

/// Translates what the driver calls otherwise, leaves out what changes nothing here, and adds defaults.
/// The driver refuses by name whatever else it does not know.
fn for_the_driver(given: Parameters) -> Parameters {
    let mut all: Parameters = DEFAULTS.map(|(key, value)| (key.into(), value.into())).into();
    for (key, value) in &given {
        let (key, value) = match (key.as_str(), value.as_str()) {
            ("keepalives_count", count) => ("keepalives_retries", count),
            ("target_session_attrs", "primary") => ("target_session_attrs", "read-write"),
            ("gssencmode", "disable" | "prefer")
            | ("client_encoding" | "fallback_application_name" | "sslcompression" | "sslsni", _) => {
                continue;
            }
            same => same,
        };
        all.insert(key.into(), value.into());
    }
    // Debian and Red Hat have the socket in the first place, and PostgreSQL's own default is the second.
    let socket = Some("/var/run/postgresql").filter(|dir| Path::new(dir).is_dir());
    let host = given.get("hostaddr").map_or(socket.unwrap_or("/tmp"), String::as_str);
    all.entry("host".into()).or_insert_with(|| host.into());
    all
}

/// The driver's own messages say only what kind of error it is.
fn with_causes(error: &dyn Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {}", with_causes(cause)),
        None => error.to_string(),
    }
}
