//! The five promises. Each check runs at every step that could break it.

use std::collections::{BTreeMap, BTreeSet};

use onceward_core::{Event, Position, scheduler::OnExhausted};

use crate::{senders::NUMBERED, world::World};

impl World {
    pub fn check_store(&self) {
        let (mut places, mut heads) = (BTreeMap::new(), BTreeMap::<&str, &Event>::new());
        let withheld = self.log.withheld.iter().map(|(webhook, _)| (&webhook.content.id, 0));
        for (id, position) in
            self.log.events.iter().map(|event| (&event.content.id, event.position)).chain(withheld)
        {
            assert!(places.insert(id, position).is_none(), "promise 2: {id} is stored twice");
        }
        for (id, told) in &self.receipts {
            let position =
                places.get(id).unwrap_or_else(|| panic!("promise 1: {id} was acknowledged, and is gone"));
            assert!(*told == 0 || told == position, "promise 2: {id} was at {told}, and is at {position}");
        }
        for event in &self.log.events {
            self.check_turn(event, heads.insert(&event.stream, event));
            self.check_is_not_dropped(event);
        }
    }

    fn check_turn(&self, event: &Event, before: Option<&Event>) {
        let Event { stream, seq, content, .. } = event;
        assert!(*seq == before.map_or(0, |it| it.seq) + 1, "promise 3: {stream} has a gap before seq {seq}");
        assert!(before.is_none_or(|it| !it.content.terminal), "promise 3: {stream} goes on after its end");
        if NUMBERED.contains(&&**stream) {
            let (last, number) =
                (before.map_or(0, |it| it.content.schema_version.into()), u64::from(content.schema_version));
            let is_skipped = |missing| {
                self.log.gaps.iter().any(|gap| gap.0 == **stream && (gap.1..=gap.2).contains(&missing))
            };
            assert!(
                number > last && (last + 1..number).all(is_skipped),
                "promise 3: {stream} has number {number} after {last}"
            );
        }
    }

    /// By what is saved, since any node may crash now.
    fn check_is_not_dropped(&self, event: &Event) {
        let (position, track) = (event.position, &self.track);
        let is_owed = position > track.place.cursor
            || track.place.pending.contains(&position)
            || track.waiting.get(&event.stream).is_some_and(|row| row.next_seq <= event.seq);
        let is_given_up = track.dead_letters.contains(&position) && self.may_skip.contains(&position);
        assert!(
            is_owed || is_given_up || self.accepted.contains(&position) || !self.policy.filter.passes(event),
            "promise 5: the event at {position} is not delivered, and nothing remembers it"
        );
    }

    pub fn check_send(&self, driver: usize, event: &Event) {
        let (driver, Event { stream, seq, position, .. }) = (&self.drivers[driver], event);
        assert!(self.policy.filter.passes(event), "promise 3: {stream} {seq} does not pass the filter");
        for earlier in
            self.log.stream(stream).take(*seq as usize - 1).filter(|it| self.policy.filter.passes(it))
        {
            let is_done =
                self.accepted.contains(&earlier.position) || self.may_skip.contains(&earlier.position);
            assert!(is_done, "promise 3: {stream} {seq} is sent before {}", earlier.seq);
        }
        assert!(!driver.finished.contains(position), "promise 4: {stream} {seq} is repeated with no cause");
        let under_way =
            Vec::from_iter(self.flights.iter().filter(|flight| flight.awaited_by == Some(driver.lease)));
        assert!(
            under_way.iter().all(|flight| flight.event.stream != *stream),
            "promise 3: two of {stream} at once"
        );
        assert!(under_way.len() < self.limits.concurrency, "more at once than the destination allows");
    }

    pub fn check_skip(&mut self, position: Position) {
        self.story.note("skipped", position);
        let was_asked = !self.may_skip.insert(position);
        assert!(
            was_asked || self.policy.on_exhausted == OnExhausted::Skip,
            "promise 5: nobody asked to skip {position}"
        );
    }

    pub fn check_all_is_delivered(&self) {
        let wanted = self
            .log
            .events
            .iter()
            .filter(|event| self.policy.filter.passes(event))
            .map(|event| event.position);
        let left = BTreeSet::from_iter(
            wanted.filter(|it| !self.accepted.contains(it) && !self.track.dead_letters.contains(it)),
        );
        assert!(left.is_empty(), "no progress: {left:?} are never delivered");
        assert!(self.log.withheld.is_empty(), "promise 5: some events cannot be released");
        assert!(
            self.track.waiting.is_empty() && self.track.place.pending.is_empty(),
            "rows outlast their work"
        );
    }
}
