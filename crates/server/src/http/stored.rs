//! Care of the stored data.

use std::{fs, io};

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use onceward_core::wire::{EraseOrder, Erasure};
use onceward_store::{Sqlite, StoreError};
use tempfile::NamedTempFile;
use tokio_util::io::ReaderStream;

use super::{Problem, Shared, extract::Order};
use crate::erasure;

pub(super) async fn erase(
    State(app): Shared,
    Order(order): Order<EraseOrder>,
) -> Result<Json<Erasure>, Problem> {
    // A task of its own, so that a caller who hangs up does not leave it half done.
    let erasing = tokio::spawn(async move { erasure::erase(&app, order).await });
    erasing.await.map_err(|_| StoreError::Closed)?.map(Json)
}

pub(super) async fn backup(State(app): Shared) -> Result<impl IntoResponse, Problem> {
    let failed = |error: io::Error| StoreError::Failed(error.to_string());
    let on_postgres = || {
        let detail = "the store is in PostgreSQL; back it up with `pg_dump --schema onceward`, or with the rest of its cluster";
        Problem::new(StatusCode::CONFLICT, "not_sqlite", detail)
    };
    let store = app.store.file().ok_or_else(on_postgres)?;
    let folder = Sqlite::scratch_folder(store.path());
    let copy = fs::create_dir_all(&folder).and_then(|()| NamedTempFile::new_in(&folder)).map_err(failed)?;
    store.copy_to(copy.path().into()).await?;
    let (length, file) =
        (copy.as_file().metadata().map_err(failed)?.len(), tokio::fs::File::from_std(copy.into_file()));
    let headers = [
        (header::CONTENT_TYPE, "application/vnd.sqlite3".into()),
        (header::CONTENT_LENGTH, length.to_string()),
    ];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, 256 << 10))))
}
