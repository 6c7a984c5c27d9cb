//! Small typed documents that outlive a restart.

use std::{collections::BTreeMap, marker::PhantomData};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Store, StoreError};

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
        let json = serde_json::to_string(note).expect("a note is plain data");
        store.put_note(self.0, name.to_owned(), Some(json)).await
    }

    pub async fn remove(&self, store: &dyn Store, name: &str) -> Result<(), StoreError> {
        store.put_note(self.0, name.to_owned(), None).await
    }
}
