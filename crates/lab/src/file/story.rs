//! `[[events]]`, `[[requests]]` and `[[scenarios]]`

use http::Method;
use onceward_config::{ConfigError, File, List, Spanned, Text};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Call, Reader, Sections,
    call::{HeaderSection, Headers},
};
use crate::{
    identity::Identity,
    run::is_built_in_scenario,
    schedule::{Cast, Scenario, Schedule, Step, check_name},
    signer::{Event, Signer},
    template::{Template, Vocabulary},
};

/// The trials grow with the story, and each trial with it too.
const MAX_PARTS: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventSection {
    name: Text,
    body: Option<Text>,
    file: Option<Text>,
    #[serde(default)]
    headers: HeaderSection,
    after: Option<Spanned<List>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestSection {
    name: Text,
    http: Text,
    method: Option<Text>,
    body: Option<Text>,
    #[serde(default)]
    headers: HeaderSection,
    with: Option<Spanned<List>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScenarioSection {
    name: Text,
    steps: Spanned<Vec<Text>>,
}

pub struct Story {
    pub cast: Cast,
    pub parts: Vec<Part>,
}

pub enum Part {
    Event { headers: Headers, body: Template },
    Request(Call),
}

impl Story {
    pub(super) fn read(
        sections: &Sections,
        signer: &Signer,
        reader: &mut Reader,
    ) -> Result<Self, ConfigError> {
        let (file, cast) = (reader.file, read_cast(sections, reader)?);
        let prefixes = sections.fresh.as_ref().map(|list| list.get_ref().0.clone()).unwrap_or_default();
        reader.vocabulary = Vocabulary::new(cast.names[..cast.events].to_vec(), prefixes.clone());
        let mut bodies = Vec::new();
        for section in &sections.events {
            let body = reader.body(section.get_ref().body.as_ref(), section.get_ref().file.as_ref())?;
            let body = body
                .ok_or_else(|| file.error(section.span(), "the event has no body; give `body` or `file`"))?;
            reader.vocabulary.learn(body.get_ref());
            bodies.push(body);
        }
        if let Some(fresh) = sections.fresh.as_ref().filter(|_| !prefixes.is_empty())
            && (prefixes.iter().any(String::is_empty)
                || !prefixes.iter().any(|it| reader.vocabulary.renames_any_with(it)))
        {
            return reader.fail(
                fresh.span(),
                "`fresh` matches no id in the events; list how their ids start, as in [\"evt_\", \"cus_\"]",
            );
        }
        let mut story = Self { cast, parts: Vec::new() };
        for (part, (section, body)) in sections.events.iter().zip(&bodies).enumerate() {
            let template = file.check(body, |text| reader.vocabulary.parse(text, Some(part)))?;
            let headers = Headers::read(&section.get_ref().headers, Some(part), reader)?;
            story.parts.push(Part::Event { headers, body: template });
            file.check(body, |_| story.check_event(part, signer))?;
        }
        for RequestSection { http, method, body, headers, .. } in &sections.requests {
            story.parts.push(Part::Request(Call::read(
                http,
                method.as_ref(),
                body.as_ref(),
                headers,
                Method::GET,
                reader,
            )?));
        }
        Ok(story)
    }

    /// `None` for a request.
    pub fn event(&self, part: usize, identity: &Identity) -> Option<Event> {
        let Part::Event { headers, body } = &self.parts[part] else { return None };
        Some(Event {
            delivery: identity.deliveries[part].clone(),
            headers: headers.render(identity),
            body: body.render(identity),
        })
    }

    pub fn fresh_identity(&self) -> Identity {
        Identity::fresh(self.cast.names.len())
    }

    pub fn is_json(&self, part: usize) -> bool {
        self.event(part, &self.fresh_identity())
            .is_some_and(|event| serde_json::from_str::<IgnoredAny>(&event.body).is_ok())
    }

    /// Catches what would make a right consumer look wrong.
    fn check_event(&self, part: usize, signer: &Signer) -> Result<(), String> {
        let (one, other) = (self.fresh_identity(), self.fresh_identity());
        let id = |part, identity| self.event(part, identity).and_then(|event| signer.event_id(&event));
        let (Some(event), Part::Event { headers, body }) = (self.event(part, &one), &self.parts[part]) else {
            return Ok(());
        };
        let is_meant_as_json =
            event.body.trim_start().starts_with('{') && !event.headers.contains_key("content-type");
        if let (true, Err(error)) = (is_meant_as_json, serde_json::from_str::<IgnoredAny>(&event.body)) {
            return Err(format!(
                "the body is not JSON ({error}); mend it, or give a Content-Type in `headers`"
            ));
        }
        if !body.varies() && !headers.varies() {
            return Err("the event is the same in every trial; put {{key}} in its object's id and {{id}} in its own, or list their prefixes in `fresh`".into());
        }
        if let Some(name) = signer.scheme().type_header().filter(|&name| !event.headers.contains_key(name)) {
            return Err(format!(
                "this provider names an event's type in a header; add headers = {{ {name} = \"…\" }}"
            ));
        }
        let Some(own) = id(part, &one) else { return Ok(()) };
        if id(part, &other).as_ref() == Some(&own) {
            return Err("the event's id is the same in every trial, so all but the first would be duplicates; put {{id}} in it, or its prefix in `fresh`".into());
        }
        match (0..part).find(|&earlier| id(earlier, &one).as_ref() == Some(&own)) {
            Some(earlier) => Err(format!(
                "the event has the id of {:?}; put {{{{id}}}} in it, which differs for each event",
                self.cast.names[earlier]
            )),
            None => Ok(()),
        }
    }

    pub(super) fn scenarios(
        &self,
        sections: &[ScenarioSection],
        file: &File,
    ) -> Result<Vec<Scenario>, ConfigError> {
        let scenarios = sections.iter().map(|ScenarioSection { name, steps }| {
            if is_built_in_scenario(name.get_ref()) {
                return Err(file.error(name.span(), "the lab has a scenario of that name; choose another"));
            }
            let parsed =
                steps.get_ref().iter().map(|step| file.check(step, |text| Step::parse(text, &self.cast)));
            let schedule = Schedule::written(parsed.collect::<Result<_, _>>()?);
            if schedule.sendings().next().is_none() {
                return Err(file.error(steps.span(), "the scenario sends nothing; name an event in `steps`"));
            }
            Ok(Scenario { name: name.get_ref().clone(), schedule })
        });
        scenarios.collect()
    }
}

fn read_cast(sections: &Sections, reader: &Reader) -> Result<Cast, ConfigError> {
    let events = sections.events.iter().map(|event| (&event.get_ref().name, &event.get_ref().after));
    let all: Vec<_> =
        events.chain(sections.requests.iter().map(|request| (&request.name, &request.with))).collect();
    if sections.events.is_empty() || all.len() > MAX_PARTS {
        return reader.fail(
            0..0,
            format!("a story has from 1 to {MAX_PARTS} events and requests; list them under [[events]]"),
        );
    }
    reader.check_unique(all.iter().map(|(name, _)| *name))?;
    let mut cast = Cast { events: sections.events.len(), ..Cast::default() };
    for (part, (name, related)) in all.into_iter().enumerate() {
        reader.file.check(name, |name| check_name(name))?;
        let earlier = &cast.names[..part.min(cast.events)];
        let find = |name: &String| {
            earlier.iter().position(|known| known == name).ok_or_else(|| {
                format!("no event {name:?} stands before this; list the events in their true order, and name an earlier one")
            })
        };
        let related =
            related.as_ref().map(|list| reader.file.check(list, |list| list.0.iter().map(find).collect()));
        // A request that names no event races them all.
        let usual = if cast.is_event(part) { Vec::new() } else { (0..cast.events).collect() };
        cast.after.push(related.transpose()?.unwrap_or(usual));
        cast.names.push(name.get_ref().clone());
    }
    Ok(cast)
}
