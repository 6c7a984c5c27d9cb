//! Small typed documents that outlive a restart.

use std::{collections::BTreeMap, marker::PhantomData};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Lease, Store, StoreError, contract::NoteChange};

/// All notes of one kind have one type, which later releases must still read.
pub struct Notes<T>(&'static str, PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Notes<T> {
    pub const fn of_kind(kind: &'static str) -> Self {
        Self(kind, PhantomData)
    }

    pub async fn load(&self, store: &dyn Store) -> Result<BTreeMap<String, T>, StoreError> {
        let parse = |(name, json): (String, String)| match serde_json::from_str(&json) {
            Ok(note) => Ok((name, note)),
            Err(error) => {
                Err(StoreError::Failed(format!("its note on the {} {name} is damaged ({error})", self.0)))
            }
        };
        store.notes(self.0).await?.into_iter().map(parse).collect()
    }

    pub async fn save(&self, store: &dyn Store, name: &str, note: &T) -> Result<(), StoreError> {
        self.save_under(&Lease::UNCONTESTED, store, name, note).await
    }

    pub async fn save_under(
        &self,
        lease: &Lease,
        store: &dyn Store,
        name: &str,
        note: &T,
    ) -> Result<(), StoreError> {
        store.change_note(self.0, name.to_owned(), NoteChange::Put(json(note)), lease).await
    }

    /// Gives the note that stands then: this one, or one that was there first.
    pub async fn agree(&self, store: &dyn Store, name: &str, note: T) -> Result<T, StoreError> {
        if let Some(first) = self.load(store).await?.remove(name) {
            return Ok(first);
        }
        store
            .change_note(self.0, name.to_owned(), NoteChange::PutIfAbsent(json(&note)), &Lease::UNCONTESTED)
            .await?;
        Ok(self.load(store).await?.remove(name).unwrap_or(note))
    }

    pub async fn remove(&self, store: &dyn Store, name: &str) -> Result<(), StoreError> {
        store.change_note(self.0, name.to_owned(), NoteChange::Remove, &Lease::UNCONTESTED).await
    }
}

fn json(note: &impl Serialize) -> String {
    serde_json::to_string(note).expect("a note is plain data")
}
