//! `onceward init` and `onceward check`

use std::{
    env,
    fs::File,
    io::{ErrorKind, Write},
    path::PathBuf,
};

use anyhow::{Result, anyhow};
use onceward_server::{Config, DEFAULT_FILE, Origin, Overrides};
use onceward_signature::Scheme;

use crate::output::{count, say};

#[derive(clap::Args)]
pub struct Init {
    /// The file to write. One that exists is never overwritten
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// The provider of the first source
    #[arg(long, value_parser = super::scheme_parser(), ignore_case = true, default_value = "stripe")]
    scheme: &'static Scheme,
}

#[derive(clap::Args)]
pub struct Check {
    /// The configuration [default: onceward.toml]
    file: Option<PathBuf>,
    /// The same, as `serve` takes it
    #[arg(long, short, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let (name, usual) = (self.file.display(), &self.scheme.conventions);
        let more = match self.scheme.name {
            "meta" => "verify_token = \"env:ONCEWARD_VERIFY_TOKEN\"  # for the handshake\n",
            _ if self.scheme.signs_url() => {
                "public_url = \"https://hooks.example.com/in/SOURCE\"  # exactly what the provider calls, since it signs that\n"
            }
            _ => "",
        };
        let signing = match self.scheme.name {
            "sendgrid" => {
                "# Only SendGrid has its private key, so deliveries are signed as Standard Webhooks, with a secret of yours.\nsecrets = [\"env:APP_SECRET\"]"
            }
            _ => {
                "# With the source's scheme and secret, an existing handler needs no change.\nscheme = \"{scheme}\"\nsecrets = [\"env:ONCEWARD_SECRET\"]"
            }
        };
        let urls = if self.scheme.signs_url() {
            "`public_url` and your handler's URL"
        } else {
            "your handler's URL"
        };
        let text = include_str!("onceward.template.toml")
            .replace("{signing}", signing)
            .replace("{scheme}", self.scheme.name)
            .replace("{more}\n", more)
            .replace("{id}", &format!("{:?}", usual.id))
            .replace("{type}", &format!("{:?}", usual.kind))
            .replace("{stream}", &format!("{:?}", usual.stream));
        let lines = text
            .split_inclusive('\n')
            .filter(|line| self.scheme.signs_time() || !line.starts_with("# tolerance"))
            .filter(|line| self.scheme.needs_secret() || !line.starts_with("secrets"));
        let written = File::create_new(&self.file)
            .and_then(|mut file| file.write_all(lines.collect::<String>().as_bytes()));
        written.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => anyhow!("{name} is there already; edit it, or name another file"),
            _ => anyhow!("{name} cannot be written: {error}"),
        })?;
        Ok(say!("Wrote {name}. Put {urls} in it, set ONCEWARD_SECRET, and run `onceward check`.")?)
    }
}

impl Check {
    pub async fn run(self) -> Result<()> {
        let file = self.file.or(self.config).unwrap_or_else(|| DEFAULT_FILE.into());
        let overrides = Overrides { port: env::var("PORT").ok(), ..Overrides::default() };
        let config = Config::load(&Origin::File(file.clone()), &overrides)?;
        if let Some(unchecked) = config.check_projections().await?.pop() {
            return Err(anyhow!("{unchecked}; mend that or its `database`, and check again"));
        }
        for outbox in &config.outboxes {
            outbox
                .check()
                .await
                .map_err(|cause| anyhow!("the outbox {} cannot be read: {cause}", outbox.name))?;
        }
        if let Some(address) = &config.locations.postgres {
            address.connect().await.map_err(|cause| anyhow!("{cause}; check `store`"))?;
        }
        let Config { locations, sources, outboxes, destinations, guards, projections, alerts, .. } = config;
        say!(
            "{} is valid: {}, {}.",
            file.display(),
            count(sources.len() + outboxes.len(), "source"),
            count(destinations.len(), "destination")
        )?;
        say!("  store     {}", locations.store_name())?;
        for source in sources {
            say!("  receives  {} at http://{}/in/{}", source.scheme().name, locations.listen, source.name)?;
        }
        for outbox in outboxes {
            let how = outbox.slot().map_or("by polling".into(), |slot| format!("through the slot {slot}"));
            say!("  reads     {} from {} in {}, {how}", outbox.name, outbox.table, outbox.address)?;
        }
        for destination in destinations {
            let sources = destination.policy.filter.sources.join(", ");
            say!("  delivers  {sources} to {} at {}", destination.name, destination.target.origin)?;
        }
        for projection in projections {
            say!("  projects  {} into {}", projection.name, projection.kind_of_database())?;
        }
        for guard in guards {
            say!("  guards    {} at http://{} as {}", guard.origin, guard.listen, guard.name)?;
        }
        if let Some(alerts) = alerts {
            say!("  alerts    {}", alerts.url.origin().ascii_serialization())?;
        }
        Ok(())
    }
}
