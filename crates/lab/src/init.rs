//! A first lab file, around the user's captured events if there are any.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use onceward_config::{ConfigError, read_text};
use onceward_signature::Scheme;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

static PREFIXED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^([a-z]{2,10}_)\w+$").expect("a fixed pattern"));
static GENERATED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""([a-z]{2,10}_)(?:test_|live_)?[a-z]*[A-Z0-9][A-Za-z0-9]{7,}""#).expect("a fixed pattern")
});
/// A consumer knows these by their real ids, so renaming them would break it.
const SHARED_PREFIXES: [&str; 6] = ["acct_", "ca_", "org_", "plan_", "price_", "prod_"];
const SAMPLE: &str = r#"{"id":"evt_{{id}}","type":"payment_intent.succeeded","data":{"object":{"id":"pi_{{key}}","amount":500}}}"#;

struct Captured {
    /// As it was sent. A consumer that verifies its own JSON takes nothing else, and the lab must get far enough to say so.
    text: String,
    /// The file that it came from, and whether that holds nothing else.
    path: PathBuf,
    is_alone: bool,
}

impl Captured {
    fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

/// The files to write, each relative to the current folder. The first is `lab.toml`.
pub fn draft(
    captures: &[PathBuf],
    scheme: Option<&'static Scheme>,
) -> Result<Vec<(PathBuf, String)>, ConfigError> {
    let events = captures
        .iter()
        .map(|path| read(path))
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
    let scheme = scheme.unwrap_or_else(|| guess_scheme(events.first().map(Captured::json).as_ref()));
    let (mut files, mut names, mut story) = (Vec::new(), Vec::new(), String::new());
    let (mut prefixes, mut objects) = (BTreeSet::new(), Vec::new());
    for event in events {
        let (json, Captured { text: captured, path, is_alone }) = (event.json(), event);
        let mut text = captured.clone();
        let generated = GENERATED.captures_iter(&text).map(|found| found[1].to_owned());
        prefixes.extend(generated.filter(|prefix| !SHARED_PREFIXES.contains(&prefix.as_str())));
        let (name, kind) = (name(&json, &path, &names), header_type(&json, &path));
        let object = [scheme.conventions.stream, &["/repository/id", "/data/id", "/id"]].concat();
        let object = freshen(&mut text, &json, &object, "{{key}}", &mut prefixes);
        freshen(&mut text, &json, scheme.conventions.id, "{{id}}", &mut prefixes);
        // Consumers of GitHub's events know an issue by its number as often as by its id.
        if let Some(number) =
            ["/pull_request/number", "/issue/number"].iter().find_map(|pointer| json.pointer(pointer))
        {
            text = replace_members(&text, "number", number, "{{n}}");
        }
        let Some(object) = object else {
            return Err(ConfigError::new(
                path.display().to_string(),
                "the event has no id where this scheme puts one; give its provider's --scheme, or run `onceward lab init` alone and write the body by hand",
            ));
        };
        objects.push(object);
        let file = if is_alone && text == captured {
            path
        } else {
            let file = Path::new("lab-events").join(format!("{name}.json"));
            files.push((file.clone(), text));
            file
        };
        story += &event_section(&name, ("file", &file.to_string_lossy()), scheme, &kind);
        names.push(name);
    }
    if story.is_empty() {
        story = event_section("paid", ("body", SAMPLE), scheme, "ping");
    }
    let fresh = format!(
        "# Ids that start so are renamed in each trial, in bodies, setup and queries alike.\nfresh = {:?}\n\n",
        Vec::from_iter(&prefixes)
    );
    let lab = include_str!("../templates/lab.toml")
        .replace("{scheme}", scheme.name)
        .replace(
            "{object}",
            &objects.first().map_or("pi_{{key}}", String::as_str).replace(['"', '\'', '\\'], ""),
        )
        .replace("{events}", &story);
    files.insert(0, ("lab.toml".into(), if prefixes.is_empty() { lab } else { fresh + &lab }));
    Ok(files)
}

/// One event, several in a row, an array of them, or a page of Stripe's list, which has the newest first.
fn read(path: &Path) -> Result<Vec<Captured>, ConfigError> {
    let fail = |message: String| ConfigError::new(path.display().to_string(), message);
    let text = read_text(path).map_err(|error| fail(format!("cannot be read: {error}")))?;
    let values: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    let values =
        values.map_err(|error| fail(format!("this is not JSON ({error}); save the request's body alone")))?;
    #[derive(Deserialize)]
    struct Page<'a> {
        object: &'a str,
        #[serde(borrow)]
        data: Vec<&'a RawValue>,
    }
    let only = if let [only] = values[..] { only.get() } else { "" };
    let page = serde_json::from_str::<Page>(only).ok().filter(|page| page.object == "list");
    let listed = serde_json::from_str(only).ok().or(page.map(|page| page.data.into_iter().rev().collect()));
    let (is_alone, events): (_, Vec<&RawValue>) =
        (values.len() == 1 && listed.is_none(), listed.unwrap_or(values));
    if events.is_empty() || !events.iter().all(|event| event.get().starts_with('{')) {
        return Err(fail("it holds no event; save a webhook's JSON body in it".into()));
    }
    Ok(events
        .into_iter()
        .map(|event| Captured { text: event.get().to_owned(), path: path.to_owned(), is_alone })
        .collect())
}

fn guess_scheme(event: Option<&Value>) -> &'static Scheme {
    let name = match event {
        Some(event) if event["sender"]["login"].is_string() || event["repository"].is_object() => "github",
        Some(event) if !event["data"]["object"].is_object() && !event["related_object"].is_object() => {
            "standard"
        }
        _ => "stripe",
    };
    Scheme::named(name).unwrap_or(Scheme::STANDARD)
}

/// Makes the id at the first of `pointers` differ between trials, and gives it as a query would name it.
fn freshen(
    text: &mut String,
    json: &Value,
    pointers: &[&str],
    placeholder: &str,
    prefixes: &mut BTreeSet<String>,
) -> Option<String> {
    let id = pointers
        .iter()
        .find_map(|pointer| json.pointer(pointer).filter(|id| id.is_string() || id.is_number()))?
        .clone();
    if let Some(found) = PREFIXED.captures(id.as_str().unwrap_or_default()) {
        prefixes.insert(found[1].to_owned());
        return Some(found[0].to_owned());
    }
    let placeholder = if id.is_number() && placeholder == "{{key}}" { "{{n}}" } else { placeholder };
    let quote = if placeholder == "{{n}}" { "" } else { "\"" };
    *text = replace_members(text, r"\w*(?i:id)", &id, &format!("{quote}{placeholder}{quote}"));
    Some(placeholder.to_owned())
}

/// In every member that has this value and a name that fits the pattern.
fn replace_members(text: &str, names: &str, value: &Value, with: &str) -> String {
    let member = Regex::new(&format!(r#"("{names}"\s*:\s*){}(\s*[,}}])"#, regex::escape(&value.to_string())));
    member.map_or_else(
        |_| text.to_owned(),
        |member| member.replace_all(text, format!("${{1}}{with}${{2}}")).into_owned(),
    )
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn name(json: &Value, path: &Path, taken: &[String]) -> String {
    let given = json["type"].as_str().or(json["action"].as_str()).map_or_else(|| stem(path), str::to_owned);
    let plain = given.replace(|c: char| !c.is_alphanumeric() && c != '.' && c != '_', "-");
    let numbered = (2..).map(|number| format!("{plain}-{number}"));
    let is_free = |name: &String| !taken.contains(name) && crate::schedule::check_name(name).is_ok();
    std::iter::once(plain.clone()).chain(numbered).find(is_free).unwrap_or(plain)
}

/// A body does not say which of GitHub's events it is, so this is a guess for the user to check.
fn header_type(json: &Value, path: &Path) -> String {
    let marks = [
        ("/review", "pull_request_review"),
        ("/pull_request", "pull_request"),
        ("/comment", "issue_comment"),
        ("/issue", "issues"),
        ("/commits", "push"),
    ];
    marks
        .iter()
        .find(|(pointer, _)| json.pointer(pointer).is_some())
        .map_or_else(|| stem(path), |(_, kind)| (*kind).to_owned())
}

fn event_section(name: &str, (key, value): (&str, &str), scheme: &Scheme, kind: &str) -> String {
    let text = |text: &str| onceward_config::Value::from(text).to_string();
    let headers = scheme
        .type_header()
        .map(|header| format!("headers = {{ {header} = {} }}   # a guess: check it\n", text(kind)));
    format!("[[events]]\nname = {}\n{key} = {}\n{}\n", text(name), text(value), headers.unwrap_or_default())
}
