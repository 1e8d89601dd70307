//! Small values that are kept beside a run, and outside its journal.

use ralph_core::run::RunId;
use ralph_core::store::StoreError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{PostgresStore, column, json_column, run_ids};

/// A label that has been [read in order to be changed](PostgresStore::label_to_change).
#[derive(Debug)]
pub struct Label<T> {
    /// What it held.
    pub value: Option<T>,
    store: PostgresStore,
    run: RunId,
    name: String,
    /// The text that was read, which another release may have written in another way.
    json: Option<String>,
}

impl<T: Serialize> Label<T> {
    /// Stores `new` and returns true, unless someone has changed the label since it was read.
    pub async fn compare_and_swap(&self, new: &T) -> Result<bool, StoreError> {
        const INSERT: &str = "
            INSERT INTO ralph_labels (run, name, json) VALUES ($1, $2, $3)
            ON CONFLICT (run, name) DO NOTHING RETURNING run";
        const UPDATE: &str = "
            UPDATE ralph_labels SET json = $3 WHERE (run, name, json) = ($1, $2, $4) RETURNING run";
        let (run, new) =
            (self.run.as_str(), serde_json::to_string(new).map_err(StoreError::backend)?);
        let rows = match &self.json {
            None => self.store.query(INSERT, &[&run, &self.name, &new]).await?,
            Some(old) => self.store.query(UPDATE, &[&run, &self.name, &new, old]).await?,
        };
        Ok(!rows.is_empty())
    }
}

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
        Ok(self.label_to_change(run, name).await?.value)
    }

    /// As [`label`](Self::label), for a change that must not undo someone else's.
    pub async fn label_to_change<T: DeserializeOwned>(
        &self,
        run: &RunId,
        name: &str,
    ) -> Result<Label<T>, StoreError> {
        let sql = "SELECT json FROM ralph_labels WHERE run = $1 AND name = $2";
        let rows = self.query(sql, &[&run.as_str(), &name]).await?;
        let place = format!("the label `{name}` of run {run}");
        Ok(Label {
            value: rows.first().map(|row| json_column(row, place)).transpose()?,
            json: rows.first().map(|row| column(row, 0)).transpose()?,
            store: self.clone(),
            run: run.clone(),
            name: name.into(),
        })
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
