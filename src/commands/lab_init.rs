//! `onceward lab init`

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use onceward_signature::Scheme;

use crate::output::say;

macro_rules! python_example {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../examples/consumers/python/", $name)))),*]
    };
}

const BOOKING: [(&str, &str); 5] =
    python_example!("naive.toml", "correct.toml", "naive.py", "correct.py", "shop.py");

#[derive(clap::Args)]
pub struct Init {
    /// Captured webhook bodies, in their true order
    #[arg(long, value_name = "EVENT.json", num_args = 1..)]
    from: Vec<PathBuf>,
    /// The provider [default: what the events look like]
    #[arg(long, value_parser = super::scheme_parser(), ignore_case = true)]
    scheme: Option<&'static Scheme>,
    /// Write a naive and a correct consumer in Python, each with its lab file
    #[arg(long, value_parser = ["booking"], conflicts_with_all = ["from", "scheme"])]
    example: Option<String>,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let (files, next) = match self.example {
            Some(_) => (
                BOOKING.map(|(name, text)| (name.into(), text.into())).to_vec(),
                "Run `onceward lab naive.toml`, and then `onceward lab correct.toml`. Both need only Python 3.",
            ),
            None => (
                onceward_lab::init::draft(&self.from, self.scheme)?,
                "Put your consumer's URL and effects in lab.toml, set WEBHOOK_SECRET, and run `onceward lab`.",
            ),
        };
        for (path, _) in &files {
            ensure!(
                !path.exists(),
                "{} is there already, so nothing was written; move it, or use another folder",
                path.display()
            );
        }
        for (path, text) in &files {
            let written = fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
                .and_then(|()| fs::write(path, text));
            written.map_err(|error| anyhow!("{} cannot be written: {error}", path.display()))?;
            say!("Wrote {}", path.display())?;
        }
        Ok(say!("{next}")?)
    }
}
