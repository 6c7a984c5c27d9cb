//! The contract as tests. A store joins with one [`contract!`] line.

pub mod appends;
pub mod destinations;
pub mod reads;
pub mod sequences;
pub mod webhooks;

use std::sync::Arc;

use onceward_core::{Content, Page, Webhook, trace::Arrival};

use crate::{Limit, Store};

/// A place for one test's store.
pub trait Backend {
    /// Opens the same store each time.
    async fn open(&self) -> Arc<dyn Store>;

    async fn reopen(&self, store: Arc<dyn Store>) -> Arc<dyn Store> {
        store.close().await;
        self.open().await
    }
}

macro_rules! contract {
    ($name:ident, $backend:expr) => {
        $crate::suite::contract!($name, $backend, [
            webhooks::racing_copies_are_stored_once_without_gaps,
            webhooks::identity_is_the_source_and_the_id,
            webhooks::everything_survives_restarts,
            webhooks::a_name_that_the_api_took_is_stepped_around,
            sequences::any_arrival_of_numbered_events_ends_in_their_order,
            sequences::what_can_have_no_place_is_set_aside_and_can_be_released,
            sequences::a_skipped_gap_is_recorded_and_leaves_seq_without_one,
            reads::streams_are_listed_and_their_snapshots_found,
            appends::one_of_many_racing_writers_wins_each_seq,
            appends::a_repeat_gets_the_first_answer,
            appends::a_reused_id_is_refused,
            appends::several_streams_commit_together_or_not_at_all,
            appends::a_terminal_event_closes_its_stream,
            reads::the_latest_of_a_kind_are_found_page_by_page,
            reads::pages_keep_to_their_limits,
            reads::a_filter_moves_the_cursor_past_what_it_drops,
            reads::followers_see_every_event_once_while_writes_go_on,
            reads::a_survey_counts_what_a_selection_holds,
            destinations::progress_is_kept_as_saved,
            destinations::a_replay_keeps_its_own_place_and_clears_the_dead_letters_that_it_delivers,
            destinations::notes_are_kept_by_kind_and_name,
            destinations::the_trace_tells_an_events_story,
        ]);
    };
    ($name:ident, $backend:expr, [$($file:ident::$test:ident,)*]) => {
        mod $name {
            use super::*;
            $(
                #[tokio::test(flavor = "multi_thread")]
                async fn $test() {
                    $crate::suite::$file::$test($backend).await;
                }
            )*
        }
    };
}
pub(crate) use contract;

pub const PLENTY: Limit = Limit { events: 10_000, bytes: usize::MAX };

pub fn webhook(stream: &str, id: &str) -> Webhook {
    let content = Content::new(id, "paid", format!("body of {id}"));
    let arrival = Arrival { secret: Some(1), note: None };
    Webhook {
        source: "shop".into(),
        stream: format!("shop:{stream}").into(),
        content,
        numbering: Default::default(),
        arrival,
    }
}

pub fn seqs(page: &Page) -> Vec<u64> {
    page.events.iter().map(|event| event.seq).collect()
}
