//! Orders to an outbox source.

use axum::{Json, extract::State};
use onceward_core::{
    Duty,
    wire::{Affected, OutboxStatus},
};

use super::{Problem, Shared, extract::Name};
use crate::duties::{self, Request};

pub(super) async fn retry(State(app): Shared, Name(name): Name) -> Result<Json<OutboxStatus>, Problem> {
    duties::ask(&app, Duty::Outbox(&name), Request::Retry(None)).await.map(Json)
}

pub(super) async fn drop_slot(State(app): Shared, Name(name): Name) -> Result<Json<OutboxStatus>, Problem> {
    let status = duties::ask(&app, Duty::Outbox(&name), Request::DropSlot).await?;
    tracing::info!(source = %name, "an operator dropped its slot");
    Ok(Json(status))
}

pub(super) async fn forget_slots(State(app): Shared, Name(name): Name) -> Result<Json<Affected>, Problem> {
    let live = app.live.load_full();
    Ok(Json(Affected {
        affected: onceward_outbox::forget_slots(&*app.store, &name, |slot| live.reads_slot(slot)).await?,
    }))
}
