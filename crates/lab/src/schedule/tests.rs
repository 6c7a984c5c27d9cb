use super::{catalogue::Means, *};

/// `c` may never overtake `a`, and the request `page` races `b`.
fn cast() -> Cast {
    let names = ["a", "b", "c", "page"].map(String::from).to_vec();
    Cast { names, events: 3, after: vec![vec![], vec![], vec![0], vec![1]] }
}

fn every_means() -> Means {
    let all = vec![true; 3];
    Means {
        shows: all.clone(),
        mails: all.clone(),
        is_slow: all.clone(),
        is_json: all,
        is_signed: true,
        signs_time: true,
        can_kill: true,
        dedupe_wait: Some(Duration::from_millis(1500)),
    }
}

fn schedule(steps: &[&str]) -> Schedule {
    Schedule::written(steps.iter().map(|step| Step::parse(step, &cast()).unwrap()).collect())
}

fn all_planned() -> impl Iterator<Item = Schedule> {
    let (catalogue, untested) = catalogue::plan(&cast(), &every_means());
    assert_eq!(untested, []);
    let mixtures = (0..50).flat_map(|seed| mixtures::plan(&cast(), &every_means(), seed));
    catalogue.into_iter().chain(mixtures).map(|scenario| scenario.schedule)
}

#[test]
fn every_schedule_can_be_pasted_back_and_keeps_the_rules_of_order() {
    for planned in all_planned() {
        let text = planned.text(&cast());
        assert_eq!(schedule(&text.iter().map(String::as_str).collect::<Vec<_>>()), planned);
        assert!(cast().allows(&planned.first_copies()), "{text:?}");
    }
}

#[test]
fn mixtures_follow_from_the_seed_and_tell_the_whole_story() {
    let plan = |seed| mixtures::plan(&cast(), &every_means(), seed);
    assert_eq!(plan(7), plan(7));
    assert_ne!(plan(7), plan(8));
    assert!(plan(7).iter().all(|scenario| scenario.schedule.references(&cast()) == [[0, 1, 2]]));
}

#[test]
fn shrinking_reaches_the_fewest_steps() {
    let is_shown = |schedule: &Schedule| schedule.traits(&cast()).contains(&Trait::Disorder);
    let mut best = schedule(&["unsigned a", "b || b", "kill", "lost-reply a", "hold{c, c}", "b"]);
    while let Some(lighter) = shrink::candidates(&best, &cast()).into_iter().find(is_shown) {
        best = lighter;
    }
    assert_eq!(best, schedule(&["b", "a"]));
}

#[test]
fn a_late_copy_is_no_disorder_and_a_race_of_two_events_is() {
    let traits = |steps| Vec::from_iter(schedule(steps).traits(&cast()));
    assert_eq!(traits(&["a", "b", "a"]), [Trait::Repeat]);
    assert_eq!(traits(&["unsigned b", "a", "b"]), [Trait::Forged]);
    assert_eq!(traits(&["a ‖ b"]), [Trait::Race, Trait::Disorder]);
    assert_eq!(traits(&["hold{a, kill}", "restart"]), [Trait::Hold, Trait::Kill]);
}

#[test]
fn a_request_may_rightly_come_before_or_after_its_event() {
    assert_eq!(schedule(&["a", "b || page"]).references(&cast()), [[0, 1, 3], [0, 3, 1]]);
}

#[test]
fn a_step_that_cannot_be_read_says_what_to_write() {
    for (step, mend) in [
        ("paeg", "did you mean \"page\""),
        ("a, b", "quotes of its own"),
        ("hold{a", "end the step with }"),
        ("drop{a}", "use fail, hold or stall"),
        ("hold{kill}", "name some of"),
        ("wait 5", "give a unit"),
        ("stale page", "its name alone"),
    ] {
        let error = Step::parse(step, &cast()).unwrap_err();
        assert!(error.contains(mend), "{step}: {error}");
    }
}
