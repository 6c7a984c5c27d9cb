//! Real servers for the tests, each private and short-lived. `scripts/setup` installs them.

mod nginx;
mod postgres;
mod process;

pub use nginx::Nginx;
pub use postgres::Postgres;
pub use process::{Server, free_port};
