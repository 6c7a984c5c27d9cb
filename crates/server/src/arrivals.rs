//! All that came to the door, as one list: first copies, later ones, and refused requests.

use jiff::Timestamp;
use onceward_core::{
    trace::{TraceEntry, TraceKind, TraceResult},
    wire::{ArrivalSearch, Arrivals},
};
use onceward_store::Kind;
use serde_json::json;

use crate::{app::App, http::Problem};

const PAGE: usize = 50;
const RESULTS: [&str; 7] = ["", "new", "duplicate", "refused", "missing", "invalid", "stale"];

pub(crate) async fn search(app: &App, search: &ArrivalSearch) -> Result<Arrivals, Problem> {
    let ArrivalSearch { id, stream, kind, source, result, before } = search;
    let cursor = before.split_once('-').and_then(|(offset, time)| {
        Some((offset.parse().ok()?, Timestamp::from_millisecond(time.parse().ok()?).ok()?))
    });
    let cursor = cursor.or(before.is_empty().then_some((u64::MAX, Timestamp::MAX)));
    let Some((below, until)) = cursor.filter(|_| RESULTS.contains(&&**result)) else {
        return Err(Problem::bad_request(
            "invalid_query",
            format!("give a page's `next` as `before`, and as `result` one of {}", RESULTS[1..].join(", ")),
        ));
    };
    let fits = |wanted: &str, own: Option<&str>| wanted.is_empty() || own == Some(wanted);
    let is_wanted = |entry: &TraceEntry| {
        (fits(result, Some(entry.result.as_str())) || json!(entry.signature) == **result)
            && fits(stream, entry.stream.as_deref())
            && fits(kind, entry.event_type.as_deref())
            && fits(source, Some(&entry.source))
    };
    let latest_first = |entry: &TraceEntry| {
        std::cmp::Reverse((entry.time.as_millisecond(), entry.position, entry.result != TraceResult::New))
    };
    let given = |text: &String| (!text.is_empty()).then(|| text.clone());
    if !id.is_empty() {
        let mut arrivals = app.store.trace(id.clone(), given(stream)).await?;
        arrivals.extend(app.refusals.list(Some(id)));
        arrivals.retain(|entry| entry.kind == TraceKind::Arrival && is_wanted(entry));
        arrivals.sort_by_key(latest_first);
        return Ok(Arrivals { arrivals, next: None });
    }

    app.store.refresh().await?;
    let mut events = match (fits(result, Some("new")), given(stream)) {
        (false, _) => Vec::new(),
        (true, Some(stream)) => app.store.stream_arrivals(stream.into(), below, PAGE).await?,
        (true, None) => {
            app.store.latest(Kind { name: given(kind), source: given(source) }, below, PAGE).await?
        }
    };
    // Only the latest copies are looked through, so that a search costs the same however many there are.
    let looked_through = if result == "duplicate" { 10 * PAGE } else { 2 * PAGE };
    let mut others = if fits(result, Some("duplicate")) {
        app.store.duplicates(until, looked_through).await?
    } else {
        Vec::new()
    };
    let unseen = others
        .last()
        .filter(|_| others.len() >= looked_through && result == "duplicate")
        .map(|last| last.time.as_millisecond());
    others.extend(app.refusals.list(None).into_iter().filter(|entry| entry.time < until));
    others.retain(is_wanted);
    others.sort_by_key(latest_first);

    // The page goes back to the time at which either list fills it.
    let end_of = |list: &[TraceEntry]| list.get(PAGE - 1).map(|last| last.time.as_millisecond());
    let end = end_of(&events).max(end_of(&others)).max(unseen);
    let is_in_page = |entry: &TraceEntry| end.is_none_or(|end| entry.time.as_millisecond() >= end);
    let offset = |entry: &TraceEntry| if stream.is_empty() { entry.position } else { entry.seq };
    let above_all = events.first().and_then(offset).map_or(1, |latest| latest + 1);
    events.truncate(events.iter().rposition(is_in_page).map_or(0, |last| last + 1));
    let below = events.last().and_then(offset).unwrap_or(above_all);
    let mut arrivals =
        Vec::from_iter(events.into_iter().filter(is_wanted).chain(others.into_iter().filter(is_in_page)));
    arrivals.sort_by_key(latest_first);
    Ok(Arrivals { arrivals, next: end.map(|end| format!("{below}-{end}")) })
}
