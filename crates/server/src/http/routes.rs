//! Every route, once: the router and `/openapi.json` are both made from this list.

use onceward_core::{
    append::{multi_schema, single_schema},
    wire::{
        Absences, Activity, Affected, ArrivalSearch, Arrivals, Attempts, BreakerStatus, Breakers,
        CloseBreaker, DeadLetters, EraseOrder, Erasure, Mend, OutboxStatus, ProjectionStatus, QueryAnswer,
        ReadPage, ReleaseOrder, Replay, ReplayOrder, Replays, Status, Story, StreamInfo, StreamList,
        StuckList, Ticket, TicketOrder,
    },
};

use super::{
    appends, destinations, inspection,
    openapi::{self, Route, any_json, schema},
    operations, outboxes, projections, reads, replays, stored, streams, webhooks,
};

pub(super) fn all() -> Vec<Route> {
    vec![
        Route::post("/in/{*source}", webhooks::receive, "Receive a signed webhook")
            .open()
            .takes(any_json)
            .gives::<webhooks::Accepted>(),
        Route::get("/in/{*source}", webhooks::receive, "Receive a handshake or a webhook by GET").open(),
        Route::get("/healthz", "ok\n", "Check that the process serves").open(),
        Route::get("/readyz", operations::ready, "Check that the store takes writes").open(),
        Route::post("/v1/streams/{stream}/events", appends::to_stream, "Append to a stream")
            .scoped()
            .asks::<appends::Condition>()
            .takes(single_schema)
            .gives::<appends::StreamAnswer>(),
        Route::post("/v1/append", appends::to_streams, "Append to several streams in one commit")
            .scoped()
            .takes(multi_schema)
            .gives::<appends::StreamsAnswer>(),
        Route::get("/v1/streams/{stream}/events", reads::stream, "Read a stream")
            .scoped()
            .asks::<reads::Read>()
            .gives::<ReadPage>(),
        Route::get("/v1/streams/{stream}", streams::head, "Show where a stream ends")
            .scoped()
            .gives::<StreamInfo>(),
        Route::get("/v1/events", reads::log, "Read the log")
            .scoped()
            .asks::<reads::Read>()
            .gives::<ReadPage>(),
        Route::get("/v1/streams", streams::list, "List streams")
            .scoped()
            .asks::<streams::Which>()
            .gives::<StreamList>(),
        Route::get("/v1/ws", crate::live::websocket::upgrade, "Open a WebSocket").scoped(),
        Route::post("/v1/tickets", streams::ticket, "Make a ticket")
            .scoped()
            .takes(schema::<TicketOrder>)
            .gives::<Ticket>(),
        Route::post("/v1/streams/{stream}/release", streams::release, "Release withheld events")
            .takes(schema::<ReleaseOrder>)
            .gives::<Affected>(),
        Route::get("/v1/attempts", operations::attempts, "Trace an event")
            .asks::<operations::WhichEvent>()
            .gives::<Attempts>(),
        Route::get("/v1/arrivals", inspection::arrivals, "Search arrivals")
            .asks::<ArrivalSearch>()
            .gives::<Arrivals>(),
        Route::get("/v1/events/{position}", inspection::story, "Tell the story of an event").gives::<Story>(),
        Route::get("/v1/events/{position}/body", inspection::body, "Fetch a body byte for byte"),
        Route::get("/v1/streams/{stream}/absences", inspection::absences, "List gaps and withheld events")
            .gives::<Absences>(),
        Route::get("/v1/activity", inspection::activity, "Show recent rates").gives::<Activity>(),
        Route::get("/v1/refusals", operations::refusals, "List refused webhooks").gives::<Attempts>(),
        Route::get("/v1/status", operations::status, "Show sources and destinations").gives::<Status>(),
        Route::get("/v1/stuck", operations::stuck, "List what waits")
            .asks::<operations::WhichStuck>()
            .gives::<StuckList>(),
        Route::get("/v1/breakers", operations::breakers, "List breakers").gives::<Breakers>(),
        Route::post("/v1/breakers/{name}/open", operations::open_breaker, "Hold a breaker open")
            .gives::<BreakerStatus>(),
        Route::post("/v1/breakers/{name}/close", operations::close_breaker, "Close a breaker")
            .takes(schema::<CloseBreaker>)
            .gives::<BreakerStatus>(),
        Route::post("/v1/destinations/{name}/retry", destinations::retry, "Retry failing streams")
            .takes(schema::<Mend>)
            .gives::<Affected>(),
        Route::post("/v1/destinations/{name}/skip", destinations::skip, "Skip failing events")
            .takes(schema::<Mend>)
            .gives::<Affected>(),
        Route::post("/v1/destinations/{name}/pause", destinations::pause, "Pause a destination")
            .gives::<Affected>(),
        Route::post("/v1/destinations/{name}/resume", destinations::resume, "Resume a destination")
            .gives::<Affected>(),
        Route::post("/v1/destinations/{name}/forget", destinations::forget, "Forget a removed destination")
            .gives::<Affected>(),
        Route::get("/v1/destinations/{name}/dead-letters", destinations::dead_letters, "List dead letters")
            .asks::<destinations::Paging>()
            .gives::<DeadLetters>(),
        Route::post("/v1/destinations/{name}/replay", replays::start, "Start or preview a replay")
            .takes(schema::<ReplayOrder>)
            .gives::<Replay>(),
        Route::get("/v1/replays", replays::list, "List replays").gives::<Replays>(),
        Route::get("/v1/replays/{id}", replays::show, "Show a replay").gives::<Replay>(),
        Route::post("/v1/replays/{id}/cancel", replays::cancel, "Cancel a replay").gives::<Replay>(),
        Route::get("/v1/projections/{name}", projections::status, "Show a projection")
            .gives::<ProjectionStatus>(),
        Route::get("/v1/projections/{name}/{query}", projections::query, "Run a query")
            .scoped()
            .asks::<projections::Freshness>()
            .gives::<QueryAnswer>(),
        Route::post(
            "/v1/projections/{name}/{query}",
            projections::order,
            "Rebuild or retry or skip in a projection",
        )
        .asks::<projections::WhichEvent>()
        .gives::<ProjectionStatus>(),
        Route::post("/v1/outboxes/{name}/retry", outboxes::retry, "Retry a stopped outbox")
            .gives::<OutboxStatus>(),
        Route::post("/v1/outboxes/{name}/drop-slot", outboxes::drop_slot, "Drop a replication slot")
            .gives::<OutboxStatus>(),
        Route::post(
            "/v1/outboxes/{name}/forget-slots",
            outboxes::forget_slots,
            "Forget slots that were dropped by hand",
        )
        .gives::<Affected>(),
        Route::post("/v1/erase", stored::erase, "Erase what events say")
            .takes(schema::<EraseOrder>)
            .gives::<Erasure>(),
        Route::get("/v1/backup", stored::backup, "Fetch a backup of a SQLite store"),
        Route::get("/metrics", operations::metrics, "Scrape metrics"),
        Route::get("/openapi.json", openapi::document, "Describe the API").gives::<serde_json::Value>(),
    ]
}
