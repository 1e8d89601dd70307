//! Small values that are kept beside a run, and outside its journal.

use ralph_core::run::RunId;
use ralph_core::store::StoreError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{PostgresStore, json_column, run_ids};

impl PostgresStore {
    /// Keeps `value` beside `run`, in place of any other under `name`. Anyone may, and the run need not
    /// have started: a scheduler keeps what it is to start the run from this way.
    pub async fn set_label(
        &self,
        run: &RunId,
        name: &str,
        value: &impl Serialize,
    ) -> Result<(), StoreError> {
        const SQL: &str = "
            INSERT INTO ralph_labels (run, name, json) VALUES ($1, $2, $3)
            ON CONFLICT (run, name) DO UPDATE SET json = excluded.json";
        let json = serde_json::to_string(value).map_err(StoreError::backend)?;
        self.query(SQL, &[&run.as_str(), &name, &json]).await.map(drop)
    }

    /// The value that `run` has under `name`.
    pub async fn label<T: DeserializeOwned>(
        &self,
        run: &RunId,
        name: &str,
    ) -> Result<Option<T>, StoreError> {
        let sql = "SELECT json FROM ralph_labels WHERE run = $1 AND name = $2";
        let rows = self.query(sql, &[&run.as_str(), &name]).await?;
        let place = format!("the label `{name}` of run {run}");
        rows.first().map(|row| json_column(row, place)).transpose()
    }

    /// Removes the value that `run` has under `name`, if there is one.
    pub async fn remove_label(&self, run: &RunId, name: &str) -> Result<(), StoreError> {
        let sql = "DELETE FROM ralph_labels WHERE run = $1 AND name = $2";
        self.query(sql, &[&run.as_str(), &name]).await.map(drop)
    }

    /// The runs that have a value under `name`, in the order in which they got it.
    pub async fn runs_labelled(&self, name: &str) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT run FROM ralph_labels WHERE name = $1 ORDER BY position";
        run_ids(&self.query(sql, &[&name]).await?)
    }
}
