//! The admin token: `ONCEWARD_TOKEN`, or a file beside the store.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use onceward_config::read_text;
use uuid::Uuid;

pub const VARIABLE: &str = "ONCEWARD_TOKEN";

pub fn from_environment() -> Option<String> {
    env::var(VARIABLE).ok().and_then(non_empty)
}

/// `onceward.token` for `onceward.db`.
pub fn path(store: &Path) -> PathBuf {
    if store.extension().is_some_and(|extension| extension == "token") {
        store.with_added_extension("token")
    } else {
        store.with_extension("token")
    }
}

/// `None` when there is no such file, or nothing in it.
pub fn read(path: &Path) -> io::Result<Option<String>> {
    match read_text(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(non_empty),
    }
}

pub(crate) fn fresh() -> String {
    format!("ow_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

pub(crate) fn read_or_generate(path: &Path, generate: fn() -> String) -> io::Result<String> {
    if let Some(token) = read(path)? {
        return Ok(token);
    }
    let token = generate();
    // An empty file may have anyone's mode.
    _ = fs::remove_file(path);
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path)?;
    file.write_all(format!("{token}\n").as_bytes())?;
    file.sync_all()?;
    Ok(token)
}

fn non_empty(text: String) -> Option<String> {
    Some(text.trim().to_owned()).filter(|token| !token.is_empty())
}
