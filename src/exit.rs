//! Exit status: 0 fine, 1 findings or a failed operation, 2 bad usage, bad configuration or no verdict.

use std::{fmt, io, process::ExitCode};

use onceward_config::ConfigError;
use onceward_server::GatewayError;

use crate::output::BAD;

/// The command cannot work as it was typed.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// The command has said all that there is to say, and ends with this status.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct Status(pub u8);

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if let Some(&Status(status)) = error.downcast_ref() {
        return status.into();
    }
    // As with `| head`: the reader has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    anstream::eprintln!("{BAD}error:{BAD:#} {error}");
    let is_usage = error.is::<Usage>()
        || error.is::<ConfigError>()
        || matches!(error.downcast_ref(), Some(GatewayError::Config(_)));
    ExitCode::from(if is_usage { 2 } else { 1 })
}
