pub mod breakers;
pub mod configure;
pub mod demo;
pub mod lab;
pub mod lab_init;
pub mod mend;
pub mod migrate;
mod offline;
pub mod rebuild;
pub mod replay;
pub mod send;
pub mod serve;
pub mod status;
pub mod stored;
pub mod stuck;
pub mod tail;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use onceward_signature::{SCHEMES, Scheme};

fn scheme_parser() -> impl TypedValueParser<Value = &'static Scheme> {
    PossibleValuesParser::new(SCHEMES.map(|scheme| scheme.name)).try_map(|name| Scheme::named(&name))
}
