//! Events coming into the scheduler: at the cursor, or from a stream's backlog.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Failure, LANE_BYTES, LANE_EVENTS, Lane, MAX_LANES, Scheduler};
use crate::{Event, Page};

impl Scheduler {
    /// Whether the cursor should move. It does until enough lanes are ready to fill every slot once more.
    /// Those that are catching up do not count, or new events would wait behind every backlog.
    pub fn wants_events(&self) -> bool {
        self.paused.is_none()
            && self.cursor < self.policy.filter.last()
            && self.ready_at_cursor < self.policy.concurrency
            && self.window.has_room_at_cursor()
            && self.lanes.len() < MAX_LANES
    }

    /// Takes the wanted events that follow the cursor.
    pub fn handle_events(&mut self, page: Page) {
        self.cursor = page.next;
        page.events.into_iter().for_each(|event| self.deal(event));
    }

    pub(super) fn deal(&mut self, event: Arc<Event>) {
        let Some(lane) = self.lanes.get_mut(&event.stream) else {
            let stream = event.stream.clone();
            let lane = if self.window.takes(&event) {
                self.window.hold_from_cursor(&event);
                Lane::live(event)
            } else {
                self.unsaved.rows.insert(stream.clone());
                Lane::behind(event.seq)
            };
            self.lanes.insert(stream.clone(), lane);
            self.advance(stream);
            return;
        };
        if lane.backlog.is_none() {
            let bytes: usize = lane.queue.iter().chain([&event]).map(|event| event.weight()).sum();
            if lane.queue.len() < LANE_EVENTS && bytes <= LANE_BYTES {
                self.window.hold_from_cursor(&event);
                lane.queue.push_back(event);
                return;
            }
            self.unsaved.rows.insert(event.stream.clone());
        }
        lane.fall_behind().owed_seq = event.seq;
    }

    /// Takes the answer to an [`Action::Read`](super::Action::Read).
    pub fn handle_backlog(&mut self, now: Timestamp, stream: Arc<str>, page: Page) {
        self.reading -= 1;
        let Lane { queue, backlog: Some(backlog), .. } =
            self.lanes.get_mut(&stream).expect("a reading lane stays")
        else {
            unreachable!("only a lane that is behind reads");
        };
        let mut reached_cursor = !page.more;
        for event in page.events {
            // What lies past the cursor is the cursor's to deal; taking it here would send it twice.
            if event.position > self.cursor {
                reached_cursor = true;
                break;
            }
            let (seq, is_wanted) = (event.seq, self.policy.filter.passes(&event));
            if is_wanted && !self.window.takes(&event) {
                if queue.is_empty() {
                    return self.to_read_large.push_back(stream);
                }
                reached_cursor = false;
                break;
            }
            if is_wanted {
                self.window.hold_from_backlog(&event);
                queue.push_back(event);
            }
            backlog.read_seq = seq;
        }
        backlog.owes_unknown &= !reached_cursor;
        let first = queue.front().map(|event| event.position);
        if let Some(failure) = backlog.failure.take_if(|failure| Some(failure.position) != first) {
            backlog.skip_on_failure = false;
            self.retrying -= 1;
            self.unsaved.rows.insert(stream.clone());
            self.give_up(
                now,
                Failure { cause: "the destination's filter no longer passes it".into(), ..failure },
            );
        }
        self.advance(stream);
    }
}
