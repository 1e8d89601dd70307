//! The tables, and their version.

use ralph_core::store::StoreError;
use tokio_postgres::Client;

use crate::TIMEOUT;
use crate::address::Address;

/// Each entry takes the tables from one version to the next. One that is released never changes.
///
/// JSON is stored as text, since `jsonb` refuses the NUL that an agent's output may hold.
const MIGRATIONS: [&str; 1] = ["
    CREATE SEQUENCE ralph_writers;
    CREATE TABLE ralph_runs (
        id text PRIMARY KEY,
        position bigserial,
        writer bigint NOT NULL,
        records bigint NOT NULL DEFAULT 0,
        messages bigint NOT NULL DEFAULT 0);
    CREATE TABLE ralph_records (
        run text REFERENCES ralph_runs ON DELETE CASCADE,
        seq bigint,
        json text NOT NULL,
        PRIMARY KEY (run, seq));
    CREATE TABLE ralph_messages (
        run text REFERENCES ralph_runs ON DELETE CASCADE,
        seq bigint,
        json text NOT NULL,
        PRIMARY KEY (run, seq));
    CREATE TABLE ralph_artifacts (
        run text REFERENCES ralph_runs ON DELETE CASCADE,
        attempt bigint,
        name text,
        start bigint,
        bytes bytea NOT NULL,
        PRIMARY KEY (run, attempt, name, start));
    CREATE TABLE ralph_labels (
        run text,
        name text,
        json text NOT NULL,
        position bigserial,
        PRIMARY KEY (run, name));
"];

pub(crate) async fn prepare(address: &Address) -> Result<(), StoreError> {
    let mut client = address.connect().await?;
    let found = address.within(TIMEOUT, migrate(&mut client)).await?;
    let (found, newest) = (found.map_err(|error| address.explain(&error))?, MIGRATIONS.len());
    if found > newest {
        return Err(StoreError::backend(format!(
            "the tables in {} have version {found}, and this release reads up to {newest}; upgrade ralph",
            address.name
        )));
    }
    Ok(())
}

/// Returns the version that it found.
async fn migrate(client: &mut Client) -> Result<usize, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    // Many workers may start at once.
    transaction.batch_execute("SELECT pg_advisory_xact_lock(hashtextextended('ralph', 0))").await?;
    // A user who may not create tables can still use those that are there.
    if transaction
        .query("SELECT WHERE to_regclass('ralph_version') IS NOT NULL", &[])
        .await?
        .is_empty()
    {
        let create = "CREATE TABLE ralph_version AS SELECT 0::integer AS version";
        transaction.batch_execute(create).await?;
    }
    let found: i32 =
        transaction.query_one("SELECT version FROM ralph_version", &[]).await?.try_get(0)?;
    let found = usize::try_from(found).unwrap_or(usize::MAX);
    for migration in MIGRATIONS.iter().skip(found) {
        transaction.batch_execute(migration).await?;
        transaction.batch_execute("UPDATE ralph_version SET version = version + 1").await?;
    }
    transaction.commit().await?;
    Ok(found)
}
