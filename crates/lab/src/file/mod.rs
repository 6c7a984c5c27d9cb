//! `lab.toml`, read and checked.

mod call;
mod consumer;
mod effects;
mod mailbox;
mod reader;
mod story;

use std::path::{Path, PathBuf};

pub use call::Call;
pub use consumer::ConsumerSettings;
pub use effects::{Effect, Source};
pub use mailbox::MailboxSettings;
use onceward_config::{ConfigError, File, List, Secrets, Spanned};
use reader::Reader;
use serde::Deserialize;
pub use story::{Part, Story};

use crate::{probe::Probe, schedule::Scenario};

pub struct Lab {
    pub(crate) path: PathBuf,
    /// Commands run here.
    pub(crate) folder: PathBuf,
    pub(crate) consumer: ConsumerSettings,
    pub(crate) mailbox: Option<MailboxSettings>,
    pub(crate) setup: Vec<Probe>,
    pub(crate) story: Story,
    pub(crate) effects: Vec<Effect>,
    pub(crate) scenarios: Vec<Scenario>,
    pub(crate) secrets: Secrets,
    pub(crate) needs_tls: bool,
    pub(crate) allow_remote: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sections {
    fresh: Option<Spanned<List>>,
    consumer: consumer::Section,
    mailbox: Option<Spanned<mailbox::Section>>,
    #[serde(default)]
    setup: Vec<Spanned<effects::Section>>,
    #[serde(default)]
    events: Vec<Spanned<story::EventSection>>,
    #[serde(default)]
    requests: Vec<story::RequestSection>,
    #[serde(default)]
    effects: Vec<Spanned<effects::Section>>,
    #[serde(default)]
    scenarios: Vec<story::ScenarioSection>,
}

impl Lab {
    /// Without `allow_remote`, every address in the file must be on loopback.
    pub fn load(path: &Path, allow_remote: bool) -> Result<Self, ConfigError> {
        let file = File::read(path)?;
        let sections: Sections = file.parse()?;
        let mut reader = Reader::new(&file, allow_remote);
        let consumer = sections.consumer.read(&mut reader)?;
        let story = Story::read(&sections, &consumer.signer, &mut reader)?;
        let setup =
            sections.setup.iter().map(|step| effects::setup(step, &mut reader)).collect::<Result<_, _>>()?;
        let mailbox = sections
            .mailbox
            .as_ref()
            .map(|section| mailbox::read(section, &story, &mut reader))
            .transpose()?;
        let effects = effects::read(&sections, &mut reader)?;
        let scenarios = story.scenarios(&sections.scenarios, &file)?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let Reader { secrets, needs_tls, .. } = reader;
        let (path, folder) = (path.to_owned(), folder.to_owned());
        Ok(Self {
            path,
            folder,
            consumer,
            mailbox,
            setup,
            story,
            effects,
            scenarios,
            secrets,
            needs_tls,
            allow_remote,
        })
    }
}
