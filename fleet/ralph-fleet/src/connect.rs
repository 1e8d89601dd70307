//! The connection to the fleet's database and to Temporal.

use ralph_runner::Result;
use ralph_store_postgres::PostgresStore;
use ralph_temporal::Fleet;

use crate::variables::DATABASE;

pub async fn connect() -> Result<Fleet> {
    let url = std::env::var(DATABASE).ok().filter(|url| !url.trim().is_empty());
    let url = url.ok_or(format!("set {DATABASE} to the fleet's postgres:// URL"))?;
    Ok(Fleet::connect(PostgresStore::connect(url.trim()).await?).await?)
}
