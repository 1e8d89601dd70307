//! Where the database is, and errors that say so without its password.

use std::error::Error;
use std::time::Duration;

use ralph_core::BoxError;
use ralph_core::store::StoreError;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use crate::{TIMEOUT, tls};

pub(crate) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// The host, port and database.
    pub name: String,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, BoxError> {
        let wrong = "the database's address must look like postgres://USER:PASSWORD@HOST/DATABASE";
        let mut url = Url::parse(text.trim()).map_err(|error| format!("{wrong} ({error})"))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(wrong.into());
        }
        // The driver leaves checking certificates to us, and refuses the options for it.
        let option = |name: &str| {
            url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let (mode, tls) =
            tls::choose(option("sslmode").as_deref(), option("sslrootcert").as_deref())?;
        let others = url.query().unwrap_or_default().split('&').filter(|pair| {
            !pair.is_empty() && !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert=")
        });
        let others = others.collect::<Vec<&str>>().join("&");
        url.set_query(Some(others.as_str()).filter(|query| !query.is_empty()));

        let parsed = url.as_str().parse::<Config>();
        let mut config = parsed.map_err(|error| format!("{wrong} ({})", with_causes(&error)))?;
        config.ssl_mode(mode);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(10));
        }
        if config.get_application_name().is_none() {
            config.application_name("ralph");
        }
        let (host, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or(5432));
        Ok(Self { config, tls, name: format!("{host}:{port}{}", url.path()) })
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

/// The driver's own messages say only what kind of error it is.
fn with_causes(error: &dyn Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {}", with_causes(cause)),
        None => error.to_string(),
    }
}
